//! The `pace` keys of a policy.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Moment;
use crate::hours::{DAY, Window};
use crate::text::span;

/// The shortest interval outside a `sites` entry.
pub const FLOOR: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    pub by: By,
    pub interval: Interval,
    pub concurrency: u32,
    /// The least gap between requests to all of a domain's hosts together.
    pub domain_gap: Option<Duration>,
    pub max_wait: Duration,
    /// How many of the URLs that a page embeds may be loaded without a gap.
    pub subresources: u32,
    pub throttle: Option<Throttle>,
    pub pause: Option<Pause>,
    pub daily: Option<Daily>,
    pub hours: Option<Hours>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            by: By::Host,
            interval: Interval::fixed(FLOOR),
            concurrency: 2,
            domain_gap: Some(Duration::from_millis(100)),
            max_wait: Duration::from_secs(150),
            subresources: 0,
            throttle: None,
            pause: None,
            daily: None,
            hours: None,
        }
    }
}

/// What shares one pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    /// A host, whatever the port, scheme or `www.`.
    Host,
    /// The hosts of a registrable domain.
    Domain,
    /// The hosts at a server's address.
    Address,
}

/// Each gap is drawn evenly from this range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub least: Duration,
    pub most: Duration,
}

/// Keeps the gap at `factor` times the site's latency, up to `most`.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    pub factor: f64,
    pub most: Duration,
}

/// Adds `length` to the gap after `every` requests.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub every: u32,
    pub length: Duration,
}

/// The most requests in a day of UTC.
#[derive(Clone, Copy, Debug)]
pub enum Daily {
    Requests(u64),
    Share { page_loads: u64, percent: f64 },
}

#[derive(Clone, Debug)]
pub struct Hours {
    pub window: Window,
    pub zone: TimeZone,
    /// Each day the window opens up to this much late. Absent for the default.
    pub random_start: Option<Duration>,
}

impl Interval {
    pub const fn fixed(gap: Duration) -> Self {
        Self { least: gap, most: gap }
    }
}

impl Throttle {
    pub fn gap(self, latency: Duration) -> Duration {
        Duration::try_from_secs_f64(latency.as_secs_f64() * self.factor).map_or(self.most, |gap| gap.min(self.most))
    }
}

impl Daily {
    pub fn requests(self) -> u64 {
        match self {
            Self::Requests(requests) => requests,
            // Rounded down, but not for the sake of a binary fraction: 0.57% of 10,000 is 57.
            Self::Share { page_loads, percent } => (page_loads as f64 * percent / 100.0 + 1e-6) as u64,
        }
    }
}

impl Hours {
    /// The default is short enough for a crawl that starts on the hour to wait, and not be refused.
    pub fn latest_start(&self) -> Duration {
        let length = self.window.length();
        let default = if length < DAY { (length / 10).min(Duration::from_secs(60)) } else { Duration::ZERO };
        self.random_start.unwrap_or(default)
    }

    /// How long until it is worth asking again; zero while open. The window is whatever the zone's
    /// clocks show, so a change of the clocks may open or close it. `late` is told an opening's number.
    pub fn closed_for(&self, wall: Moment, late: impl Fn(u64) -> Duration) -> Duration {
        let Ok(instant) = Timestamp::UNIX_EPOCH.checked_add(wall) else { return DAY };
        let offset = DAY.as_secs().saturating_add_signed(self.zone.to_offset(instant).seconds().into());
        let (opening, ago) = self.window.last_opened(wall + Duration::from_secs(offset));
        let wait =
            if ago < self.window.length() { late(opening).saturating_sub(ago) } else { DAY - ago + late(opening + 1) };
        let change = self.zone.following(instant).next();
        change.map_or(wait, |change| wait.min(change.timestamp().duration_since(instant).unsigned_abs()))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&span(self.least))?;
        if self.least == self.most { Ok(()) } else { write!(f, " to {}", span(self.most)) }
    }
}

impl fmt::Display for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a gap of {} times the latency, up to {}", self.factor, span(self.most))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a pause of {} every {} requests", span(self.length), self.every)
    }
}

impl fmt::Display for Daily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} requests a day", self.requests())?;
        match self {
            Self::Requests(_) => Ok(()),
            Self::Share { page_loads, percent } => write!(f, " ({percent}% of {page_loads} page loads)"),
        }
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.window, self.zone.iana_name().unwrap_or("UTC"))
    }
}
