//! When the proxy runs short of something it says so, sends nothing unlogged, and recovers by itself.

#![cfg(target_os = "linux")]

use std::collections::HashMap;

use http_body_util::Full;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::budgeted::{budget, market, spent};
use crate::support::{Ending, FAST, Gate, Got, Home, Reply, Scraper, Site, eventually, paced};

/// Without a figure, the limit is lifted.
fn limit(gate: &Gate, resource: Resource, current: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    prlimit(Pid::from_raw(gate.pid() as i32), resource, Rlimit { current: current.or(maximum), maximum }).unwrap();
}

#[tokio::test]
async fn ten_thousand_requests_wait_and_those_that_stay_are_served() {
    let gate = Home::embedded(&paced("interval: 0s, concurrency: 1, max_wait: 1h")).serve(&[]).await;
    let site = Site::https().with("/first", Reply::typed("video/mp4", "x").times(6000).dripping(100));
    let in_the_way = gate.scraper().begin("GET", &site.url("/first"), "").await.unwrap();
    let mut clients = Vec::new();
    for client in 0..100 {
        let (sender, mut requests) = (gate.scraper().http2_to(&format!("a.test:{}", site.port)).await, JoinSet::new());
        for page in 0..100 {
            let request = http::Request::get(site.url(&format!("/{client}/{page}"))).body(Full::default()).unwrap();
            let response = sender.clone().send_request(request);
            requests.spawn(async move { Got::read(response.await.unwrap()).await.text() });
        }
        clients.push(requests);
    }
    gate.metric_reaches("requests_waiting", 10_000).await;
    let other = Site::http();
    assert_eq!(gate.get(&other.url_on("x.a.test", "/")).await.status, 200);

    clients.truncate(5);
    gate.metric_reaches("requests_waiting", 500).await;
    drop(in_the_way);
    for (client, requests) in clients.into_iter().enumerate() {
        assert!(requests.join_all().await.iter().all(|text| text.starts_with(&format!("page /{client}/"))));
    }
    assert_eq!((site.pages().len(), site.most_open_requests()), (501, 1));
    for gauge in ["requests_waiting", "requests_open", "connections"] {
        gate.metric_reaches(gauge, 0).await;
    }
    let mut ends = HashMap::<_, u32>::new();
    for record in gate.home.events("queries", "query").iter().filter(|record| record["initiator"] == "client") {
        *ends.entry(format!("{} {}", record["origin_status"], record["reason"])).or_default() += 1;
    }
    let expected = [("200 null", 501), ("200 \"abandoned\"", 1), ("null \"abandoned\"", 9500)];
    assert_eq!(ends, expected.map(|(end, count)| (end.to_owned(), count)).into());
}

#[tokio::test]
async fn with_no_file_left_the_site_is_not_blamed_and_a_new_client_waits() {
    let (gate, known, new) = (Home::embedded(FAST).serve(&[]).await, Site::http(), Site::http());
    known.set("*", Reply::text("page").header("Connection", "close").then(Ending::Close));
    gate.get(&known.url("/before")).await;
    let mut seated = Vec::new();
    for site in [&known, &new] {
        seated.push(gate.scraper().tunnel(&format!("a.test:{}", site.port)).await.unwrap());
    }

    limit(&gate, Resource::Nofile, Some(3));
    let request = "GET /during HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n";
    for tunnel in seated {
        let answer = Scraper::talk(tunnel, request).await;
        assert!(answer.starts_with("HTTP/1.1 503 overloaded") && answer.contains("run out of open files"), "{answer}");
        gate.query_where(|record| answer.contains(record["id"].as_str().unwrap())).await;
    }
    let mut waiting = TcpStream::connect(gate.address).await.unwrap();
    waiting.write_all(b"G").await.unwrap();
    eventually("the proxy says why", || gate.stderr().contains("cannot accept a connection").then_some(())).await;

    limit(&gate, Resource::Nofile, None);
    let rest = format!("ET {} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", new.url("/after"));
    assert!(Scraper::talk(waiting, rest).await.ends_with("page /after"));
    assert_eq!([known.page_targets(), new.page_targets()], [["/before"], ["/after"]]);
    gate.home.assert_log_verifies();
}

#[tokio::test]
async fn a_disk_that_fills_under_load_lets_nothing_leave_unlogged_and_loses_no_record() {
    let (gate, site) = (Gate::start(&paced("interval: 0s, concurrency: 64, max_wait: 1s")).await, Site::https());
    gate.get(&site.url("/before")).await;
    let written: usize = gate.home.log_lines("queries").iter().map(|line| line.len() + 1).sum();
    limit(&gate, Resource::Fsize, Some(written as u64 + 50_000));
    let until_refused = async |client| {
        let (scraper, mut all) = (if client % 2 == 0 { gate.scraper() } else { gate.scraper().http2() }, Vec::new());
        while all.last().is_none_or(|got: &Got| got.status == 200) && all.len() < 200 {
            all.push(scraper.get(&site.url(&format!("/{client}/{}", all.len()))).await);
        }
        assert_eq!(all.last().unwrap().outcome(), (503, "audit-unavailable"));
        all
    };
    let got: Vec<_> = futures_util::future::join_all((0..8).map(until_refused)).await.into_iter().flatten().collect();
    let logged: Vec<_> = gate.home.events("queries", "send").iter().map(|send| send["url"].clone()).collect();
    assert_eq!((site.seen().len(), site.pages().len()), (logged.len(), 1 + got.len() - 8));
    assert!(site.seen().iter().all(|seen| logged.contains(&site.url(&seen.target).into())));

    limit(&gate, Resource::Fsize, None);
    assert_eq!(gate.get(&site.url("/after")).await.status, 200);
    for got in &got {
        assert_eq!(gate.record(got).await["status"], got.status);
    }
    gate.home.assert_log_verifies();
}

#[tokio::test]
async fn nothing_is_bought_while_the_disk_is_full() {
    let (gate, seller) = market(FAST, &budget("1")).await;
    assert_eq!(gate.get(&seller.url("/before")).await.status, 200);
    // There is room for the log's lines, but not for the pages of state.db.
    limit(&gate, Resource::Fsize, Some(30_000));
    assert_eq!(gate.get(&seller.url("/during")).await.outcome(), (503, "store-unavailable"));
    limit(&gate, Resource::Fsize, None);
    assert_eq!(gate.get(&seller.url("/after")).await.status, 200);
    assert_eq!((seller.billed(), spent(&gate.home)), (2, "USD 0.02".into()));
}
