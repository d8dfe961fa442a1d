//! The time for pacing. It runs steadily, so setting the system's clock cannot shorten a gap, and it
//! is tokio's, so tests can simulate it.

use std::time::SystemTime;

use tokio::time::Instant;

use crate::policy::pace::{Moment, Now};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    started_at: Moment,
    wall: fn(&Self) -> Moment,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), started_at: wall(), wall: |_| wall() }
    }

    /// A clock whose date is simulated too.
    #[cfg(test)]
    pub fn simulated(started_at: Moment) -> Self {
        Self { started: Instant::now(), started_at, wall: Self::now }
    }

    /// The steady time together with the system's.
    pub fn read(&self) -> Now {
        Now { steady: self.now(), wall: (self.wall)(self) }
    }

    pub fn now(&self) -> Moment {
        self.started_at + self.started.elapsed()
    }

    pub async fn sleep_until(&self, moment: Moment) {
        tokio::time::sleep(moment.saturating_sub(self.now())).await;
    }
}

impl governor::clock::Clock for Clock {
    type Instant = Moment;

    fn now(&self) -> Moment {
        Self::now(self)
    }
}

/// The system's clock, which is the only one that the next process will share with this one.
pub fn wall() -> Moment {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
