//! Looks after the log: signs it, compresses closed files, archives them, and applies retention.
//!
//! Each step can be cut off at any moment and done again, so a start resumes by simply doing a round.

mod compress;
mod prune;
mod ship;
#[cfg(test)]
mod tests;
mod texts;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::prune::{PruneOrder, Pruned};
use super::Audit;
use super::archive::Archive;
use super::events::Stream;
use super::files::{self, LogFile, day_of, start_of};
use super::key::SigningKey;
use super::location::{ArchiveChoice, Location};
use super::notary::Notary;
use crate::config::Retention;
use crate::disk::unblock;
use crate::store::Store;

const BETWEEN_CHECKPOINTS: Duration = Duration::from_secs(60);
const BETWEEN_ROUNDS: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// How long a stop waits for a round. Without it, a proxy that only ever runs briefly would never finish one.
const GRACE: Duration = Duration::from_secs(2);

/// Keys in the store's settings. A command that is run without its usual flags must not remove what they would keep.
const ARCHIVE: &str = "archive";
const RETENTION: &str = "retention";
const LAST_PRUNED: &str = "pruned";
const BELIEVED: &str = "pruned.believed";

/// Retention follows the date by no more than this in a day, so that a clock which is years ahead erases nothing.
const LONGEST_STRIDE: SignedDuration = SignedDuration::from_hours(100 * 24);

pub struct Keeper {
    notary: Arc<Notary>,
    store: Store,
    archive: OnceLock<Archive>,
    /// Held by whoever is moving files.
    busy: tokio::sync::Mutex<()>,
    stopping: CancellationToken,
    rounds: TaskTracker,
}

impl Keeper {
    /// To be called before anything is logged. The key lies in `state`.
    pub fn open(audit: Arc<Audit>, store: Store, state: &Path) -> anyhow::Result<Arc<Self>> {
        let notary =
            Notary::open(audit, SigningKey::open(state)?.into()).context("cannot read the checkpoints")?.into();
        let (archive, busy, stopping, rounds) = Default::default();
        Ok(Arc::new(Self { notary, store, archive, busy, stopping, rounds }))
    }

    /// Blocks.
    pub fn checkpoint(&self) -> io::Result<()> {
        self.notary.checkpoint(Timestamp::now())
    }

    /// Ships to `archive` from now on. Until it is turned off, retention spares what has not reached it.
    pub fn set_archive(&self, archive: ArchiveChoice) -> anyhow::Result<()> {
        let archive = archive.location();
        let name = archive.as_ref().map(Location::to_string).unwrap_or_default();
        if let Some(location) = archive {
            if let Location::Folder(folder) = &location {
                let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
                ensure!(!real(folder).starts_with(real(self.root())), "the archive {location} is the log itself");
            }
            self.archive.set(Archive::open(location)?).ok();
        }
        Ok(self.store.lock().set_setting(ARCHIVE, &name)?)
    }

    /// The archive that files are due for, whether or not this process ships to it.
    pub fn due_for(&self) -> anyhow::Result<Option<Location>> {
        let name = self.store.lock().setting(ARCHIVE)?.filter(|name| !name.is_empty());
        name.map(|name| name.parse().map_err(anyhow::Error::msg)).transpose()
    }

    pub fn set_retention(&self, retention: &Retention) -> anyhow::Result<()> {
        Ok(self.store.lock().set_setting(RETENTION, &serde_json::to_string(retention)?)?)
    }

