//! One instance's part in a lane that a fleet shares. It is told the time, and does no I/O.
//!
//! The lane's *turn* goes round the instances that have a request waiting. Its holder gets the state with it, waits
//! out the gap by the usual rules, sends one request, and hands the turn on with the new state. So a request takes
//! two reports, one to ask and one when it is over, and a gap runs from the real send, wherever that was.

use std::sync::Arc;
use std::time::Duration;

use crate::policy::pace::{Claim, Kind, Moment, Now, State};
use crate::store::fleet::{Rank, Report, View};

/// Wants the turn only because it is likely to need it.
const STANDBY: Rank = Kind::Page as Rank + 1;

/// An instance that has died says nothing, so one that waits for another asks again after this long.
const RECHECK: Duration = Duration::from_secs(2);

/// Nobody may go within the gap after a send. So its report waits for half of that, up to this, in case the end of
/// the response can go with it.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

const MOST_UNREPORTED: usize = 64;

pub type Change = Box<dyn Fn(&mut State) + Send>;

/// What this instance's requests are doing.
#[derive(Clone, Copy)]
pub struct Load {
    pub open: u32,
    pub first: Option<Kind>,
    /// One has its go-ahead, and is not sent yet.
    pub is_sending: bool,
}

pub enum Next {
    Report(Report),
    At(Moment),
    Nothing,
}

#[derive(Default)]
pub struct Share {
    /// The session that all below belongs to.
    pub link: u64,
    /// What this instance knew before that session, in case Redis no longer does.
    recalled: State,
    version: u64,
    serial: u64,
    /// Changes that Redis lacks. They are made again on each newer state.
    unreported: Vec<Change>,
    is_urgent: bool,
    /// What Redis has been told: the requests open, and the rank.
    told: (u32, Option<Rank>),
    has_turn: bool,
    used: Option<Use>,
    /// Requests that will soon join the queue.
    pub standby: u32,
    others_open: u32,
    others_first: Option<Rank>,
    recheck_at: Moment,
    /// The server's time, and the steady time when that was heard.
    server: Option<(Moment, Moment)>,
    /// How many of `unreported` the report that is on its way covers.
    carried: usize,
}

#[derive(Clone, Copy)]
struct Use {
    /// Whether the send bears on when the next may go.
    counts: bool,
    report_by: Moment,
}

impl Share {
    /// Starts afresh if `link` is a new session.
    pub fn follow(&mut self, link: u64, state: &State) {
        if self.link != link {
            let is_urgent = self.link != 0;
            *self = Self { link, recalled: *state, is_urgent, standby: self.standby, ..Self::default() };
        }
    }

    /// Days and hours are the server's, so that all instances agree on them.
    pub fn adjust(&self, now: Now) -> Now {
        Now { wall: self.server.map_or(now.wall, |(time, heard)| time + now.steady.saturating_sub(heard)), ..now }
    }

    /// Whether Redis has yet to hear that a request is waiting.
    pub fn is_asking(&self) -> bool {
        !self.has_turn && self.told.1.is_none()
    }

    pub fn is_full(&self, claim: &Claim, load: Load) -> bool {
        self.others_open.saturating_add(load.open) >= claim.settings.concurrency
    }

    /// Whether the fleet leaves it to this instance's own queue.
    pub fn lets_go(&self, claim: &Claim, load: Load) -> bool {
        let is_unused = self.used.is_none_or(|used| !used.counts && self.others_first.is_none());
        self.has_turn && is_unused && !self.is_full(claim, load)
    }

    pub fn went(&mut self, counts: bool, now: Moment) {
        self.used = Some(Use { counts, report_by: now });
    }

    /// The next request cannot go for `gap`.
    pub fn sent(&mut self, gap: Duration, now: Moment) {
        if let Some(used) = self.used.as_mut().filter(|used| used.counts) {
            used.report_by = now + (gap / 2).min(LONGEST_DELAY);
        }
    }

