//! Observe mode: the site and the tool meet as they would without us, and the log says what enforcement would have done.

use std::io::Read;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::budgeted::{budget, market};
use crate::support::{Ending, FAST, Gate, Got, Home, Reply, Scraper, Site, client, eventually, paced};

const ACME: &str = "AcmeBot/1.0 (+https://acme.example/bot)";
const LOCKED: &str = r#"<meta itemprop="isAccessibleForFree" content="false"><p>Subscribers only"#;

async fn observing(policy: &str) -> (Gate, Scraper) {
    let gate = Gate::start(&format!("mode: observe\n{policy}")).await;
    let scraper = gate.scraper().header("User-Agent", ACME);
    (gate, scraper)
}

/// The reasons of an allowed request's findings. An advisory one is in brackets.
async fn found(gate: &Gate, got: &Got) -> Vec<String> {
    let record = gate.record(got).await;
    assert_eq!([&record["decision"], &record["mode"]], ["allow", "observe"], "{record}");
    let reason = |finding: &Value| {
        assert_eq!(finding["action"], "record");
        let reason = finding["reason"].as_str().unwrap();
        if finding["advisory"] == true { format!("({reason})") } else { reason.to_owned() }
    };
    record["findings"].as_array().unwrap().iter().map(reason).collect()
}

#[tokio::test]
async fn a_request_and_its_response_pass_unchanged() {
    let (gate, scraper) = observing("access: {cookies: strip}\nidentity: {name: Auditor}").await;
    let sent = [
        ("user-agent", ACME),
        ("from", "them@acme.example"),
        ("sec-ch-ua", "\"Chromium\""),
        ("x-forwarded-for", "192.0.2.1"),
        ("accept-encoding", "gzip, sdch"),
        ("cookie", "a=1"),
        ("crawler-max-price", "USD 1.00"),
    ];
    let scraper = sent[1..].iter().fold(scraper, |scraper, (name, value)| scraper.header(name, value));
    for site in [Site::http(), Site::https()] {
        site.set("/", Reply::html(LOCKED).header("Alt-Svc", "h3=\":443\"").header("Set-Cookie", "b=2"));
        let got = scraper.get(&site.url("/")).await;
        let seen = &site.pages()[0];
        assert!(sent.iter().all(|(name, value)| seen.header(name) == Some(value)), "{seen:?}");
        assert_eq!(seen.headers.len(), sent.len() + 1, "only Host besides: {seen:?}");
        assert_eq!((got.outcome(), got.text().as_str()), ((200, ""), LOCKED));
        assert_eq!(
            ["alt-svc", "set-cookie", "via"].map(|name| got.header(name)),
            [Some("h3=\":443\""), Some("b=2"), None]
        );
        assert_eq!(gate.record(&got).await["user_agent"], ACME);
        assert!(site.asked_for("/robots.txt")[0].header("user-agent").unwrap().starts_with("Auditor/"));
    }
}

#[tokio::test]
async fn nothing_waits_for_the_pace_or_for_site_files_but_the_record() {
    let (gate, scraper) = observing(&paced("interval: 0s, concurrency: 1")).await;
    let rules = Reply::text("User-agent: *\nDisallow: /\nCrawl-delay: 3600").after(3000);
    let site = Site::https().with("/robots.txt", rules).with("/", Reply::text("slow").after(1000));
    let url = site.url("/");
    let got = join_all((0..4).map(|_| scraper.get(&url))).await;
    assert!(got.iter().all(|got| got.text() == "slow") && site.most_open_requests() >= 4);

    let mut evidence = String::new();
    for got in &got {
        let record = gate.record(got).await;
        assert_eq!(record["findings"][0]["reason"], "robots-disallow");
        assert_eq!((&record["robots"]["followed"], &record["robots"]["crawl_delay"]), (&json!(false), &json!(3600.0)));
        evidence += &record["findings"].to_string();
    }
    assert_eq!([evidence.matches("asks for 1h").count(), evidence.matches("open at once").count()], [3, 3]);
    assert_eq!(site.asked_for("/robots.txt").len(), 1);
}

