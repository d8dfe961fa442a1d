//! The memory for bodies that are held. One domain gets only a share, so that it cannot crowd out the others.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::policy::Limits;

/// One domain's part of the whole.
const SHARES: usize = 4;

/// Counted in KiB.
pub struct Rooms {
    all: Arc<Semaphore>,
    share: usize,
    domains: Mutex<HashMap<Box<str>, Weak<Semaphore>>>,
}

/// What one body may take up. It is given back when dropped.
pub struct Room {
    /// The domain's first, so that one that has used up its share does not queue for the whole.
    sources: [Arc<Semaphore>; 2],
    most: usize,
    taken: Vec<OwnedSemaphorePermit>,
    kib: usize,
}

impl Rooms {
    pub fn new(limits: &Limits) -> Self {
        let share = (limits.held / SHARES).max(limits.page).max(limits.file);
        Self { all: Arc::new(Semaphore::new(limits.held >> 10)), share: share >> 10, domains: Mutex::default() }
    }

    /// An empty room.
    pub fn room(&self, domain: &str) -> Room {
        let mut domains = self.domains.lock();
        let share = domains.get(domain).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(self.share));
            domains.insert(domain.into(), Arc::downgrade(&share));
            share
        });
        Room { sources: [share, self.all.clone()], most: self.share, taken: Vec::new(), kib: 0 }
    }

    pub fn sweep(&self) {
        self.domains.lock().retain(|_, share| share.strong_count() > 0);
    }
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.kib << 10
    }

    /// Waits until there is room for `bytes` in all. First come, first served.
    pub async fn grow_to(&mut self, bytes: usize) {
        let more = bytes.div_ceil(1024).min(self.most).saturating_sub(self.kib);
        for source in &self.sources {
            self.taken.extend(source.clone().acquire_many_owned(more as u32).await);
        }
        self.kib += more;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_domain_gets_a_quarter_and_all_together_the_whole() {
        let rooms = Rooms::new(&Limits::default());
        let take = |domain: &str, mib: usize| {
            let mut room = rooms.room(domain);
            room.grow_to(mib << 20).now_or_never().map(|()| room)
        };
        let mut full: Vec<_> = ["a", "b", "c"].map(|domain| take(domain, 128).unwrap()).into();
        assert!(take("a", 1).is_none());
        full.push(take("d", 128).unwrap());
        assert!(take("e", 1).is_none());
        full.remove(0);
        assert!(take("e", 128).is_some());
    }
}
