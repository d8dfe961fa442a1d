//! The ledger: money is reserved before an offer leaves, and stays counted unless it is known not to be spent.

mod hold;
mod offer;
mod recount;
mod standing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tokio_util::task::TaskTracker;

use self::hold::Hold;
pub use self::offer::Offer;
pub use self::recount::recount;
pub use self::standing::{Standing, standings};
use crate::audit::Audit;
use crate::audit::events::Payment;
use crate::policy::payment::budget::OwnedBudget;
use crate::policy::payment::{Cause, Item, Order, Outcome, Settings, Settlement, Stop};
use crate::policy::{Reason, Refusal};
use crate::price::Quote;
use crate::store::fleet::News;
use crate::store::{Db, Entry, Store};

/// The setting that keeps the budgets last in force, for `spend`.
const BUDGETS: &str = "budgets";
/// The setting that names the last entry which was found to lie in the future. The operator is asked once about each.
const SET_BACK_AT: &str = "ledger.set-back";

/// Behind the last purchase by more than this, the clock is not waited for.
const LONGEST_SET_BACK: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone)]
pub struct Ledger {
    store: Store,
    audit: Arc<Audit>,
    tasks: TaskTracker,
    hold: Hold,
}

impl Ledger {
    /// For the process that owns the state directory. Whatever the last one left open is closed as spent. Blocks.
    pub fn open(store: Store, audit: Arc<Audit>, tasks: TaskTracker, budgets: &[OwnedBudget]) -> anyhow::Result<Self> {
        let ledger = Self { hold: Hold::beside(&store), store, audit, tasks };
        recount(&ledger.store, &ledger.audit)?;
        ledger.hold.remind();
        let mut db = ledger.store.lock();
        for entry in db.open_entries()? {
            ledger.close(&mut db, &entry, &Settlement::of(Outcome::Unknown, "the proxy ended before the answer"))?;
        }
        drop(db);
        ledger.note_budgets(budgets)?;
        Ok(ledger)
    }

    /// Keeps the budgets that come into force, for `spend`. Blocks.
    pub fn note_budgets(&self, budgets: &[OwnedBudget]) -> anyhow::Result<()> {
        if !budgets.is_empty() {
            self.store.lock().set_setting(BUDGETS, &serde_json::to_string(budgets)?)?;
            self.store.fleet().inspect(|fleet| fleet.expect_payments());
        }
        Ok(())
    }

    /// Nothing is reserved yet.
    pub fn offer(&self, settings: &Arc<Settings>, order: Order) -> Offer {
        Offer::new(self.clone(), settings.clone(), order)
    }

    /// Whether `order` could be reserved now. That spares a wait for the pace, and promises nothing.
    pub async fn would_allow(&self, settings: &Arc<Settings>, order: &Order) -> Result<(), Refusal> {
        let ledger = self.clone();
        let time = self.store.call(move |db| ledger.booking_time(db, Timestamp::now())).await??;
        if let Some(fleet) = self.store.fleet() {
            return fleet.would_allow(settings, order).await;
        }
        let (settings, order) = (settings.clone(), order.clone());
        self.store.call(move |db| db.would_reserve(&settings, &order, time)).await?
    }

    /// The time that an offer made `now` counts in, unless the ledger is in doubt. It never runs backwards, so a
    /// clock that is put back opens no earlier day's budget.
    fn booking_time(&self, db: &Db, now: Timestamp) -> rusqlite::Result<Result<Timestamp, Refusal>> {
        self.store.check_files()?;
        let time = match db.last_entry()? {
            Some((_, last)) if last.duration_since(now) <= LONGEST_SET_BACK => now.max(last),
            Some((number, last)) if db.setting(SET_BACK_AT)? != Some(number.to_string()) => {
                let why = format!(
                    "The clock showed {now:.0}, but the last purchase is dated {last:.0}. One of the two is wrong, \
                     and a purchase with a wrong date counts in the wrong day's and month's budgets. Set the clock right."
                );
                if let Err(error) = self.hold.begin(&why) {
                    return Ok(Err(Refusal::new(Reason::StoreUnavailable, format!("{why} {error:#}"))));
                }
                db.set_setting(SET_BACK_AT, &number.to_string())?;
                now
            }
            _ => now,
        };
        Ok(self.hold.check().map(|()| time))
    }

    /// For each of `budgets`, its holders.
    pub async fn standings(&self, budgets: Vec<OwnedBudget>) -> Result<Vec<Vec<Standing>>, Refusal> {
        let unreadable = |error| Refusal::new(Reason::StoreUnavailable, format!("the ledger cannot be read: {error}"));
        let shared = match self.store.fleet().filter(|_| !budgets.is_empty()) {
            Some(fleet) => Some(fleet.accounts().await.map_err(unreadable)?),
            None => None,
        };
        let read = self.store.call(move |db| {
            let of = |budget| standings(db, shared.as_ref(), &[budget], Timestamp::now());
            Ok(budgets.into_iter().map(of).collect::<anyhow::Result<_>>())
        });
        read.await?.map_err(unreadable)
    }

    /// Logs a quote that gets no offer.
    pub fn pass_over(&self, item: &Item, quote: &Quote, refusal: Option<&Refusal>) {
        let reason = refusal.map(|refusal| refusal.reason);
        self.audit.note(&Payment { reason, ..Payment::new(item, quote, Outcome::NotOffered) });
    }

    pub async fn stop(&self, cause: Cause, item: &Item) {
        let stop = Stop::new(cause, item, Timestamp::now());
        if let Some(fleet) = self.store.fleet() {
            fleet.announce(News::Stop(stop.clone()), None).await;
        }
        if let Err(failure) = self.store.call(move |db| db.stop_buying(&stop)).await {
            tracing::error!("{} may be bought again: {}", item.url, failure.evidence);
        }
    }

    /// The log comes first: a crash between the two leaves a second line, and never none.
    fn close(&self, db: &mut Db, entry: &Entry, settlement: &Settlement) -> rusqlite::Result<()> {
        let (Order { item, quote, offered }, Settlement { outcome, charged, note }) = (&entry.order, settlement);
        let payment = Payment::new(item, quote, *outcome);
        self.audit.note(&Payment { offered: Some(*offered), charged: *charged, note: note.as_deref(), ..payment });
        db.settle(entry, settlement)
    }
}

/// The budgets of the last policy that allowed payments.
pub fn last_budgets(db: &Db) -> anyhow::Result<Vec<OwnedBudget>> {
    Ok(db.setting(BUDGETS)?.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
}
