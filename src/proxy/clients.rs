//! Who is asking: authentication, and each client's own rate.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use governor::Quota;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use crate::audit::Query;
use crate::clock::{Clock, Limiter};
use crate::policy::client::{self, Credentials};
use crate::policy::pace::Moment;
use crate::policy::{Policy, Reason, Refusal};
use crate::text::span;

/// An address gets this many wrong passwords for a name at once, and then one in [`FAILURE_GAP`].
const FREE_FAILURES: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
const FAILURE_GAP: Duration = Duration::from_secs(2);

/// Timers are too coarse to space requests more finely than this, so that much may go at once.
const GRAIN: Duration = Duration::from_millis(10);

/// What a connection has told us of itself. Who that makes it depends on the policy of the moment.
#[derive(Clone)]
pub struct Client {
    pub ip: IpAddr,
    pub credentials: Option<Credentials>,
}

/// A client as one policy knows it.
pub struct Caller {
    /// Its name in `clients` or, if there are none, the proxy user name as a label for the log.
    pub name: Option<Arc<str>>,
    pub policy: Arc<Policy>,
    /// As in a [`Ticket`](crate::policy::pace::Ticket). A label makes no team, or anyone could have more turns.
    pub team: usize,
    gap: Option<Duration>,
}

pub struct Clients {
    clock: Clock,
    failures: Cache<(IpAddr, Option<Arc<str>>), Arc<Failures>>,
    /// By name and gap, so that a reload keeps a rate that it does not change.
    rates: Cache<(Arc<str>, Duration), Arc<Rate>>,
}

struct Failures {
    limiter: Limiter,
    shut_until: Mutex<Moment>,
}

struct Rate {
    /// governor has no queue of its own. tokio's mutex is fair, so it serves as one.
    limiter: tokio::sync::Mutex<Limiter>,
    waiting: AtomicU32,
}

impl Client {
    pub fn identify(&self, gateway: Arc<Policy>) -> Result<Caller, Refusal> {
        if !gateway.authenticates {
            let name = gateway.label.clone().or_else(|| Some(self.credentials.as_ref()?.name.clone()));
            return Ok(Caller { name, policy: gateway, team: 0, gap: None });
        }
        let account = client::identify(&gateway.clients, self.ip, self.credentials.as_ref())?;
        Ok(Caller {
            name: Some(account.name.clone()),
            policy: account.policy.clone(),
            team: account.team,
            gap: account.gap,
        })
    }
}

impl Clients {
    pub fn new(clock: Clock) -> Self {
        let failures = Cache::builder().max_capacity(100_000).eviction_policy(EvictionPolicy::lru()).build();
        Self {
            clock,
            failures,
            rates: Cache::builder().max_capacity(100_000).eviction_policy(EvictionPolicy::lru()).build(),
        }
    }

    /// Identifies `client`, unless it has been guessing: then not even the right password is looked at.
    pub async fn authenticate(&self, client: &Client, gateway: Arc<Policy>) -> Result<Caller, Refusal> {
        let Some(given) = client.credentials.as_ref().filter(|_| gateway.authenticates) else {
            return client.identify(gateway);
        };
        // One team's stale password must not shut out the others behind the same address.
        let key =
            (client.ip, gateway.clients.iter().map(|known| &known.name).find(|name| **name == given.name).cloned());
        let shut_until = self.failures.get(&key).map(|failures| *failures.shut_until.lock());
        if let Some(until) = shut_until.filter(|until| *until > self.clock.now()) {
            self.clock.sleep_until(until).await;
            let evidence = format!("too many wrong passwords have come from {}, so this one was not tried", client.ip);
            return Err(Refusal::new(Reason::ProxyAuth, evidence).setting("clients"));
        }
        client.identify(gateway).inspect_err(|_| {
            let failures = self.failures.get_with(key, || {
                Failures { limiter: self.limiter(FAILURE_GAP, FREE_FAILURES), shut_until: Mutex::default() }.into()
            });
            if let Err(early) = failures.limiter.check() {
                *failures.shut_until.lock() = early.earliest_possible();
            }
        })
    }

