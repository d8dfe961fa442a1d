//! The rate that all of a domain's hosts together are held to.

use std::sync::Arc;
use std::time::Duration;

use governor::Quota;
use tokio::sync::Mutex;

use super::Permit;
use super::lane::Lane;
use crate::clock::{Clock, Limiter};
use crate::policy::pace::{Claim, Interval, Kind, Moment, Settings, Ticket, with_margin};
use crate::policy::{Reason, Refusal};

const LAST_CHANCE: Duration = Duration::from_secs(1);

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
        let turnstile = || Turnstile(Mutex::new(Limiter::direct_with_clock(quota, clock)));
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

/// In a fleet the ceiling is also a lane, with one more turn to take just before the send. A request declares its
/// interest when it asks for its host's turn, so that one round trip brings both.
pub struct Standby {
    lane: Arc<Lane>,
    claim: Claim,
    deadline: Moment,
}

impl Standby {
    pub fn new(lane: Arc<Lane>, gap: Duration, of: &Claim, deadline: Moment) -> Self {
        lane.with(|pace, _| pace.share.iter_mut().for_each(|share| share.standby += 1));
        lane.desk.iter().for_each(|desk| desk.note(&lane.key));
        let settings = Settings { interval: Interval::fixed(gap), concurrency: u32::MAX, ..Settings::default() };
        let claim = Claim {
            ticket: Ticket { kind: Kind::Page, ..of.ticket },
            settings: settings.into(),
            asked: Default::default(),
        };
        Self { lane, claim, deadline }
    }

    pub async fn pass(self) -> Result<Permit, Refusal> {
        // The request has its connection, so it is not turned away for the sake of a moment.
        let deadline = self.deadline.max(self.lane.clock.now() + self.claim.settings.interval.least + LAST_CHANCE);
        super::take_turn(self.lane.clone(), &self.claim, deadline, |_, _| {}).await.map_err(|refusal| {
            let (domain, wait) = (self.lane.key.trim_start_matches("*."), refusal.retry_after.unwrap_or_default());
            if refusal.reason == Reason::Pace { crowded(domain, wait) } else { refusal }
        })
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        self.lane.change(|pace, _| pace.share.iter_mut().for_each(|share| share.standby -= 1));
    }
}

pub fn crowded(domain: &str, retry_after: Duration) -> Refusal {
    let evidence = format!("too many requests are waiting for the hosts of {domain} together");
    Refusal::new(Reason::Pace, evidence).setting("pace.domain_ceiling").retry_after(retry_after)
}
