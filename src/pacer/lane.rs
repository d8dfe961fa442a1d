//! One pace, shared by its waiters and its permits: that of a host, a domain or an address.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::desk::Desk;
use super::share::{Load, Next, Share};
use crate::clock::Clock;
use crate::policy::Refusal;
use crate::policy::pace::{Cause, Claim, Forecast, Moment, Now, Queue, State, Status, Step, Ticket};
use crate::store::Store;
use crate::store::fleet::{Link, Report, View};

/// The time of a send is stored before the send, so it is stored as this much later.
const STORED_AHEAD: Duration = Duration::from_millis(100);

pub struct Lane {
    pub key: Arc<str>,
    pub clock: Clock,
    store: Store,
    /// Present in a fleet.
    pub desk: Option<Arc<Desk>>,
    pace: Mutex<Pace>,
    /// The limits that its [`Status`] is told by: the last page's, if there has been one.
    typical: Mutex<Option<Claim>>,
}

pub struct Pace {
    pub state: State,
    pub queue: Queue<Arc<Notify>>,
    /// Present in a fleet.
    pub share: Option<Box<Share>>,
    /// Some waiter was told [`Poll::Ask`].
    are_asking: bool,
}

/// What a waiting request is to do.
pub enum Poll {
    Go,
    /// Redis is being asked. Until it answers, nothing can be said of the wait.
    Ask,
    /// To be woken, or else `until` then.
    Wait {
        now: Moment,
        until: Option<Moment>,
        forecast: Forecast,
    },
}

impl Lane {
    /// `seed` is for a lane that has no past.
    pub async fn load(
        key: Arc<str>,
        seed: u64,
        clock: Clock,
        store: Store,
        desk: Option<Arc<Desk>>,
    ) -> Result<Self, Refusal> {
        let stored = store.call({
            let key = key.clone();
            move |db| db.pace(&key, clock.stamp())
        });
        let (stored, now) = (stored.await?, clock.read());
        let state = stored.map_or(State::new(seed), |state| state.on_clock(now.wall, now.steady));
        let share = desk.as_ref().map(|_| Box::default());
        let pace = Pace { state, queue: Queue::default(), share, are_asking: false };
        Ok(Self { key, clock, store, desk, pace: Mutex::new(pace), typical: Mutex::default() })
    }

    pub fn note(&self, claim: &Claim) {
        let mut typical = self.typical.lock();
        if typical.as_ref().is_none_or(|typical| typical.ticket.kind <= claim.ticket.kind) {
            *typical = Some(claim.clone());
        }
    }

    pub fn status(&self) -> Option<Status> {
        let claim = self.typical.lock().clone()?;
        Some(self.with(|pace, now| Status::new(&pace.state, &pace.queue, &claim, now)))
    }

    pub fn has_turn(&self, ticket: Ticket) -> bool {
        self.pace.lock().queue.has_turn(ticket)
    }

    pub fn join(&self, ticket: Ticket, woken: Arc<Notify>) {
        self.pace.lock().queue.join(ticket, woken);
    }

    /// Wakes nobody.
    pub fn with<T>(&self, work: impl FnOnce(&mut Pace, Now) -> T) -> T {
        let pace = &mut *self.pace.lock();
        work(pace, self.now(pace))
    }

