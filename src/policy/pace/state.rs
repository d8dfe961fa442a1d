//! All that is remembered of one host's pace, and when that lets a request go.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::feedback::{Feedback, Health};
use super::{Cause, Claim, Interval, Kind, Moment, Now, with_margin};
use crate::hours::{DAY, days};

/// A site that asks for a longer pause is asked again after this one.
const LONGEST_PAUSE: Duration = Duration::from_hours(30 * 24);

/// The back-off starts at twice the usual gap, or at the first of these. It grows to the second.
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// It ends when it has shrunk to the usual gap, or to this.
const LAST_BACK_OFF: Duration = Duration::from_millis(100);

/// So many failures in a row are taken for overload.
const RUN_OF_FAILURES: u32 = 3;

/// The policy's hours and the site's may never meet, so the search for a time to go ends here.
const HORIZON: Duration = Duration::from_hours(3 * 24);

/// Moments are on the steady clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Every random choice follows from this, so that asking twice gives one answer.
    seed: u64,
    /// Ever sent.
    requests: u64,
    last_request: Option<Moment>,
    last_page: Option<Moment>,
    since_pause: u32,
    /// Counted from the Unix epoch, and the requests on that day.
    day: u64,
    on_day: u64,
    latency: Duration,
    /// In a row.
    failures: u32,
    back_off: Duration,
    backed_off_at: Option<Moment>,
    retry_at: Option<Moment>,
    /// When a quota that the site called spent is renewed.
    renewed_at: Option<Moment>,
    quota: Option<Quota>,
}

/// The site allows requests up to number `last` before `until`. It said so in answer to number `as_of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Quota {
    last: u64,
    until: Moment,
    as_of: u64,
}

/// Which request a [`Feedback`] is about.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    at: Moment,
    number: u64,
}

impl State {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub(super) fn latency(&self) -> Duration {
        self.latency
    }

    pub(super) fn back_off(&self) -> Duration {
        self.back_off
    }

    /// How long `claim` has to wait if nothing else happens, and why. With no wait, the cause is the
    /// limit that was the last to let go.
    pub fn wait(&self, claim: &Claim, now: Now) -> (Duration, Cause) {
        let spent = self.quota.filter(|quota| self.requests >= quota.last).map(|quota| quota.until);
        let (due, mut cause) = self
            .spaced(claim)
            .max((self.renewed_at.max(spent), Cause::RateLimit))
            .max((self.retry_at, Cause::RetryAfter));
        let first = due.unwrap_or_default().saturating_sub(now.steady);
        cause = if due.is_some() { cause } else { Cause::Interval };
        let mut wait = first;
        while wait - first < HORIZON
            && let Some((further, next)) = self.barred(claim, now.plus(wait))
        {
            cause = if wait.is_zero() { next } else { cause.max(next) };
            wait += further;
        }
        (wait, cause)
    }

    /// When every gap is over.
    fn spaced(&self, claim: &Claim) -> (Option<Moment>, Cause) {
        let Claim { ticket, settings, asked } = claim;
        let after = |moment: Option<Moment>, gap: Duration, cause| {
            (moment.filter(|_| !gap.is_zero()).map(|moment| moment.saturating_add(with_margin(gap))), cause)
        };
        let backed_off = after(self.last_request.max(self.backed_off_at), self.back_off, Cause::BackOff);
        if ticket.kind == Kind::Subresource {
            return backed_off;
        }
        let Interval { least, most } = settings.interval;
        let interval = least + self.draw("interval", self.requests, most.saturating_sub(least));
        let throttle = settings.throttle.map(|throttle| throttle.gap(self.latency)).unwrap_or_default();
        let (due, cause) = backed_off
            .max(after(self.last_request, interval, Cause::Interval))
            .max(after(self.last_page, asked.crawl_delay, Cause::CrawlDelay))
            .max(after(self.last_request, throttle, Cause::Throttle));
        match settings.pause.filter(|pause| self.since_pause >= pause.every) {
            Some(pause) => after(due.max(self.last_request), pause.length, Cause::Pause),
            None => (due, cause),
        }
    }

