//! Promise 7: every refusal says why: the rule, where it came from, and the setting that governs it.

use crate::support::{FAST, Gate, Site};

#[tokio::test]
async fn every_refusal_gives_its_rule_its_source_and_its_setting() {
    let gate = Gate::start(&format!("{FAST}block:\n- match: [b.test]\n  reason: Terms forbid it\n  by: legal")).await;
    let site = Site::https().robots("# hello\nUser-agent: *\nCrawl-delay: 600\nDisallow: /private");
    gate.get(&site.url("/")).await;
    for (url, reason, told) in [
        (
            site.url("/private"),
            "robots-disallow",
            ["/robots.txt line 4: Disallow: /private", "line 2: User-agent: *", "robots.rules"],
        ),
        (site.url_on("b.test", "/"), "blocklist", ["Terms forbid it", "policy.yaml line 3", "Setting: block"]),
        (site.url("/"), "pace", ["Crawl-delay of 10m", "robots.txt", "pace.max_wait"]),
        (site.url_on("wrong.test", "/"), "tls", ["wrong.test", "certificate", "not valid"]),
    ] {
        let got = gate.get(&url).await;
        assert_eq!(got.outcome().1, reason);
        assert!(told.iter().all(|part| got.text().contains(part)), "{}", got.text());
        assert_eq!(
            (got.header("cache-control"), got.header("content-type")),
            (Some("no-store"), Some("text/plain; charset=utf-8"))
        );
        assert!(got.header("proxy-status").unwrap().starts_with("politegate; error="));

        let record = gate.record(&got).await;
        assert_eq!((&record["reason"], &record["status"]), (&reason.into(), &got.status.into()));
        assert!(got.text().contains(record["evidence"].as_str().unwrap()));
    }
}

#[tokio::test]
async fn a_refusal_comes_in_the_form_that_the_client_can_show() {
    let (gate, site) = (Gate::start(FAST).await, Site::https().robots("User-agent: *\nDisallow: /"));
    let json = gate.scraper().header("Accept", "text/plain;q=0.5, application/json").get(&site.url("/")).await;
    assert_eq!(json.header("content-type"), Some("application/problem+json"));
    let problem: serde_json::Value = serde_json::from_slice(&json.body).unwrap();
    assert_eq!((&problem["status"], &problem["reason"]), (&403.into(), &"robots-disallow".into()));

    let raw =
        gate.scraper().raw(format!("GET {} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", site.url("/"))).await;
    assert!(raw.starts_with("HTTP/1.1 403 robots-disallow\r\n"), "{raw}");
    let head = gate.scraper().http2().send("HEAD", &site.url("/"), "").await;
    assert_eq!((head.outcome(), head.whole, head.body.len()), ((403, "robots-disallow"), true, 0));
}

#[tokio::test]
async fn a_sites_own_words_stay_text_in_a_refusal() {
    let (gate, site) = (Gate::start(FAST).await, Site::http().robots("User-agent: * \x1b[2J\"é\\\nDisallow: /"));
    let got = gate.get(&site.url("/")).await;
    assert!(got.text().contains("User-agent: * \\u{1b}[2J\"é\\"), "{}", got.text());
    assert!(got.header("proxy-status").unwrap().ends_with(r#"User-agent: * \\u{1b}[2J\"?\\)""#));
}
