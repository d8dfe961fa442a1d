//! The right to send one request, and the host's queue that it came from.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ceiling::Ceiling;
use crate::clock::{self, Clock};
use crate::policy::Refusal;
use crate::policy::pace::{Kind, Queue, Ticket};
use crate::store::Store;

/// The time of a send is stored before the send, so it is stored as this much later.
const STORED_AHEAD: Duration = Duration::from_millis(100);

/// One host's queue, shared by its waiters and its permits.
pub struct Lane {
    pub host: Arc<str>,
    pub queue: Mutex<Queue<Arc<Notify>>>,
    pub clock: Clock,
    pub store: Store,
}

impl Lane {
    /// Every change may be the one that the first in line is waiting for.
    pub fn change<T>(&self, change: impl FnOnce(&mut Queue<Arc<Notify>>) -> T) -> T {
        let mut queue = self.queue.lock();
        let result = change(&mut queue);
        if let Some(first) = queue.first() {
            first.notify_one();
        }
        result
    }

    async fn save(self: &Arc<Self>) -> Result<(), Refusal> {
        let lane = self.clone();
        // The history is read under the database's lock, so that an older one never overwrites a newer.
        let saved = self.store.call(move |db| {
            let soon = lane.clock.now() + STORED_AHEAD;
            let history = lane.queue.lock().history(soon);
            db.save_pace(&lane.host, history.on_clock(soon, clock::wall() + STORED_AHEAD))
        });
        saved.await
    }
}

/// The only way to reach an origin. It counts against the host's concurrency until it is dropped.
pub struct Permit {
    pub(super) lane: Arc<Lane>,
    pub(super) ceiling: Option<Arc<Ceiling>>,
    pub(super) ticket: Ticket,
    pub(super) keeps_gap: bool,
    /// What the request counts as if it ends now, unless it has been counted.
    pub(super) uncounted: Option<Kind>,
}

impl Permit {
    /// The last step before the send, with the connection made. False if the site has asked for a
    /// pause since the permit was given.
    pub async fn confirm(&self) -> Result<bool, Refusal> {
        let remember = || async { if self.keeps_gap { self.lane.save().await } else { Ok(()) } };
        match &self.ceiling {
            Some(ceiling) => ceiling.sending.pass(remember).await?,
            None => remember().await?,
        }
        Ok(!self.lane.queue.lock().is_paused(self.lane.clock.now()))
    }

    /// From here on the request may reach the site at any moment.
    pub fn dispatched(&mut self) {
        self.uncounted = Some(self.ticket.kind);
    }

    /// The head has been written: the gap to the next request starts now.
    pub fn sent(&mut self) {
        if let Some(kind) = self.uncounted.take() {
            self.lane.change(|queue| queue.sent(self.ticket, kind, self.lane.clock.now()));
        }
    }

    /// The site asked to be left alone. That binds every client, and the next process.
    pub async fn pause(&self, length: Duration) {
        {
            let mut queue = self.lane.queue.lock();
            queue.pause(length, self.lane.clock.now());
            queue.waiters().for_each(|waiter| waiter.notify_one());
        }
        if let Err(failure) = self.lane.save().await {
            tracing::warn!("the pause of {} will not outlive a restart: {}", self.lane.host, failure.evidence);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.sent();
        self.lane.change(Queue::finished);
    }
}
