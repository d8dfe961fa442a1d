//! Promise 5: no request leaves unlogged. If the log cannot be written, nothing is sent.

use std::collections::HashSet;
use std::fs;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::support::{FAST, Gate, Home, Protocol, Reply, Site, eventually};

fn assert_chained(home: &Home, stream: &str) {
    let mut prev = "0".repeat(64);
    for line in home.log_lines(stream) {
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["prev"], prev, "{line}");
        prev = hex::encode(digest(&SHA256, line.as_bytes()));
    }
}

#[tokio::test]
async fn every_request_that_the_site_saw_has_a_send_record_after_kill_9_under_load() {
    for (protocol, http2) in [(Protocol::Http, false), (Protocol::Https, false), (Protocol::Http2, true)] {
        kill_under_load(Site::start(protocol), http2).await;
    }
}

async fn kill_under_load(site: Site, http2: bool) {
    let gate = Gate::start(FAST).await;
    for client in 0..16 {
        let (scraper, url) =
            (if http2 { gate.scraper().http2() } else { gate.scraper() }, site.url(&format!("/{client}-")));
        tokio::spawn(async move {
            for count in 0..2000 {
                scraper.begin("GET", &format!("{url}{count}"), "").await?;
            }
            std::io::Result::Ok(())
        });
    }
    eventually("there is load", || (site.seen().len() > 300).then_some(())).await;
    let home = gate.kill();
    eventually("the site has read all", || (site.closed_connections() == site.connections()).then_some(())).await;

    let sent: HashSet<_> = home.events("queries", "send").iter().map(|send| send["url"].to_string()).collect();
    for seen in site.seen() {
        assert!(sent.contains(&json!(site.url(&seen.target)).to_string()), "{} left unlogged", seen.target);
    }
    let gate = home.serve(&[]).await;
    gate.get(&site.url("/after")).await;
    assert_chained(&gate.home, "queries");
    assert_chained(&gate.home, "policy");
    gate.home.assert_log_verifies();
}

#[tokio::test]
async fn nothing_is_sent_while_the_log_is_unwritable_and_it_recovers_by_itself() {
    let (gate, site) = (Gate::start(FAST).await, Site::http());
    gate.get(&site.url("/before")).await;
    let queries = gate.home.path("state/audit/queries");
    fs::remove_dir_all(&queries).unwrap();
    fs::write(&queries, "in the way").unwrap();

    let refused = gate.get(&site.url("/during")).await;
    assert_eq!((refused.outcome(), refused.header("retry-after")), ((503, "audit-unavailable"), Some("5")));
    fs::remove_file(&queries).unwrap();
    assert_eq!(gate.get(&site.url("/after")).await.status, 200);
    assert_eq!(site.page_targets(), ["/before", "/after"]);
    assert_eq!(
        gate.record(&refused).await["reason"],
        "audit-unavailable",
        "the refusal is logged once that is possible"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_disk_that_fills_in_the_middle_of_a_line_leaves_the_chain_whole() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let (gate, site) = (Gate::start(FAST).await, Site::http());
    gate.get(&site.url("/before")).await;
    let written: usize = gate.home.log_lines("queries").iter().map(|line| line.len() + 1).sum();
    let limit = |current| {
        prlimit(Pid::from_raw(gate.pid() as i32), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };
    limit(Some(written as u64 + 40));
    assert_eq!(gate.get(&site.url("/during")).await.outcome(), (503, "audit-unavailable"));
    limit(None);
    assert_eq!(gate.get(&site.url("/after")).await.status, 200);
    assert_eq!(site.page_targets(), ["/before", "/after"]);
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
