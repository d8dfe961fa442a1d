//! Promise 3: no site is asked faster than its pace, counted from when each request is really sent.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::support::{Ending, Gate, Protocol, Reply, Site, assert_spaced, eventually, paced};

#[tokio::test]
async fn no_site_is_asked_faster_than_once_a_second_by_default() {
    let (gate, site) = (Gate::start("").await, Site::https());
    let urls = [site.url("/1"), site.url("/2")];
    assert!(join_all(urls.iter().map(|url| gate.get(url))).await.iter().all(|got| got.status == 200));
    assert_spaced(&site.seen(), 1000);
}

#[tokio::test]
async fn one_pace_covers_every_client_port_scheme_and_www() {
    let gate = Gate::start(&paced("interval: 200ms")).await;
    let (plain, secure) = (Site::http(), Site::start(Protocol::Http2));
    let urls = [plain.url("/1"), plain.url("/2"), secure.url("/3"), secure.url_on("www.a.test", "/4")];
    join_all(urls.iter().map(|url| gate.get(url))).await;
    let mut seen = [plain.seen(), secure.seen()].concat();
    seen.sort_by_key(|seen| seen.at);
    assert_eq!(plain.pages().len() + secure.pages().len(), 4);
    assert_spaced(&seen, 200);
}

#[tokio::test]
async fn the_domain_ceiling_covers_all_subdomains_together() {
    let (gate, site) = (Gate::start(&paced("interval: 0s, domain_ceiling: 5/s")).await, Site::http());
    let urls = ["x.a.test", "y.a.test", "z.a.test"].map(|host| site.url_on(host, "/"));
    join_all(urls.iter().map(|url| gate.get(url))).await;
    assert_eq!(site.pages().len(), 3);
    assert_spaced(&site.seen(), 200);
}

#[tokio::test]
async fn a_slow_handshake_cannot_bunch_requests() {
    let (gate, site) = (Gate::start(&paced("interval: 300ms")).await, Site::https());
    site.set("*", Reply::text("page").header("Connection", "close").then(Ending::Close));
    gate.get(&site.url("/first")).await;
    site.delay_next_handshake(Duration::from_millis(280));
    let urls = [site.url("/1"), site.url("/2")];
    join_all(urls.iter().map(|url| gate.get(url))).await;
    assert_eq!(site.pages().len(), 3);
    assert_spaced(&site.seen(), 300);
}

#[tokio::test]
async fn crawl_delay_is_kept_and_logged() {
    let gate = Gate::start(&paced("interval: 0s")).await;
    let site = Site::http().robots("User-agent: *\nCrawl-delay: 0.4");
    let urls = ["/1", "/2", "/3"].map(|path| site.url(path));
    join_all(urls.iter().map(|url| gate.get(url))).await;
    assert_eq!(site.pages().len(), 3);
    assert_spaced(&site.pages(), 400);
    let [logged] = &gate.home.events("overrides", "crawl-delay")[..] else { panic!("one record for one file") };
    assert_eq!((&logged["domain"], &logged["review"]), (&"a.test".into(), &false.into()));
    assert_eq!((&logged["requested_delay"], &logged["applied_delay"]), (&0.4.into(), &0.4.into()));
}