    /// A limit that goes by the calendar and forbids a request `at` that time, and for how long.
    fn barred(&self, claim: &Claim, at: Now) -> Option<(Duration, Cause)> {
        let Claim { ticket, settings, asked } = claim;
        if settings.daily.is_none() && settings.hours.is_none() && asked.schedule.is_none() {
            return None;
        }
        let (day, time) = days(at.wall);
        let daily = settings.daily.filter(|daily| self.is_counting(day) && self.on_day >= daily.requests());
        let hours = settings
            .hours
            .as_ref()
            .map(|hours| hours.closed_for(at.wall, |opening| self.draw("start", opening, hours.latest_start())));
        let schedule = asked.schedule.as_deref();
        let rate = schedule.filter(|_| ticket.kind == Kind::Page).and_then(|schedule| {
            let (gap, lasts) = schedule.gap_at(at.wall)?;
            Some(self.last_page?.saturating_add(with_margin(gap)).saturating_sub(at.steady).min(lasts))
        });
        let waits = [
            (daily.map(|_| DAY - time), Cause::Daily),
            (hours, Cause::Hours),
            (schedule.map(|schedule| schedule.opens_in(at.wall)), Cause::VisitTime),
            (rate, Cause::RequestRate),
        ];
        waits.into_iter().find_map(|(wait, cause)| Some((wait.filter(|wait| !wait.is_zero())?, cause)))
    }

    /// A random time up to `most`, which is always the same for one `purpose` and `number`.
    fn draw(&self, purpose: &str, number: u64, most: Duration) -> Duration {
        if most.is_zero() {
            return most;
        }
        let hash = blake3::hash(format!("{} {purpose} {number}", self.seed).as_bytes());
        let [a, b, c, d, ..] = *hash.as_bytes();
        most.mul_f64(f64::from(u32::from_le_bytes([a, b, c, d])) / f64::from(u32::MAX))
    }

    /// Whether one request's send bears on when the next may go. If not, they need not take turns.
    pub fn counts_sends(&self, claim: &Claim, now: Moment) -> bool {
        let Claim { settings, asked, .. } = claim;
        !settings.interval.most.max(asked.crawl_delay).max(self.back_off).is_zero()
            || settings.throttle.is_some()
            || settings.pause.is_some()
            || settings.daily.is_some()
            || asked.schedule.as_ref().is_some_and(|schedule| !schedule.rates.is_empty())
            || self.quota.is_some_and(|quota| now < quota.until)
    }

    /// The request's head was written.
    pub fn sent(&mut self, claim: &Claim, now: Now) -> Sent {
        self.count(now.wall);
        if let Some(pause) = claim.settings.pause.filter(|_| claim.ticket.kind != Kind::Subresource) {
            self.since_pause = if self.since_pause < pause.every { self.since_pause + 1 } else { 1 };
        }
        if claim.ticket.kind == Kind::Page {
            self.last_page = Some(now.steady);
        }
        self.knocked(now.steady)
    }

    /// One more request, on the day of `wall`.
    pub fn count(&mut self, wall: Moment) {
        let (day, _) = days(wall);
        (self.day, self.on_day) = if self.is_counting(day) { (self.day, self.on_day + 1) } else { (day, 1) };
        self.requests += 1;
    }

    /// A clock that is put back across midnight opens no new day. A count from further ahead was made by a wrong
    /// clock, and would otherwise close the host until that date.
    fn is_counting(&self, day: u64) -> bool {
        (day..=day + 1).contains(&self.day)
    }

    /// Nobody knows what was sent up to `moment`, so every gap runs from then at the earliest.
    pub fn presume_page(&mut self, moment: Moment) {
        self.last_request = self.last_request.max(Some(moment));
        self.last_page = self.last_page.max(Some(moment));
    }

    /// Two accounts of one host as one, which has the later of each deadline. For the rest, the account that has
    /// seen more requests is taken, or else this one.
    pub fn merged(self, other: Self) -> Self {
        let fuller = if other.requests > self.requests {
            Self { back_off: self.back_off.max(other.back_off), ..other }
        } else {
            self
        };
        let (day, on_day) = (self.day, self.on_day).max((other.day, other.on_day));
        Self {
            last_request: self.last_request.max(other.last_request),
            last_page: self.last_page.max(other.last_page),
            backed_off_at: self.backed_off_at.max(other.backed_off_at),
            retry_at: self.retry_at.max(other.retry_at),
            renewed_at: self.renewed_at.max(other.renewed_at),
            day,
            on_day,
            ..fuller
        }
    }

