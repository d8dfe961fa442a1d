//! The flags that choose a policy and change it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::purpose::Purpose;

/// The flags that choose a policy and change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct Flags {
    /// The policy file [default: the built-in defaults]
    #[arg(long, env = "POLITEGATE_POLICY", value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// How a site's owner can reach you; sent with every request
    #[arg(long, env = "POLITEGATE_CONTACT", value_name = "EMAIL_OR_URL")]
    pub contact: Option<String>,
    /// The crawler's name, which robots.txt addresses
    #[arg(long, env = "POLITEGATE_NAME", value_name = "TOKEN")]
    pub name: Option<String>,
    /// What the crawl is for. An opt-out binds only the purposes that it names
    #[arg(long, env = "POLITEGATE_PURPOSE", value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    pub purpose: Vec<Purpose>,
    /// Relay this host unread: for the scraper's own services
    #[arg(long, env = "POLITEGATE_PASSTHROUGH", value_name = "HOST", value_delimiter = ',')]
    pub passthrough: Vec<String>,
    /// Let requests reach this non-public range
    #[arg(long, env = "POLITEGATE_ALLOW_PRIVATE", value_name = "CIDR", value_delimiter = ',')]
    pub allow_private: Vec<String>,
    /// Set by `audit` to its name in the log. It observes whatever the policy's `mode` is, and has no `clients`.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<String>,
}

impl Flags {
    /// These flags, with `base` for whatever they leave unsaid.
    pub fn over(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            policy: self.policy.or(base.policy),
            contact: self.contact.or(base.contact),
            name: self.name.or(base.name),
            purpose: if self.purpose.is_empty() { base.purpose } else { self.purpose },
            passthrough: [base.passthrough, self.passthrough].concat(),
            allow_private: [base.allow_private, self.allow_private].concat(),
            audit: self.audit.or(base.audit),
        }
    }
}
