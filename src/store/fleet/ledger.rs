//! The fleet's ledger. Each instance that buys keeps its own in `state.db`, and mirrors its totals in a *share*
//! that it alone writes. A budget is held against the sum of the shares.
//!
//! Totals are written whole and never added to, so a write may be lost or repeated without harm. When Redis may have
//! lost data, nothing is bought until every buyer has written its share again.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use uuid::Uuid;

use super::figures::{self, Figure};
use super::link::Link;
use super::news::News;
use super::{Fleet, KEPT_FOR, json, key, millis};
use crate::policy::Refusal;
use crate::policy::payment::budget::Books;
use crate::policy::payment::{Order, Settings};
use crate::store::{Db, Entry, payments};

script!(LEDGER, "ledger.lua");

/// Settings in `state.db`: its own name as a buyer, and those of all the buyers that it has heard of.
const BUYER: &str = "fleet.buyer";
const BUYERS: &str = "fleet.buyers";

pub(super) const WRITTEN_OFF: &str = "written-off";

/// Figures in one command.
const BATCH: usize = 2000;

/// A buyer, the epoch in which it last wrote its share, whether that share is there, and the figures asked for.
type Share = (String, String, bool, Vec<Option<u64>>);

/// The right to change this instance's share. Figures are read and sent under it, so that none overtakes a newer one.
pub struct Buying<'a> {
    fleet: &'a Fleet,
    _alone: tokio::sync::MutexGuard<'a, ()>,
}

impl Fleet {
    pub async fn buying(&self) -> Buying<'_> {
        Buying { fleet: self, _alone: self.buying.lock().await }
    }

    /// Warns, now or once Redis answers, if it is not set up to keep a ledger.
    pub fn expect_payments(&self) {
        if !self.pays.swap(true, Relaxed) {
            self.warn_if_frail();
        }
    }

    pub(super) fn warn_if_frail(&self) {
        if let Some(frailty) = self.frailty.lock().filter(|_| self.pays.load(Relaxed)) {
            tracing::warn!(
                "payments are on, but Redis at {} may lose the ledger: {frailty}. After it restarts, nothing is \
                 bought until every instance that has ever bought is running",
                self.server.place
            );
        }
    }

    /// Whether `order` could be reserved now.
    pub async fn would_allow(&self, settings: &Settings, order: &Order) -> Result<(), Refusal> {
        let now = Timestamp::now();
        self.books(&*self.link()?, Vec::new(), settings, order, now).await?.admit(settings, order, now)
    }

    /// Writes `figures`, and adds up what the fleet has spent that bears on `order`.
    async fn books(
        &self,
        link: &Link,
        figures: Vec<Figure>,
        settings: &Settings,
        order: &Order,
        time: Timestamp,
    ) -> Result<Books, Refusal> {
        let fields = figures::bearing_on(settings, order, time);
        let shares = self.exchange(link, None, figures, &fields).await?;
        let missing = shares.iter().filter(|(_, wrote, is_there, _)| is_missing(wrote, *is_there, &link.epoch));
        let missing: Vec<_> = missing.map(|(buyer, ..)| buyer.as_str()).collect();
        if !missing.is_empty() {
            return Err(Refusal { evidence: awaiting(&missing), ..self.server.unavailable("") });
        }
        let total =
            |at: usize| shares.iter().filter_map(|(.., figures)| *figures.get(at)?).fold(0, u64::saturating_add);
        let domain = order.item.domain.clone();
        Ok(Books {
            bought_today: total(0).try_into().unwrap_or(u32::MAX),
            spent: (1..fields.len()).map(total).collect(),
            stops: self.local.call(move |db| payments::stops(&db.0, Some(&domain))).await?,
        })
    }

    async fn exchange(
        &self,
        link: &Link,
        staged: Option<&str>,
        set: Vec<Figure>,
        get: &[String],
    ) -> Result<Vec<Share>, Refusal> {
        let mut ask = serde_json::json!({"buyer": self.local.call(|db| db.buyer()).await?, "set": set, "get": get});
        if let Some(staged) = staged {
            ask["staged"] = staged.into();
        }
        let reply: Option<(u64, _)> = link.run(link.call(&LEDGER, key("fleet")).arg(ask.to_string())).await?;
        let Some((news, shares)) = reply else {
            self.part_from_twin().await?;
            return Err(link.end("another instance has written this one's share of the ledger"));
        };
        link.has_read(news).await.map(|()| shares)
    }

    /// Two copies of one `state.db` must not write one share. What they have in common then counts twice.
    async fn part_from_twin(&self) -> Result<(), Refusal> {
        tracing::warn!("state.db is a copy or a backup, so its spending will count beside that of the original");
        self.local.call(|db| db.new_buyer().map(drop)).await
    }
}

