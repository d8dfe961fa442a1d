//! Promise 5: no request leaves unlogged. If the log cannot be written, nothing is sent.

use std::collections::HashSet;
use std::fs;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{FAST, Gate, Got, Home, Protocol, Reply, Site, eventually};

fn assert_chained(home: &Home, stream: &str) {
    let mut prev = "0".repeat(64);
    for line in home.log_lines(stream) {
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["prev"], prev, "{line}");
        prev = hex::encode(digest(&SHA256, line.as_bytes()));
    }
}

fn urls(home: &Home, event: &str) -> HashSet<String> {
    home.events("queries", event).iter().map(|line| line["url"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn every_request_that_the_site_saw_has_a_send_record_after_kill_9_under_load() {
    for (protocol, http2) in [(Protocol::Http, false), (Protocol::Https, false), (Protocol::Http2, true)] {
        kill_under_load(Site::start(protocol), http2).await;
    }
}

async fn kill_under_load(site: Site, http2: bool) {
    let gate = Gate::start(FAST).await;
    let clients = Vec::from_iter((0..16).map(|client| {
        let (scraper, url) =
            (if http2 { gate.scraper().http2() } else { gate.scraper() }, site.url(&format!("/{client}-")));
        tokio::spawn(async move {
            let mut received = Vec::new();
            for url in (0..2000).map(|count| format!("{url}{count}")) {
                let Ok(response) = scraper.begin("GET", &url, "").await else { break };
                received.extend(Got::read(response).await.whole.then_some(url));
            }
            received
        })
    }));
    eventually("there is load", || (site.seen().len() > 300).then_some(())).await;
    let home = gate.kill();
    eventually("the site has read all", || (site.closed_connections() == site.connections()).then_some(())).await;

    let (sent, recorded) = (urls(&home, "send"), urls(&home, "query"));
    for seen in site.seen() {
        assert!(sent.contains(&site.url(&seen.target)), "{} left unlogged", seen.target);
    }
    for url in join_all(clients).await.into_iter().flat_map(Result::unwrap) {
        assert!(recorded.contains(&url), "{url} reached the scraper before its record was written");
    }
    let gate = home.serve(&[]).await;
    gate.get(&site.url("/after")).await;
    assert_chained(&gate.home, "queries");
    assert_chained(&gate.home, "policy");
    gate.home.assert_log_verifies();
}

#[tokio::test]
async fn nothing_is_sent_while_the_log_is_unwritable_and_it_recovers_by_itself() {
    for protocol in [Protocol::Http, Protocol::Https, Protocol::Http2] {
        lose_the_log_for_a_while(Site::start(protocol)).await;
    }
}

async fn lose_the_log_for_a_while(site: Site) {
    let gate = Gate::start(FAST).await;
    gate.get(&site.url("/before")).await;
    let queries = gate.home.path("state/audit/queries");
    fs::remove_dir_all(&queries).unwrap();
    fs::write(&queries, "in the way").unwrap();

    let refused = gate.get(&site.url("/during")).await;
    assert_eq!((refused.outcome(), refused.header("retry-after")), ((503, "audit-unavailable"), Some("5")));
    fs::remove_file(&queries).unwrap();
    assert_eq!(gate.get(&site.url("/after")).await.status, 200);
    assert_eq!(site.page_targets(), ["/before", "/after"]);
    let record = gate.record(&refused).await;
    assert_eq!(record["reason"], "audit-unavailable", "the refusal is logged once that is possible");
    assert_eq!([&record["source_ip"], &record["origin_ip"]], [&Value::Null; 2], "nothing left");
    assert_eq!(urls(&gate.home, "send"), [site.url("/after")].into());
}

/// Leaves the query log so many bytes to grow by, or any number.
#[cfg(target_os = "linux")]
fn leave_room(gate: &Gate, room: Option<u64>) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let written: usize = gate.home.log_lines("queries").iter().map(|line| line.len() + 1).sum();
    let limit = Rlimit { current: room.map(|room| written as u64 + room), maximum: None };
    prlimit(Pid::from_raw(gate.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_disk_that_fills_in_the_middle_of_a_line_leaves_the_chain_whole() {
    let (gate, site) = (Gate::start(FAST).await, Site::http());
    gate.get(&site.url("/before")).await;
    leave_room(&gate, Some(40));
    assert_eq!(gate.get(&site.url("/during")).await.outcome(), (503, "audit-unavailable"));
    leave_room(&gate, None);
    assert_eq!(gate.get(&site.url("/after")).await.status, 200);
    assert_eq!(site.page_targets(), ["/before", "/after"]);
    assert_chained(&gate.home, "queries");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn when_the_disk_fills_under_load_just_those_requests_leave_whose_line_was_written() {
    let (gate, site) = (Gate::start(FAST).await, Site::http());
    let burst = |name| {
        let urls = Vec::from_iter((0..16).map(|count| site.url(&format!("/{name}-{count}"))));
        async move |gate: &Gate| join_all(urls.iter().map(|url| gate.get(url))).await
    };
    burst("before")(&gate).await;
    leave_room(&gate, Some(1000));
    let during = burst("during")(&gate).await;
    leave_room(&gate, None);
    gate.get(&site.url("/after")).await;

    let served = during.iter().filter(|got| got.outcome() != (503, "audit-unavailable")).count();
    assert!((1..8).contains(&served), "{served} were served");
    assert_eq!(site.pages().len(), 16 + served + 1);
    assert_eq!(urls(&gate.home, "send"), site.seen().iter().map(|seen| site.url(&seen.target)).collect());
    assert_eq!(gate.home.events("queries", "query").len(), site.seen().len() + 16 - served);
    assert_chained(&gate.home, "queries");
}

#[tokio::test]
async fn a_record_tells_the_whole_story_and_no_secret() {
    let home = Home::new(FAST);
    let gate = home.serve(&["--instance", "eu-1"]).await;
    let robots = "User-agent: *\nAllow: /a";
    let site = Site::http().with("/robots.txt", Reply::text(robots).header("ETag", "\"v1\""));
    site.set("/a", Reply::text("hush-body").header("Set-Cookie", "id=hush-cookie"));
    // The proxy user is `pricing:hush`.
    let scraper =
        gate.scraper().header("Proxy-Authorization", "Basic cHJpY2luZzpodXNo").header("Cookie", "id=hush-cookie");
    let got = scraper.get(&site.url("/a?q=1&api_key=hush-key")).await;
    assert_eq!(site.page_targets(), ["/a?q=1&api_key=hush-key"]);

    let (record, hash) = (gate.record(&got).await, hex::encode(digest(&SHA256, robots.as_bytes())));
    let expected = json!({
        "v": 1, "instance": "eu-1", "client": "pricing", "client_ip": "127.0.0.1", "initiator": "client",
        "method": "GET", "url": site.url("/a?q=1&api_key=***"), "decision": "allow", "reason": null, "findings": [],
        "because": "Tests", "status": 200, "origin_status": 200, "source_ip": "127.0.0.1", "origin_ip": "127.0.0.1",
        "bytes": 9, "complete": true, "mode": "enforce", "purposes": ["tdm", "ai-train", "ai-input"],
        "robots": {"read": true, "followed": true, "rule": "line 2: Allow: /a (under line 1: User-agent: *)", "rules_hash": hash},
        "policy": gate.home.events("policy", "policy-load")[0]["policy"],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field}");
    }
    let time = record["time"].as_str().unwrap();
    assert_eq!(time, format!("{:.6}", time.parse::<jiff::Timestamp>().unwrap()));
    assert_eq!(record["id"].as_str().unwrap().parse::<uuid::Uuid>().unwrap().get_version_num(), 7);
    let own = gate.query_where(|record| record["url"] == site.url("/robots.txt")).await;
    assert_eq!((&own["initiator"], &own["status"]), (&json!("proxy"), &json!(200)));
    let fetch = &gate.home.events("robots", "robots-fetch")[0];
    assert_eq!(
        (&fetch["domain"], &fetch["rules_hash"], &fetch["etag"]),
        (&json!("a.test"), &json!(hash), &json!("\"v1\""))
    );
    assert_eq!(
        fs::read_to_string(gate.home.path(&format!("state/audit/site-files/{}/{hash}.txt", &hash[..2]))).unwrap(),
        robots
    );
    assert!(!gate.home.log_lines("queries").concat().contains("hush"));
}

#[tokio::test]
async fn a_block_is_logged_when_it_appears_and_when_it_goes() {
    let gate = Gate::start("block: [{match: [a.test, b.test], reason: Terms, by: legal}]").await;
    let home = gate.crash_and_restart().await.kill();
    home.set_policy("block: [{match: [b.test], reason: Terms, by: legal}]");
    let gate = home.serve(&[]).await;

    let events = gate.home.events("blocks", "domain-block");
    let told: Vec<_> =
        events.iter().map(|it| json!([it["change"], it["domain"], it["reason"], it["blocked_by"]])).collect();
    let entry = |change, domain| json!([change, domain, "Terms", "legal"]);
    assert_eq!(told, [entry("added", "a.test"), entry("added", "b.test"), entry("removed", "a.test")]);
    assert!(gate.home.events("policy", "policy-load")[2]["text"].as_str().unwrap().contains("match: [b.test]"));
}
