//! The queues in which requests wait for their host's pace. [`crate::policy::pace`] decides; this waits.

mod address;
mod ceiling;
mod desk;
mod lane;
mod permit;
mod share;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hashlink::DefaultHashBuilder;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::ceiling::{Ceiling, Standby};
use self::desk::Desk;
use self::lane::{Lane, Poll};
pub use self::permit::Permit;
use crate::clock::Clock;
use crate::policy::Refusal;
use crate::policy::pace::{By, Claim, Kind, Moment, Ticket};
use crate::store::Store;
use crate::target::Host;

/// A host that nobody has asked for this long is dropped from memory. Its deadlines stay in the store.
const IDLE: Duration = Duration::from_secs(30);

pub struct Pacer {
    clock: Clock,
    store: Store,
    stopping: CancellationToken,
    lanes: Lanes,
    /// Present in a fleet.
    desk: Option<Arc<Desk>>,
    /// By host, where the pace is by address.
    addresses: Mutex<HashMap<Box<str>, Arc<str>>>,
    ceilings: Mutex<Ceilings>,
    tickets: AtomicU64,
    /// Gives a new lane its seed: a random one, but the same again if it is dropped before it is stored.
    seeds: RandomState,
}

type Lanes = Arc<Mutex<HashMap<Arc<str>, Arc<Lane>, DefaultHashBuilder>>>;

/// By domain and gap, with the time of last use.
type Ceilings = HashMap<(String, Duration), (Arc<Ceiling>, Moment)>;

/// Gives up its place in the queue when dropped, as when the client leaves.
struct Place<'a>(&'a Lane, Ticket);

impl Pacer {
    pub fn new(clock: Clock, store: Store, stopping: CancellationToken) -> Self {
        let lanes = Lanes::default();
        Self {
            clock,
            desk: store.fleet().map(|fleet| Desk::open(fleet.clone(), lanes.clone(), clock)),
            store,
            stopping,
            lanes,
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
            let standby = match claim.settings.domain_gap.filter(|_| self.desk.is_some()) {
                Some(gap) => {
                    Some(Standby::new(self.lane(&format!("*.{}", host.domain())).await?, gap, claim, deadline).into())
                }
                None => None,
            };
            lane.note(claim);
            let mut permit = take_turn(lane, claim, deadline, holding).await?;
            permit.standby = standby;
            permit.ceiling = claim.settings.domain_gap.and_then(|gap| self.ceiling(host, gap));
            if let Some(ceiling) = &permit.ceiling {
                let patience = deadline.saturating_sub(self.clock.now());
                let passed = tokio::time::timeout(patience, ceiling.admission.pass(|| async { Ok(()) })).await;
                passed.map_err(|_| ceiling::crowded(host.domain(), claim.settings.max_wait))??;
            }
            Ok(permit)
        };
        self.stopping.run_until_cancelled(pin!(admitted)).await.unwrap_or_else(|| Err(Refusal::stopping()))
    }

    async fn lane(&self, key: &str) -> Result<Arc<Lane>, Refusal> {
        if let Some(lane) = self.lanes.lock().get(key) {
            return Ok(lane.clone());
        }
        let lane =
            Lane::load(key.into(), self.seeds.hash_one(key), self.clock, self.store.clone(), self.desk.clone()).await?;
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
        lanes.retain(|key, lane| {
            Arc::strong_count(lane) > 1
                || lane.with(|pace, _| pace.state.is_active_since(long_ago))
                || self.desk.as_ref().is_some_and(|desk| desk.is_owed(key))
        });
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

async fn take_turn(
    lane: Arc<Lane>,
    claim: &Claim,
    deadline: Moment,
    holding: impl FnOnce(Duration, &dyn Fn() -> String),
) -> Result<Permit, Refusal> {
    let (woken, mut holding) = (Arc::new(Notify::new()), Some(holding));
    lane.join(claim.ticket, woken.clone());
    let place = Place(&lane, claim.ticket);
    if let Some(desk) = &lane.desk {
        desk.note(&lane.key);
        desk.ring();
    }
    let link = loop {
        let link = lane.link()?;
        match lane.poll(claim, link.as_deref()) {
            Poll::Go => break link,
            Poll::Ask => woken.notified().await,
            Poll::Wait { now, until, forecast } => {
                if now.saturating_add(forecast.wait) >= deadline {
                    return Err(forecast.refusal(&lane.key, claim));
                }
                if let Some(holding) = holding.take() {
                    holding(forecast.wait, &|| forecast.why(&lane.key, claim));
                }
                tokio::select! {
                    () = woken.notified() => {}
                    () = lane.clock.sleep_until(until.unwrap_or(deadline)) => {}
                }
            }
        }
    };
    drop(place);
    Ok(Permit::new(lane, claim, link))
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.change_untimed(|pace| pace.queue.leave(self.1));
    }
}
