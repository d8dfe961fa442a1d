//! Buying through TollBit.

use crate::budgeted::{outcomes, spent};
use crate::support::seller::{SIGNING, tollbit_gateway};
use crate::support::{Gate, Home, Reply, Site};

/// A site behind a TollBit gate, the gateway, and a policy with these further keys in `payments.tollbit`.
fn parties(key: &str, more: &str) -> (Home, Site, Site) {
    let (site, gateway) = (Site::https().with("/free", Reply::text("free")), tollbit_gateway());
    site.set("*", Reply::redirect("https://tollbit.a.test/").with_status(307));
    let mut home = Home::new(&format!(
        "{SIGNING}sites:\n\
         - {{match: [a.test], because: Tests, pace: {{interval: 0s}}, broker: tollbit}}\n\
         - {{match: [b.test], because: Tests, pace: {{interval: 0s}}}}\n\
         payments:\n  max_price: USD 0.01\n  budgets: [{{amount: USD 0.01, per: total}}]\n  tollbit: {{url: '{}', {more}}}",
        gateway.url_on("b.test", ""),
    ));
    home.set_variable("TOLLBIT_API_KEY", key);
    (home, site, gateway)
}

async fn start(key: &str, more: &str) -> (Gate, Site, Site) {
    let (home, site, gateway) = parties(key, more);
    (home.serve(&[]).await, site, gateway)
}

#[tokio::test]
async fn a_gated_page_is_bought_within_the_budget_and_arrives_as_html() {
    let (gate, site, gateway) = start("secret-key", "").await;
    assert_eq!((&*gate.get(&site.url("/free")).await.text(), gateway.connections()), ("free", 0));

    let got = gate.get(&site.url("/a?token=hunter2")).await;
    assert_eq!((got.status, got.header("content-type")), (200, Some("text/html; charset=utf-8")));
    assert!(got.text().contains("<main><p>Licensed text</p></main>"), "{}", got.text());
    assert!(got.text().contains("<title>&lt;/title&gt; &amp; co</title>"), "{}", got.text());
    let record = gate.record(&got).await;
    assert_eq!([&record["decision"], &record["paid"]], ["allow", "USD 0.005"]);
    assert_eq!((&record["complete"], &record["reason"]), (&true.into(), &().into()));

    assert_eq!(gate.get(&site.url("/b")).await.status, 200);
    assert_eq!(gate.get(&site.url("/c")).await.outcome(), (402, "over-budget"));
    let methods: Vec<_> = gateway.seen().into_iter().map(|seen| seen.method).collect();
    assert_eq!(methods, ["GET", "POST", "GET", "GET", "POST", "GET", "GET"]);
    assert_eq!(
        (outcomes(&gate.home), spent(&gate.home)),
        (vec!["paid".into(), "paid".into(), "not-offered".into()], "USD 0.01".into())
    );

    assert!(site.seen().iter().all(|seen| seen.header("tollbitkey").is_none()));
    let sends = gate.home.events("queries", "send");
    assert_eq!(sends.iter().filter(|send| send["url"].as_str().unwrap().starts_with("https://b.test")).count(), 7);
    let log = ["queries", "payments", "policy"].map(|stream| gate.home.log_lines(stream).concat()).concat();
    assert!(!log.contains("secret-key") && !log.contains("hunter2"));
}

#[tokio::test]
async fn the_chosen_licence_is_priced_like_any_quote() {
    let (gate, site, gateway) = start("secret-key", "license: full-use").await;
    let got = gate.get(&site.url("/a")).await;
    assert_eq!((got.outcome(), gateway.seen().len()), ((402, "over-price"), 1));
    assert!(got.text().contains("USD 0.02 through TollBit (ON_DEMAND_FULL_USE_LICENSE, https://b.test/terms)"));
}

#[tokio::test]
async fn a_wrong_or_missing_key_is_named() {
    let (gate, site, _gateway) = start("another-key", "").await;
    let got = gate.get(&site.url("/a")).await;
    assert_eq!(got.outcome(), (402, "payment-failed"));
    assert!(got.text().contains("401: invalid key\nSetting: payments.tollbit.key_env"), "{}", got.text());

    let (status, _, said) = parties("", "").0.output(&["serve", "--listen", "127.0.0.1:0", "--admin", "off"]);
    assert!(status == 2 && said.contains("TOLLBIT_API_KEY"), "{said}");
}

#[tokio::test]
async fn a_failed_call_costs_the_offer_unless_it_was_plainly_refused() {
    for (call, reply, status, outcome, cost) in [
        ("token", Reply::status(400), 402, "declined", "USD 0.00"),
        ("token", Reply::raw(""), 502, "unknown", "USD 0.005"),
        ("content", Reply::status(400), 402, "declined", "USD 0.00"),
        ("content", Reply::status(500), 402, "unknown", "USD 0.005"),
        ("content", Reply::text("{}"), 402, "unknown", "USD 0.005"),
        ("content", Reply::raw(""), 502, "unknown", "USD 0.005"),
    ] {
        let (gate, site, gateway) = start("secret-key", "").await;
        let content = format!("/dev/v2/content/https%3A%2F%2Fa.test%3A{}%2Fa", site.port);
        let path = if call == "token" { "/dev/v2/tokens/content" } else { &content };
        gateway.set(path, reply);
        assert_eq!(gate.get(&site.url("/a")).await.status, status, "{call} {outcome}");
        assert_eq!((outcomes(&gate.home), spent(&gate.home)), (vec![outcome.to_owned()], cost.into()), "{call}");
        assert_eq!(gateway.asked_for(path).len(), 1);
    }
}

#[tokio::test]
async fn a_licensed_page_is_judged_like_any_other() {
    let (gate, site, gateway) = start("secret-key", "").await;
    let envelope = r#"{"content": {"body": "<meta name=robots content=noai>"}}"#;
    gateway.set(&format!("/dev/v2/content/https%3A%2F%2Fa.test%3A{}%2Fa", site.port), Reply::text(envelope));
    assert_eq!(gate.get(&site.url("/a")).await.outcome(), (451, "opt-out"));
}

#[tokio::test]
async fn check_asks_the_rate_and_takes_no_token() {
    let (home, site, gateway) = parties("secret-key", "");
    let (status, text, _) = home.output(&["check", "--fetch", &site.url("/a")]);
    assert!(status == 0 && text.contains("USD 0.005 through TollBit"), "{text}");
    assert_eq!(gateway.seen().len(), 1);
}
