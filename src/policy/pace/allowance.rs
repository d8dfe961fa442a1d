//! Lets a browser load what a page embeds without a gap before each request.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use hashlink::LruCache;

use super::Moment;

/// From the page's delivery.
const LASTS: Duration = Duration::from_secs(60);

/// Of one page, and of all pages together.
const MOST_URLS: usize = 2000;
const MOST_IN_ALL: usize = 100_000;

/// What one page has earned. It is spent as URLs are asked for and not as they are named, since a
/// browser picks one image of a `srcset`. Clones share it.
#[derive(Clone, Debug)]
pub struct Allowance {
    left: Arc<AtomicU32>,
    until: Moment,
}

/// The URLs that an allowance covers, by whatever names a client and a URL.
pub struct Allowances<K>(LruCache<K, Allowance>);

impl Allowance {
    pub fn new(requests: u32, now: Moment) -> Self {
        Self { left: Arc::new(requests.into()), until: now + LASTS }
    }
}

impl<K: Hash + Eq> Allowances<K> {
    pub fn cover(&mut self, urls: impl IntoIterator<Item = K>, allowance: &Allowance) {
        for url in urls.into_iter().take(MOST_URLS) {
            self.0.insert(url, allowance.clone());
        }
    }

    /// Each URL is covered once. What it embeds in turn may be covered by the allowance that is
    /// returned, and never earns a new one, or frames within frames would have no bound.
    pub fn spend(&mut self, url: &K, now: Moment) -> Option<Allowance> {
        let allowance = self.0.remove(url).filter(|allowance| now < allowance.until)?;
        allowance.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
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
        let for_style = allowances.spend(&"style", start).unwrap();
        allowances.cover(["font"], &for_style);
        let covered = ["style", "other", "large", "font", "logo"].map(|url| allowances.spend(&url, start).is_some());
        assert_eq!(covered, [false, false, true, true, false]);

        allowances.cover(["late"], &Allowance::new(3, start));
        assert!(allowances.spend(&"late", LASTS).is_none());
    }
}
