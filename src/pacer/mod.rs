//! The queues in which requests wait for their host's pace. [`crate::policy::pace`] decides; this waits.

mod ceiling;
mod permit;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::ceiling::Ceiling;
use self::permit::Lane;
pub use self::permit::Permit;
use crate::clock::{self, Clock};
use crate::policy::pace::{Cause, Forecast, Kind, Limits, Moment, Queue, Settings, Step, Ticket};
use crate::policy::{Reason, Refusal};
use crate::store::Store;
use crate::target::Host;
use crate::text::span;

/// A host that nobody has asked for this long is dropped from memory. Its deadlines stay in the store.
const IDLE: Duration = Duration::from_secs(30);

pub struct Pacer {
    clock: Clock,
    store: Store,
    stopping: CancellationToken,
    lanes: Mutex<HashMap<Arc<str>, Arc<Lane>>>,
    ceilings: Mutex<Ceilings>,
    tickets: AtomicU64,
}

/// By domain and gap, with the time of last use.
type Ceilings = HashMap<(String, Duration), (Arc<Ceiling>, Moment)>;

/// A request's claim on its host's time.
#[derive(Clone, Copy)]
pub struct Claim {
    pub ticket: Ticket,
    pub settings: Settings,
    pub crawl_delay: Duration,
}

/// Gives up its place in the queue when dropped, as when the client leaves.
struct Place<'a>(&'a Lane, Ticket);

impl Pacer {
    pub fn new(clock: Clock, store: Store, stopping: CancellationToken) -> Self {
        Self { clock, store, stopping, lanes: Mutex::default(), ceilings: Mutex::default(), tickets: AtomicU64::new(0) }
    }

    pub fn ticket(&self, kind: Kind) -> Ticket {
        Ticket { kind, number: self.tickets.fetch_add(1, Ordering::Relaxed) }
    }

    /// Waits for the request's turn. `holding` is told if that will take a while, and why.
    pub async fn permit(
        &self,
        host: &Host,
        claim: &Claim,
        holding: impl FnOnce(Duration, &dyn Fn() -> String),
    ) -> Result<Permit, Refusal> {
        let deadline = self.clock.now() + claim.settings.max_wait;
        let admitted = async {
            let mut permit = self.take_turn(self.lane(host).await?, claim, deadline, holding).await?;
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
        let Claim { ticket, settings, crawl_delay } = *claim;
        let limits = Limits { interval: settings.interval, crawl_delay, concurrency: settings.concurrency };
        let (woken, mut holding) = (Arc::new(Notify::new()), Some(holding));
        lane.queue.lock().join(ticket, woken.clone());
        let place = Place(&lane, ticket);
        loop {
            let now = self.clock.now();
            let (wake_at, forecast) = {
                let mut queue = lane.queue.lock();
                match queue.poll(ticket, &limits, now) {
                    Step::Go => break,
                    Step::Until(due) => (due, queue.forecast(ticket, &limits, now)),
                    Step::Blocked => (deadline, queue.forecast(ticket, &limits, now)),
                }
            };
            if now.saturating_add(forecast.wait) >= deadline {
                return Err(too_long(&lane.host, &forecast, &limits, settings.max_wait));
            }
            if let Some(holding) = holding.take() {
                holding(forecast.wait, &|| explain(&lane.host, &forecast, &limits).0);
            }
            tokio::select! {
                () = woken.notified() => {}
                () = self.clock.sleep_until(wake_at) => {}
            }
        }
        drop(place);
        // Until it is dispatched, a request has at most knocked. That is spaced like a site file.
        Ok(Permit { lane, ceiling: None, ticket, keeps_gap: !limits.gap().is_zero(), uncounted: Some(Kind::SiteFile) })
    }

    async fn lane(&self, host: &Host) -> Result<Arc<Lane>, Refusal> {
        if let Some(lane) = self.lanes.lock().get(host.without_www()) {
            return Ok(lane.clone());
        }
        let (host, key): (Arc<str>, _) = (host.without_www().into(), host.clone());
        let stored = self.store.call(move |db| db.pace(key.without_www())).await?;
        let queue = Mutex::new(Queue::new(stored.on_clock(clock::wall(), self.clock.now())));
        let lane = Lane { host: host.clone(), queue, clock: self.clock, store: self.store.clone() };
        Ok(self.lanes.lock().entry(host).or_insert_with(|| lane.into()).clone())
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
        self.lanes.lock().retain(|_, lane| Arc::strong_count(lane) > 1 || lane.queue.lock().used_since(long_ago));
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
        self.0.change(|queue| queue.leave(self.1));
    }
}

/// Why a request waits, and the setting that governs that.
fn explain(host: &str, forecast: &Forecast, limits: &Limits) -> (String, &'static str) {
    let (why, setting) = match forecast.cause {
        Cause::Interval => {
            (format!("{host} is asked once in {}", span(limits.interval)), "pace.max_wait, pace.interval")
        }
        Cause::CrawlDelay => {
            let why = format!("robots.txt calls for a Crawl-delay of {} on {host}", span(limits.crawl_delay));
            (why, "pace.max_wait, robots.crawl_delay")
        }
        Cause::Paused => (format!("{host} asked for a pause with Retry-After"), "pace.max_wait"),
        Cause::Concurrency => {
            (format!("{host} has {} requests open already", limits.concurrency), "pace.max_wait, pace.concurrency")
        }
    };
    (if forecast.ahead == 0 { why } else { format!("{why}, with {} ahead in the queue", forecast.ahead) }, setting)
}

fn too_long(host: &str, forecast: &Forecast, limits: &Limits, max_wait: Duration) -> Refusal {
    let (why, setting) = explain(host, forecast, limits);
    let evidence = format!("{why}, so the wait would pass {}", span(max_wait));
    Refusal::new(Reason::Pace, evidence).setting(setting).retry_after(forecast.wait.max(Duration::from_secs(1)))
}
