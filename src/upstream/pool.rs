//! Idle connections to origins, shared by all clients.

use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::Link;
use crate::disk;
use crate::policy::parent::Parent;
use crate::target::Origin;

/// A broad crawl meets far more hosts than a process may have files open. Yet each host that it is busy with
/// needs a place here, or every paced request would cost both sides a handshake.
const MOST_ORIGINS: u64 = 2560;
const LONGEST_IDLE: Duration = Duration::from_secs(50);

pub struct Pool(Mutex<LruCache<Origin, Idle>>);

/// Each with the time of its last use, the newest last.
type Idle = Vec<(Box<Link>, Instant)>;

impl Pool {
    pub fn new() -> Self {
        let origins = disk::file_limit().map_or(MOST_ORIGINS, |files| (files / 5).clamp(1, MOST_ORIGINS));
        Self(Mutex::new(LruCache::new(origins as usize)))
    }

    /// A connection that is ready for a request, as far as can be told from this end. Those that go by another
    /// way than `parent` were made under an earlier policy, and are closed.
    pub async fn take(&self, origin: &Origin, parent: Option<&Arc<Parent>>) -> Option<Box<Link>> {
        loop {
            let mut link = self.newest(origin, parent)?;
            if link.ready().await.is_ok() {
                return Some(link);
            }
        }
    }

    fn newest(&self, origin: &Origin, parent: Option<&Arc<Parent>>) -> Option<Box<Link>> {
        let mut pool = self.0.lock();
        let idle = pool.get_mut(origin)?;
        let (link, _) =
            std::iter::from_fn(|| idle.pop()).find(|(link, _)| !link.is_closed() && link.parent() == parent)?;
        idle.extend(link.share().map(|shared| (shared, Instant::now())));
        Some(link)
    }

    pub fn put(&self, link: Box<Link>) {
        let mut pool = self.0.lock();
        match pool.get_mut(&link.origin) {
            Some(idle) => idle.push((link, Instant::now())),
            None => drop(pool.insert(link.origin.clone(), vec![(link, Instant::now())])),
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
