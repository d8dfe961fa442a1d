//! On simulated time.

mod listening;
mod methods;
mod property;
mod sharing;
mod waiting;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::*;
use crate::policy::Reason;
use crate::policy::pace::{Asked, Feedback, Interval, Settings};
use crate::robots::{File, Rules};

struct Rig {
    pacer: Pacer,
    started: Instant,
    settings: Settings,
    asked: Asked,
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn every(gap: Duration) -> Settings {
    Settings { interval: Interval::fixed(gap), domain_gap: None, ..Settings::default() }
}

fn answer(status: u16, headers: &[(&'static str, &str)]) -> Feedback {
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    Feedback::of(status.try_into().unwrap(), &headers, Duration::ZERO)
}

/// In tenths of a second, which hides the margin.
fn tenths(time: Duration) -> u128 {
    time.as_millis() / 100
}

impl Rig {
    fn new(settings: Settings) -> Self {
        Self::at("2027-01-15T12:00:00Z", settings)
    }

    fn at(time: &str, settings: Settings) -> Self {
        let clock = Clock::simulated(time.parse::<Timestamp>().unwrap().as_duration().unsigned_abs());
        let pacer = Pacer::new(clock, Store::open(":memory:".as_ref()).unwrap(), CancellationToken::new());
        Self { pacer, started: Instant::now(), settings, asked: Asked::default() }
    }

    fn robots(self, lines: &str) -> Self {
        let rules = Rules::new(&File::read(format!("User-agent: *\n{lines}").as_bytes()), "PoliteBot");
        let crawl_delay = rules.crawl_delay().map(|asked| asked.delay).unwrap_or_default();
        Self { asked: Asked { crawl_delay, schedule: rules.schedule().cloned() }, ..self }
    }

    /// Only the store is left.
    fn restarted(self) -> Self {
        Self { pacer: Pacer::new(self.pacer.clock, self.pacer.store.clone(), CancellationToken::new()), ..self }
    }

    fn claim(&self, kind: Kind) -> Claim {
        let asked = if kind == Kind::SiteFile { Asked::default() } else { self.asked.clone() };
        Claim { ticket: self.pacer.ticket(kind), settings: self.settings.clone().into(), asked }
    }

    async fn permit(&self, host: &str, claim: &Claim) -> Result<Permit, Refusal> {
        self.pacer.permit(&host.parse().unwrap(), claim, std::future::pending(), |_, _| ()).await
    }

    /// Goes through a request's steps up to its send.
    async fn open(&self, host: &str, claim: Claim, handshake: Duration) -> Result<Permit, Refusal> {
        loop {
            let mut permit = self.permit(host, &claim).await?;
            sleep(handshake).await;
            if permit.confirm().await? {
                permit.dispatched();
                permit.sent();
                return Ok(permit);
            }
        }
    }

    /// When the request was sent.
    async fn send(&self, host: &str, claim: Claim, handshake_ms: u64) -> Result<u128, Refusal> {
        self.open(host, claim, ms(handshake_ms)).await.map(|_| tenths(self.started.elapsed()))
    }

    async fn page(&self) -> Result<u128, Refusal> {
        self.send("a.test", self.claim(Kind::Page), 0).await
    }

    /// Why a page is refused, and the seconds of its `Retry-After`.
    async fn refusal(&self) -> (Reason, u64) {
        let refusal = self.page().await.unwrap_err();
        (refusal.reason, refusal.retry_after.unwrap().as_secs_f64().round() as u64)
    }

    /// Asks for a page, which gets `feedback` after `latency`, and says when it was sent.
    async fn exchange(&self, latency: Duration, feedback: Feedback) -> Duration {
        let mut permit = self.open("a.test", self.claim(Kind::Page), Duration::ZERO).await.unwrap();
        let sent = self.started.elapsed();
        sleep(latency).await;
        permit.heard(feedback).await;
        sent
    }

    /// The gap that follows each of these exchanges.
    async fn gaps(&self, exchanges: impl IntoIterator<Item = (Duration, Feedback)>) -> Vec<u128> {
        let mut sends = Vec::new();
        for (latency, feedback) in exchanges.into_iter().chain([(Duration::ZERO, answer(200, &[]))]) {
            sends.push(self.exchange(latency, feedback).await);
        }
        sends.windows(2).map(|pair| tenths(pair[1] - pair[0])).collect()
    }

    async fn gaps_after(&self, statuses: &[u16]) -> Vec<u128> {
        self.gaps(statuses.iter().map(|status| (Duration::ZERO, answer(*status, &[])))).await
    }
}
