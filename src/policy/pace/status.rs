//! How one pace stands, for a person who is watching.

use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{Cause, Claim, Now, Queue, State};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Status {
    /// From one request to the next while the site is well. A random interval may reach `longest_gap`.
    #[serde(serialize_with = "seconds")]
    pub gap: Duration,
    #[serde(serialize_with = "seconds")]
    pub longest_gap: Duration,
    pub gap_cause: Cause,
    #[serde(serialize_with = "seconds")]
    pub back_off: Duration,
    /// Until the next request may go.
    #[serde(serialize_with = "seconds")]
    pub wait: Duration,
    pub wait_cause: Cause,
    pub waiting: usize,
    pub open: u32,
    pub concurrency: u32,
}

impl Status {
    /// For requests like `claim`.
    pub fn new<W>(state: &State, queue: &Queue<W>, claim: &Claim, now: Now) -> Self {
        let Claim { settings, asked, .. } = claim;
        let rate = asked.schedule.as_ref().and_then(|schedule| schedule.gap_at(now.wall));
        let throttle = settings.throttle.map(|throttle| throttle.gap(state.latency()));
        let others = [
            (asked.crawl_delay, Cause::CrawlDelay),
            (rate.unwrap_or_default().0, Cause::RequestRate),
            (throttle.unwrap_or_default(), Cause::Throttle),
        ];
        let longer = |one: (Duration, Cause), other: (Duration, Cause)| if other.0 > one.0 { other } else { one };
        let (gap, gap_cause) = others.into_iter().fold((settings.interval.least, Cause::Interval), longer);
        let (wait, wait_cause) = state.wait(claim, now);
        Self {
            gap,
            longest_gap: gap.max(settings.interval.most),
            gap_cause,
            back_off: state.back_off(),
            wait,
            wait_cause,
            waiting: queue.waiters().count(),
            open: queue.in_flight(),
            concurrency: settings.concurrency,
        }
    }

    /// Whether no request may go for now, by the site's word or by the calendar.
    pub fn is_paused(&self) -> bool {
        !self.wait.is_zero() && self.wait_cause >= Cause::RateLimit
    }

    /// Whether the site is asked less than its usual pace would allow.
    pub fn is_held_back(&self) -> bool {
        self.is_paused() || !self.back_off.is_zero()
    }
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}
