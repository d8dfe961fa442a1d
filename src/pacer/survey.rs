//! A look at the paces, which changes none.

use std::collections::HashMap;

use super::Pacer;
use crate::policy::pace::{By, Status};
use crate::target::Host;

impl Pacer {
    /// By key. A pace that has been idle for a while is not among them.
    pub fn survey(&self) -> HashMap<String, Status> {
        let lanes: Vec<_> = self.lanes.lock().values().cloned().collect();
        lanes.iter().filter_map(|lane| Some((lane.key.to_string(), lane.status()?))).collect()
    }

    /// The key of a host's pace, unless it would take a look-up to find.
    pub fn known_key(&self, host: &Host, by: By) -> Option<String> {
        match by {
            By::Host => Some(host.without_www().to_owned()),
            By::Domain => Some(host.domain().to_owned()),
            By::Address => self.addresses.lock().get(host.without_www()).map(ToString::to_string),
        }
    }
}
