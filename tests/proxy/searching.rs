//! `log search`

use std::fs;

use serde_json::{Value, json};

use crate::support::{FAST, Gate, History, Home, Site};

/// The URLs that a search finds.
#[track_caller]
fn found(home: &Home, flags: &[&str]) -> Vec<String> {
    let (status, out, said) = home.output(&[&["log", "search", "--json"], flags].concat());
    assert_eq!(status, 0, "{said}");
    out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["url"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_running_proxys_records_are_found_by_each_filter() {
    let (gate, site) = (Gate::start(FAST).await, Site::http().robots("User-agent: *\nDisallow: /private"));
    let [page, private, other] = [site.url("/page"), site.url("/private"), site.url_on("www.b.test", "/other")];
    gate.get(&page).await;
    let refused = gate.scraper().header("Proxy-Authorization", "Basic cHJpY2luZzpodXNo").get(&private).await;
    gate.record(&gate.get(&other).await).await;

    let (home, id) = (&gate.home, refused.header("politegate-id").unwrap());
    for flags in [["--client", "pricing"], ["--decision", "Refuse"], ["--reason", "robots-disallow,pace"], ["--id", id]]
    {
        assert_eq!(found(home, &flags), [&*private], "{flags:?}");
    }
    assert_eq!(found(home, &["--url", "/p", "--since", "1h"]), [&*page, &private]);
    assert_eq!(found(home, &["--host", "https://B.test/", "--last", "1"]), [other]);
    let on_a = site.seen().into_iter().filter(|seen| seen.header("host").unwrap().starts_with("a.test"));
    let sent: Vec<_> = on_a.map(|seen| site.url(&seen.target)).collect();
    assert_eq!(found(home, &["--host", "a.test", "--event", "send"]), sent);
    assert_eq!(
        found(home, &["--stream", "robots", "--host", "a.test", "--event", "robots-fetch"]),
        [site.url("/robots.txt")]
    );

    let table = home.output(&["log", "search", "--id", id]).1;
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[1][1..], [id, "pricing", "refuse", "robots-disallow", "403", "GET", &private]);
    let line = home.output(&["log", "search", "--id", id, "--json"]).1;
    assert!(home.log_lines("queries").contains(&line.trim_end().to_owned()), "JSON is the line as it was logged");
    let (status, _, said) = home.output(&["log", "search", "--until", "1h"]);
    assert_eq!((status, said.as_str()), (0, "no record matches\n"));
}

#[test]
fn instances_are_merged_by_time_and_other_days_are_not_opened() {
    let (home, at) = (Home::new(""), |time: &str| format!("2026-03-{time}:00Z").parse().unwrap());
    History::new(&home, "eu").query(at("02T23:59"), "0").query(at("03T10:00"), "1").query(at("03T12:00"), "3");
    History::new(&home, "us").query(at("03T11:00"), "2").query(at("04T00:00"), "4");
    assert_eq!(found(&home, &[]), ["0", "1", "2", "3", "4"]);
    assert_eq!(found(&home, &["--instance", "us"]), ["2", "4"]);
    assert_eq!(found(&home, &["--since", "2026-03-03T12:00+01:00", "--until", "2026-03-04 00:00"]), ["2", "3"]);

    for unreadable in ["date=2026-03-02/zz-000001.jsonl.gz", "date=2026-03-04/zz-000002.jsonl.gz"] {
        home.write(&format!("state/audit/queries/{unreadable}"), "this is not gzip");
    }
    assert_eq!(found(&home, &["--since", "2026-03-03", "--until", "2026-03-03"]), ["1", "2", "3"]);
    let (status, _, said) = home.output(&["log", "search"]);
    assert!(status == 2 && said.contains("zz-000001.jsonl.gz"), "{said}");
}

#[test]
fn outside_text_stays_text_and_a_damaged_line_is_counted() {
    let home = Home::new("");
    let fields =
        json!({"client": "=cmd|'/c calc'!A1", "url": "http://a.test/\u{1b}[2J,\"\n", "robots": {"rule": "-1"}});
    History::new(&home, "eu").write("query", "2026-03-03T10:00Z".parse().unwrap(), &fields);
    let file = "state/audit/queries/date=2026-03-03/eu-000001.jsonl";
    home.write(file, fs::read_to_string(home.path(file)).unwrap() + "{\"event\":\"query\"\n{\"torn");

    let (_, csv, said) = home.output(&["log", "search", "--csv", "--fields", "client,url,robots.rule,status"]);
    assert_eq!(csv, "client,url,robots.rule,status\n'=cmd|'/c calc'!A1,\"http://a.test/\\u{1b}[2J,\"\"\\n\",'-1,\n");
    assert!(said.contains("not records: 1;") && said.contains("has a field `status`"), "{said}");
    assert!(home.output(&["log", "search"]).1.ends_with("http://a.test/\\u{1b}[2J,\"\\n\n"));
}

#[test]
fn a_mistake_is_an_error_and_not_an_empty_answer() {
    let home = Home::new("");
    let fails = |flags: &[&str], words: &str| {
        let (status, _, said) = home.output(&[&["log"], flags].concat());
        assert!(status == 2 && said.contains(words), "{flags:?}: {said}");
    };
    for command in ["search", "verify", "prune", "archive"] {
        fails(&[command], "there is no audit log");
    }
    History::new(&home, "eu").query("2026-03-03T10:00Z".parse().unwrap(), "0");
    fails(&["search", "--reason", "robots"], "robots-disallow");
    fails(&["search", "--since", "03/03/2026"], "2027-01-05");
    fails(&["search", "--since", "1h", "--until", "2h"], "is not before");
    fails(&["search", "--archive", "bucket"], "s3://BUCKET");
    fails(&["verify"], "--key");
    fails(&["verify", "--key", "policy.yaml"], "holds no public key");
    fails(&["archive"], "--archive URL");
}
