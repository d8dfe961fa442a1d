//! The real binary while libfaketime sets its clock. The steady clock is left alone, as when a system's clock is set.

use std::fs;
use std::process::Command;

use jiff::Timestamp;

use crate::support::seller::SIGNING;
use crate::support::{FAST, Gate, Got, Home, Reply, Site, assert_spaced, eventually, paced};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

async fn start(policy: &str) -> Gate {
    let mut home = Home::embedded(policy);
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    home.set_variable("LD_PRELOAD", String::from_utf8(library).unwrap().trim());
    home.set_variable("FAKETIME_TIMESTAMP_FILE", home.path("clock").to_str().unwrap());
    for name in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
        home.set_variable(name, "1");
    }
    home.set_variable("FAKETIME_FORCE_MONOTONIC_FIX", "0");
    // The CA is made long ago, so that the proxy can start on an earlier day.
    set(&home, -100 * DAY);
    let home = home.serve(&[]).await.kill();
    fs::remove_dir_all(home.path("state/audit")).unwrap();
    set(&home, 0);
    home.serve(&[]).await
}

/// Puts the clock this many seconds from the true time.
fn set(home: &Home, offset: i64) {
    home.write("clock.new", format!("{offset:+}\n"));
    fs::rename(home.path("clock.new"), home.path("clock")).unwrap();
}

fn retry_after(got: &Got) -> u64 {
    assert_eq!(got.outcome(), (429, "pace"));
    got.header("retry-after").unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_gap_is_neither_shortened_nor_stretched() {
    let (gate, site) = (start(&paced("interval: 400ms, max_wait: 10s")).await, Site::http());
    for offset in [0, HOUR, -HOUR, 400 * DAY, 0] {
        set(&gate.home, offset);
        assert_eq!(gate.get(&site.url("/")).await.status, 200);
    }
    assert_spaced(&site.seen(), 400);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_pause_and_a_crawl_delay_keep_their_length_also_across_a_restart() {
    let (mut gate, paused) = (start(FAST).await, Site::http());
    paused.set("/", Reply::status(429).header("Retry-After", "3000"));
    let slow = Site::http().robots("User-agent: *\nCrawl-delay: 3000");
    let urls = [paused.url("/"), slow.url_on("b.test", "/")];
    for url in &urls {
        gate.get(url).await;
    }
    for (offset, restarts) in [(2 * HOUR, false), (2 * HOUR, true), (-30 * DAY, true), (0, true)] {
        set(&gate.home, offset);
        if restarts {
            gate = gate.crash_and_restart().await;
        }
        for url in &urls {
            assert!((2800..=3001).contains(&retry_after(&gate.get(url).await)), "{offset} {url}");
        }
    }
    assert_eq!((paused.pages().len(), slow.pages().len()), (1, 1));
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_robots_txt_whose_age_is_in_doubt_is_read_again() {
    let (mut gate, site) = (start(FAST).await, Site::http().robots("User-agent: *\nAllow: /"));
    for (offset, restarts, fetches) in
        [(0, false, 1), (HOUR, false, 1), (2 * DAY, false, 2), (0, false, 3), (-DAY, true, 4), (DAY, true, 5)]
    {
        set(&gate.home, offset);
        if restarts {
            gate = gate.crash_and_restart().await;
        }
        assert_eq!(gate.get(&site.url("/")).await.status, 200);
        assert_eq!(site.asked_for("/robots.txt").len(), fetches, "{offset}");
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_leaf_from_a_wrong_day_is_not_kept() {
    let gate = start(FAST).await;
    for (offset, is_valid) in [(0, true), (30 * DAY, false), (0, true), (-30 * DAY, false), (0, true)] {
        set(&gate.home, offset);
        assert_eq!(gate.scraper().tls("a.test:443", "a.test").await.is_ok(), is_valid, "{offset}");
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn the_log_stays_whole_and_a_date_years_ahead_erases_none_of_it() {
    let (mut gate, site) = (start(FAST).await, Site::http());
    let offsets = [0, -HOUR, -2 * DAY, 5 * 365 * DAY, 0];
    for (page, offset) in offsets.into_iter().enumerate() {
        set(&gate.home, offset);
        gate.get(&site.url(&format!("/{page}/running"))).await;
        gate = gate.crash_and_restart().await;
        gate.get(&site.url(&format!("/{page}/restarted"))).await;
        if offset > DAY {
            eventually("the leap is noticed", || gate.stderr().contains("the date has leapt").then_some(())).await;
        }
    }
    gate.signal(rustix::process::Signal::TERM);
    assert!(gate.exited().await.success());
    gate.home.assert_log_verifies();
    let (_, sent, _) = gate.home.output(&["log", "search", "--event", "send", "--fields", "url"]);
    assert!(site.pages().len() == 10 && site.pages().iter().all(|seen| sent.contains(&seen.target)), "{sent}");
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_clock_that_is_put_back_opens_no_earlier_days_budget() {
    let budgets = "[{amount: USD 0.01, per: day}, {amount: USD 0.03, per: total}]";
    let mut gate = start(&format!("{FAST}{SIGNING}payments: {{max_price: USD 0.01, budgets: {budgets}}}")).await;
    // This seller does not look at the signature's time, which would give the clock away.
    let site = Site::https();
    site.answer("*", |seen| match seen.header("crawler-exact-price") {
        Some(price) => Reply::text("page").header("crawler-charged", price),
        None => Reply::status(402).header("crawler-price", "USD 0.01"),
    });
    // A leaf that is made now holds for all the times below.
    gate.get(&site.url("/robots.txt")).await;
    let midnight = -Timestamp::now().as_second().rem_euclid(DAY);
    for (page, (time, restarts, lifts, reason)) in [
        (HOUR, false, false, ""),
        (2 * HOUR, false, false, "over-budget"),
        (-HOUR, false, false, "over-budget"),
        (-2 * HOUR, true, false, "over-budget"),
        (-3 * DAY, false, false, "payment-off"),
        (-3 * DAY, true, false, "payment-off"),
        (3 * HOUR, false, true, "over-budget"),
        // Set ahead, it cannot be told from a machine that has slept. Only the total holds.
        (DAY + HOUR, false, false, ""),
        (2 * DAY + HOUR, false, false, ""),
        (3 * DAY + HOUR, false, false, "over-budget"),
    ]
    .into_iter()
    .enumerate()
    {
        set(&gate.home, midnight + time);
        if restarts {
            gate = gate.crash_and_restart().await;
        }
        if lifts {
            fs::remove_file(gate.home.path("state/payments-held.txt")).unwrap();
        }
        assert_eq!(gate.get(&site.url(&format!("/{page}"))).await.outcome().1, reason, "step {page}");
    }
}
