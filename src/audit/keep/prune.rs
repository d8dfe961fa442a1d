//! Applies `audit.retention`. A chain loses only its oldest files, and only after a checkpoint has said so.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Keeper, texts};
use crate::audit::Bookmark;
use crate::audit::chain::Mark;
use crate::audit::checkpoint::Marks;
use crate::audit::events::Stream;
use crate::audit::files::{self, LogFile, day_of, start_of};
use crate::audit::location::ArchiveChoice;
use crate::config::Retention;

/// A site file can decide queries for about this long after its fetch, and only robots.txt is named in their records.
const TEXT_IN_USE: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// What is left unsaid is as it was last set for this state directory.
#[derive(Default, Serialize, Deserialize)]
pub struct PruneOrder {
    pub retention: Option<Retention>,
    /// The streams for which `retention` is not a default.
    pub named: Vec<String>,
    pub archive: Option<ArchiveChoice>,
    pub dry_run: bool,
}

/// What was removed, or in a dry run would be.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub bytes: u64,
    /// Files that have expired, but that `archive` has not confirmed.
    pub spared: usize,
    pub archive: Option<String>,
}

impl Keeper {
    pub(super) fn apply(&self, order: PruneOrder, now: Timestamp) -> anyhow::Result<Pruned> {
        let PruneOrder { retention, named, archive, dry_run } = order;
        let in_force = self.retention()?;
        let retention = retention.map(|given| given.after(&in_force, &named)).unwrap_or(in_force);
        let archive = archive.map_or_else(|| self.due_for(), |choice| Ok(choice.location()))?;
        let mut pruned = Pruned { archive: archive.map(|archive| archive.to_string()), ..Pruned::default() };
        let mut citing_since = retention.of("queries").and_then(|keep| now.checked_sub(keep).ok());
        for notary in self.notaries()? {
            if !dry_run {
                notary.close(|day| day < day_of(now), now)?;
            }
            for stream in Stream::NAMES {
                let chain = files::chain_of(self.root(), stream, &notary.audit.instance)?;
                let expired = &chain[..expired(&chain, retention.of(stream), now)];
                let (going, spared) = expired.split_at(self.archived(expired, pruned.archive.as_deref())?);
                if !dry_run && !going.is_empty() {
                    let (end, _) = Mark::end_of(self.root(), going, &notary.pruned(stream))?;
                    notary.certify_pruning(Marks::from([(stream.to_owned(), end)]), now)?;
                    going.last().filter(|_| stream == "payments").map_or(Ok(()), |last| self.excuse_payments(last))?;
                }
                for file in going {
                    self.remove(file.name(), file.size, dry_run, &mut pruned)?;
                }
                pruned.spared += spared.len();
                citing_since =
                    citing_since.map(|since| spared.iter().map(|file| start_of(file.day)).fold(since, Ord::min));
            }
        }
        if let Some(since) = citing_since {
            for (name, size) in self.uncited_texts(since, &pruned.removed)? {
                self.remove(name, size, dry_run, &mut pruned)?;
            }
        }
        Ok(pruned)
    }

    /// Notes in the store that the files up to `last` go by its leave. An older copy of it will find them missing.
    fn excuse_payments(&self, last: &LogFile) -> anyhow::Result<()> {
        let db = self.store.lock();
        let Some(mut bookmark) = Bookmark::of_payments(&db)? else { return Ok(()) };
        bookmark.skip(&last.instance, last.sequence);
        bookmark.save_for_payments(&db)
    }

    /// How many of `files`, from the first, the archive has confirmed. All, if there is none to wait for.
    fn archived(&self, files: &[LogFile], archive: Option<&str>) -> anyhow::Result<usize> {
        let Some(archive) = archive else { return Ok(files.len()) };
        for (count, file) in files.iter().enumerate() {
            if !self.store.lock().is_archived(archive, &file.name())? {
                return Ok(count);
            }
        }
        Ok(files.len())
    }

    /// The texts that nothing has cited `since`, nor any query that stays.
    fn uncited_texts(&self, mut since: Timestamp, removed: &[String]) -> anyhow::Result<Vec<(String, u64)>> {
        let (removed, mut unread) = (removed.iter().collect::<HashSet<_>>(), Vec::new());
        for stream in Stream::NAMES {
            for file in files::list(self.root(), stream)?.into_iter().filter(|file| !removed.contains(&file.name())) {
                if stream == "queries" {
                    since = since.min(start_of(file.day));
                }
                unread.extend((!file.compressed).then_some(file));
            }
        }
        Ok(texts::uncited(self.root(), since.saturating_sub(TEXT_IN_USE)?, &unread)?)
    }

    fn remove(&self, name: String, size: u64, dry_run: bool, pruned: &mut Pruned) -> anyhow::Result<()> {
        if !dry_run {
            let path = self.root().join(&name);
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            self.store.lock().forget_archived(&name)?;
            // A day's folder goes with its last file.
            path.parent().filter(|_| !name.starts_with(files::TEXTS)).map(fs::remove_dir);
        }
        pruned.bytes += size;
        pruned.removed.push(name);
        Ok(())
    }
}

/// How many files at the start of a chain have had their time. That counts from the end of their day.
fn expired(chain: &[LogFile], keep: Option<Duration>, now: Timestamp) -> usize {
    let oldest_kept = keep.and_then(|keep| now.checked_sub(keep).ok()).map(day_of);
    chain.iter().take_while(|file| oldest_kept.is_some_and(|oldest| file.day < oldest)).count()
}
