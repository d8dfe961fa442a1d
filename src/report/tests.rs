use jiff::Timestamp;
use serde_json::{Value, json};

use super::timeline::{MOST_BARS, Timeline};
use super::traffic::MOST_HOSTS;
use super::{Gatherer, Report, Subject, words};

const START: i64 = 1_800_000_000_000;

/// An observed request that was sent `at` this many milliseconds and took 10, unless `more` says otherwise.
fn query(at: i64, url: &str, more: Value) -> Value {
    let took = more["duration_ms"].as_i64().unwrap_or(10);
    let mut query = json!({
        "id": format!("id-{at}"), "time": words::timestamp(START + at + took), "duration_ms": took, "initiator": "client",
        "method": "GET", "url": url, "decision": "allow", "mode": "observe", "source_ip": "192.0.2.1",
        "user_agent": "Bot/1", "client_user_agent": "Bot/1", "robots": {"read": true},
    });
    query.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    query
}

fn page(at: i64, more: Value) -> Value {
    query(at, "https://a.test/page", more)
}

fn robots() -> Value {
    query(0, "https://www.a.test/robots.txt", json!({}))
}

fn found(reason: &str, action: &str, advisory: bool) -> Value {
    json!({"findings": [{"reason": reason, "action": action, "advisory": advisory, "evidence": "seen"}]})
}

fn gather(subject: Subject, queries: impl IntoIterator<Item = Value>) -> Report {
    let mut gatherer = Gatherer::default();
    queries.into_iter().for_each(|query| gatherer.add(&serde_json::from_value(query).unwrap()));
    gatherer.finish(subject, 0, Timestamp::UNIX_EPOCH)
}

fn report(queries: impl IntoIterator<Item = Value>) -> Value {
    json!(gather(Subject::default(), queries))
}

fn findings(report: &Value) -> Vec<String> {
    let sections = report["sections"].as_array().unwrap().iter();
    let all = sections.flat_map(|section| section["findings"].as_array().unwrap().iter().map(move |it| (section, it)));
    all.map(|(section, it)| {
        format!("{} {} {} {}", section["practice"], it["kind"], it["reason"], it["requests"]).replace('"', "")
    })
    .collect()
}

#[test]
fn only_what_happened_and_should_not_have_is_a_violation() {
    for (more, verdict, finding) in [
        (found("paywall", "record", false), "fail", "access violation paywall 1"),
        (found("paywall", "record", true), "pass", "access note paywall 1"),
        (found("paywall", "withhold", false), "pass", "access stopped paywall 1"),
        (found("robots-unreachable", "record", false), "incomplete", "robots not-judged robots-unreachable 1"),
        (json!({"robots": {"followed": false}}), "incomplete", "robots not-judged robots-ignored 1"),
        (found("from-a-later-release", "record", false), "fail", "policy violation from-a-later-release 1"),
    ] {
        let report = report([robots(), page(1, more)]);
        assert_eq!((report["verdict"].as_str().unwrap(), findings(&report)), (verdict, vec![finding.to_owned()]));
    }
}

#[test]
fn what_shows_nothing_of_a_tool_does_not_pass() {
    for more in [
        json!({"initiator": "proxy"}),
        json!({"method": "CONNECT"}),
        json!({"method": "CONNECT", "decision": "error", "reason": "tls", "source_ip": null}),
        json!({"decision": "error", "reason": "dns", "source_ip": null}),
        json!({"decision": "refuse", "reason": "private-address", "source_ip": null}),
    ] {
        let more = Value::Object(
            more.as_object().unwrap().clone().into_iter().chain([("robots".into(), json!({}))]).collect(),
        );
        assert_eq!(report([page(0, more.clone())])["verdict"], "nothing-seen", "{more}");
    }
    assert_eq!(report([])["verdict"], "nothing-seen");
    assert_eq!(report([robots()])["verdict"], "nothing-seen");
    assert_eq!(report([robots(), page(1, json!({})), page(2, json!({"method": "CONNECT"}))])["verdict"], "incomplete");
}

#[test]
fn each_client_has_to_read_robots_txt_itself_unless_that_may_have_been_left_out() {
    let log =
        || [robots(), page(1, json!({})), page(2, json!({"client": "other"})), page(3, json!({"client": "other"}))];
    let whole = report(log());
    assert_eq!(findings(&whole), ["robots violation robots-unread 1"]);
    assert_eq!([&whole["violations"], &whole["hosts"][0]["violations"]], [1, 1]);
    let excerpt = json!(gather(Subject { is_excerpt: true, ..Subject::default() }, log()));
    assert_eq!(findings(&excerpt), ["robots not-judged robots-unread 1"]);
    assert_eq!(report([page(0, json!({"mode": "enforce"}))])["verdict"], "pass");
}

