//! On simulated time.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::*;

struct Rig {
    pacer: Pacer,
    started: Instant,
}

impl Rig {
    fn new() -> Self {
        Self::on(Store::open(":memory:".as_ref()).unwrap())
    }

    fn on(store: Store) -> Self {
        Self { pacer: Pacer::new(Clock::start(), store, CancellationToken::new()), started: Instant::now() }
    }

    fn claim(&self) -> Claim {
        Claim { ticket: self.pacer.ticket(Kind::Page), settings: Settings::default(), crawl_delay: Duration::ZERO }
    }

    /// Goes through a request's steps, and returns when it was sent, in tenths of a second.
    async fn send(&self, host: &str, claim: Claim, handshake_ms: u64) -> Result<u128, Refusal> {
        let mut permit = self.pacer.permit(&host.parse().unwrap(), &claim, |_, _| ()).await?;
        sleep(Duration::from_millis(handshake_ms)).await;
        assert!(permit.confirm().await?);
        permit.dispatched();
        permit.sent();
        Ok(self.started.elapsed().as_millis() / 100)
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_frees_its_place_and_the_rest_keep_their_order() {
    let rig = Rig::new();
    assert_eq!(rig.send("a.test", rig.claim(), 0).await, Ok(0));
    let [leaver, second, third] = [(); 3].map(|()| rig.claim());
    let (third, left, second, elsewhere) = tokio::join!(
        rig.send("www.a.test", third, 0),
        timeout(Duration::from_millis(500), rig.send("a.test", leaver, 0)),
        rig.send("a.test", second, 0),
        rig.send("b.test", rig.claim(), 0),
    );
    assert!(left.is_err());
    assert_eq!((second, third, elsewhere), (Ok(10), Ok(20), Ok(0)));
}

#[tokio::test(start_paused = true)]
async fn unequal_handshakes_cannot_bunch_a_domains_requests() {
    let rig = Rig::new();
    let hosts = [("x.a.test", 500), ("y.a.test", 400), ("z.a.test", 300)];
    let sends = join_all(hosts.map(|(host, handshake)| rig.send(host, rig.claim(), handshake))).await;
    let mut sends: Vec<_> = sends.into_iter().map(Result::unwrap).collect();
    sends.sort_unstable();
    assert!(sends[0] < sends[1] && sends[1] < sends[2], "{sends:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_pass_max_wait_is_refused_at_once() {
    let rig = Rig::new();
    let slow = || Claim { crawl_delay: Duration::from_secs(86_400), ..rig.claim() };
    rig.send("a.test", slow(), 0).await.unwrap();
    let refusal = rig.send("a.test", slow(), 0).await.unwrap_err();
    assert_eq!((refusal.reason, refusal.retry_after.map(|wait| wait.as_secs())), (Reason::Pace, Some(86_400)));
    assert_eq!(rig.started.elapsed().as_secs(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_host_is_waited_for_until_max_wait() {
    let rig = Rig::new();
    let mut open = Vec::new();
    for _ in 0..2 {
        open.push(rig.pacer.permit(&"a.test".parse().unwrap(), &rig.claim(), |_, _| ()).await.unwrap());
        open.iter_mut().for_each(Permit::sent);
    }
    assert!(rig.send("a.test", rig.claim(), 0).await.unwrap_err().evidence.contains("2 requests open"));
    assert_eq!(rig.started.elapsed().as_secs(), 151);
    open.pop();
    assert_eq!(rig.send("a.test", rig.claim(), 0).await, Ok(1510));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_forgotten_keeps_its_deadlines() {
    let rig = Rig::new();
    let slow = || Claim { crawl_delay: Duration::from_secs(3600), ..rig.claim() };
    rig.send("a.test", slow(), 0).await.unwrap();
    sleep(IDLE * 2).await;
    rig.pacer.sweep();
    assert!(rig.pacer.lanes.lock().is_empty() && rig.pacer.ceilings.lock().is_empty());
    assert_eq!(rig.send("a.test", slow(), 0).await.unwrap_err().reason, Reason::Pace);
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_the_process() {
    let rig = Rig::new();
    let permit = rig.pacer.permit(&"a.test".parse().unwrap(), &rig.claim(), |_, _| ()).await.unwrap();
    permit.pause(Duration::from_secs(3600)).await;
    assert_eq!(permit.confirm().await, Ok(false));
    let restarted = Rig::on(rig.pacer.store.clone());
    assert!(restarted.send("a.test", restarted.claim(), 0).await.unwrap_err().evidence.contains("Retry-After"));
}
