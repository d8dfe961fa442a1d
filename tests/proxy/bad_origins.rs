//! Whatever an origin does, the scraper gets the page or a clear error, and the log tells the truth.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Ending, FAST, Gate, Got, Home, Protocol, Reply, Scraper, Site, eventually};

/// One is held for its verdict, and the other streamed.
pub const TYPES: [&str; 2] = ["text/html", "video/mp4"];

/// In the clear, and inside TLS with either version of HTTP.
pub fn ways(gate: &Gate) -> [(Protocol, Scraper); 3] {
    [(Protocol::Http, gate.scraper()), (Protocol::Https, gate.scraper()), (Protocol::Https, gate.scraper().http2())]
}

/// A host of its own, so that no back-off reaches from one case to the next.
pub fn fresh_url(site: &Site) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    site.url_on(&format!("h{}.a.test", NEXT.fetch_add(1, SeqCst)), "/")
}

/// What the scraper got and what was logged, for each of the [`ways`]. Each request that the site saw has its `send`.
async fn each_way(gate: &Gate, reply: &Reply) -> Vec<(Got, Value)> {
    join_all(ways(gate).map(async |(protocol, scraper)| ask(gate, &scraper, protocol, reply).await)).await
}

async fn ask(gate: &Gate, scraper: &Scraper, protocol: Protocol, reply: &Reply) -> (Got, Value) {
    let site = Site::start(protocol).with("/", reply.clone());
    let got = scraper.get(&fresh_url(&site)).await;
    let record = gate.record(&got).await;
    let sends = gate.home.events("queries", "send").iter().filter(|send| send["id"] == record["id"]).count();
    assert!(sends > 0 && sends == site.pages().len(), "{sends} sends for {record}");
    (got, record)
}

fn fields(record: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| record[name].clone()).collect()
}

#[tokio::test]
async fn untidy_responses_that_browsers_accept_are_passed_on_clean() {
    let gate = Gate::start(FAST).await;
    let cookies = "Set-Cookie: a=1\r\n".repeat(200);
    let (ok, hi) = ("HTTP/1.1 200 OK\r\nTYPE\r\n", "Content-Length: 2\r\n\r\nhi");
    // With the values of X-B, and all that is left of the other headers.
    for (raw, status, header, others) in [
        (format!("{ok}X-B: 2\r\n 3\r\n{hi}"), 200, "2 3", 0),
        (format!("HTTP/1.1 200 OK\r\n X-A: 1\r\nTYPE\r\n{hi}"), 200, "", 0),
        (format!("{ok}X-B : 2\r\n{hi}"), 200, "2", 0),
        (format!("{ok}X-no colon\r\nX-B: 2\r\n{hi}"), 200, "2", 0),
        (format!("{ok}X-A Space: 1\r\nX-\u{e9}: 1\r\nX-B: 2\r\n{hi}"), 200, "2", 0),
        (format!("{ok}X-B: caf\u{e9}\r\n{hi}"), 200, "caf\u{e9}", 0),
        (format!("{ok}Content-Length: 2\r\n{hi}"), 200, "", 0),
        (format!("{ok}{cookies}{hi}"), 200, "", 200),
        (format!("{ok}Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"), 200, "", 0),
        (format!("HTTP/1.1 103 Early Hints\r\nX-A: 1\r\n\r\n{ok}{hi}"), 200, "", 0),
        (format!("HTTP/1.1 799 Odd\r\nTYPE\r\n{hi}"), 799, "", 0),
        ("HTTP/1.1 200\nTYPE\nX-B: 2\nContent-Length: 2\n\nhi".into(), 200, "2", 0),
        // This site never ends TLS with close_notify.
        ("HTTP/1.0 200 OK\r\nTYPE\r\n\r\nhi".into(), 200, "", 0),
    ] {
        for kind in TYPES {
            let latin1: Vec<_> =
                raw.replace("TYPE", &format!("Content-Type: {kind}")).chars().map(|c| c as u8).collect();
            for (got, record) in each_way(&gate, &Reply::raw(latin1)).await {
                let value = got.headers.get("x-b").map_or(&[][..], |value| value.as_bytes());
                let value: String = value.iter().copied().map(char::from).collect();
                assert_eq!((got.status, &*got.text(), got.whole, &*value), (status, "hi", true, header), "{raw:.80}");
                let is_other = |name: &str| name == "set-cookie" || (name.starts_with("x-") && name != "x-b");
                assert_eq!(got.headers.iter().filter(|(name, _)| is_other(name.as_str())).count(), others, "{raw:.80}");
                let lengths: Vec<_> = got.headers.get_all("content-length").iter().collect();
                assert!(lengths.is_empty() || lengths == ["2"], "{raw:.80}");
                assert_eq!(
                    fields(&record, &["decision", "origin_status", "bytes", "complete"]),
                    json!(["allow", status, 2, true]),
                    "{raw:.80}"
                );
            }
        }
    }
}

