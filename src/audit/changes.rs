//! Logs a policy as it comes into force, and what it adds to or takes off the block list.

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
            domain,
            path: entry.path.as_ref().map_or("", Pattern::as_str),
            reason: entry.grounds.reason.as_str(),
            by: entry.grounds.by.as_deref().unwrap_or_default(),
        });
        let mut added: Vec<_> = entries.collect();
        let gone = db.compare_blocks(&mut added)?;
        let removed: Vec<_> = gone.iter().map(Blocked::borrowed).collect();
        // The log comes first: after a crash a change is logged twice, and never not at all.
        for (change, entries) in [("removed", &removed), ("added", &added)] {
            for &Blocked { domain, path, reason, by } in entries {
                let [path, blocked_by] = [path, by].map(|text| Some(text).filter(|text| !text.is_empty()));
                self.write(&DomainBlock { domain, path, reason, blocked_by, change }).map_err(unwritten)?;
            }
        }
        db.change_blocks(&added, &removed)?;
        Ok(db.set_setting("policy", &policy.hash)?)
    }
}
