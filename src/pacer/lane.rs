//! One pace, shared by its waiters and its permits: that of a host, a domain or an address.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::policy::Refusal;
use crate::policy::pace::{Claim, Now, Queue, State, Status};
use crate::store::Store;

/// The time of a send is stored before the send, so it is stored as this much later.
const STORED_AHEAD: Duration = Duration::from_millis(100);

type Waiters = Queue<Arc<Notify>>;

pub struct Lane {
    pub key: Arc<str>,
    pub clock: Clock,
    store: Store,
    pace: Mutex<(State, Waiters)>,
    /// The limits that its [`Status`] is told by: the last page's, if there has been one.
    typical: Mutex<Option<Claim>>,
}

impl Lane {
    /// `seed` is for a lane that has no past.
    pub async fn load(key: Arc<str>, seed: u64, clock: Clock, store: Store) -> Result<Self, Refusal> {
        let stored = store.call({
            let key = key.clone();
            move |db| db.pace(&key)
        });
        let (stored, now) = (stored.await?, clock.read());
        let state = stored.map_or(State::new(seed), |state| state.on_clock(now.wall, now.steady));
        Ok(Self { key, clock, store, pace: Mutex::new((state, Queue::default())), typical: Mutex::default() })
    }

    pub fn note(&self, claim: &Claim) {
        let mut typical = self.typical.lock();
        if typical.as_ref().is_none_or(|typical| typical.ticket.kind <= claim.ticket.kind) {
            *typical = Some(claim.clone());
        }
    }

    pub fn status(&self) -> Option<Status> {
        let claim = self.typical.lock().clone()?;
        Some(self.with(|state, queue, now| Status::new(state, queue, &claim, now)))
    }

    /// Wakes nobody.
    pub fn with<T>(&self, work: impl FnOnce(&mut State, &mut Waiters, Now) -> T) -> T {
        let (state, queue) = &mut *self.pace.lock();
        work(state, queue, self.clock.read())
    }

    /// Every change may be the one that the first in line is waiting for.
    pub fn change<T>(&self, change: impl FnOnce(&mut State, &mut Waiters, Now) -> T) -> T {
        self.with(|state, queue, now| {
            let result = change(state, queue, now);
            if let Some((_, first)) = queue.first() {
                first.notify_one();
            }
            result
        })
    }

    pub async fn save(self: &Arc<Self>) -> Result<(), Refusal> {
        let lane = self.clone();
        // The state is read under the database's lock, so that an older one never overwrites a newer.
        let saved = self.store.call(move |db| {
            let state = lane.with(|state, queue, now| {
                let soon = now.plus(STORED_AHEAD);
                queue.after_turn(*state, soon).on_clock(soon.steady, soon.wall)
            });
            db.save_pace(&lane.key, &state)
        });
        saved.await
    }
}