#[tokio::test]
async fn an_opt_out_counts_however_untidy_the_head_is() {
    let gate = Gate::start(FAST).await;
    for head in [
        "HTTP/1.1 200 OK\r\nX-Robots-Tag : noai",
        "HTTP/1.1 200 OK\r\nX-Robots-Tag: noindex,\r\n noai",
        "HTTP/1.1 200 OK\r\nno colon\r\nX-Robots-Tag: noai",
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200\nX-Robots-Tag: noai",
    ] {
        for (got, record) in each_way(&gate, &Reply::raw(format!("{head}\r\nContent-Length: 4\r\n\r\nhush"))).await {
            assert!(got.outcome() == (451, "opt-out") && !got.text().contains("hush"), "{head}");
            assert_eq!(fields(&record, &["decision", "origin_status", "complete"]), json!(["withhold", 200, false]));
        }
    }
}

#[tokio::test]
async fn status_999_is_taken_for_the_block_that_it_is() {
    let gate = Gate::start(FAST).await;
    for (got, record) in each_way(&gate, &Reply::status(999)).await {
        assert_eq!((got.outcome(), &record["origin_status"]), ((403, "challenge"), &json!(999)));
    }
}

#[tokio::test]
async fn a_bare_402_keeps_its_status_and_is_explained() {
    let gate = Gate::start(FAST).await;
    for (got, record) in each_way(&gate, &Reply::raw("HTTP/1.1 402\r\nContent-Length: 0\r\n\r\n")).await {
        assert_eq!((got.outcome(), &record["origin_status"]), ((402, "payment-unsupported"), &json!(402)));
    }
}

#[tokio::test]
async fn what_is_no_response_is_a_bad_response() {
    let gate = Gate::start(FAST).await;
    let closed = [
        "",
        "hello\r\n\r\n",
        "HTTP/1.1 abc OK\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Le",
        "HTTP/1.1 103 Early Hints\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n",
        &format!("HTTP/1.1 200 OK\r\nX-Big: {}\r\n\r\n", "x".repeat(70_000)),
    ];
    for (case, reply) in closed.map(Reply::raw).iter().chain([&Reply::raw("").then(Ending::Reset)]).enumerate() {
        for (got, record) in each_way(&gate, reply).await {
            assert_eq!(got.outcome(), (502, "bad-response"), "case {case}");
            assert_eq!(fields(&record, &["decision", "status", "complete"]), json!(["error", 502, false]));
        }
    }
}

#[track_caller]
fn assert_cut((got, record): &(Got, Value), kind: &str, reason: &str) {
    assert_eq!((got.status, &*got.text(), got.whole), (200, "hi", false), "{record}");
    let inspected = if kind == "text/html" { "partial" } else { "none" };
    assert_eq!(fields(record, &["complete", "reason", "bytes", "inspected"]), json!([false, reason, 2, inspected]));
}

#[tokio::test]
async fn a_cut_body_is_passed_on_as_cut_and_logged_as_truncated() {
    let gate = Gate::start(FAST).await;
    for (rest, ending) in [
        ("Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n", Ending::Close),
        ("Transfer-Encoding: chunked\r\n\r\n9\r\nhi", Ending::Reset),
        ("Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\nnonsense\r\n", Ending::Hang),
        ("Content-Length: 9\r\n\r\nhi", Ending::Close),
        ("Content-Length: 9\r\n\r\nhi", Ending::Reset),
        // Only the reset tells this one from a whole body.
        ("\r\nhi", Ending::Reset),
    ] {
        for kind in TYPES {
            let reply = Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n{rest}")).then(ending);
            for outcome in each_way(&gate, &reply).await {
                match outcome.0.outcome() {
                    // A reset can overtake the head.
                    (502, "bad-response") if ending == Ending::Reset => assert_eq!(outcome.1["complete"], false),
                    _ => assert_cut(&outcome, kind, "bad-response"),
                }
            }
        }
    }
}

#[tokio::test]
async fn an_http2_stream_that_is_reset_is_cut_whatever_its_code() {
    let gate = Gate::start(FAST).await;
    for (ending, kind) in [Ending::Close, Ending::Reset].into_iter().flat_map(|it| TYPES.map(|kind| (it, kind))) {
        for scraper in [gate.scraper(), gate.scraper().http2()] {
            let outcome = ask(&gate, &scraper, Protocol::Http2, &Reply::typed(kind, "hi").then(ending)).await;
            assert_cut(&outcome, kind, "bad-response");
        }
    }
}

