//! The time for pacing. It runs steadily, so setting the system's clock cannot shorten a gap, and it
//! is tokio's, so tests can simulate it.

use std::time::SystemTime;

use tokio::time::Instant;

use crate::policy::pace::Moment;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    started_at: Moment,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), started_at: wall() }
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
