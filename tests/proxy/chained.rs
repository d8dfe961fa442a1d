//! Going out through a parent proxy.

use std::fs;

use serde_json::{Value, json};

use crate::support::{FAST, Gate, Home, Parent, Protocol, Site};

/// `crawler:s3cret/@pw`
const BASIC: &str = "Proxy-Authorization: Basic Y3Jhd2xlcjpzM2NyZXQvQHB3\r\n";

/// Leaves all names to the parent.
fn by_name(url: &str, keys: &str) -> String {
    format!("{FAST}network: {{extra_roots: [site-ca.pem], via: {{url: '{url}', dns: parent, {keys}}}}}")
}

fn as_user(parent: &Parent, userinfo: &str) -> String {
    parent.url().replace("://", &format!("://{userinfo}@"))
}

#[tokio::test]
async fn every_request_goes_through_the_parent_and_only_the_parent_gets_the_password() {
    for protocol in [Protocol::Http, Protocol::Https, Protocol::Http2] {
        let (parent, site) = (Parent::http().await, Site::start(protocol).robots("User-agent: *\nDisallow: /no"));
        let gate = Gate::start(&by_name(&as_user(&parent, "crawler:s3cret%2F@pw"), "")).await;
        let got = gate.get(&site.url("/page?q=1")).await;
        assert_eq!(got.text(), "page /page?q=1");
        assert_eq!(gate.get(&site.url("/no")).await.outcome(), (403, "robots-disallow"));

        let expected = match protocol {
            Protocol::Http => format!("GET {}", site.url("/page?q=1")),
            _ => format!("CONNECT a.test:{}", site.port),
        };
        assert_eq!(parent.asked().last(), Some(&expected));
        assert_eq!(parent.heads().len(), site.connections());
        assert!(parent.heads().iter().all(|head| head.contains(BASIC) && head.contains("User-Agent: PoliteBot")));
        assert!(site.seen().iter().all(|seen| seen.header("proxy-authorization").is_none()));

        let record = gate.record(&got).await;
        assert_eq!((&record["via"], &record["origin_ip"]), (&parent.url().into(), &Value::Null));
    }
}

#[tokio::test]
async fn the_password_is_never_logged_or_shown_wherever_it_is_kept() {
    for (userinfo, keys) in
        [("crawler:s3cret/@pw", ""), ("crawler", "password_env: EGRESS"), ("crawler", "password_file: password")]
    {
        let (parent, site) = (Parent::http().await, Site::https());
        parent.refuse("407 Proxy Authentication Required");
        let home = Home::new(&(by_name(&as_user(&parent, userinfo), keys) + "\n# was http://old:s3cret@old.test"));
        home.write("password", "\u{feff}s3cret/@pw\r\n");
        let gate = home.serve_in(&[("EGRESS", "s3cret/@pw")], &[]).await;
        let got = gate.get(&site.url("/")).await;
        gate.record(&got).await;
        assert!(got.text().contains("did not accept the user name and password"), "{}", got.text());
        assert!(parent.heads()[0].contains(BASIC));

        let logged = ["policy", "queries", "robots"].map(|stream| gate.home.log_lines(stream).concat());
        assert!(logged[0].contains(&format!("http://***@127.0.0.1:{}", parent.port)));
        for text in logged.into_iter().chain([gate.stderr(), format!("{:?}", got.headers), got.text()]) {
            assert!(!text.contains("s3cret") && !text.contains("Y3Jhd2xl"), "{text}");
        }
    }
}

#[tokio::test]
async fn the_parents_refusal_is_never_taken_for_the_sites() {
    for (refusal, words) in [
        ("407 Who\r\nProxy-Authenticate: Basic", "asks for a user name and password"),
        ("403 No\r\nX-Squid-Error: ERR_ACCESS_DENIED 0", "answered 403 (ERR_ACCESS_DENIED)"),
    ] {
        let parent = Parent::http().await;
        parent.refuse(refusal);
        let gate = Gate::start(&by_name(&parent.url(), "")).await;
        for site in [Site::http(), Site::https()] {
            let got = gate.get(&site.url("/page")).await;
            assert_eq!((got.outcome(), site.connections()), ((502, "connect"), 0));
            assert!(got.text().contains(words) && got.text().contains("network.via"), "{}", got.text());
        }
        assert!(!parent.asked().concat().contains("/page"), "robots.txt was taken to be absent");
    }
}