impl Buying<'_> {
    /// Puts a reservation that `state.db` has taken before the fleet. Unless this succeeds, it has to be withdrawn.
    pub async fn confirm(&self, settings: &Settings, entry: &Entry) -> Result<(), Refusal> {
        let (Self { fleet, .. }, order) = (self, &entry.order);
        fleet.expect_payments();
        let link = fleet.link()?;
        self.enrol(&link, false).await?;
        let mut books = fleet.books(&link, self.figures(entry).await?, settings, order, entry.time).await?;
        books.bought_today = books.bought_today.saturating_sub(1);
        books.spent.iter_mut().for_each(|spent| *spent = spent.saturating_sub(order.offered.micros));
        books.admit(settings, order, entry.time)
    }

    /// Tells the fleet how `entry` was settled. If that fails, the next session does.
    pub async fn publish(&self, entry: &Entry) {
        let published =
            async { self.fleet.exchange(&*self.fleet.link()?, None, self.figures(entry).await?, &[]).await };
        published.await.ok();
    }

    async fn figures(&self, entry: &Entry) -> Result<Vec<Figure>, Refusal> {
        let entry = entry.clone();
        self.fleet.local.call(move |db| figures::of_entry(db, &entry)).await
    }

    /// The others have to know of a buyer before it buys, or they would not wait for it after a loss.
    async fn enrol(&self, link: &Link, again: bool) -> Result<(), Refusal> {
        let (buyer, buyers) = self.fleet.local.call(|db| Ok((db.buyer()?, db.buyers()?))).await?;
        if again || !buyers.contains(&buyer) {
            self.fleet.announce_on(link, &News::Buyer(buyer.clone()), None).await?;
            self.fleet.local.call(move |db| db.add_buyer(&buyer)).await?;
        }
        Ok(())
    }

    /// Writes this instance's whole share, as a session begins.
    pub(super) async fn restore(&self, link: &Link, is_new_epoch: bool) -> Result<(), Refusal> {
        let fleet = self.fleet;
        let (buyer, made) = fleet.local.call(|db| Ok((db.buyer()?, db.offers_made()?))).await?;
        let mut read = redis::pipe();
        read.cmd("HGET").arg(key(format!("share:{buyer}"))).arg(figures::OFFERS);
        let (known,): (Option<u64>,) = link.send(&read).await?;
        if known > Some(made) {
            fleet.part_from_twin().await?;
        }
        if made == 0 {
            return Ok(());
        }
        self.enrol(link, is_new_epoch).await?;
        let staged = key(format!("staged:{}", link.session));
        for batch in fleet.local.call(|db| figures::all(db, Timestamp::now())).await?.chunks(BATCH) {
            let mut write = redis::pipe();
            write.cmd("HSET").arg(&staged).arg("session").arg(&link.session).arg(batch);
            link.send::<()>(write.cmd("PEXPIRE").arg(&staged).arg(millis(KEPT_FOR))).await?;
        }
        fleet.exchange(link, Some(&staged), Vec::new(), &[]).await?;
        if is_new_epoch {
            for stop in fleet.local.call(|db| payments::stops(&db.0, None)).await? {
                fleet.announce_on(link, &News::Stop(stop), None).await?;
            }
        }
        Ok(())
    }
}

/// Whether a buyer that last `wrote` its share in that epoch may have spent more than Redis shows.
pub(super) fn is_missing(wrote: &str, is_there: bool, epoch: &str) -> bool {
    wrote != WRITTEN_OFF && !(wrote == epoch && is_there)
}

pub fn awaiting(buyers: &[impl std::borrow::Borrow<str>]) -> String {
    format!(
        "Redis may have lost what {} spent, so nothing is bought until that instance runs again, or is given up \
         with `politegate spend --write-off`",
        buyers.join(" and ")
    )
}

impl Db {
    fn buyer(&self) -> rusqlite::Result<String> {
        self.setting(BUYER)?.map_or_else(|| self.new_buyer(), Ok)
    }

    /// The instance's name, which need not be unique, and something that is.
    fn new_buyer(&self) -> rusqlite::Result<String> {
        let unique = Uuid::new_v4().as_u64_pair().1;
        let buyer = format!("{}.{unique:016x}", self.setting("instance")?.unwrap_or_default());
        self.set_setting(BUYER, &buyer).map(|()| buyer)
    }

    pub(super) fn buyers(&self) -> rusqlite::Result<BTreeSet<String>> {
        Ok(self.setting(BUYERS)?.and_then(|buyers| serde_json::from_str(&buyers).ok()).unwrap_or_default())
    }

    pub(super) fn add_buyer(&self, buyer: &str) -> rusqlite::Result<()> {
        let mut buyers = self.buyers()?;
        buyers.insert(buyer.to_owned());
        self.set_setting(BUYERS, &json(&buyers))
    }
}