#[tokio::test]
async fn a_long_crawl_delay_is_obeyed_across_a_crash_and_flagged() {
    let gate = Gate::start(&paced("interval: 0s")).await;
    let site = Site::http().robots("User-agent: *\nCrawl-delay: 86400");
    assert_eq!(gate.get(&site.url("/1")).await.status, 200);

    let gate = gate.crash_and_restart().await;
    let refused = gate.get(&site.url("/2")).await;
    assert_eq!(refused.outcome(), (429, "pace"));
    assert!((86_300..=86_401).contains(&refused.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!(site.page_targets(), ["/1"]);
    assert_eq!(gate.home.events("overrides", "crawl-delay")[0]["review"], true);
}

#[tokio::test]
async fn no_more_requests_are_open_than_the_cap() {
    let (gate, site) = (Gate::start(&paced("interval: 0s, concurrency: 3")).await, Site::http());
    site.set("*", Reply::text("slow").after(200));
    let url = site.url("/");
    assert!(join_all((0..9).map(|_| gate.get(&url))).await.iter().all(|got| got.status == 200));
    assert_eq!(site.most_open_requests(), 3);
}

#[tokio::test]
async fn retry_after_pauses_the_host_for_everyone_and_nothing_is_retried() {
    let gate = Gate::start(&paced("interval: 0s")).await;
    let site = Site::http().with("/busy", Reply::status(429).header("Retry-After", "1"));
    let busy = gate.get(&site.url("/busy")).await;
    assert_eq!((busy.outcome(), busy.header("retry-after")), ((429, ""), Some("1")));
    gate.get(&site.url("/next")).await;
    assert_eq!(site.page_targets(), ["/busy", "/next"]);
    assert_spaced(&site.pages(), 1000);
}

#[tokio::test]
async fn a_retry_on_a_closed_connection_is_paced_and_logged() {
    let (gate, site) = (Gate::start(&paced("interval: 200ms")).await, Site::http());
    site.sequence("/page", [Reply::raw(""), Reply::text("second try")]);
    let got = gate.get(&site.url("/page")).await;
    assert_eq!(got.text(), "second try");
    assert_spaced(&site.seen(), 200);
    let sends = gate
        .home
        .events("queries", "send")
        .into_iter()
        .filter(|send| send["id"] == got.header("politegate-id").unwrap());
    assert_eq!(sends.map(|send| send["attempt"].clone()).collect::<Vec<_>>(), [1, 2]);
}

#[tokio::test]
async fn a_client_that_leaves_is_never_sent_and_holds_up_no_other_host() {
    let (gate, site) =
        (Gate::start(&paced("interval: 0s")).await, Site::http().robots("User-agent: *\nCrawl-delay: 100"));
    gate.get(&site.url("/first")).await;
    let (scraper, url) = (gate.scraper(), site.url("/impatient"));
    let waiting = tokio::spawn(async move { scraper.get(&url).await });
    assert_eq!(gate.get(&site.url_on("x.a.test", "/elsewhere")).await.status, 200);
    waiting.abort();

    let record = gate.query_where(|record| record["url"] == site.url("/impatient")).await;
    assert_eq!((&record["decision"], &record["reason"]), (&"error".into(), &"abandoned".into()));
    eventually("only two pages were asked for", || (site.page_targets() == ["/first", "/elsewhere"]).then_some(()))
        .await;
}

#[tokio::test]
async fn a_run_of_temporary_refusals_is_slowed() {
    let (gate, site) =
        (Gate::start(&paced("interval: 0s")).await, Site::http().robots("User-agent: *\nCrawl-delay: 999"));
    gate.get(&site.url("/")).await;
    assert_eq!(gate.get(&site.url("/")).await.outcome(), (429, "pace"));
    let asked = Instant::now();
    assert_eq!(gate.get(&site.url("/")).await.outcome(), (429, "pace"));
    assert!(asked.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_scraper_that_gives_up_on_a_slow_site_slows_the_pace() {
    let site = Site::http().with("/slow", Reply::text("").after(60_000));
    let gate = Gate::start(&paced("interval: 0s, auto_throttle: {factor: 20, max: 5m}, max_wait: 10s")).await;
    let (scraper, url) = (gate.scraper(), site.url("/slow"));
    let asking = tokio::spawn(async move { scraper.get(&url).await });
    eventually("the page is asked for", || site.pages().pop()).await;
    tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    asking.abort();
    gate.query_where(|record| record["reason"] == "abandoned").await;
    assert_eq!(gate.get(&site.url("/next")).await.outcome(), (429, "pace"));
}
