//! A site file as it is known, and how long that knowledge holds.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::store::{Copy, SiteFileRecord};
use crate::target::Target;

/// A file that could not be read is asked for again this soon.
const RETRY_FAILED: Duration = Duration::from_secs(5 * 60);

/// How long the last good copy stands in for a file that cannot be read (RFC 9309, section 2.3.1.4).
const LAST_GOOD: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The clock may be put back this far without every file being asked for again.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct SiteFile {
    pub record: SiteFileRecord,
    /// The text of `record.copy`.
    pub body: Bytes,
}

impl SiteFile {
    /// How much longer this stands before the site is asked again.
    pub fn fresh_for(&self, ttl: Duration, now: Timestamp) -> Duration {
        let life = if self.record.failure.is_some() { ttl.min(RETRY_FAILED) } else { ttl };
        age(self.record.checked, now).map_or(Duration::ZERO, |age| life.saturating_sub(age))
    }

    pub fn is_fresh(&self, ttl: Duration) -> bool {
        !self.fresh_for(ttl, Timestamp::now()).is_zero()
    }

    /// Where the copy came from, after redirects.
    pub fn source(&self) -> Option<Target> {
        self.record.copy.as_ref()?.url.parse().ok()
    }

    /// What is known once the site has failed to answer: the `previous` copy, unless it is too old.
    pub fn failed(previous: Option<&Self>, cause: String, now: Timestamp) -> Self {
        let usable = |copy: &Copy| age(copy.fetched, now).is_some_and(|age| age <= LAST_GOOD);
        let kept = previous.filter(|previous| previous.record.copy.as_ref().is_some_and(usable));
        Self {
            record: SiteFileRecord {
                checked: now,
                copy: kept.and_then(|kept| kept.record.copy.clone()),
                failure: Some(cause),
            },
            body: kept.map(|kept| kept.body.clone()).unwrap_or_default(),
        }
    }

    pub fn answered(copy: Copy, body: Bytes) -> Self {
        Self { record: SiteFileRecord { checked: copy.fetched, copy: Some(copy), failure: None }, body }
    }

    pub fn hash(&self) -> Option<&str> {
        self.record.copy.as_ref()?.hash.as_deref()
    }
}

/// Unknown for a time in the future.
fn age(then: Timestamp, now: Timestamp) -> Option<Duration> {
    let age = now.duration_since(then);
    age.try_into().ok().or((age.unsigned_abs() <= CLOCK_SLACK).then_some(Duration::ZERO))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * 60 * 60;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + seconds).unwrap()
    }

    fn good() -> SiteFile {
        let copy =
            serde_json::json!({"fetched": at(0), "url": "http://a.test/robots.txt", "status": 200, "hash": "ab"});
        SiteFile::answered(serde_json::from_value(copy).unwrap(), "Disallow: /".into())
    }

    #[test]
    fn a_copy_lasts_its_ttl_and_a_failure_five_minutes() {
        let left = |file: &SiteFile, now| file.fresh_for(Duration::from_secs(DAY as u64), at(now)).as_secs() as i64;
        assert_eq!([-DAY, -1, 1, DAY].map(|now| left(&good(), now)), [0, DAY, DAY - 1, 0]);
        let failed = SiteFile::failed(Some(&good()), "503".into(), at(DAY));
        assert_eq!([DAY, DAY + 300].map(|now| left(&failed, now)), [300, 0]);
    }

    #[test]
    fn the_last_good_copy_stands_in_for_thirty_days_from_its_fetch() {
        let failing = SiteFile::failed(Some(&good()), "503".into(), at(30 * DAY));
        assert_eq!((failing.hash(), &failing.body[..]), (Some("ab"), &b"Disallow: /"[..]));
        let still_failing = SiteFile::failed(Some(&failing), "503".into(), at(30 * DAY + 1));
        assert!(still_failing.record.copy.is_none() && still_failing.body.is_empty());
    }
}
