//! Everyday traffic, from which `benches/guided-build` lets the compiler learn what is worth making fast.
//!
//! What never happens here is compiled to be small. It shares no page, site or client with the benchmark.

#![allow(clippy::unwrap_used, reason = "training that goes wrong should stop")]

mod pages;
#[path = "../../tests/support/mod.rs"]
mod support;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Uri};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use pages::Page;
use rustix::process::Signal;
use support::{Gate, Got, Home, Protocol, Site};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const VISITS: usize = 600;
const AT_ONCE: usize = 24;

/// `b.test` is asked as fast as it answers. Each host under `a.test` is new, and has a gap to keep.
const POLICY: &str = "sites:
- {match: [a.test], because: Training, pace: {interval: 50ms, domain_ceiling: 200/s}}
- {match: [b.test], because: Training, pace: {interval: 0s, concurrency: 64}}";

const HEADERS: [(&str, &str); 4] = [
    ("user-agent", "Scraper/2.0"),
    ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
    ("accept-language", "en"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let pages = pages::all();
    let sites = [Protocol::Http, Protocol::Https, Protocol::Http2].map(|protocol| pages::site(protocol, &pages));
    let mut gate = Home::embedded(POLICY).serve(&[]).await;
    stream::iter(0..VISITS).for_each_concurrent(AT_ONCE, |number| visit(&gate, &sites, &pages, number)).await;

    // The counts are written when a process ends by itself.
    gate.signal(Signal::TERM);
    assert!(gate.exited().await.success(), "{}", gate.stderr());
    for command in [&["log", "verify"][..], &["log", "search", "--host", "h1.a.test"], &["report"]] {
        let (status, _, said) = gate.home.output(command);
        assert_eq!(status, 0, "{said}");
    }
    println!("{} requests reached the sites", sites.iter().map(|site| site.seen().len()).sum::<usize>());
}

/// Asks one host for some pages, on one connection.
async fn visit(gate: &Gate, sites: &[Site], pages: &[Page], number: usize) {
    let (host, count) = match number % 2 {
        0 => ("b.test".to_owned(), 100),
        _ => (format!("h{number}.a.test"), 2),
    };
    let site = &sites[number % sites.len()];
    let mut sender = Sender::open(gate, &site.url_on(&host, "/").parse().unwrap(), number.is_multiple_of(5)).await;
    for turn in 0..count {
        let page = pages::draw(pages, number * 1000 + turn);
        let got = sender.get(site.url_on(&host, &format!("{}?n={turn}", page.path)).parse().unwrap()).await;
        assert!(got.status == page.status && got.whole, "{}: {:?}", page.path, got.outcome());
    }
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Sender {
    async fn open(gate: &Gate, root: &Uri, prefers_http2: bool) -> Self {
        let authority = root.authority().unwrap();
        match (root.scheme_str(), prefers_http2) {
            (Some("http"), _) => Self::http1(TcpStream::connect(gate.address).await.unwrap()).await,
            (_, false) => Self::http1(gate.scraper().tls(authority.as_str(), authority.host()).await.unwrap()).await,
            (_, true) => Self::Http2(gate.scraper().http2_to(authority.as_str()).await),
        }
    }

    async fn http1(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let (sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(io)).await.unwrap();
        tokio::spawn(connection);
        Self::Http1(sender)
    }

    async fn get(&mut self, url: Uri) -> Got {
        let request =
            HEADERS.into_iter().fold(Request::get(&url), |request, (name, value)| request.header(name, value));
        let response = match self {
            Self::Http1(sender) => {
                let is_tunnelled = url.scheme_str() == Some("https");
                let target = if is_tunnelled { url.path_and_query().unwrap().clone().into() } else { url.clone() };
                let request = request.uri(target).header("host", url.authority().unwrap().as_str());
                sender.ready().await.unwrap();
                sender.send_request(request.body(Full::default()).unwrap()).await
            }
            Self::Http2(sender) => sender.send_request(request.body(Full::default()).unwrap()).await,
        };
        Got::read(response.unwrap()).await
    }
}
