//! Whatever an origin does, the scraper gets the page or a clear error, and the log tells the truth.

use crate::support::{Ending, FAST, Gate, Home, Reply, Site};

#[tokio::test]
async fn untidy_responses_that_browsers_accept_are_passed_on_clean() {
    let gate = Gate::start(FAST).await;
    let cookies = "Set-Cookie: a=1\r\n".repeat(200);
    for (raw, header) in [
        ("HTTP/1.1 200 OK\r\n X-A: 1\r\nX-B: 2\r\n 3\r\nContent-Length: 2\r\n\r\nhi", Some("2 3")),
        ("HTTP/1.1 200 OK\r\nX-B : 2\r\nno colon\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nhi", Some("2")),
        ("HTTP/1.1 200\nX-B: 2\nContent-Length: 2\n\nhi", Some("2")),
        ("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", None),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", None),
        ("HTTP/1.0 200 OK\r\n\r\nhi", None),
        (&format!("HTTP/1.1 200 OK\r\n{cookies}Content-Length: 2\r\n\r\nhi"), None),
    ] {
        // This site never ends TLS with close_notify.
        let site = Site::https().with("/", Reply::raw(raw));
        for scraper in [gate.scraper(), gate.scraper().http2()] {
            let got = scraper.get(&site.url("/")).await;
            assert_eq!(
                (got.status, got.text().as_str(), got.whole, got.header("x-b")),
                (200, "hi", true, header),
                "{raw}"
            );
            assert_eq!(gate.record(&got).await["complete"], true, "{raw}");
        }
    }
}

#[tokio::test]
async fn what_is_no_response_is_a_bad_response() {
    let gate = Gate::start(FAST).await;
    for raw in [
        "",
        "hello\r\n\r\n",
        "HTTP/1.1 abc OK\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n",
        &format!("HTTP/1.1 200 OK\r\nX-Big: {}\r\n\r\n", "x".repeat(70_000)),
    ] {
        let got = gate.get(&Site::http().with("/", Reply::raw(raw)).url("/")).await;
        assert_eq!(got.outcome(), (502, "bad-response"), "{raw:.60}");
        assert_eq!(gate.record(&got).await["decision"], "error");
    }
}

#[tokio::test]
async fn a_cut_body_is_passed_on_as_cut_and_logged_as_truncated() {
    let gate = Gate::start(&format!("{FAST}limits: {{silence: 1s}}")).await;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: video/mp4\r\n";
    for (reply, reason) in [
        (Reply::raw(format!("{head}Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")), "bad-response"),
        (Reply::raw(format!("{head}Content-Length: 9\r\n\r\nhi")), "bad-response"),
        (Reply::raw(format!("{head}Content-Length: 9\r\n\r\nhi")).then(Ending::Hang), "timeout"),
    ] {
        let site = Site::https().with("/", reply);
        for scraper in [gate.scraper(), gate.scraper().http2()] {
            let got = scraper.get(&site.url("/")).await;
            assert_eq!((got.status, got.text().as_str(), got.whole), (200, "hi", false));
            let record = gate.record(&got).await;
            assert_eq!(
                (&record["complete"], &record["reason"], &record["bytes"]),
                (&false.into(), &reason.into(), &2.into())
            );
        }
    }
}

#[tokio::test]
async fn an_origin_that_never_answers_is_a_time_out() {
    let gate = Gate::start(&format!("{FAST}limits: {{response_head: 1s}}")).await;
    let got = gate.get(&Site::http().with("/", Reply::raw("").then(Ending::Hang)).url("/")).await;
    assert_eq!(got.outcome(), (504, "timeout"));
    assert!(got.text().contains("limits.response_head"));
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