#[tokio::test]
async fn a_client_of_http_1_0_can_tell_a_cut_body_from_a_whole_one() {
    let (gate, site) = (Gate::start(FAST).await, Site::http());
    for (last, end) in [("0\r\n\r\n", Ok(())), ("", Err(ErrorKind::ConnectionReset))] {
        site.set("/", Reply::raw(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n{last}")));
        let (mut stream, mut answer) = (TcpStream::connect(gate.address).await.unwrap(), Vec::new());
        stream.write_all(format!("GET {} HTTP/1.0\r\n\r\n", site.url("/")).as_bytes()).await.unwrap();
        assert_eq!(stream.read_to_end(&mut answer).await.map(drop).map_err(|error| error.kind()), end);
        assert!(answer.ends_with(b"\r\n\r\nhi"));
    }
}

#[tokio::test]
async fn a_body_that_stalls_is_cut_and_logged_as_a_time_out() {
    let gate = &Gate::start(&format!("{FAST}limits: {{silence: 2s}}")).await;
    join_all(TYPES.map(async |kind| {
        let raw = Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: 9\r\n\r\nhi"));
        let (scraper, raw, framed) =
            (gate.scraper(), raw.then(Ending::Hang), Reply::typed(kind, "hi").then(Ending::Hang));
        let (http1, http2) = tokio::join!(each_way(gate, &raw), ask(gate, &scraper, Protocol::Http2, &framed));
        http1.iter().chain([&http2]).for_each(|outcome| assert_cut(outcome, kind, "timeout"));
    }))
    .await;
    gate.metric_reaches("requests_open", 0).await;
}

#[tokio::test]
async fn a_slow_body_arrives_whole_and_is_held_no_longer_than_the_limit() {
    let gate = &Gate::start(&format!("{FAST}limits: {{silence: 2s, hold: 1s}}")).await;
    join_all([("text/html", "partial"), ("video/mp4", "none")].map(async |(kind, inspected)| {
        for (got, record) in each_way(gate, &Reply::typed(kind, "x").times(30).dripping(100)).await {
            assert_eq!((got.body.len(), got.whole), (30, true));
            assert_eq!(fields(&record, &["complete", "bytes", "inspected"]), json!([true, 30, inspected]));
        }
    }))
    .await;
}

#[tokio::test]
async fn an_origin_that_never_finishes_its_head_is_a_time_out() {
    let gate = &Gate::start(&format!("{FAST}limits: {{response_head: 2s}}")).await;
    let endless = Reply::raw("HTTP/1.1 102 Processing\r\n\r\n").times(600).dripping(100);
    let replies = [Reply::raw(""), Reply::raw("HTTP/1.1 200 OK\r\n"), endless];
    for (got, record) in
        join_all(replies.map(async |it| each_way(gate, &it.then(Ending::Hang)).await)).await.iter().flatten()
    {
        assert_eq!(got.outcome(), (504, "timeout"));
        assert_eq!(fields(record, &["setting", "complete"]), json!(["limits.response_head", false]));
    }
    gate.metric_reaches("requests_open", 0).await;
}

#[tokio::test]
async fn an_origin_that_stalls_in_its_handshake_is_a_time_out_and_holds_up_no_other() {
    let (gate, stalled) = (Gate::start(&format!("{FAST}limits: {{connect: 2s}}")).await, Site::https());
    stalled.delay_next_handshake(Duration::from_secs(60));
    let other = async {
        eventually("the site is called", || (stalled.connections() == 1).then_some(())).await;
        gate.get(&Site::http().url_on("b.test", "/")).await
    };
    let url = stalled.url("/");
    let (got, other) = tokio::join!(gate.get(&url), other);
    assert_eq!((got.outcome(), other.status), ((504, "timeout"), 200));
    assert!(gate.record(&got).await["setting"] == "limits.connect" && stalled.seen().is_empty());
}

#[tokio::test]
async fn a_host_that_cannot_be_reached_gives_its_cause() {
    let (gate, secure) = (Gate::start(FAST).await, Site::https());
    // Bound, so that nothing else can be there, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (url, reason) in [
        (format!("http://a.test:{}/", closed.local_addr().unwrap().port()), "connect"),
        (secure.url_on("wrong.test", "/"), "tls"),
    ] {
        let got = gate.get(&url).await;
        assert_eq!(got.outcome(), (502, reason));
        assert_eq!(gate.record(&got).await["decision"], "error");
    }
    assert!(secure.seen().is_empty());
}

#[tokio::test]
async fn a_certificate_from_an_unknown_issuer_is_never_accepted() {
    let gate = Home::new("network: {resolve: {a.test: 127.0.0.1}}").serve(&["--allow-private", "127.0.0.1/32"]).await;
    let site = Site::https();
    let got = gate.get(&site.url("/")).await;
    assert_eq!(got.outcome(), (502, "tls"));
    assert!(
        got.text().contains("unknown issuer") && got.text().contains("network.extra_roots") && site.seen().is_empty()
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "asks the system's resolver, so it needs a network namespace with no way out"]
async fn a_name_that_does_not_resolve_is_a_dns_error() {
    assert_eq!(Gate::start("").await.get("http://nowhere.invalid/").await.outcome(), (502, "dns"));
}