#[test]
fn a_new_name_is_a_change_of_identity_and_a_new_version_is_not() {
    let agents = [(3, "Other/1.0"), (2, "Bot/1.1"), (1, "Bot/1.0"), (4, "Other/1.0")];
    let pages = agents.into_iter().map(|(at, agent)| page(at, json!({"client_user_agent": agent})));
    let report = report(pages.chain([robots()]));
    assert_eq!(findings(&report), ["identification violation identity-changed 1"]);
    assert_eq!(report["sections"][0]["findings"][0]["examples"][0]["id"], "id-3");
}

#[test]
fn payments_are_summed_exactly_in_each_currency() {
    let paid = ["USD 0.10", "EUR 1.00", "USD 0.20", "USD 0.00"].map(|paid| page(0, json!({"paid": paid})));
    let report = report(paid);
    assert_eq!(report["paid"], json!(["EUR 1.00", "USD 0.30"]));
    assert!(report["sections"][6]["summary"].as_str().unwrap().contains("EUR 1.00 and USD 0.30 for 3 requests"));
}

#[test]
fn gaps_and_concurrency_go_by_when_requests_were_sent_not_by_when_they_were_logged() {
    let slow = json!({"duration_ms": 9000, "robots": {"crawl_delay": 2.5}});
    let queued = json!({"duration_ms": 2000, "wait_ms": 1500});
    let host = &report([page(1000, json!({})), page(0, queued), page(300, slow), page(60_000, json!({}))])["hosts"][0];
    let figures = ["sent", "crawl_delay_ms", "shortest_gap_ms", "mean_gap_ms", "peak_concurrency", "busiest_minute"];
    assert_eq!(figures.map(|name| host[name].as_u64().unwrap()), [4, 2500, 500, 19_900, 2, 3]);
}

#[test]
fn a_timeline_loses_no_request_and_stays_short_in_any_order() {
    let (mut timeline, times) = (Timeline::default(), (0..3000i64).map(|n| START + n.pow(3) * (1 - n % 2 * 2)));
    times.clone().for_each(|time| timeline.at(time).sent += 1);
    assert!((MOST_BARS / 6..=MOST_BARS).contains(&(timeline.bars.len() as i64)));
    for bar in &timeline.bars {
        let within = times.clone().filter(|time| (bar.start_ms..bar.start_ms + timeline.bar_ms).contains(time));
        assert_eq!(within.count(), bar.sent as usize);
    }
    assert_eq!(timeline.bars.iter().map(|bar| bar.sent).sum::<u32>(), 3000);
}

#[test]
fn past_the_limit_on_hosts_violations_still_count_and_the_report_says_so() {
    let more = found("pace", "record", false);
    let repeats = (0..9).map(|at| page(at, more.clone()));
    let report = gather(
        Subject::default(),
        repeats.chain((9..MOST_HOSTS as i64 + 10).map(|at| query(at, &format!("http://{at}.test/"), more.clone()))),
    );
    assert_eq!((report.hosts.len(), report.totals.violations), (MOST_HOSTS, MOST_HOSTS as u64 + 10));
    assert!(report.limits.iter().any(|limit| limit.contains("--host")));
    let examples = report.sections[2].findings[0].examples.iter().map(|example| example.id.as_str());
    assert_eq!(examples.collect::<Vec<_>>(), ["id-0", "id-9", "id-10", "id-11", "id-12"]);
}

#[test]
fn outside_text_stays_text_wherever_it_comes_from() {
    let nasty = "<x-nasty>\x1b[2J\u{202e}\n";
    let finding = json!({"reason": nasty, "action": "record", "evidence": nasty});
    let more = json!({
        "id": nasty, "method": nasty, "user_agent": nasty, "because": nasty, "policy": nasty, "purposes": [nasty],
        "findings": [finding], "duration_ms": 5, "wait_ms": u64::MAX, "robots": {"read": true, "crawl_delay": 1e300},
    });
    let report = gather(Subject::default(), [query(0, &format!("http://{nasty}/{nasty}"), more)]);
    let (html, text) = (report.html(), report.to_string());
    assert!(!html.contains("<x-nasty") && html.contains(r"&lt;x-nasty&gt;\u{1b}[2J\u{202e}\n"));
    assert!([html, text].iter().all(|output| !output.contains("\x1b[2J") && !output.contains('\u{202e}')));
}