    /// Waits until the caller's own rate allows another request.
    pub async fn keep_rate(&self, caller: &Caller, max_wait: Duration, query: &Query) -> Result<(), Refusal> {
        let Some((name, gap)) = caller.name.clone().zip(caller.gap) else { return Ok(()) };
        let rate = self.rates.get_with((name.clone(), gap), || {
            let burst = NonZeroU32::MIN.saturating_add(GRAIN.div_duration_f64(gap) as u32);
            Rate { limiter: self.limiter(gap, burst).into(), waiting: AtomicU32::new(0) }.into()
        });
        let ahead = gap.saturating_mul(rate.waiting.fetch_add(1, Ordering::Relaxed));
        let _leaves = Leaves(&rate.waiting);
        let why = || format!("the client {name} may ask once in {}", span(gap));
        let too_long = |wait: Duration| {
            let evidence = format!("{}, so the wait would pass {}", why(), span(max_wait));
            Refusal::new(Reason::ClientRate, evidence).setting("clients.rate, pace.max_wait").retry_after(wait)
        };
        if ahead > max_wait {
            return Err(too_long(ahead));
        }
        let deadline = self.clock.now() + max_wait;
        let limiter = rate.limiter.lock().await;
        while let Err(early) = limiter.check() {
            let wait = early.wait_time_from(self.clock.now());
            if early.earliest_possible() > deadline {
                return Err(too_long(wait));
            }
            query.holding(wait, why);
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    fn limiter(&self, gap: Duration, burst: NonZeroU32) -> Limiter {
        let quota = Quota::with_period(gap).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        Limiter::direct_with_clock(quota.allow_burst(burst), self.clock)
    }
}

/// Counts a waiter out, also when its client leaves.
struct Leaves<'a>(&'a AtomicU32);

impl Drop for Leaves<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;
    use crate::audit::Audit;
    use crate::config::tests::policy;
    use crate::text::sha256;

    fn gateway() -> Arc<Policy> {
        let hash = sha256(b"right");
        policy(&format!(
            "clients: [{{name: a, password_sha256: {hash}, rate: 1/s}}, {{name: b, password_sha256: {hash}}}]"
        ))
    }

    fn client(pair: &str) -> Client {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(pair)).parse().unwrap();
        let headers = [(http::header::PROXY_AUTHORIZATION, basic)].into_iter().collect();
        Client { ip: [10, 0, 0, 1].into(), credentials: Credentials::of(&headers) }
    }

    #[tokio::test(start_paused = true)]
    async fn guessing_shuts_one_name_at_one_address_for_a_while() {
        let (clients, gateway) = (Clients::new(Clock::start()), gateway());
        let is_let_in = async |pair| clients.authenticate(&client(pair), gateway.clone()).await.is_ok();
        let started = Instant::now();
        for _ in 0..11 {
            assert!(!is_let_in("a:wrong").await);
        }
        assert!(is_let_in("b:right").await && started.elapsed().is_zero());
        assert!(!is_let_in("a:right").await && started.elapsed() == FAILURE_GAP);
        assert!(is_let_in("a:right").await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_waits_for_its_rate_unless_that_would_take_too_long() {
        let (clients, gateway, folder) = (Clients::new(Clock::start()), gateway(), tempfile::tempdir().unwrap());
        let query =
            Query::begin(&Audit::new(folder.path().into(), "test".into()).into(), &gateway, "GET", String::new());
        let (caller, started) = (client("a:right").identify(gateway).unwrap(), Instant::now());
        let outcomes = join_all([(); 6].map(async |()| {
            let kept = clients.keep_rate(&caller, Duration::from_millis(3500), &query).await;
            (kept.err().map(|refusal| refusal.reason), started.elapsed().as_secs())
        }));
        let refused = Some(Reason::ClientRate);
        assert_eq!(outcomes.await, [(None, 0), (None, 1), (None, 2), (None, 3), (refused, 3), (refused, 0)]);
    }
}
