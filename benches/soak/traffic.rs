//! The scrapers: a steady stream of requests, of which the seed decides everything but the timing.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http_body_util::Full;
use hyper::client::conn::http2::SendRequest;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use crate::script::{self, BROKEN_STREAMS, Page};
use crate::support::{Gate, Got, Scraper, Site};

const BETWEEN_REQUESTS: Duration = Duration::from_millis(4);
/// On a machine that cannot keep up, the rate gives way.
const MOST_AT_ONCE: usize = 200;
const HOSTS: u64 = 12;
/// Longer than the proxy bears with a client, and than it takes over any request.
const STALL: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// On a connection of its own.
    Http1,
    Http2,
    /// On a connection that lasts.
    Shared,
    Leaves(Duration),
    StopsReading,
    StopsUploading,
    StopsInHead,
    Babbles,
}

pub struct Asked {
    pub url: String,
    pub manner: Manner,
    /// For a scraper that waited and got a response.
    pub got: Option<Received>,
}

pub struct Received {
    pub id: String,
    pub status: u16,
    pub length: usize,
    pub whole: bool,
}

pub struct Traffic<'a> {
    scraper: Scraper,
    /// Plain, TLS and HTTP/2.
    sites: &'a [Site; 3],
    pages: Vec<Page>,
    seed: u64,
    /// For each host and site.
    shared: Vec<Mutex<Option<SendRequest<Full<Bytes>>>>>,
}

impl<'a> Traffic<'a> {
    pub fn new(gate: &Gate, sites: &'a [Site; 3], seed: u64) -> Self {
        let shared = (0..HOSTS * 3).map(|_| Mutex::default()).collect();
        Self { scraper: gate.scraper(), sites, pages: script::pages(), seed, shared }
    }

    pub async fn run(self, until: Instant) -> Vec<Asked> {
        let (mut ticks, mut running, mut asked) = (interval(BETWEEN_REQUESTS), FuturesUnordered::new(), Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while Instant::now() < until {
            tokio::select! {
                _ = ticks.tick(), if running.len() < MOST_AT_ONCE => {
                    running.push(self.ask(asked.len() + running.len()).boxed_local());
                }
                Some(done) = running.next() => asked.push(done),
            }
        }
        asked.extend(running.collect::<Vec<_>>().await);
        asked
    }

    fn draw(&self, number: usize, what: &str, below: u64) -> u64 {
        let hash = blake3::hash(format!("{} {number} {what}", self.seed).as_bytes());
        u64::from_le_bytes(*hash.as_bytes().first_chunk().unwrap()) % below
    }

    fn page(&self, number: usize, is_http2: bool) -> &'static str {
        let is_there = |page: &&Page| !is_http2 || page.is_framed || BROKEN_STREAMS.iter().any(|it| it.0 == page.path);
        let pages = self.pages.iter().filter(is_there);
        let mut left = self.draw(number, "page", pages.clone().map(|page| page.weight).sum());
        pages.clone().find(|page| left.checked_sub(page.weight).map(|rest| left = rest).is_none()).unwrap().path
    }

    async fn ask(&self, number: usize) -> Asked {
        let (host, site) = (self.draw(number, "host", HOSTS), self.draw(number, "site", 3));
        let manner = match self.draw(number, "manner", 1000) {
            0..2 if site < 2 => Manner::StopsReading,
            2..10 if site == 0 => Manner::StopsUploading,
            10..15 => Manner::StopsInHead,
            15..20 => Manner::Babbles,
            20..70 => Manner::Leaves(Duration::from_micros(self.draw(number, "patience", 20_000))),
            70..120 if site > 0 => Manner::Http2,
            200.. if site > 0 => Manner::Shared,
            _ => Manner::Http1,
        };
        let path = match manner {
            Manner::StopsReading => "/endless",
            Manner::StopsUploading => "/text",
            _ => self.page(number, site == 2),
        };
        // One host has a gap to keep, and so a queue.
        let name = if host == 0 { "b.test".to_owned() } else { format!("h{host}.a.test") };
        let (shared, site) = (&self.shared[(host * 3 + site) as usize], &self.sites[site as usize]);
        let (url, authority) = (site.url_on(&name, &format!("{path}?{number}")), format!("{name}:{}", site.port));
        let either = if number.is_multiple_of(2) { self.scraper.clone() } else { self.scraper.clone().http2() };
        let got = async {
            let response = match manner {
                Manner::Http1 => self.scraper.begin("GET", &url, "").await.ok()?,
                Manner::Http2 => self.scraper.clone().http2().begin("GET", &url, "").await.ok()?,
                Manner::Shared => {
                    let mut kept = shared.lock().await;
                    if kept.as_ref().is_none_or(SendRequest::is_closed) {
                        *kept = self.scraper.try_http2_to(&authority).await.ok();
                    }
                    let response = kept.as_mut()?.send_request(http::Request::get(&url).body(Full::default()).ok()?);
                    drop(kept);
                    response.await.ok()?
                }
                Manner::Leaves(after) => {
                    timeout(after, async { Some(Got::read(either.begin("GET", &url, "").await.ok()?).await) })
                        .await
                        .ok();
                    return None;
                }
                Manner::StopsReading => {
                    let _unread = either.begin("GET", &url, "").await;
                    return sleep(STALL).map(|()| None).await;
                }
                Manner::StopsUploading => {
                    let head = "HTTP/1.1\r\nHost: a.test\r\nContent-Type: video/mp4\r\nContent-Length: 9";
                    return self.stall(&authority, &format!("PUT {path}?{number} {head}\r\n\r\nx")).await;
                }
                Manner::StopsInHead => return self.stall(&authority, "GET / HTTP/1.1\r\nHost: ").await,
                Manner::Babbles => {
                    return self.stall(&authority, ["SSH-2.0\r\n", "\x16\x03\x01\0\x01x"][number % 2]).await;
                }
            };
            let got = Got::read(response).await;
            let id = got.header("politegate-id").unwrap_or_default().to_owned();
            Some(Received { id, status: got.status, length: got.body.len(), whole: got.whole })
        };
        let got = timeout(PATIENCE, got).await.unwrap_or_default();
        Asked { url, manner, got }
    }

    /// Says this much in a tunnel, and then nothing.
    async fn stall(&self, authority: &str, said: &str) -> Option<Received> {
        let mut tunnel = self.scraper.tunnel(authority).await.ok()?;
        tunnel.write_all(said.as_bytes()).await.ok()?;
        sleep(STALL).map(|()| None).await
    }
}
