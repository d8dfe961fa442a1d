//! The time for pacing. It runs steadily, so setting the system's clock cannot shorten a gap, and it
//! is tokio's, so tests can simulate it.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use governor::RateLimiter;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use crate::policy::pace::{Moment, Now};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    started_at: Moment,
    wall: fn(&Self) -> Moment,
    uptime: fn(&Self) -> (u64, Duration),
}

/// A reading from which another process can tell how much time has passed, although the clock was set meanwhile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub wall: Moment,
    /// Tells apart the runs of a machine. `uptime` means nothing in another.
    pub boot: u64,
    pub uptime: Duration,
}

impl Stamp {
    pub fn since(self, earlier: Self) -> Duration {
        match self.boot == earlier.boot {
            true => self.uptime.saturating_sub(earlier.uptime),
            false => self.wall.saturating_sub(earlier.wall),
        }
    }
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), started_at: wall(), wall: |_| wall(), uptime: |_| uptime() }
    }

    /// A clock whose date is simulated too.
    #[cfg(test)]
    pub fn simulated(started_at: Moment) -> Self {
        Self { started: Instant::now(), started_at, wall: Self::now, uptime: |clock| (0, clock.now()) }
    }

    /// The steady time together with the system's.
    pub fn read(&self) -> Now {
        Now { steady: self.now(), wall: (self.wall)(self) }
    }

    pub fn stamp(&self) -> Stamp {
        let (boot, uptime) = (self.uptime)(self);
        Stamp { wall: (self.wall)(self), boot, uptime }
    }

    pub fn now(&self) -> Moment {
        self.started_at + self.started.elapsed()
    }

    pub async fn sleep_until(&self, moment: Moment) {
        tokio::time::sleep(moment.saturating_sub(self.now())).await;
    }
}

/// One fixed rate, kept by this clock.
pub type Limiter = RateLimiter<NotKeyed, InMemoryState, Clock, NoOpMiddleware<Moment>>;

impl governor::clock::Clock for Clock {
    type Instant = Moment;

    fn now(&self) -> Moment {
        Self::now(self)
    }
}

/// Which run of the machine this is, and how long it has lasted. Where the system does not say, the process stands in.
fn uptime() -> (u64, Duration) {
    static BOOT: LazyLock<u64> = LazyLock::new(|| {
        let known = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        known.and_then(|id| id.trim().parse().ok()).unwrap_or_else(Uuid::new_v4).as_u64_pair().1
    });
    #[cfg(target_os = "linux")]
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default();
    #[cfg(not(target_os = "linux"))]
    let uptime = {
        static STARTED: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        STARTED.elapsed()
    };
    (*BOOT, uptime)
}

/// The system's clock, which is the only one that outlasts a restart of the machine.
pub fn wall() -> Moment {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
