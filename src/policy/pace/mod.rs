//! How fast a host is asked: state machines that are told the time and never ask for it.
//!
//! A [`State`] is all that is remembered of a host, and says when a [`Claim`] is due. A [`Queue`] adds
//! the requests of this process: who is next, and how many are open.

mod allowance;
mod explain;
mod feedback;
mod queue;
mod settings;
mod state;
mod status;

use std::sync::Arc;
use std::time::Duration;

pub use self::allowance::{Allowance, Allowances};
pub use self::feedback::Feedback;
pub use self::queue::{Queue, Step};
pub use self::settings::{By, Daily, FLOOR, Hours, Interval, Pause, Settings, Throttle};
pub use self::state::{Sent, State};
pub use self::status::Status;
use crate::robots::Schedule;

/// A point in time, as the time since the Unix epoch.
pub type Moment = Duration;

/// Gaps are kept on the steady clock. Days and hours are read from the system's, which may be set.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub steady: Moment,
    pub wall: Moment,
}

/// In the order in which they are served: a page that is loading, the files that pages are waiting
/// on, and then pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Covered by a page's [`Allowance`].
    Subresource,
    SiteFile,
    Page,
}

/// A place in the queue. It is drawn on arrival, so that waiting for site files, or being sent a
/// second time, does not cost a request its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub kind: Kind,
    /// Which of the gateway's clients wants a page, or 0. Teams take turns.
    pub team: usize,
    pub number: u64,
}

/// A request's claim on its host's time, and the limits that it is held to.
#[derive(Clone, Debug)]
pub struct Claim {
    pub ticket: Ticket,
    pub settings: Arc<Settings>,
    pub asked: Asked,
}

/// What robots.txt asks of the pace. Nothing, for a site file.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    /// From the last page to this one.
    pub crawl_delay: Duration,
    pub schedule: Option<Arc<Schedule>>,
}

/// The limit that a wait is down to. Of two that hold a request in turn, the later here is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Concurrency,
    Interval,
    CrawlDelay,
    RequestRate,
    Throttle,
    BackOff,
    Pause,
    RateLimit,
    RetryAfter,
    VisitTime,
    Hours,
    Daily,
}

/// The least that a request will have to wait, if nobody ahead of it leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forecast {
    pub wait: Duration,
    pub cause: Cause,
    pub ahead: u32,
}

impl Now {
    pub fn plus(self, time: Duration) -> Self {
        Self { steady: self.steady.saturating_add(time), wall: self.wall.saturating_add(time) }
    }
}

impl Claim {
    /// The least time from one request like this to the next, however well the site is doing.
    fn least_gap(&self) -> Duration {
        match self.ticket.kind {
            Kind::Subresource => Duration::ZERO,
            Kind::SiteFile | Kind::Page => self.settings.interval.least.max(self.asked.crawl_delay),
        }
    }
}

/// Two requests can take unequal times to reach the site, and to be read by it if it is busy. A little extra keeps the
/// gap that it sees from falling under the one that we kept.
pub fn with_margin(gap: Duration) -> Duration {
    gap.saturating_add((gap / 40).min(Duration::from_millis(25)))
}