    pub fn changed(&mut self, change: Change, is_urgent: bool) {
        self.unreported.push(change);
        self.is_urgent |= is_urgent;
    }

    /// Whether Redis holds nothing for this instance, and lacks nothing.
    pub fn is_settled(&self) -> bool {
        !self.has_turn && self.told == (0, None) && self.unreported.is_empty() && !self.is_urgent
    }

    /// A report has to be [`answered`](Self::answered) before this is called again.
    pub fn next(&mut self, key: &Arc<str>, state: &State, load: Load, now: Moment) -> Next {
        let rank = load.first.map(|kind| kind as Rank).or((self.standby > 0).then_some(STANDBY));
        let release_at = self.release_at(load, rank, now);
        let is_held_up = rank.is_some() && (!self.has_turn || self.others_open > 0);
        let is_behind = !self.has_turn && (self.told != (load.open, rank) || !self.unreported.is_empty());
        let due = [release_at, is_held_up.then_some(self.recheck_at), (is_behind || self.is_urgent).then_some(now)];
        match due.into_iter().flatten().min() {
            None => Next::Nothing,
            Some(due) if due > now => Next::At(due),
            Some(_) => {
                let release = release_at.is_some_and(|at| at <= now);
                self.has_turn &= !release;
                self.told.1.take_if(|_| release || rank.is_none());
                self.carried = self.unreported.len();
                let state = (self.carried > 0 || self.is_urgent).then(|| Report::state(*state, now));
                Next::Report(Report { key: key.clone(), open: load.open, rank, release, state, version: self.version })
            }
        }
    }

    fn release_at(&self, load: Load, rank: Option<Rank>, now: Moment) -> Option<Moment> {
        if !self.has_turn || load.is_sending {
            return None;
        }
        let Some(Use { counts, report_by }) = self.used else {
            let is_outranked = rank.is_none_or(|ours| self.others_first.is_some_and(|theirs| theirs < ours));
            return is_outranked.then_some(now);
        };
        if load.open == 0 || self.unreported.len() >= MOST_UNREPORTED {
            return Some(now);
        }
        let others_wait = self.others_first.is_some_and(|theirs| theirs < STANDBY || load.first.is_some());
        (others_wait || (counts && load.first.is_some())).then_some(report_by)
    }

    pub fn answered(&mut self, report: &Report, is_accepted: bool) {
        if is_accepted {
            self.told = (report.open, report.rank);
            self.unreported.drain(..self.carried);
            self.is_urgent &= !self.unreported.is_empty();
            self.used.take_if(|_| report.release);
        }
        self.serial = 0;
    }

    /// The state that follows from `view`, unless a later one has been seen.
    pub fn see(&mut self, view: &View, session: &str, now: Now) -> Option<State> {
        if view.serial <= self.serial {
            return None;
        }
        (self.serial, self.version) = (view.serial, view.version);
        self.has_turn = view.turn.as_deref() == Some(session);
        self.others_open = view.open.iter().filter(|(who, _)| *who != session).map(|(_, open)| open).sum();
        self.others_first = view.line.iter().filter(|(who, _)| *who != session).map(|(_, place)| place.rank).min();
        self.recheck_at =
            now.steady + if view.closed_for > 0 { Duration::from_millis(view.closed_for) } else { RECHECK };
        self.server = Some((Duration::from_millis(view.now), now.steady));

        let mut state = view.state(now.steady).map_or(self.recalled, |shared| shared.merged(self.recalled));
        if let Some(ago) = view.lapsed() {
            state.presume_page(now.steady.saturating_sub(ago));
            state.count(self.adjust(now).wall);
        }
        if let Some(ago) = view.lost() {
            state.presume_page(now.steady.saturating_sub(ago));
        }
        for change in &self.unreported {
            let before = state;
            change(&mut state);
            state = state.merged(before);
        }
        Some(state)
    }
}
