//! Reaching Redis, and doing without it.

use rustix::process::Signal;

use super::{fleet, once_recovered};
use crate::support::redis::Redis;
use crate::support::{FAST, Gate, Home, Scraper, Site, eventually, pki, port};

async fn is_ready(gate: &Gate) -> bool {
    let ask = "GET /readyz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    Scraper::new(gate.admin, String::new()).raw(ask).await.starts_with("HTTP/1.1 200")
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn nothing_is_sent_while_redis_is_away_or_silent_and_all_goes_on_when_it_is_back() {
    let (mut redis, site) = (Redis::empty(&[]), Site::http());
    redis.kill();
    let [gate] = fleet(&redis, FAST).await;
    for is_silent in [false, true] {
        let seen = site.seen().len();
        let got = gate.get(&site.url("/page")).await;
        assert_eq!((got.outcome(), got.header("retry-after").is_some()), ((503, "store-unavailable"), true));
        assert!(got.text().contains("--redis") && !got.text().contains("sesame"), "{}", got.text());
        assert_eq!((site.seen().len(), is_ready(&gate).await), (seen, false));

        if is_silent {
            redis.signal(Signal::CONT)
        } else {
            redis.restart()
        }
        assert_eq!(once_recovered(&gate.scraper(), &site.url("/page")).await.unwrap().status, 200);
        assert!(is_ready(&gate).await);
        let is_quiet = || (!redis.cli(&["GET", "politegate:pace:a.test"]).contains("\"turn\"")).then_some(());
        eventually("the turn is handed back", is_quiet).await;
        redis.signal(Signal::STOP);
    }
    let logged = ["queries", "policy", "robots"].map(|stream| gate.home.log_lines(stream).concat()).concat();
    assert!(!(logged + &gate.stderr()).contains("sesame"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn tls_is_verified() {
    let (keys, (certificate, key), port) = (Home::embedded(""), pki::loopback_pem(), port::free().to_string());
    keys.write("cert.pem", certificate);
    keys.write("key.pem", key);
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| keys.path(name).display().to_string());
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &certificate, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let (_redis, site) = (Redis::start(&tls), Site::http());
    let home = Home::in_fleet(FAST, &format!("rediss://default:open-sesame@127.0.0.1:{port}"));
    let (status, _, said) = home.output(&["check", &site.url("/")]);
    assert!(status == 2 && said.contains("certificate") && site.seen().is_empty(), "{said}");
    assert_eq!(home.serve(&["--redis-ca", "site-ca.pem"]).await.get(&site.url("/")).await.status, 200);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_wrong_password_or_format_stops_the_start_and_the_password_is_shown_to_nobody() {
    let redis = Redis::start(&[]);
    let wrong = Home::in_fleet("", &redis.url().replace("open", "shut"));
    let (status, _, said) = wrong.output(&["forget", "a.test"]);
    assert!(status == 2 && said.to_lowercase().contains("password") && !said.contains("sesame"), "{said}");
    assert!(!wrong.output(&["serve", "--help"]).1.contains("sesame"));

    let right = Home::in_fleet("", &redis.url());
    let environment = right.output(&["run", "--", "env"]).1;
    assert!(environment.contains("HTTPS_PROXY") && !environment.contains("sesame"));
    redis.cli(&["HSET", "politegate:fleet", "format", "2"]);
    let (status, _, said) = right.output(&["forget", "a.test"]);
    assert!(status == 2 && said.contains("format 2"), "{said}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_command_does_not_go_through_a_proxy_that_is_outside_the_fleet() {
    let (redis, gate) = (Redis::start(&[]), Home::embedded("").serve(&[]).await);
    let (status, _, said) = gate.home.output(&["forget", "--redis", &redis.url(), "a.test"]);
    assert!(status == 2 && said.contains("does not use Redis at 127.0.0.1"), "{said}");
}
