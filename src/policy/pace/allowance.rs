//! Lets a browser load what a page embeds without a gap before each request.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use hashlink::LruCache;

use super::Moment;

/// From the page's delivery.
const LASTS: Duration = Duration::from_secs(60);

/// URLs of all pages together. Past this, the oldest are paced like any other.
const MOST_IN_ALL: usize = 100_000;

/// What one page has earned. It is spent as URLs are asked for and not as they are named, since a
/// browser picks one image of a `srcset`. Clones share it.
#[derive(Clone, Debug)]
pub struct Allowance {
    requests: u32,
    spent: Arc<AtomicU32>,
    until: Moment,
}

/// The URLs that an allowance covers, by whatever names a client and a URL.
pub struct Allowances<K>(LruCache<K, Allowance>);

impl Allowance {
    /// Of one page or stylesheet.
    pub const MOST_URLS: usize = 2000;

    pub fn new(requests: u32, now: Moment) -> Self {
        Self { requests, spent: Arc::default(), until: now + LASTS }
    }
}

impl<K: Hash + Eq> Allowances<K> {
    pub fn cover(&mut self, urls: impl IntoIterator<Item = K>, allowance: &Allowance) {
        for url in urls {
            self.0.insert(url, allowance.clone());
        }
    }

    /// Each URL is covered once, and only among the first `most`, which is what its own host allows. What
    /// it embeds in turn shares the allowance that is returned, or frames within frames would have no bound.
    pub fn spend(&mut self, url: &K, most: u32, now: Moment) -> Option<Allowance> {
        let allowance = self.0.remove(url).filter(|allowance| now < allowance.until)?;
        let most = most.min(allowance.requests);
        allowance.spent.try_update(Relaxed, Relaxed, |spent| (spent < most).then_some(spent + 1)).ok()?;
        Some(allowance)
    }
}

impl<K: Hash + Eq> Default for Allowances<K> {
    fn default() -> Self {
        Self(LruCache::new(MOST_IN_ALL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_covers_so_many_named_urls_once_each_and_not_for_long() {
        let (mut allowances, start) = (Allowances::default(), Duration::ZERO);
        allowances.cover(["style", "small", "large", "logo"], &Allowance::new(3, start));
        let for_style = allowances.spend(&"style", 9, start).unwrap();
        allowances.cover(["font"], &for_style);
        assert!(allowances.spend(&"small", 1, start).is_none(), "its host allows only one");
        let covered = ["style", "other", "large", "font", "logo"].map(|url| allowances.spend(&url, 9, start).is_some());
        assert_eq!(covered, [false, false, true, true, false]);

        allowances.cover(["late"], &Allowance::new(3, start));
        assert!(allowances.spend(&"late", 9, LASTS).is_none());
    }
}