    /// Whether the site has asked for no requests at `moment`.
    pub fn is_paused_at(&self, moment: Moment) -> bool {
        self.retry_at.max(self.renewed_at) > Some(moment)
    }

    /// A connection was tried and no request followed. That is spaced like one, but not counted.
    pub fn knocked(&mut self, now: Moment) -> Sent {
        self.last_request = Some(now);
        Sent { at: now, number: self.requests }
    }

    /// Takes in how the site answered.
    pub fn heard(&mut self, claim: &Claim, sent: Sent, feedback: Feedback, now: Moment) {
        let Feedback { health, retry_after, quota } = feedback;
        let end = |length: Duration| now.saturating_add(length.min(LONGEST_PAUSE));
        // A shorter pause never cuts a longer one short.
        self.retry_at = self.retry_at.max(retry_after.map(end));
        match quota {
            Some((0, renewed_in)) => self.renewed_at = self.renewed_at.max(Some(end(renewed_in))),
            Some((left, renewed_in)) if self.quota.is_none_or(|known| known.as_of <= sent.number) => {
                let last = sent.number.saturating_add(left);
                self.quota = Some(Quota { last, until: end(renewed_in), as_of: sent.number });
            }
            _ => {}
        }
        if claim.settings.throttle.is_some() {
            // An error is quick to make, so it says nothing good about the load.
            let latency = now.saturating_sub(sent.at);
            let floor = if health == Health::Served { self.latency.saturating_add(latency) / 2 } else { self.latency };
            self.latency = latency.max(floor);
        }
        self.adjust_back_off(claim, sent, health, now);
    }

    fn adjust_back_off(&mut self, claim: &Claim, sent: Sent, health: Health, now: Moment) {
        let is_well = matches!(health, Health::Served | Health::Declined);
        self.failures = if is_well { 0 } else { self.failures.saturating_add(1) };
        // Requests that were open together report on one and the same trouble.
        if Some(sent.at) <= self.backed_off_at {
            return;
        }
        let Claim { settings, asked, .. } = claim;
        if is_well {
            let (eased, usual) = (self.back_off / 4 * 3, settings.interval.least.max(asked.crawl_delay));
            self.back_off = if eased > usual.max(LAST_BACK_OFF) { eased } else { Duration::ZERO };
        } else if health == Health::Overloaded || self.failures >= RUN_OF_FAILURES {
            let throttle = settings.throttle.map(|throttle| throttle.gap(self.latency)).unwrap_or_default();
            let first = (settings.interval.most.max(asked.crawl_delay).max(throttle) * 2).max(FIRST_BACK_OFF);
            self.back_off = self.back_off.saturating_mul(2).min(LONGEST_BACK_OFF).max(self.back_off).max(first);
            self.backed_off_at = Some(now);
        }
    }

    /// Whether anything has happened since `moment`, or the site has set a deadline after it.
    pub fn is_active_since(&self, moment: Moment) -> bool {
        let quota = self.quota.map(|quota| quota.until);
        [self.last_request, self.backed_off_at, self.retry_at, self.renewed_at, quota]
            .iter()
            .any(|at| *at >= Some(moment))
    }

    /// The same state on a clock that reads `to` when this one's reads `from`. Nothing can have
    /// happened in the future, whatever a clock that was put back may suggest.
    pub fn on_clock(self, from: Moment, to: Moment) -> Self {
        let shift = |moment: Moment| moment.saturating_add(to).saturating_sub(from);
        let past = |moment: Option<Moment>| moment.map(|moment| shift(moment).min(to));
        Self {
            last_request: past(self.last_request),
            last_page: past(self.last_page),
            backed_off_at: past(self.backed_off_at),
            retry_at: self.retry_at.map(shift),
            renewed_at: self.renewed_at.map(shift),
            quota: self.quota.map(|quota| Quota { until: shift(quota.until), ..quota }),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_put_back_across_midnight_gives_no_new_daily_count() {
        let mut state = State::new(0);
        let counts = [100, 100, 99, 100, 101, 5000, 101].map(|day| {
            state.count(DAY * day);
            state.on_day
        });
        assert_eq!(counts, [1, 2, 3, 4, 1, 1, 1]);
    }
}
