//! The commands, as a user types them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{FAST, Gate, Home, Reply, Scraper, Site, eventually};

const PRIVATE: &str = "User-agent: *\nCrawl-delay: 3\nDisallow: /private";

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn nothing_starts_without_a_contact() {
    let home = Home::new("identity: {name: PoliteBot}");
    for args in [&["serve"][..], &["run", "--", "true"], &["check", "http://a.test/"]] {
        let (status, _, said) = home.output(args);
        assert!(status == 2 && said.contains("--contact"), "{said}");
    }
}

#[tokio::test]
async fn serve_says_how_to_try_it_and_keeps_its_key_private() {
    let gate = Home::new("").serve(&["--certs", "my certs"]).await;
    let ca = gate.home.path("my certs/ca.pem");
    assert!(gate.stderr().contains(&format!("curl --proxy http://{} --cacert '{}'", gate.address, ca.display())));
    assert!(gate.stderr().contains("tdm, ai-train, ai-input"));
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(gate.home.path("my certs/ca.key")).unwrap()) & 0o777,
        0o600
    );

    let admin = Scraper::new(gate.admin, String::new());
    assert!(admin.raw("GET /ca.pem HTTP/1.0\r\n\r\n").await.ends_with(&fs::read_to_string(ca).unwrap()));
    assert!(admin.raw("GET /readyz HTTP/1.0\r\n\r\n").await.contains("200 OK"));
}

