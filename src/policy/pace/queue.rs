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
    /// Whose page went last.
    last_team: usize,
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
        Self { waiting: BTreeMap::new(), last_team: 0, in_flight: 0, turn: None }
    }
}

impl<W> Queue<W> {
    pub fn join(&mut self, ticket: Ticket, waker: W) {
        self.waiting.insert(ticket, waker);
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// The next to go, who has to poll again after any change. Each team's pages go in the order in which they
    /// came, and the teams in rotation, so that one team's backlog starves no other.
    pub fn first(&self) -> Option<(&Ticket, &W)> {
        let lowest = self.waiting.first_key_value()?;
        let next_team = Ticket { kind: Kind::Page, team: self.last_team + 1, number: 0 };
        self.waiting.range(next_team..).next().filter(|_| lowest.0.kind == Kind::Page).or(Some(lowest))
    }

    /// How many of its kind will go before `ticket`, at the least.
    fn ahead_of(&self, ticket: Ticket) -> usize {
        let from = |team| self.waiting.range(Ticket { team, number: 0, ..ticket }..).map(|(other, _)| other);
        let own = from(ticket.team).take_while(|other| **other < ticket).count();
        let next_team =
            |after: usize| from(after).next().filter(|other| other.kind == ticket.kind).map(|other| other.team);
        let others =
            std::iter::successors(next_team(0), |team| next_team(team + 1)).filter(|team| *team != ticket.team);
        own + others.map(|team| from(team).take(own).take_while(|other| other.team == team).count()).sum::<usize>()
    }

    pub fn waiters(&self) -> impl Iterator<Item = &W> {
        self.waiting.values()
    }

    /// On [`Step::Go`] the request has left the queue and is in flight.
    pub fn poll(&mut self, state: &State, claim: &Claim, now: Now) -> Step {
        let is_first = self.first().is_some_and(|(first, _)| *first == claim.ticket);
        if !is_first || self.turn.is_some() || self.in_flight >= claim.settings.concurrency {
            return Step::Blocked;
        }
        let (wait, _) = state.wait(claim, now);
        if !wait.is_zero() {
            return Step::Until(now.plus(wait).steady);
        }
        self.waiting.remove(&claim.ticket);
        if claim.ticket.kind == Kind::Page {
            self.last_team = claim.ticket.team;
        }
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

    /// Whether any request has the turn.
    pub fn is_sending(&self) -> bool {
        self.turn.is_some()
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// The kind that is served next.
    pub fn first_kind(&self) -> Option<Kind> {
        self.waiting.keys().next().map(|ticket| ticket.kind)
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
        let connecting = self.turn.as_ref().is_some_and(|turn| turn.ticket.kind == ticket.kind);
        // Counting takes time, and without a gap the count would change nothing.
        let ahead = if gap.is_zero() { 0 } else { self.ahead_of(ticket) + usize::from(connecting) };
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
