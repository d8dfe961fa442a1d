//! The one place where a rule that applies to a request becomes a refusal, a note, or nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reason, Refusal};
use crate::signal::Signal;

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
#[serde(transparent)]
pub struct Findings {
    all: Vec<Finding>,
    #[serde(skip)]
    lenient: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    pub signal: Option<Signal>,
    pub evidence: String,
    pub action: Action,
    /// Worth knowing, but not a fault of the request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Refuse,
    Withhold,
    Record,
}

impl Findings {
    /// For an observed request: what would be enforced is only recorded, so every rule gets its say.
    pub fn lenient() -> Self {
        Self { all: Vec::new(), lenient: true }
    }

    pub fn is_lenient(&self) -> bool {
        self.lenient
    }

    /// Stops the request if `handling` says so.
    pub fn weigh(&mut self, handling: Handling, refusal: Refusal) -> Result<(), Refusal> {
        match handling {
            Handling::Enforce if !self.lenient => return Err(refusal),
            Handling::Enforce | Handling::Record => self.add(&refusal, Action::Record),
            Handling::Ignore => {}
        }
        Ok(())
    }

    /// Weighs all that applies at once. The first that is enforced decides, and the others are on record too.
    pub fn weigh_all(&mut self, all: impl IntoIterator<Item = (Handling, Refusal)>) -> Result<(), Refusal> {
        let mut verdict = Ok(());
        for (handling, refusal) in all {
            match self.weigh(handling, refusal) {
                Err(further) if verdict.is_err() => self.add(&further, Action::Refuse),
                weighed => verdict = verdict.and(weighed),
            }
        }
        verdict
    }

    pub fn add(&mut self, refusal: &Refusal, action: Action) {
        self.all.push(Finding::of(refusal, action));
    }

    pub fn record(&mut self, faults: impl IntoIterator<Item = Refusal>) {
        faults.into_iter().for_each(|fault| self.add(&fault, Action::Record));
    }

    pub fn append(&mut self, mut more: Self) {
        self.all.append(&mut more.all);
    }

    pub fn advise(&mut self, remark: &Refusal) {
        self.all.push(Finding { advisory: true, ..Finding::of(remark, Action::Record) });
    }

    /// `refusal` ended the request. It goes first, and all else that was enforced shares its `action`.
    pub fn conclude(&mut self, refusal: &Refusal, action: Action) {
        self.all.insert(0, Finding::of(refusal, action));
        self.all.iter_mut().filter(|found| found.action != Action::Record).for_each(|found| found.action = action);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.all.iter()
    }

    pub fn recorded(&self) -> impl Iterator<Item = &Finding> {
        self.all.iter().filter(|finding| finding.action == Action::Record)
    }
}

impl Finding {
    fn of(refusal: &Refusal, action: Action) -> Self {
        let Refusal { reason, signal, .. } = *refusal;
        Self { reason, signal, evidence: refusal.evidence.clone(), action, advisory: false }
    }
}