#[tokio::test]
async fn a_parent_that_fails_is_named_and_never_gone_round() {
    let site = Site::https();
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let untrusted = format!("https://localhost:{}", Parent::https().await.port);
    for (via, reason) in [(format!("http://{}", unheard.local_addr().unwrap()), "connect"), (untrusted, "tls")] {
        let policy = format!("network: {{resolve: {{a.test: 127.0.0.1}}, allow_private: [127.0.0.1], via: '{via}'}}");
        let got = Gate::start(&policy).await.get(&site.url("/")).await;
        assert_eq!((got.outcome(), site.connections()), ((502, reason), 0));
        assert!(got.text().contains(&format!("the parent proxy {via} failed")), "{}", got.text());
    }
}

#[tokio::test]
async fn a_parent_may_speak_tls() {
    let parent = Parent::https().await;
    let gate = Gate::start(&by_name(&format!("https://localhost:{}", parent.port), "")).await;
    for site in [Site::http(), Site::https()] {
        assert_eq!(gate.get(&site.url("/")).await.text(), "page /");
    }
}

#[tokio::test]
async fn a_site_may_have_a_parent_of_its_own_or_none() {
    let (general, special, site) = (Parent::http().await, Parent::http().await, Site::https());
    let policy = format!(
        "network: {{resolve: {{test: 127.0.0.1}}, allow_private: [127.0.0.1], extra_roots: [site-ca.pem], via: '{}'}}\n\
        signals: {{tdmrep: ignore, ai-txt: ignore, because: Tests}}\n\
        sites: [{{match: [a.test], via: '{}'}}, {{match: [x.a.test], via: direct}}]",
        general.url(),
        special.url()
    );
    let gate = Gate::start(&policy).await;
    let tunnel = format!("CONNECT 127.0.0.1:{}", site.port);
    for (host, via) in [("a.test", Some(&special)), ("b.test", Some(&general)), ("x.a.test", None), ("localhost", None)]
    {
        let record = gate.record(&gate.get(&site.url_on(host, "/")).await).await;
        assert_eq!((&record["status"], &record["via"]), (&json!(200), &json!(via.map(Parent::url))), "{host}");
        assert_eq!(record["origin_ip"], "127.0.0.1");
    }
    assert_eq!((general.asked(), special.asked()), (vec![tunnel.clone()], vec![tunnel]));
}

#[tokio::test]
async fn a_tunnel_that_is_not_intercepted_goes_through_the_parent_too() {
    let (parent, site) = (Parent::http().await, Site::https());
    let home = Home::new(&by_name(&as_user(&parent, "crawler:s3cret/@pw"), ""));
    let gate = home.serve(&["--passthrough", "a.test"]).await;
    assert_eq!(gate.scraper().trusting_sites().get(&site.url("/")).await.text(), "page /");
    assert_eq!(parent.asked(), [format!("CONNECT a.test:{}", site.port)]);
    assert!(parent.heads()[0].contains(BASIC));
    assert_eq!(gate.query_where(|record| record["method"] == "CONNECT").await["via"], parent.url());
}

#[tokio::test]
async fn the_guard_and_the_block_list_come_before_the_parent() {
    let parent = Parent::http().await;
    parent.refuse("500 Never asked");
    let policy = by_name(&parent.url(), "").replace("via:", "resolve: {b.test: 127.0.0.2}, via:");
    let gate = Gate::start(&(policy + "\nblock: [{match: [a.test], reason: Terms}]")).await;
    for (host, reason) in [("b.test", "private-address"), ("unlisted.test", "private-address"), ("a.test", "blocklist")]
    {
        for scheme in ["http", "https"] {
            assert_eq!(gate.get(&format!("{scheme}://{host}:1/")).await.outcome(), (403, reason), "{host}");
        }
    }
    assert_eq!(parent.asked(), [""; 0]);
}

