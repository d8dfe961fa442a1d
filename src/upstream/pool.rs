//! Idle connections to origins, shared by all clients.

use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::Link;
use crate::target::Origin;

/// A broad crawl meets far more hosts than a process may have files open.
const MOST_ORIGINS: usize = 512;
const LONGEST_IDLE: Duration = Duration::from_secs(50);

pub struct Pool(Mutex<LruCache<Origin, Vec<(Link, Instant)>>>);

impl Pool {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MOST_ORIGINS)))
    }

    /// A connection that is ready for a request, as far as can be told from this end.
    pub async fn take(&self, origin: &Origin) -> Option<Link> {
        loop {
            let mut link = self.newest(origin)?;
            if link.ready().await.is_ok() {
                return Some(link);
            }
        }
    }

    fn newest(&self, origin: &Origin) -> Option<Link> {
        let mut pool = self.0.lock();
        let idle = pool.get_mut(origin)?;
        let (link, _) = std::iter::from_fn(|| idle.pop()).find(|(link, _)| !link.is_closed())?;
        idle.extend(link.share().map(|shared| (shared, Instant::now())));
        Some(link)
    }

    pub fn put(&self, origin: &Origin, link: Link) {
        let mut pool = self.0.lock();
        match pool.get_mut(origin) {
            Some(idle) => idle.push((link, Instant::now())),
            None => drop(pool.insert(origin.clone(), vec![(link, Instant::now())])),
        }
    }

    /// Closes the idle connections to `origin`, when they are not to be trusted.
    pub fn discard(&self, origin: &Origin) {
        self.0.lock().remove(origin);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, idle| {
            idle.retain(|(link, since)| !link.is_closed() && since.elapsed() < LONGEST_IDLE);
            !idle.is_empty()
        });
    }
}
