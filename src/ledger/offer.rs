//! One offer, from its reservation to its settlement, however the request ends.

use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::Ledger;
use crate::audit::events::Reserve;
use crate::disk::unblock;
use crate::policy::Refusal;
use crate::policy::payment::{Order, Outcome, Settings, Settlement, cloudflare};
use crate::price::Money;
use crate::store::Entry;

/// The only source of a price header, and it gives none until its money is reserved.
pub struct Offer {
    ledger: Ledger,
    settings: Arc<Settings>,
    pub order: Order,
    reservation: Mutex<Option<Reservation>>,
}

/// Settles itself when dropped: as spent if the offer has left, and as withdrawn if not.
struct Reservation {
    ledger: Ledger,
    /// Absent once it is settled.
    entry: Option<Entry>,
    has_left: bool,
}

impl Offer {
    pub(super) fn new(ledger: Ledger, settings: Arc<Settings>, order: Order) -> Self {
        Self { ledger, settings, order, reservation: Mutex::default() }
    }

    /// Takes the money, once. If an offer up front cannot be made, the request goes without: the page may be free.
    pub async fn reserve(&self) -> Result<(), Refusal> {
        if self.reservation.lock().is_some() {
            return Ok(());
        }
        match self.take().await {
            Ok(reservation) => *self.reservation.lock() = Some(reservation),
            Err(_) if self.order.is_upfront() => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// In a fleet the money is taken twice: in `state.db`, and then against what all instances have spent. This
    /// instance's offers do that one at a time, or two might each be turned down for the other's sake.
    async fn take(&self) -> Result<Reservation, Refusal> {
        let buying = match self.ledger.store.fleet() {
            Some(fleet) => {
                let buying = fleet.buying().await;
                fleet.would_allow(&self.settings, &self.order).await?;
                Some(buying)
            }
            None => None,
        };
        let (ledger, settings, order) = (self.ledger.clone(), self.settings.clone(), self.order.clone());
        // The guard is made with the entry, since the caller may be gone by the time that is written.
        let reserved = self.ledger.store.call(move |db| {
            let entry = match ledger.booking_time(db, Timestamp::now())? {
                Ok(time) => db.reserve(&settings, order, time)?,
                Err(refusal) => Err(refusal),
            };
            Ok(entry.map(|entry| Reservation { ledger, entry: Some(entry), has_left: false }))
        });
        let reservation = reserved.await??;
        if let Some(entry) = &reservation.entry {
            if let Some(buying) = buying {
                buying.confirm(&self.settings, entry).await?;
            }
            // Should state.db be lost, this line is all that is left of an offer that got no answer.
            let Order { item, quote, offered } = &entry.order;
            self.ledger.audit.write(&Reserve {
                id: item.id,
                number: entry.number.cast_unsigned(),
                client: &item.client,
                url: &item.url,
                protocol: quote.protocol,
                quoted: quote.price.as_deref(),
                offered: *offered,
            })?;
        }
        Ok(reservation)
    }

    pub fn state_price(&self, headers: &mut HeaderMap) {
        headers.extend(self.reservation.lock().as_ref().and_then(|_| cloudflare::header(&self.order)));
    }

    /// From here on the seller may take the money at any moment.
    pub fn leaves(&self) {
        self.reservation.lock().iter_mut().for_each(|reservation| reservation.has_left = true);
    }

    pub fn has_left(&self) -> bool {
        self.reservation.lock().as_ref().is_some_and(|reservation| reservation.has_left)
    }

    /// Books the seller's answer, if the offer has left, and says what it cost.
    pub async fn settle(self, settlement: Settlement) -> Option<Money> {
        let reservation = self.reservation.into_inner().filter(|reservation| reservation.has_left)?;
        let cost = settlement.cost(self.order.offered);
        let published = unblock(move || {
            let mut reservation = reservation;
            book(&reservation.ledger, &reservation.entry.take()?, &settlement)
        });
        if let Some(published) = published.await {
            published.await.ok();
        }
        cost
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some(entry) = self.entry.take() else { return };
        let settlement = match self.has_left {
            true => Settlement::of(Outcome::Unknown, "the request ended before the answer"),
            false => Settlement::of(Outcome::Withdrawn, "the request was not sent"),
        };
        let ledger = self.ledger.clone();
        self.ledger.tasks.spawn_blocking(move || book(&ledger, &entry, &settlement));
    }
}

/// Returns the task that tells the fleet, if there is one.
fn book(ledger: &Ledger, entry: &Entry, settlement: &Settlement) -> Option<JoinHandle<()>> {
    let Order { item, offered, .. } = &entry.order;
    if let Some(charged) = settlement.charged.filter(|_| settlement.outcome == Outcome::Overcharged) {
        tracing::warn!("{} cost {charged}, although {offered} was offered", item.url);
    }
    if let Err(error) = ledger.close(&mut ledger.store.lock(), entry, settlement) {
        tracing::error!("{offered} stays counted for {}, since state.db cannot be used: {error}", item.url);
    }
    let (fleet, entry) = (ledger.store.fleet()?.clone(), entry.clone());
    Some(fleet.owing.clone().spawn(async move { fleet.buying().await.publish(&entry).await }))
}