#[tokio::test]
async fn a_proxy_in_our_own_environment_is_ignored() {
    let parent = Parent::http().await;
    let url = parent.url();
    let names = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    let gate = Home::new(FAST).serve_in(&names.map(|name| (name, url.as_str())), &[]).await;
    for site in [Site::http(), Site::https()] {
        assert_eq!(gate.get(&site.url("/")).await.text(), "page /");
    }
    assert_eq!(parent.asked(), [""; 0]);
}

#[tokio::test]
async fn the_records_hold_the_addresses_that_sites_see() {
    let policy = "network: {resolve: {a.test: 127.0.0.1}, allow_private: [127.0.0.1], public_ips: [203.0.113.7, '2001:db8::/64']}";
    let (gate, site) = (Gate::start(&format!("{FAST}{policy}")).await, Site::http());
    let query = gate.record(&gate.get(&site.url("/")).await).await;
    for record in gate.home.events("queries", "send").iter().chain([&query]) {
        assert_eq!(record["public_ips"], json!(["203.0.113.7", "2001:db8::/64"]));
        assert_eq!(record["source_ip"], "127.0.0.1");
    }
}

#[tokio::test]
async fn a_parent_that_is_the_proxy_itself_is_a_loop() {
    // Held, so that no other test is given the port. Only one of the two sockets listens.
    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.set_reuseaddr(true).unwrap();
    held.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let own = held.local_addr().unwrap().to_string();
    let gate = Home::new(&by_name(&format!("http://{own}"), "")).serve(&["--listen", &own]).await;
    let got = gate.get(&Site::https().url("/")).await;
    assert_eq!(got.outcome(), (502, "loop"));
    assert!(got.header("proxy-status").unwrap().contains("proxy_loop_detected"));
}

#[tokio::test]
async fn a_loop_through_another_proxy_ends_on_its_first_round() {
    let parent = Parent::http().await;
    let gate = Home::new(&by_name(&parent.url(), "")).serve(&["--passthrough", "b.test"]).await;
    parent.chain_to(gate.address);
    for site in [Site::http(), Site::https()] {
        assert_eq!(gate.get(&site.url("/")).await.outcome(), (502, "loop"));
    }
    assert!(gate.scraper().trusting_sites().tls("b.test:1", "b.test").await.is_err());
    let record = gate.query_where(|record| record["url"] == "https://b.test:1" && record["status"] == 200).await;
    assert_eq!((&record["reason"], parent.asked().len()), (&json!("loop"), 3));
}

#[tokio::test]
async fn two_politegates_make_a_chain_but_not_a_ring() {
    let (parent, [http, https]) = (Parent::http().await, [Site::http(), Site::https()]);
    let outer = Gate::start(&by_name(&parent.url(), "")).await;
    let home = Home::new(&by_name(&format!("http://{}", outer.address), ""));
    fs::copy(outer.home.path("state/certs/ca.pem"), home.path("site-ca.pem")).unwrap();
    let inner = home.serve(&[]).await;
    for site in [&http, &https] {
        assert_eq!(inner.get(&site.url("/")).await.text(), "page /");
    }
    parent.chain_to(inner.address);
    for site in [&http, &https] {
        assert_eq!(inner.get(&site.url_on("b.test", "/")).await.outcome(), (502, "loop"));
    }
}

#[tokio::test]
async fn after_a_reload_no_kept_connection_goes_the_old_way() {
    let (gate, parent, site) = (Gate::start(FAST).await, Parent::http().await, Site::start(Protocol::Http2));
    gate.get(&site.url("/")).await;
    gate.home.write("password", "old");
    gate.reload(&by_name(&as_user(&parent, "crawler"), "password_file: password")).await;
    assert_eq!(gate.record(&gate.get(&site.url("/")).await).await["via"], parent.url());

    gate.after_reload(|| gate.home.write("password", "s3cret/@pw")).await;
    gate.get(&site.url("/")).await;
    assert_eq!(parent.heads().iter().map(|head| head.contains(BASIC)).collect::<Vec<_>>(), [false, true]);
}
