//! A count of what became of the scrapers' requests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::events::{Decision, Initiator, Record};
use crate::policy::Reason;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub allowed: u64,
    /// All the others.
    pub stopped: BTreeMap<Reason, u64>,
    /// Tunnels in which the client broke off TLS, nearly always because it does not trust our CA.
    pub failed_handshakes: u64,
}

impl Tally {
    pub(super) fn count(&mut self, record: &Record) {
        match record.reason.filter(|_| record.decision != Decision::Allow) {
            _ if record.initiator == Initiator::Proxy => {}
            Some(Reason::Tls) if record.method == "CONNECT" => self.failed_handshakes += 1,
            Some(reason) => *self.stopped.entry(reason).or_default() += 1,
            None => self.allowed += 1,
        }
    }

    pub fn requests(&self) -> u64 {
        self.allowed + self.stopped.values().sum::<u64>()
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        self.allowed = self.allowed.saturating_sub(earlier.allowed);
        self.failed_handshakes = self.failed_handshakes.saturating_sub(earlier.failed_handshakes);
        self.stopped.retain(|reason, count| {
            *count = count.saturating_sub(earlier.stopped.get(reason).copied().unwrap_or_default());
            *count > 0
        });
        self
    }
}
