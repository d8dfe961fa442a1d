//! How long a host is left alone after it has challenged or blocked us.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Reason, Refusal};
use crate::text::span;

const FIRST: SignedDuration = SignedDuration::from_mins(15);
pub const SHORTEST: Duration = FIRST.unsigned_abs();
const LONGEST: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A challenge is a repeat until this long after the last cool-down has ended.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoolDown {
    since: Timestamp,
    length: SignedDuration,
    evidence: String,
}

/// A cool-down that has not ended, for a person who is watching.
#[derive(Serialize)]
pub struct Running {
    /// In seconds.
    left: f64,
    evidence: String,
}

impl CoolDown {
    /// Each repeat doubles the time. The answers to requests that were already out are no repeats.
    pub fn after(previous: Option<Self>, evidence: String, now: Timestamp) -> Self {
        let length = match previous {
            Some(running) if running.left(now).is_some() => return running,
            Some(ended) if now.duration_since(ended.since) < ended.length + REMEMBERED => LONGEST.min(ended.length * 2),
            _ => FIRST,
        };
        Self { since: now, length, evidence }
    }

    pub fn ends(&self) -> Timestamp {
        self.since.checked_add(self.length).unwrap_or(Timestamp::MAX)
    }

    /// How long from its start it bears on anything.
    pub fn life(&self) -> Duration {
        (self.length + REMEMBERED).unsigned_abs()
    }

    fn left(&self, now: Timestamp) -> Option<Duration> {
        Duration::try_from(self.length - now.duration_since(self.since)).ok().filter(|left| !left.is_zero())
    }

    pub fn running(self, now: Timestamp) -> Option<Running> {
        Some(Running { left: self.left(now)?.as_secs_f64(), evidence: self.evidence })
    }

    pub fn check(&self, host: &str, now: Timestamp) -> Result<(), Refusal> {
        let Some(left) = self.left(now) else { return Ok(()) };
        let Self { since, evidence, .. } = self;
        Err(challenged(format!(
            "{host} challenged us at {since:.0} ({evidence}), and is left alone for {} more",
            span(left)
        )))
    }
}

pub fn challenged(evidence: String) -> Refusal {
    Refusal::new(Reason::Challenge, evidence).setting("access.challenges")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minutes: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + minutes * 60).unwrap()
    }

    #[test]
    fn it_lasts_fifteen_minutes_and_doubles_on_each_repeat_up_to_a_week() {
        let (mut last, mut now, mut lengths) = (None, 0, Vec::new());
        for _ in 0..12 {
            let cool_down = CoolDown::after(last, "x".into(), at(now));
            let length = (0..).find(|later| cool_down.check("a.test", at(now + later)).is_ok()).unwrap();
            lengths.push(length);
            (last, now) = (Some(cool_down), now + length);
        }
        assert_eq!(lengths, [15, 30, 60, 120, 240, 480, 960, 1920, 3840, 7680, 10_080, 10_080]);
    }

    #[test]
    fn a_challenge_within_a_cool_down_or_long_after_one_is_no_repeat() {
        let first = CoolDown::after(None, "x".into(), at(0));
        assert_eq!(CoolDown::after(Some(first.clone()), "y".into(), at(14)), first);
        assert_eq!(CoolDown::after(Some(first), "y".into(), at(15 + 7 * 24 * 60)).length, FIRST);
    }
}