    pub fn retention(&self) -> anyhow::Result<Retention> {
        let stored = self.store.lock().setting(RETENTION)?;
        Ok(stored.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
    }

    /// Works in the background until [`Self::stop`].
    pub fn start(self: &Arc<Self>) {
        tokio::spawn(self.clone().sign_now_and_then());
        self.rounds.spawn(self.clone().do_rounds());
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.rounds.close();
        tokio::time::timeout(GRACE, self.rounds.wait()).await.ok();
    }

    async fn sign_now_and_then(self: Arc<Self>) {
        while self.stopping.run_until_cancelled(sleep(BETWEEN_CHECKPOINTS)).await.is_some() {
            let keeper = self.clone();
            if let Err(error) = unblock(move || keeper.checkpoint()).await {
                tracing::warn!("no checkpoint could be written: {error}");
            }
        }
    }

    async fn do_rounds(self: Arc<Self>) {
        let mut retry = FIRST_RETRY;
        loop {
            let pause = match self.round(Timestamp::now()).await {
                Ok(()) => {
                    retry = FIRST_RETRY;
                    BETWEEN_ROUNDS
                }
                Err(error) => {
                    let pause = retry;
                    tracing::warn!("{error:#}; trying again in {}", crate::text::span(pause));
                    retry = BETWEEN_ROUNDS.min(pause * 2);
                    pause
                }
            };
            if self.stopping.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    }

    async fn round(self: &Arc<Self>, now: Timestamp) -> anyhow::Result<()> {
        let today = day_of(now);
        let shipped = self.close_and_ship(move |day| day != today, now).await;
        // Noted first, or a long sweep would be begun again by every short run.
        let as_of = self.store.call(move |db| {
            let last = db.setting(LAST_PRUNED)?;
            if last == Some(today.to_string()) {
                return Ok(None);
            }
            let date = |text: Option<String>| text.and_then(|day| day.parse::<Date>().ok());
            let (believed, as_of) = believe(today, date(last), date(db.setting(BELIEVED)?));
            db.set_setting(BELIEVED, &believed.to_string())?;
            db.set_setting(LAST_PRUNED, &today.to_string()).map(|()| Some(as_of))
        });
        if let Some(as_of) = as_of.await? {
            if as_of != Some(today) {
                tracing::warn!(
                    "the date has leapt to {today}, and audit.retention does not go by it yet; if the clock is right, \
                     `politegate log prune` applies it now"
                );
            }
            if let Some(day) = as_of {
                self.prune(PruneOrder::default(), if day == today { now } else { start_of(day) }).await?;
            }
        }
        shipped.map(drop)
    }

    /// Closes today's files too, so that the archive holds everything. Counts the files that it sends.
    pub async fn archive_all(self: &Arc<Self>, wanted: Option<Location>) -> anyhow::Result<usize> {
        let own = &self.archive.get().context("the proxy that owns the log was started without --archive")?.location;
        ensure!(wanted.is_none_or(|wanted| wanted == *own), "the proxy that owns the log archives to {own}");
        self.close_and_ship(|_| true, Timestamp::now()).await
    }

    pub async fn prune(self: &Arc<Self>, order: PruneOrder, now: Timestamp) -> anyhow::Result<Pruned> {
        let (_busy, keeper) = (self.busy.lock().await, self.clone());
        unblock(move || keeper.apply(order, now)).await.context("cannot apply audit.retention")
    }

    async fn close_and_ship(
        self: &Arc<Self>,
        over: impl Fn(Date) -> bool + Send + 'static,
        now: Timestamp,
    ) -> anyhow::Result<usize> {
        let (_busy, keeper) = (self.busy.lock().await, self.clone());
        let closed = unblock(move || keeper.close(over, now)).await.context("cannot close the log's files")?;
        let Some(archive) = self.archive.get() else { return Ok(0) };
        self.ship(archive, closed).await.with_context(|| format!("cannot archive to {}", archive.location))
    }

    /// Returns every closed file, compressed.
    fn close(&self, over: impl Fn(Date) -> bool, now: Timestamp) -> anyhow::Result<Vec<LogFile>> {
        let mut closed = Vec::new();
        for notary in self.notaries()? {
            closed.extend(notary.close(&over, now)?);
        }
        closed.iter().map(|file| compress::compress(self.root(), file).with_context(|| file.name())).collect()
    }

    /// Ours, and one for each name that this state directory had before.
    fn notaries(&self) -> io::Result<Vec<Arc<Notary>>> {
        let mut names = BTreeSet::new();
        for stream in Stream::NAMES {
            names.extend(files::list(self.root(), stream)?.into_iter().map(|file| file.instance));
        }
        names.remove(&*self.notary.audit.instance);
        let mut notaries = vec![self.notary.clone()];
        for name in names {
            let notary = Notary::open(Audit::new(self.root().to_owned(), name.into()).into(), self.notary.key.clone())?;
            notaries.extend(notary.is_ours().then(|| notary.into()));
        }
        Ok(notaries)
    }

    fn root(&self) -> &Path {
        self.notary.audit.folder()
    }
}

/// How far the date is believed `today`, and the day that retention may go by. A wrong clock leaps once and then
/// ticks. If every day of use is a leap, the proxy is seldom used, and the `last` of them was right.
fn believe(today: Date, last: Option<Date>, believed: Option<Date>) -> (Date, Option<Date>) {
    let long_ago = last.filter(|last| today > last.saturating_add(LONGEST_STRIDE));
    let before = believed.or(last).max(long_ago).unwrap_or(today);
    let believed = today.clamp(before, before.saturating_add(LONGEST_STRIDE));
    (believed, if believed >= today { Some(today) } else { long_ago })
}
