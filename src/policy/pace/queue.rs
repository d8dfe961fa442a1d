//! The requests of this process that are waiting for one host, or open to it.
//!
//! A request [joins](Queue::join), [polls](Queue::poll) until it may go, connects, [confirms](Queue::confirm),
//! is reported to the [`State`] as sent, and at last is [finished](Queue::finished). The gap runs from one
//! send to the next. So that a slow handshake cannot bunch two sends, nobody else goes between a request's
//! go-ahead and its send: it holds the *turn*.

use std::collections::BTreeMap;

use super::{Cause, Claim, Forecast, Kind, Moment, Now, State, Ticket};

/// Each waiter leaves a `W` behind, by which it can be woken.
#[derive(Debug)]
pub struct Queue<W> {
    waiting: BTreeMap<Ticket, W>,
    in_flight: u32,
    turn: Option<Box<Claim>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Go,
    /// First in line, and early.
    Until(Moment),
    /// Wait to be woken.
    Blocked,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), in_flight: 0, turn: None }
    }
}

impl<W> Queue<W> {
    pub fn join(&mut self, ticket: Ticket, waker: W) {
        self.waiting.insert(ticket, waker);
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// In order. The first has to poll again after any change.
    pub fn waiters(&self) -> impl Iterator<Item = &W> {
        self.waiting.values()
    }

    /// On [`Step::Go`] the request has left the queue and is in flight.
    pub fn poll(&mut self, state: &State, claim: &Claim, now: Now) -> Step {
        let is_first = self.waiting.keys().next() == Some(&claim.ticket);
        if !is_first || self.turn.is_some() || self.in_flight >= claim.settings.concurrency {
            return Step::Blocked;
        }
        let (wait, _) = state.wait(claim, now);
        if !wait.is_zero() {
            return Step::Until(now.plus(wait).steady);
        }
        self.waiting.remove(&claim.ticket);
        self.in_flight += 1;
        self.turn = state.counts_sends(claim, now.steady).then(|| claim.clone().into());
        Step::Go
    }

    /// Whether a go-ahead still stands. While the request was connecting, the hours may have ended or
    /// the site may have asked for less.
    pub fn confirm(&self, state: &State, claim: &Claim, now: Now) -> bool {
        (self.has_turn(claim.ticket) || !state.counts_sends(claim, now.steady)) && state.wait(claim, now).0.is_zero()
    }

    pub fn has_turn(&self, ticket: Ticket) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.ticket == ticket)
    }

    pub fn end_turn(&mut self, ticket: Ticket) {
        self.turn.take_if(|turn| turn.ticket == ticket);
    }

    pub fn finished(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    /// The state to store. It is stored ahead of a send, which is taken to happen `by` then.
    pub fn after_turn(&self, mut state: State, by: Now) -> State {
        if let Some(claim) = &self.turn {
            state.sent(claim, by);
        }
        state
    }

    pub fn forecast(&self, state: &State, claim: &Claim, now: Now) -> Forecast {
        let (wait, cause) = state.wait(claim, now);
        let (ticket, gap) = (claim.ticket, claim.least_gap());
        let alike = self.waiting.range(Ticket { number: 0, ..ticket }..ticket);
        let connecting = self.turn.as_ref().is_some_and(|turn| turn.ticket.kind == ticket.kind);
        // Counting takes time, and without a gap the count would change nothing.
        let ahead = if gap.is_zero() { 0 } else { alike.count() + usize::from(connecting) };
        let ahead = u32::try_from(ahead).unwrap_or(u32::MAX);
        let pauses = claim.settings.pause.map(|pause| pause.length.saturating_mul(ahead / pause.every));
        let cause = match cause {
            _ if !wait.is_zero() && cause > Cause::CrawlDelay => cause,
            _ if wait.is_zero() && self.in_flight >= claim.settings.concurrency => Cause::Concurrency,
            _ if ticket.kind == Kind::Page && gap > claim.settings.interval.least => Cause::CrawlDelay,
            _ => Cause::Interval,
        };
        let wait = wait.saturating_add(gap.saturating_mul(ahead)).saturating_add(pauses.unwrap_or_default());
        Forecast { wait, cause, ahead }
    }
}