    fn now(&self, pace: &Pace) -> Now {
        let now = self.clock.read();
        pace.share.as_ref().map_or(now, |share| share.adjust(now))
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Pace, Now) -> T) -> T {
        self.change_untimed(|pace| change(pace, self.now(pace)))
    }

    /// Every change may be the one that the first in line is waiting for, or one that the fleet must hear of.
    pub fn change_untimed<T>(&self, change: impl FnOnce(&mut Pace) -> T) -> T {
        let mut pace = self.pace.lock();
        let result = change(&mut pace);
        if let Some((_, first)) = pace.queue.first() {
            first.notify_one();
        }
        drop(pace);
        if let Some(desk) = &self.desk {
            desk.note(&self.key);
            desk.ring();
        }
        result
    }

    pub fn wake_all(&self) {
        self.change_untimed(|pace| pace.wake_all());
    }

    /// The session with Redis, in a fleet.
    pub fn link(&self) -> Result<Option<Arc<Link>>, Refusal> {
        self.desk.as_ref().map(|desk| desk.fleet.link()).transpose()
    }

    pub fn poll(&self, claim: &Claim, link: Option<&Link>) -> Poll {
        self.with(|pace, now| {
            let (load, Pace { state, queue, share, are_asking }) = (pace.load(), pace);
            let share = match share.as_deref_mut().zip(link) {
                Some((share, link)) if share.link != link.number || share.is_asking() => {
                    *are_asking = true;
                    return Poll::Ask;
                }
                shared => shared.map(|(share, _)| share),
            };
            let is_ours = share.as_ref().is_none_or(|share| share.lets_go(claim, load));
            let until = match if is_ours { queue.poll(state, claim, now) } else { Step::Blocked } {
                Step::Go => {
                    share.into_iter().for_each(|share| share.went(queue.has_turn(claim.ticket), now.steady));
                    return Poll::Go;
                }
                Step::Until(due) => Some(due),
                Step::Blocked => None,
            };
            let mut forecast = queue.forecast(state, claim, now);
            if forecast.wait.is_zero() && share.is_some_and(|share| share.is_full(claim, load)) {
                forecast.cause = Cause::Concurrency;
            }
            Poll::Wait { now: now.steady, until, forecast }
        })
    }

    /// What Redis is to be told next, and whether it then has no more to hear.
    pub fn next(&self, link: &Link) -> (Next, bool) {
        self.with(|pace, now| {
            let load = pace.load();
            let Some(share) = &mut pace.share else { return (Next::Nothing, true) };
            share.follow(link.number, &pace.state);
            (share.next(&self.key, &pace.state, load, now.steady), share.is_settled())
        })
    }

    /// Takes in a view that was pushed, or that `answers` a report.
    pub fn see(&self, link: &Link, view: &View, answers: Option<(&Report, bool)>) {
        self.change(|pace, now| {
            let Some(share) = pace.share.as_mut().filter(|share| share.link == link.number) else { return };
            answers.inspect(|(report, is_accepted)| share.answered(report, *is_accepted));
            let Some(state) = share.see(view, &link.session, now) else { return };
            let is_paused = state.is_paused_at(now.steady) && !pace.state.is_paused_at(now.steady);
            pace.state = state;
            // All who were waiting for this answer, or who would now wait too long, have to look.
            if is_paused || std::mem::take(&mut pace.are_asking) {
                pace.wake_all();
            }
        });
    }

    pub async fn save(self: &Arc<Self>) -> Result<(), Refusal> {
        let lane = self.clone();
        // The state is read under the database's lock, so that an older one never overwrites a newer.
        let saved = self.store.call(move |db| {
            let state = lane.with(|pace, now| {
                let soon = now.plus(STORED_AHEAD);
                // The next process will read it by this machine's clock.
                let wall = lane.clock.read().wall + STORED_AHEAD;
                pace.queue.after_turn(pace.state, soon).on_clock(soon.steady, wall)
            });
            db.save_pace(&lane.key, &state, lane.clock.stamp())
        });
        saved.await
    }
}

impl Pace {
    fn load(&self) -> Load {
        Load { open: self.queue.in_flight(), first: self.queue.first_kind(), is_sending: self.queue.is_sending() }
    }

    pub fn wake_all(&self) {
        self.queue.waiters().for_each(|waiter| waiter.notify_one());
    }

    /// Changes the state, here and for the fleet.
    pub fn record<T>(
        &mut self,
        claim: &Arc<Claim>,
        is_urgent: bool,
        change: impl Fn(&mut State, &Claim) -> T + Send + 'static,
    ) -> T {
        let Some(share) = &mut self.share else { return change(&mut self.state, claim) };
        let before = self.state;
        let result = change(&mut self.state, claim);
        if self.state != before {
            let claim = claim.clone();
            share.changed(Box::new(move |state| drop(change(state, &claim))), is_urgent);
        }
        result
    }
}
