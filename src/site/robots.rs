//! An origin's robots.txt, as it bears on one crawler.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::file::SiteFile;
use super::shelf::{Reading, Shelved};
use crate::audit::Audit;
use crate::audit::events::CrawlDelay;
use crate::policy::robots::{REVIEW_ABOVE, Standing};
use crate::robots::{File, Rules};
use crate::signal::rsl::{self, TooMany};
use crate::signal::{InRobots, Reservation};
use crate::target::{Host, Origin, Target};

pub const PATH: &str = "/robots.txt";

pub struct Robots {
    pub(super) shelved: Arc<Shelved<RobotsReading>>,
    pub(super) reading: Arc<RobotsReading>,
    pub(super) ttl: Duration,
}

pub(super) struct RobotsReading {
    rules: Rules,
    signals: InRobots,
    licences: Result<Vec<Target>, TooMany>,
    /// The origin whose robots.txt this is, after redirects. The other site files come from there.
    home: Option<Origin>,
    /// The delay that was last logged as applied.
    logged: Mutex<Option<Duration>>,
}

impl Reading for RobotsReading {
    fn read(file: &SiteFile, token: &str) -> Self {
        let (lines, source) = (File::read(&file.body), file.source());
        let licences = source.as_ref().map(|source| rsl::named_in_robots(&lines, token, source.origin()));
        Self {
            rules: Rules::new(&lines, token),
            signals: InRobots::new(&lines, token),
            licences: licences.unwrap_or(Ok(Vec::new())),
            home: source.filter(|source| source.path() == PATH).map(|source| source.origin().clone()),
            logged: Mutex::default(),
        }
    }
}

impl Robots {
    pub fn file(&self) -> &SiteFile {
        &self.shelved.file
    }

    pub fn standing(&self) -> Standing<'_> {
        let file = self.file();
        match (&file.record.copy, &file.record.failure) {
            (None, Some(cause)) => {
                Standing::Unreachable { cause, retry_in: file.fresh_for(self.ttl, Timestamp::now()) }
            }
            _ => Standing::Read { rules: &self.reading.rules, hash: file.hash() },
        }
    }

    /// What its `Content-Usage` and `Content-Signal` lines reserve.
    pub fn reservations(&self, target: &Target) -> Vec<Reservation> {
        self.reading.signals.reservations(target)
    }

    pub fn licences(&self) -> Result<&[Target], TooMany> {
        self.reading.licences.as_deref().map_err(|too_many| *too_many)
    }

    pub fn home(&self) -> Option<&Origin> {
        self.reading.home.as_ref()
    }

    /// Logs what became of the file's Crawl-delay, once for each copy of the file.
    pub fn log_delay(&self, audit: &Audit, host: &Host, applied: Duration) {
        let Some(asked) = self.reading.rules.crawl_delay() else { return };
        if self.reading.logged.lock().replace(applied) == Some(applied) {
            return;
        }
        let review = asked.delay > REVIEW_ABOVE;
        if review {
            tracing::warn!("{host} may not want to be crawled; review its robots.txt {}", asked.line);
        }
        let (requested_delay, applied_delay) = (asked.delay.as_secs_f64(), applied.as_secs_f64());
        audit.note(&CrawlDelay { domain: host.as_str(), requested_delay, applied_delay, review });
    }
}
