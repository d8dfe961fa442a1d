//! Logs a policy as it comes into force, and what it adds to or takes off the block list.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::Audit;
use super::events::{DomainBlock, PolicyLoad};
use crate::config::Loaded;
use crate::policy::Refusal;
use crate::store::{Blocked, Db};
use crate::target::Pattern;

impl Audit {
    pub fn policy_loaded(&self, loaded: &Loaded, db: &mut Db) -> anyhow::Result<()> {
        let unwritten = |refusal: Refusal| anyhow!(refusal.evidence);
        let policy = &loaded.policy;
        self.write(&PolicyLoad { policy: &policy.hash, source: &loaded.source }).map_err(unwritten)?;
        if db.setting("policy")?.as_deref() == Some(&policy.hash) {
            return Ok(());
        }
        let entries = policy.blocks.entries().map(|(domain, entry)| Blocked {
            domain: domain.to_owned(),
            path: entry.path.as_ref().map_or("", Pattern::as_str).to_owned(),
            reason: entry.grounds.reason.clone(),
            by: entry.grounds.by.clone().unwrap_or_default(),
        });
        let (before, now): (_, BTreeSet<_>) = (db.blocks()?, entries.collect());
        let (added, removed): (Vec<_>, Vec<_>) = (now.difference(&before).collect(), before.difference(&now).collect());
        // The log comes first: after a crash a change is logged twice, and never not at all.
        for (change, entries) in [("removed", &removed), ("added", &added)] {
            for Blocked { domain, path, reason, by } in entries {
                let [path, blocked_by] = [path, by].map(|text| Some(text.as_str()).filter(|text| !text.is_empty()));
                self.write(&DomainBlock { domain, path, reason, blocked_by, change }).map_err(unwritten)?;
            }
        }
        db.change_blocks(&added, &removed)?;
        Ok(db.set_setting("policy", &policy.hash)?)
    }
}
