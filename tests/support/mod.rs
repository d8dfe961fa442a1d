//! A real proxy between a scraper and a site that records what it receives. All of it is on loopback.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod gate;
mod history;
pub mod media;
mod parent;
pub mod pki;
pub mod port;
pub mod redis;
pub mod rsl;
mod scraper;
pub mod seller;
mod site;

use std::io::Read;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::GzEncoder;
pub use gate::{FAST, Gate, Home, client, paced};
pub use history::{History, days_ago, files_under};
pub use parent::Parent;
pub use scraper::{Got, Scraper};
pub use site::{Ending, Protocol, Reply, Seen, Site};

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes.as_ref(), Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

pub fn brotli(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut packed, quality, window_bits) = (Vec::new(), 5, 22);
    brotli::CompressorReader::new(bytes.as_ref(), 4096, quality, window_bits).read_to_end(&mut packed).unwrap();
    packed
}

/// Waits for something that another process is about to do.
pub async fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(30), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Asserts that the site saw no gap under `millis`. Its own thread can be late to look at the clock,
/// which makes the next gap seem shorter, so a little is allowed for that.
#[track_caller]
pub fn assert_spaced(seen: &[Seen], millis: u64) {
    let least = Duration::from_millis(millis - (millis / 4).min(100));
    for pair in seen.windows(2) {
        let gap = pair[1].at - pair[0].at;
        assert!(gap >= least, "only {gap:?} between {} and {}", pair[0].target, pair[1].target);
    }
}
