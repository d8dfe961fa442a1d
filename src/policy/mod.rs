//! The rules in force, and the decisions that follow from them. Facts in, a [`Refusal`] or a go-ahead out.

pub mod access;
pub mod address;
pub mod basic;
pub mod block;
pub mod brake;
pub mod client;
pub mod conduct;
pub mod cool_down;
mod finding;
pub mod headers;
pub mod identity;
pub mod inspect;
pub mod mark;
mod mode;
pub mod naming;
pub mod optout;
pub mod pace;
pub mod parent;
pub mod payment;
mod refusal;
pub mod request;
pub mod robots;
pub mod scope;
pub mod websocket;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hashlink::DefaultHashBuilder;

pub use self::finding::{Action, Findings, Handling};
pub use self::mode::Mode;
use self::payment::budget::OwnedBudget;
pub use self::refusal::{Reason, Refusal};
use crate::purpose::Purposes;
use crate::signal::{ai_txt, llms_txt, tdmrep};
use crate::signature::{Agent, Form};
use crate::target::Host;

/// The files in which a site states its rules for crawlers.
pub const SITE_FILES: [&str; 4] = ["/robots.txt", tdmrep::PATH, ai_txt::PATH, llms_txt::PATH];

/// A policy file and the flags laid over it, checked and immutable. Each client has its own, which shares all
/// that a client cannot change.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Names this policy in the log. It covers the file, its lists and the flags.
    pub hash: Arc<str>,
    pub mode: Mode,
    /// The operator's grounds for only observing this client.
    pub because: Option<Arc<str>>,
    /// Names every request in the log, for a proxy that serves one audit.
    pub label: Option<Arc<str>>,
    pub identity: identity::Identity,
    pub signing: Option<Agent>,
    pub purposes: Purposes,
    /// For hosts that no `sites` entry matches.
    pub general: SiteRules,
    pub sites: Arc<HostMap<Arc<SiteRules>>>,
    pub blocks: Arc<block::BlockList>,
    pub scope: Arc<scope::Scope>,
    pub registries: Arc<optout::Registries>,
    pub payments: Option<Arc<payment::Settings>>,
    pub network: Arc<address::Network>,
    pub limits: Limits,
    /// Whether only `clients` get in, even if there are none.
    pub authenticates: bool,
    /// Empty in a client's own policy.
    pub clients: Arc<[client::Account]>,
    /// The top-level `identity.name`. A Crawl-delay for it binds every client, whatever its own name.
    pub gateway_name: Arc<str>,
}

/// The part of a policy that a `sites` entry can change.
#[derive(Clone, Debug)]
pub struct SiteRules {
    /// The operator's grounds for whatever is loosened here. Goes into each request's record.
    pub because: Option<Arc<str>>,
    pub intercept: bool,
    pub robots: robots::Settings,
    pub signals: optout::Settings,
    pub access: access::Settings,
    pub pace: Arc<pace::Settings>,
    pub payment: payment::SiteTerms,
    /// In place of that of [`Policy::signing`].
    pub signing_form: Option<Form>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connect: Duration,
    pub response_head: Duration,
    /// How long a body, or a client's connection, may stand still.
    pub silence: Duration,
    /// How long a body is held for its verdict.
    pub hold: Duration,
    /// How much of a page or other text is inspected, in decoded bytes.
    pub page: usize,
    /// The same for an image, a PDF or an EPUB.
    pub file: usize,
    /// All the bodies that are held at one time.
    pub held: usize,
    /// From scrapers, at one time.
    pub connections: usize,
}

impl Policy {
    /// The gateway's own policy, and each client's.
    pub fn and_clients(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.clients.iter().map(|account| &*account.policy))
    }

    /// Every budget in force, each once.
    pub fn budgets(&self) -> Vec<OwnedBudget> {
        let all = |policy: &Self| policy.payments.as_ref().map(|payments| payments.budgets.clone()).unwrap_or_default();
        let shared = all(self);
        let own = self.clients.iter().flat_map(|client| {
            let own = all(&client.policy).into_iter().skip(shared.len());
            own.map(|budget| OwnedBudget { budget, client: Some(client.name.clone()) })
        });
        shared.iter().map(|&budget| OwnedBudget { budget, client: None }).chain(own).collect()
    }

    pub fn rules_for(&self, host: &Host) -> &SiteRules {
        self.sites.covering(host).next().map_or(&self.general, |rules| rules)
    }
}

impl Default for SiteRules {
    fn default() -> Self {
        Self {
            because: None,
            intercept: true,
            robots: Default::default(),
            signals: Default::default(),
            access: Default::default(),
            pace: Default::default(),
            payment: Default::default(),
            signing_form: None,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            response_head: Duration::from_secs(60),
            silence: Duration::from_secs(60),
            hold: Duration::from_secs(120),
            page: 8 << 20,
            file: 32 << 20,
            held: 512 << 20,
            connections: 10_000,
        }
    }
}

/// Values by host, where a host covers its subdomains.
#[derive(Debug)]
pub struct HostMap<T>(HashMap<Box<str>, T, DefaultHashBuilder>);

impl<T> HostMap<T> {
    /// Returns the value that this host already had.
    pub fn insert(&mut self, host: &Host, value: T) -> Option<T> {
        self.0.insert(host.as_str().into(), value)
    }

    pub fn entry(&mut self, host: &Host) -> &mut T
    where
        T: Default,
    {
        self.0.entry(host.as_str().into()).or_default()
    }

    /// The values that cover `host`, the most specific first.
    pub fn covering<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a T> {
        host.and_parents().take_while(|_| !self.0.is_empty()).filter_map(|name| self.0.get(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(host, value)| (&**host, value))
    }
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}
