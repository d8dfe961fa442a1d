//! Slows a run of temporary refusals.
//!
//! Scrapy ignores `Retry-After`, retries at once, and drops a URL after three tries. Refused
//! instantly, it would burn through its whole queue in seconds.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use super::pace::Moment;

/// Runs of refusals, by whatever names a client and a host.
#[derive(Debug)]
pub struct Brake<K>(HashMap<K, Run>);

#[derive(Debug, Default)]
struct Run {
    refusals: u32,
    cause_ends: Moment,
}

impl<K: Hash + Eq> Brake<K> {
    /// How long to hold a refusal whose cause `lasts` that much longer: not at all the first time,
    /// then 1 s, 2 s, 4 s and so on, but never past `most` or the end of the cause.
    pub fn hold(&mut self, key: K, lasts: Duration, most: Duration, now: Moment) -> Duration {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, run| now < run.cause_ends);
        }
        let run = self.0.entry(key).or_default();
        let earlier = if now < run.cause_ends { run.refusals } else { 0 };
        *run = Run { refusals: earlier.saturating_add(1), cause_ends: now.saturating_add(lasts) };
        let seconds = earlier.checked_sub(1).map_or(0, |doublings| 2u64.saturating_pow(doublings));
        Duration::from_secs(seconds).min(most).min(lasts)
    }
}

impl<K> Default for Brake<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_double_while_the_cause_lasts() {
        let mut brake = Brake::default();
        let mut hold = |key, lasts, now| {
            brake.hold(key, Duration::from_secs(lasts), Duration::from_secs(5), Duration::from_secs(now)).as_secs()
        };
        assert_eq!([(); 6].map(|()| hold("a", 100, 0)), [0, 1, 2, 4, 5, 5]);
        assert_eq!(hold("b", 100, 0), 0, "another client or host starts afresh");
        assert_eq!(hold("a", 2, 98), 2, "a hold ends with its cause");
        assert_eq!(hold("a", 100, 100), 0, "a new cause starts afresh");
    }
}