#[tokio::test]
async fn a_second_proxy_on_one_state_directory_stops_and_names_the_ways_on() {
    let gate = Gate::start("").await;
    for args in [&["serve", "--listen", "127.0.0.1:0"][..], &["run", "--", "true"]] {
        let (status, _, said) = gate.home.output(args);
        assert!(
            status == 2 && said.contains(&format!("run --proxy http://{}", gate.address)) && said.contains("--state"),
            "{said}"
        );
    }
    let (status, _, said) = gate.home.output(&["audit", "--", "true"]);
    assert!(status == 2 && said.contains("--state") && !said.contains("--proxy"), "{said}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_stop_lets_requests_in_flight_finish_and_turns_away_those_that_wait() {
    for signal in [rustix::process::Signal::TERM, rustix::process::Signal::INT] {
        let mut gate = Gate::start(FAST).await;
        let site =
            Site::https().robots("User-agent: *\nCrawl-delay: 100").with("/slow", Reply::text("done").after(1000));
        let get = |scraper: Scraper, url: String| tokio::spawn(async move { scraper.get(&url).await });
        let in_flight = get(gate.scraper().http2(), site.url("/slow"));
        eventually("the request is in flight", || site.pages().pop()).await;
        let waiting = get(gate.scraper(), site.url("/next"));
        let _idle = gate.scraper().tls("a.test:443", "a.test").await.unwrap();
        gate.metric_reaches("requests_waiting", 1).await;

        gate.signal(signal);
        let in_flight = in_flight.await.unwrap();
        assert_eq!((in_flight.text().as_str(), waiting.await.unwrap().outcome()), ("done", (503, "overloaded")));
        assert!(gate.exited().await.success());
        assert_eq!(gate.record(&in_flight).await["complete"], true);
    }
}

#[test]
fn check_gives_each_verdict_in_order_and_fetches_no_page() {
    let (home, site) =
        (Home::new(&format!("{FAST}block: [{{match: [b.test], reason: Terms}}]")), Site::https().robots(PRIVATE));
    home.write(
        "urls.txt",
        format!("\u{feff}# to do\r\n{}\r\n\r\nb.test  # pasted\r\nnot a url\r\n", site.url("/open")),
    );
    let mut command = home.command(&["check", "--json", &site.url("/private"), "-"]);
    let output = command.stdin(fs::File::open(home.path("urls.txt")).unwrap()).output().unwrap();

    let lines = json_lines(&String::from_utf8(output.stdout).unwrap());
    let told: Vec<_> = lines.iter().map(|line| json!([line["url"], line["decision"], line["reason"]])).collect();
    let expected = [
        json!([site.url("/private"), "refuse", "robots-disallow"]),
        json!([site.url("/open"), "allow", null]),
        json!(["b.test", "refuse", "blocklist"]),
        json!(["not a url", "refuse", "bad-request"]),
    ];
    assert_eq!((output.status.code(), &told[..]), (Some(1), &expected[..]));
    assert!(lines[0]["evidence"].as_str().unwrap().contains("line 3: Disallow: /private"));

    let (status, shown, _) = home.output(&["check", &site.url("/open")]);
    assert!(status == 0 && shown.starts_with("allow") && shown.contains("Crawl-delay 3s"), "{shown}");
    assert_eq!((site.asked_for("/robots.txt").len(), site.pages().len()), (1, 0));
}

#[tokio::test]
async fn check_beside_a_running_proxy_fetches_through_it_and_judges_by_its_own_flags() {
    let (gate, site) = (Gate::start(FAST).await, Site::http().robots("User-agent: OtherBot\nDisallow: /"));
    assert_eq!(gate.home.output(&["check", &site.url("/")]).0, 0);
    assert_eq!(gate.home.output(&["check", "--name", "OtherBot", &site.url("/")]).0, 1);
    assert_eq!(gate.get(&site.url("/")).await.status, 200);
    assert_eq!(site.asked_for("/robots.txt").len(), 1);

    let (status, _, said) = gate.home.output(&["check", "--policy", "none.yaml", &site.url("/")]);
    assert!(status == 2 && said.contains("none.yaml"), "{said}");
}

#[tokio::test]
async fn forget_has_a_site_read_afresh_with_or_without_a_running_proxy() {
    let (gate, site) = (Gate::start(FAST).await, Site::http());
    site.sequence("/robots.txt", [Reply::text(PRIVATE), Reply::text(""), Reply::text(PRIVATE)]);
    assert_eq!(gate.get(&site.url("/private")).await.status, 403);
    assert_eq!(gate.home.output(&["forget", "A.test"]).1, "forgot 1 site file and 0 verdicts of a.test\n");
    assert_eq!(gate.get(&site.url("/private")).await.status, 200);

    let home = gate.kill();
    assert_eq!(home.output(&["forget", &site.url("/")]).0, 0);
    assert_eq!(home.output(&["check", &site.url("/private")]).0, 1);
    assert_eq!(home.events("robots", "forget").len(), 2);
}

#[tokio::test]
async fn a_scraper_cannot_give_the_proxy_orders() {
    let (gate, order) = (Gate::start(FAST).await, r#"{"Forget":{"host":"a.test"}}"#);
    let request = format!("POST /.politegate/control HTTP/1.0\r\nContent-Length: {}\r\n\r\n{order}", order.len());
    assert!(gate.scraper().raw(request).await.contains(" 400 "));
    assert!(gate.home.events("robots", "forget").is_empty());
}

#[test]
fn policy_init_check_and_schema_agree() {
    let home = Home::new("");
    home.write("mine.yaml", home.output(&["policy", "init"]).1);
    assert_eq!(home.output(&["policy", "check", "mine.yaml"]).0, 0);
    let schema: Value = serde_json::from_str(&home.output(&["policy", "schema"]).1).unwrap();
    assert!(schema["properties"]["pace"].is_object() && schema["additionalProperties"] == false);

    home.write("typo.yaml", "pace:\r\n  intervall: 2s\r\n");
    let (status, shown, said) = home.output(&["policy", "check", "typo.yaml"]);
    assert_eq!((status, shown.as_str()), (2, ""));
    assert_eq!(said, "error: typo.yaml, line 2: pace: unknown key `intervall`; did you mean `interval`?\n");
}

#[tokio::test]
async fn env_and_run_can_use_a_running_proxy() {
    let gate = Gate::start("").await;
    let (status, exports, _) = gate.home.output(&["env"]);
    assert!(status == 0 && exports.contains(&format!("export https_proxy=http://{}", gate.address)), "{exports}");

    let proxy = format!("http://{}", gate.address);
    let (status, _, said) =
        gate.home.output(&["run", "--proxy", &proxy, "--", env!("CARGO_BIN_EXE_politegate"), "--version"]);
    assert!(status == 0 && said.contains("no request reached the proxy"), "{said}");
    let (status, _, said) = gate.kill().output(&["env"]);
    assert!(status == 2 && said.contains("no proxy is running"), "{said}");
}

#[test]
fn run_ends_with_the_commands_status_and_warns_of_what_it_could_not_see() {
    let home = Home::new("");
    let mut command = home.command(&["run", "--", env!("CARGO_BIN_EXE_politegate"), "--no-such-flag"]);
    let output = command.env("NO_PROXY", "internal.example").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && said.contains("--no-such-flag"), "{said}");
    assert!(
        said.contains("WARNING: no request reached the proxy") && said.contains("NO_PROXY lets these hosts past"),
        "{said}"
    );
    assert!(home.output(&["run", "--", "no-such-program"]).2.contains("cannot run no-such-program"));
}
