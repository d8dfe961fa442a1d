//! The queues in which requests wait for their host's pace. [`crate::policy::pace`] decides; this waits.

mod address;
mod ceiling;
mod lane;
mod permit;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::ceiling::Ceiling;
use self::lane::Lane;
pub use self::permit::Permit;
use crate::clock::Clock;
use crate::policy::pace::{By, Claim, Kind, Moment, Step, Ticket};
use crate::policy::{Reason, Refusal};
use crate::store::Store;
use crate::target::Host;

/// A host that nobody has asked for this long is dropped from memory. Its deadlines stay in the store.
const IDLE: Duration = Duration::from_secs(30);

pub struct Pacer {
    clock: Clock,
    store: Store,
    stopping: CancellationToken,
    lanes: Mutex<HashMap<Arc<str>, Arc<Lane>>>,
    /// By host, where the pace is by address.
    addresses: Mutex<HashMap<Box<str>, Arc<str>>>,
    ceilings: Mutex<Ceilings>,
    tickets: AtomicU64,
    /// Gives a new lane its seed: a random one, but the same again if it is dropped before it is stored.
    seeds: RandomState,
}

/// By domain and gap, with the time of last use.
type Ceilings = HashMap<(String, Duration), (Arc<Ceiling>, Moment)>;

/// Gives up its place in the queue when dropped, as when the client leaves.
struct Place<'a>(&'a Lane, Ticket);

impl Pacer {
    pub fn new(clock: Clock, store: Store, stopping: CancellationToken) -> Self {
        Self {
            clock,
            store,
            stopping,
            lanes: Mutex::default(),
            addresses: Mutex::default(),
            ceilings: Mutex::default(),
            tickets: AtomicU64::new(0),
            seeds: RandomState::new(),
        }
    }

    pub fn ticket(&self, kind: Kind) -> Ticket {
        Ticket { kind, team: 0, number: self.tickets.fetch_add(1, Ordering::Relaxed) }
    }

    /// Waits for the request's turn. `holding` is told if that will take a while, and why. `look_up` finds
    /// the host's address, and is run only if the pace is by address.
    pub async fn permit(
        &self,
        host: &Host,
        claim: &Claim,
        look_up: impl Future<Output = Result<IpAddr, Refusal>>,
        holding: impl FnOnce(Duration, &dyn Fn() -> String),
    ) -> Result<Permit, Refusal> {
        let deadline = self.clock.now() + claim.settings.max_wait;
        let admitted = async {
            let lane = match claim.settings.by {
                By::Host => self.lane(host.without_www()).await?,
                By::Domain => self.lane(host.domain()).await?,
                By::Address => self.lane(&self.address(host, look_up).await?).await?,
            };
            let mut permit = self.take_turn(lane, claim, deadline, holding).await?;
            permit.ceiling = claim.settings.domain_gap.and_then(|gap| self.ceiling(host, gap));
            if let Some(ceiling) = &permit.ceiling {
                let patience = deadline.saturating_sub(self.clock.now());
                let passed = tokio::time::timeout(patience, ceiling.admission.pass(|| async { Ok(()) })).await;
                passed.map_err(|_| {
                    let evidence = format!("too many requests are waiting for the hosts of {} together", host.domain());
                    Refusal::new(Reason::Pace, evidence)
                        .setting("pace.domain_ceiling")
                        .retry_after(claim.settings.max_wait)
                })??;
            }
            Ok(permit)
        };
        self.stopping.run_until_cancelled(admitted).await.unwrap_or_else(|| Err(Refusal::stopping()))
    }

    async fn take_turn(
        &self,
        lane: Arc<Lane>,
        claim: &Claim,
        deadline: Moment,
        holding: impl FnOnce(Duration, &dyn Fn() -> String),
    ) -> Result<Permit, Refusal> {
        let (woken, mut holding) = (Arc::new(Notify::new()), Some(holding));
        lane.note(claim);
        lane.with(|_, queue, _| queue.join(claim.ticket, woken.clone()));
        let place = Place(&lane, claim.ticket);
        loop {
            let waiting = lane.with(|state, queue, now| {
                let wake_at = match queue.poll(state, claim, now) {
                    Step::Go => return None,
                    Step::Until(due) => due,
                    Step::Blocked => deadline,
                };
                Some((now.steady, wake_at, queue.forecast(state, claim, now)))
            });
            let Some((now, wake_at, forecast)) = waiting else { break };
            if now.saturating_add(forecast.wait) >= deadline {
                return Err(forecast.refusal(&lane.key, claim));
            }
            if let Some(holding) = holding.take() {
                holding(forecast.wait, &|| forecast.why(&lane.key, claim));
            }
            tokio::select! {
                () = woken.notified() => {}
                () = self.clock.sleep_until(wake_at) => {}
            }
        }
        drop(place);
        Ok(Permit::new(lane, claim))
    }

    async fn lane(&self, key: &str) -> Result<Arc<Lane>, Refusal> {
        if let Some(lane) = self.lanes.lock().get(key) {
            return Ok(lane.clone());
        }
        let lane = Lane::load(key.into(), self.seeds.hash_one(key), self.clock, self.store.clone()).await?;
        Ok(self.lanes.lock().entry(lane.key.clone()).or_insert_with(|| lane.into()).clone())
    }

    fn ceiling(&self, host: &Host, gap: Duration) -> Option<Arc<Ceiling>> {
        let key = (host.domain().to_owned(), gap);
        let mut ceilings = self.ceilings.lock();
        let ceiling = ceilings
            .get(&key)
            .map(|(known, _)| known.clone())
            .or_else(|| Some(Ceiling::new(gap, self.clock)?.into()))?;
        ceilings.insert(key, (ceiling.clone(), self.clock.now()));
        Some(ceiling)
    }

    /// Forgets what nobody holds and no deadline depends on.
    pub fn sweep(&self) {
        let long_ago = self.clock.now().saturating_sub(IDLE);
        let mut lanes = self.lanes.lock();
        lanes.retain(|_, lane| Arc::strong_count(lane) > 1 || lane.with(|state, _, _| state.is_active_since(long_ago)));
        self.addresses.lock().retain(|_, address| lanes.contains_key(address));
        drop(lanes);
        self.ceilings.lock().retain(|(_, gap), (ceiling, used)| {
            if Arc::strong_count(ceiling) > 1 {
                *used = long_ago + IDLE;
            }
            *used + *gap >= long_ago
        });
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.change(|_, queue, _| queue.leave(self.1));
    }
}
