//! The one place where a rule that applies to a request becomes a refusal, a note, or nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reason, Refusal};

/// What to do about something that a site asks. In rising order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Handling {
    /// Do not look.
    Ignore,
    /// Log what would have happened.
    Record,
    /// Do as the site asks.
    Enforce,
}

/// Everything that was found to apply to one request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings(Vec<Finding>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    pub signal: Option<String>,
    pub evidence: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Refuse,
    Withhold,
    Record,
}

impl Findings {
    /// Stops the request if `handling` says so.
    pub fn weigh(&mut self, handling: Handling, refusal: Refusal) -> Result<(), Refusal> {
        match handling {
            Handling::Enforce => return Err(refusal),
            Handling::Record => self.add(&refusal, Action::Record),
            Handling::Ignore => {}
        }
        Ok(())
    }

    pub fn add(&mut self, refusal: &Refusal, action: Action) {
        self.0.push(Finding { reason: refusal.reason, signal: None, evidence: refusal.evidence.clone(), action });
    }

    pub fn recorded(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter().filter(|finding| finding.action == Action::Record)
    }
}
