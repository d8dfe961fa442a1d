//! A copy of as much of a body as a verdict needs, taken as it passes. It never makes the body wait.

use futures_util::FutureExt;
use http::response::Parts;
use http_body::Body;
use tokio::sync::oneshot;

use super::Open;
use crate::clock::Clock;
use crate::policy::inspect::{self, Inspection, Plan, Shown, Sniff};
use crate::policy::mark::Mark;
use crate::policy::pace::Moment;
use crate::proxy::Proxy;
use crate::proxy::admit::Case;
use crate::proxy::held::Held;
use crate::proxy::review::LIGHT;
use crate::proxy::room::Room;

/// Hands what it has seen to the trial, with the time, when the response ends or is given up.
pub struct Tee {
    seen: Option<(Box<Seen>, Witness)>,
    clock: Clock,
    _open: Open,
}

pub(super) type Witness = oneshot::Sender<(Box<Seen>, Moment)>;

pub(super) struct Seen {
    in_head: Shown,
    inspection: Inspection,
    plan: Result<Plan, Sniff>,
    copy: Vec<u8>,
    room: Room,
    progress: Progress,
}

#[derive(PartialEq)]
enum Progress {
    Copying,
    Done,
    OutOfRoom,
}

impl Tee {
    pub(super) fn new(proxy: &Proxy, case: Case, head: &Parts, body: &Held, open: Open, witness: Witness) -> Self {
        let inspection = Inspection::new(case.judge.clone(), case.token.clone(), case.target.clone(), head);
        let seen = Seen {
            in_head: inspect::head(case.token, case.target, head),
            plan: if body.is_end_stream() { Ok(Plan::Skip(None)) } else { inspection.plan() },
            inspection,
            copy: Vec::new(),
            room: proxy.rooms.read().room(case.target.host().domain()),
            progress: Progress::Copying,
        };
        Self { seen: Some((seen.into(), witness)), clock: proxy.clock, _open: open }
    }

    pub fn copy(&mut self, data: &[u8], is_last: bool) {
        if let Some((seen, _)) = self.seen.as_mut().filter(|(seen, _)| seen.progress == Progress::Copying) {
            seen.progress = seen.take(data, is_last);
        }
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        if let Some((seen, witness)) = self.seen.take() {
            witness.send((seen, self.clock.now())).ok();
        }
    }
}

impl Seen {
    fn take(&mut self, data: &[u8], is_last: bool) -> Progress {
        if matches!(self.plan, Ok(Plan::Skip(_))) {
            return Progress::Done;
        }
        let needed = self.copy.len() + data.len();
        if needed > self.room.bytes() {
            let enough = needed.max(self.wanted().min(needed * 2));
            if self.room.grow_to(enough).now_or_never().is_none() {
                return Progress::OutOfRoom;
            }
            self.copy.reserve_exact(enough - self.copy.len());
        }
        self.copy.extend_from_slice(data);
        if self.plan.is_err() && (is_last || self.copy.len() >= self.wanted()) {
            self.plan = Ok(self.inspection.plan_from(&self.copy));
        }
        if is_last || self.copy.len() >= self.wanted() { Progress::Done } else { Progress::Copying }
    }

    /// One byte past the limit shows that a body is longer.
    fn wanted(&self) -> usize {
        match self.plan {
            Ok(Plan::Read(_, most)) => most + 1,
            Ok(Plan::Skip(_)) => 0,
            Err(Sniff(enough)) => enough,
        }
    }

    pub fn is_heavy(&self) -> bool {
        self.copy.len() > LIGHT || self.inspection.may_inflate(&self.copy)
    }

    /// What the head and the body show.
    pub fn read(self) -> [Shown; 2] {
        let interrupted = match self.progress {
            Progress::Done => None,
            Progress::Copying => Some("the body was broken off before its end".to_owned()),
            Progress::OutOfRoom => Some("there was no room for a copy of the body (limits.held)".to_owned()),
        };
        let in_body = match self.plan {
            Ok(Plan::Read(kind, most)) => self.inspection.read(kind, most, &self.copy, interrupted),
            Ok(Plan::Skip(mark)) => Shown::unread(mark),
            Err(_) => Shown::unread(interrupted.map(Mark::Unread)),
        };
        [self.in_head, in_body]
    }
}
