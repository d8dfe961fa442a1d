//! How the proxy stands, for the admin port.

use std::collections::HashMap;

use super::Proxy;
use crate::ledger::Standing;
use crate::policy::cool_down::Running;
use crate::policy::pace::Status;
use crate::policy::{Policy, Refusal};
use crate::target::Host;

impl Proxy {
    /// The paces that are in use, by their keys.
    pub fn paces(&self) -> HashMap<String, Status> {
        self.upstream.pacer.survey()
    }

    pub fn pace_key(&self, policy: &Policy, host: &Host) -> Option<String> {
        self.upstream.pacer.known_key(host, policy.rules_for(host).pace.by)
    }

    /// For each of [`Policy::budgets`], its holders from the one that has spent most.
    pub async fn budgets(&self, policy: &Policy) -> Result<Vec<Vec<Standing>>, Refusal> {
        self.ledger.standings(policy.budgets()).await
    }

    /// The hosts that are being left alone.
    pub async fn cool_downs(&self) -> Result<Vec<(String, Running)>, Refusal> {
        self.upstream.verdicts.cool_downs().await
    }
}