#[tokio::test]
async fn a_page_reaches_the_tool_while_it_is_still_arriving() {
    let (gate, scraper) = observing(FAST).await;
    let unfinished = format!("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 9999\r\n\r\n{LOCKED}");
    let site = Site::http().with("/", Reply::raw(unfinished).then(Ending::Hang));
    let mut response = scraper.begin("GET", &site.url("/"), "").await.unwrap();
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), LOCKED);
    drop(response);
    let record = gate.query_where(|record| record["initiator"] == "client").await;
    assert_eq!([&record["findings"][0]["reason"], &record["inspected"]], ["paywall", "partial"]);
}

#[tokio::test]
async fn every_rule_that_applies_is_recorded_for_the_tools_own_name() {
    let (gate, acme) = observing(&format!("{FAST}block: [{{match: [a.test/x], reason: Terms}}]")).await;
    let mut gzip = Vec::new();
    let page = format!("<!doctype html><meta name=acmebot content=noai>{LOCKED}");
    flate2::read::GzEncoder::new(page.as_bytes(), Default::default()).read_to_end(&mut gzip).unwrap();
    let site = Site::https()
        .robots("User-agent: AcmeBot\nDisallow: /x\n\nUser-agent: PoliteBot\nDisallow: /")
        .with(
            "/.well-known/tdmrep.json",
            Reply::typed("application/json", r#"[{"location": "/x", "tdm-reservation": 1}]"#),
        )
        .with("/x", Reply::status(200).header("Content-Encoding", "gzip").body(gzip.clone()));

    let got = acme.get(&site.url("/x")).await;
    assert_eq!(got.body, gzip);
    assert_eq!(found(&gate, &got).await, ["blocklist", "robots-disallow", "opt-out", "opt-out", "paywall"]);
    assert_eq!(gate.home.events("optouts", "opt-out").len(), 2);
    assert!(found(&gate, &acme.get(&site.url("/y")).await).await.is_empty());
    let got = gate.scraper().header("User-Agent", "curl/8").get(&site.url("/x")).await;
    assert_eq!(found(&gate, &got).await, ["blocklist", "unidentified", "opt-out", "paywall"]);
}

#[tokio::test]
async fn a_log_in_is_sent_and_recorded_and_its_secret_is_not() {
    let ((gate, scraper), site) = (observing(FAST).await, Site::http());
    let form = scraper.clone().header("Content-Type", "application/x-www-form-urlencoded");
    for got in [
        form.send("POST", &site.url("/"), "password=hunter2").await,
        scraper.get(&site.url_on("me:hunter2@a.test", "/")).await,
    ] {
        assert_eq!(found(&gate, &got).await, ["credentials"]);
    }
    assert!(site.pages()[0].body == b"password=hunter2" && site.pages()[1].header("authorization").is_some());
    assert!(!gate.home.log_lines("queries").concat().contains("hunter2"));
}

#[tokio::test]
async fn going_on_after_a_retry_after_or_a_challenge_is_the_fault_of_the_client_that_was_told() {
    let busy = Reply::status(429).header("Retry-After", "600");
    let challenge = Reply::html("<p>Solve this").with_status(403).header("cf-mitigated", "challenge");
    for (reply, first, then) in [(busy, &[][..], "retry-after-ignored"), (challenge, &["(challenge)"], "challenge")] {
        let ((gate, scraper), site) = (observing(FAST).await, Site::http().with("/stop", reply));
        assert_eq!(found(&gate, &scraper.get(&site.url("/stop")).await).await, first);
        let got = scraper.get(&site.url("/next")).await;
        assert_eq!((got.status, found(&gate, &got).await), (200, vec![then.to_owned()]));
        let other = scraper.header("Proxy-Authorization", "Basic b3RoZXI6");
        assert!(found(&gate, &other.get(&site.url("/next")).await).await.is_empty());
    }
}

#[tokio::test]
async fn what_befalls_our_own_fetches_is_not_held_against_the_tool() {
    let (gate, scraper) = observing(FAST).await;
    let site = Site::http().with("/robots.txt", Reply::status(403).header("cf-mitigated", "challenge"));
    for _ in 0..2 {
        let got = scraper.get(&site.url("/page")).await;
        assert_eq!((got.status, found(&gate, &got).await), (200, vec!["(robots-unreachable)".to_owned()]));
    }
}

#[tokio::test]
async fn the_tools_own_request_for_robots_txt_reaches_the_site_and_breaks_no_rule() {
    let (gate, scraper) = observing("").await;
    let site =
        Site::http().with("/robots.txt", Reply::text("User-agent: *\nDisallow: /").header("X-Robots-Tag", "noai"));
    assert!(found(&gate, &scraper.get(&site.url("/robots.txt")).await).await.is_empty());
    assert_eq!(site.seen().iter().map(|seen| seen.header("user-agent").unwrap()).collect::<Vec<_>>(), [ACME]);
}

#[tokio::test]
async fn the_destination_guard_stays_enforced() {
    let ((_gate, scraper), site) = (observing("network: {resolve: {test: 127.0.0.1}}").await, Site::http());
    assert_eq!(scraper.get(&site.url("/")).await.outcome(), (403, "private-address"));
    assert_eq!(site.connections(), 0);
}

#[tokio::test]
async fn nothing_is_signed_or_paid_for() {
    let (gate, seller) = market(&format!("mode: observe\n{FAST}"), &format!("offer: upfront, {}", budget("1"))).await;
    let scraper = gate.scraper().header("User-Agent", ACME);
    scraper.get(&seller.url("/a")).await;
    assert_eq!((seller.offers(), seller.billed()), (vec!["-".to_owned()], 0));
    assert_eq!(seller.site.pages()[0].header("signature"), None);

    let site = Site::https().with("/", Reply::status(402).header("crawler-price", "USD 0.01").body("Pay"));
    let got = scraper.get(&site.url("/")).await;
    assert_eq!((got.outcome(), got.text().as_str(), site.pages().len()), ((402, ""), "Pay", 1));
    assert_eq!(found(&gate, &got).await, ["(payment-off)"]);
    assert!(gate.home.log_lines("payments").is_empty());
}

#[tokio::test]
async fn one_client_of_an_enforcing_gateway_is_observed_but_kept_to_the_block_list() {
    let clients = |more: &str| format!("clients: [{{{}, {more}}}, {{{}}}]\n", client("vendor"), client("team"));
    let (status, _, said) = Home::new(&clients("mode: observe")).output(&["policy", "check", "policy.yaml"]);
    assert!(status == 2 && said.contains("because"), "{said}");

    let blocks = "block: [{match: [b.test], reason: Terms}]";
    let gate = Gate::start(&format!("{FAST}{}{blocks}", clients("mode: observe, because: Trial, rate: 1/h"))).await;
    let (site, blocked) = (Site::http().robots("User-agent: *\nDisallow: /"), Site::http());
    let vendor = gate.scraper().header("User-Agent", ACME).login("vendor:secret");
    for _ in 0..2 {
        let got = vendor.get(&site.url("/x")).await;
        assert_eq!(found(&gate, &got).await, ["robots-disallow"]);
        assert_eq!(gate.record(&got).await["because"], "Trial; Tests");
    }
    assert_eq!(gate.scraper().login("team:secret").get(&site.url("/x")).await.outcome(), (403, "robots-disallow"));
    assert_eq!(vendor.get(&blocked.url_on("b.test", "/")).await.outcome(), (403, "blocklist"));
    assert_eq!((site.pages().len(), blocked.connections()), (2, 0));
}

#[tokio::test]
async fn scope_is_only_recorded_and_an_observed_delivery_uses_up_no_visit() {
    let site = Site::http();
    let scope = format!("{FAST}scope: {{seeds: ['{}'], revisit: 30d}}", site.url("/"));
    let (gate, scraper) = observing(&scope).await;
    assert_eq!(found(&gate, &scraper.get(&site.url_on("b.test", "/")).await).await, ["out-of-scope"]);
    assert!(found(&gate, &scraper.get(&site.url("/")).await).await.is_empty());
    assert!(gate.stderr().contains("scope.revisit are not judged"));

    let home = gate.kill();
    home.set_policy(&scope);
    assert_eq!(home.serve(&[]).await.get(&site.url("/")).await.status, 200);
}

#[cfg(unix)]
#[tokio::test]
async fn a_stop_before_the_verdict_still_leaves_the_record_and_says_so() {
    let (mut gate, scraper) = observing(FAST).await;
    let site = Site::http().with("/robots.txt", Reply::text("").after(60_000));
    let got = scraper.get(&site.url("/")).await;
    for wait_for in ["listening", "stopping"] {
        eventually(wait_for, || gate.stderr().contains(wait_for).then_some(())).await;
        gate.signal(rustix::process::Signal::TERM);
    }
    assert!(gate.exited().await.success());
    let found = found(&gate, &got).await;
    assert!(found == ["(overloaded)"] || found == ["(robots-unreachable)"], "{found:?}");
}
