//! Several instances on one real Redis.

mod connecting;
mod pace;
mod sharing;
mod spending;

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::support::redis::Redis;
use crate::support::{Gate, Got, Home, Scraper};

/// They are named `gate0`, `gate1` and so on.
async fn fleet<const N: usize>(redis: &Redis, policy: &str) -> [Gate; N] {
    serve(std::array::from_fn(|_| Home::in_fleet(policy, &redis.url()))).await
}

async fn serve<const N: usize>(homes: [Home; N]) -> [Gate; N] {
    let start = async |(home, number): (Home, u8)| home.serve(&["--instance", &format!("gate{number}")]).await;
    join_all(homes.into_iter().zip(0..).map(start)).await.try_into().ok().unwrap()
}

/// Asks until the answer is not that Redis cannot be used. Absent if the instance has died.
async fn once_recovered(scraper: &Scraper, url: &str) -> Option<Got> {
    let started = Instant::now();
    loop {
        let got = Got::read(scraper.begin("GET", url, "").await.ok()?).await;
        if !got.text().contains("cannot be used") {
            return Some(got);
        }
        assert_eq!(got.outcome(), (503, "store-unavailable"));
        assert!(started.elapsed() < Duration::from_secs(90), "never recovered: {}", got.text());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
