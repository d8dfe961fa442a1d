//! The rate that all of a domain's hosts together are held to.

use std::time::Duration;

use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::Mutex;

use crate::clock::Clock;
use crate::policy::Refusal;
use crate::policy::pace::{Moment, with_margin};

type Limiter = RateLimiter<NotKeyed, InMemoryState, Clock, NoOpMiddleware<Moment>>;

/// A request passes twice. Before it connects, which is where the waiting is done; and as it is sent,
/// so that handshakes of unequal length cannot bunch the sends.
pub struct Ceiling {
    pub admission: Turnstile,
    pub sending: Turnstile,
}

/// governor has no queue of its own. tokio's mutex is fair, so it serves as one.
pub struct Turnstile(Mutex<Limiter>);

impl Ceiling {
    pub fn new(gap: Duration, clock: Clock) -> Option<Self> {
        let quota = Quota::with_period(with_margin(gap))?;
        let turnstile = || Turnstile(Mutex::new(RateLimiter::direct_with_clock(quota, clock)));
        Some(Self { admission: turnstile(), sending: turnstile() })
    }
}

impl Turnstile {
    /// `prepare` runs before each try, so that nothing slow is left to do once through.
    pub async fn pass<F: Future<Output = Result<(), Refusal>>>(&self, prepare: impl Fn() -> F) -> Result<(), Refusal> {
        let limiter = self.0.lock().await;
        loop {
            prepare().await?;
            match limiter.check() {
                Ok(()) => return Ok(()),
                Err(early) => limiter.clock().sleep_until(early.earliest_possible()).await,
            }
        }
    }
}
