//! The log as evidence: signed, verified, archived and pruned.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{FAST, Gate, History, Home, Reply, Site, days_ago, eventually, files_under};

#[track_caller]
fn succeed(home: &Home, args: &[&str]) -> String {
    let (status, out, said) = home.output(args);
    assert_eq!(status, 0, "{out}{said}");
    out + &said
}

fn folder_url(home: &Home, name: &str) -> String {
    url::Url::from_file_path(home.path(name)).unwrap().into()
}

/// With one query that is past the default retention, and one that is not.
fn home_with_history(policy: &str) -> Home {
    let home = Home::new(policy);
    History::new(&home, "eu").query(days_ago(1200), "http://a.test/old").query(days_ago(5), "http://a.test/new");
    home
}

fn queries(home: &Home) -> Vec<String> {
    files_under(&home.path("state/audit/queries"))
}

#[cfg(unix)]
#[tokio::test]
async fn a_clean_stop_signs_everything_and_a_third_party_can_check_it() {
    let (mut gate, site) = (Gate::start(FAST).await, Site::http().robots("User-agent: *\nAllow: /"));
    gate.get(&site.url("/page")).await;
    succeed(&gate.home, &["log", "verify"]);
    gate.signal(rustix::process::Signal::TERM);
    assert!(gate.exited().await.success());
    let (home, third_party) = (gate.kill(), Home::new(""));
    assert!(succeed(&home, &["log", "verify"]).contains("all signed"));

    let key = fs::read_to_string(home.path("state/audit.pub")).unwrap();
    third_party.write("mailed.pub", format!("\u{feff}{}\r\n", key.replace('\n', "\r\n")));
    let verify = ["log", "verify", "--key", "mailed.pub", "--archive", &folder_url(&home, "state/audit")];
    succeed(&third_party, &verify);

    let (lines, file) = (home.log_lines("queries"), format!("queries/{}", queries(&home)[0]));
    home.write(&format!("state/audit/{file}"), lines[..3].join("\n") + "\n");
    let (status, out, _) = third_party.output(&verify);
    assert!(status == 1 && out.contains(&format!("FAULT {file} line 4: the file is cut off")), "{out}");
    let report: Value = serde_json::from_str(&home.output(&["log", "verify", "--json"]).1).unwrap();
    let chain = report["chains"].as_array().unwrap().iter().find(|chain| chain["stream"] == "queries").unwrap();
    assert_eq!(
        json!([report["intact"], chain["faults"][0]["file"], chain["faults"][0]["line"]]),
        json!([false, file, 4])
    );
    assert!(!third_party.path("state").exists());
}

#[cfg(unix)]
#[test]
fn many_short_runs_add_no_files() {
    let home = Home::new("");
    let archive = folder_url(&home, "archive");
    let run = || {
        succeed(&home, &["run", "--archive", &archive, "--", "true"]);
        files_under(&home.path("state/audit"))
    };
    let (first, later) = (run(), [run(), run(), run()]);
    let day = |files: &[String]| files.last().unwrap().split('/').nth(1).unwrap().to_owned();
    // Unless midnight came between.
    assert!(later[2] == first || day(&later[2]) != day(&first), "{later:?}");
    assert!(succeed(&home, &["log", "verify"]).contains("all signed"));
}

#[tokio::test]
async fn a_proxy_archives_through_an_outage_and_prunes_only_what_has_arrived() {
    let home = home_with_history(FAST);
    let archive = folder_url(&home, "archive");
    home.write("archive", "in the way");
    let gate = home.serve(&["--instance", "eu", "--archive", &archive]).await;
    eventually("the outage is told", || gate.stderr().contains("cannot archive to").then_some(())).await;
    assert!(succeed(&gate.home, &["log", "prune"]).contains("kept 1 expired file that file://"));
    assert_eq!(queries(&gate.home).len(), 2);

    fs::remove_file(gate.home.path("archive")).unwrap();
    let arrived = || files_under(&gate.home.path("archive/queries")) == queries(&gate.home);
    eventually("the files arrive", || arrived().then_some(())).await;
    assert!(succeed(&gate.home, &["log", "prune"]).contains("removed 1 file"));

    let site = Site::http().robots("User-agent: *\nAllow: /");
    gate.record(&gate.get(&site.url("/today")).await).await;
    succeed(&gate.home, &["log", "archive"]);
    assert!(succeed(&gate.home, &["log", "verify"]).contains("after 1 file removed by retention"));
    assert!(succeed(&gate.home, &["log", "verify", "--archive", &archive]).contains("all signed"));
    let found = succeed(&gate.home, &["log", "search", "--archive", &archive, "--fields", "url"]);
    let today: String = site.seen().iter().map(|seen| site.url(&seen.target) + "\n").collect();
    assert_eq!(found, format!("URL\nhttp://a.test/old\nhttp://a.test/new\n{today}"));
}

#[test]
fn a_dry_run_lists_what_prune_then_removes() {
    let home = home_with_history("audit: {retention: {queries: 30d}}");
    let before = queries(&home);
    let (_, listed, said) = home.output(&["log", "prune", "--dry-run", "--instance", "eu"]);
    assert_eq!((&listed, &queries(&home)), (&format!("queries/{}\n", before[0]), &before));
    assert_eq!(files_under(&home.path("state/audit")).len(), 2);
    assert!(said.contains("under 3 years") && said.contains("would remove 1 file"), "{said}");
    assert_eq!((home.output(&["log", "prune"]).1, &queries(&home)[..]), (listed, &before[1..]));
    succeed(&home, &["log", "verify"]);
    assert!(succeed(&home, &["policy", "check", "policy.yaml"]).contains("under 3 years"));
}

#[tokio::test]
async fn leaving_out_a_flag_removes_nothing_that_it_would_have_kept() {
    let keeps_the_old_file = |home: &Home| {
        assert!(home.command(&["log", "prune"]).env_remove("POLITEGATE_POLICY").output().unwrap().status.success());
        queries(home).iter().any(|name| name.contains("eu-000001"))
    };
    let gate = home_with_history("audit: {retention: {queries: 7y}}").serve(&["--instance", "eu"]).await;
    assert!(keeps_the_old_file(&gate.kill()));

    let home = home_with_history("");
    home.write("archive", "in the way");
    assert_eq!(home.output(&["log", "archive", "--archive", &folder_url(&home, "archive")]).0, 2);
    assert!(keeps_the_old_file(&home));
    assert!(succeed(&home, &["log", "prune", "--archive", "off"]).contains("removed 1 file"));
}

#[tokio::test]
async fn a_reload_changes_the_retention() {
    let gate = home_with_history("audit: {retention: {queries: forever}}").serve(&["--instance", "eu"]).await;
    gate.reload("audit: {retention: {queries: 2d}}").await;
    assert!(gate.home.command(&["log", "prune"]).env_remove("POLITEGATE_POLICY").output().unwrap().status.success());
    assert!(queries(&gate.home).is_empty() && gate.stderr().contains("under 3 years"));
}

#[test]
fn an_archive_is_never_overwritten_and_cannot_be_the_log_itself() {
    let [first, second] = [(); 2].map(|()| Home::new(""));
    let (archive, time) = (folder_url(&first, "archive"), days_ago(1200));
    History::new(&first, "eu").query(time, "http://a.test/first");
    History::new(&second, "eu").query(time, "http://a.test/second");
    succeed(&first, &["log", "archive", "--archive", &archive]);
    let (status, _, said) = second.output(&["log", "archive", "--archive", &archive]);
    assert!(status == 2 && said.contains("its own --instance"), "{said}");
    assert!(succeed(&second, &["log", "prune"]).contains("kept 1 expired file"));
    assert!(succeed(&first, &["log", "search", "--archive", &archive]).contains("/first"));

    let (status, _, said) = first.output(&["log", "archive", "--archive", &folder_url(&first, "state/audit")]);
    assert!(status == 2 && said.contains("is the log itself"), "{said}");
}

/// `log archive` with no variable but the state, and proxy settings that it must ignore.
fn archive_command(home: &Home, url: &str, proxy: &Site) -> Command {
    let mut command = home.command(&["log", "archive", "--archive", url]);
    command.env_clear().env("POLITEGATE_STATE", home.path("state"));
    command.envs(["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, proxy.url_on("127.0.0.1", ""))));
    command
}

#[test]
fn with_write_only_access_a_name_that_is_taken_gets_a_spare_copy() {
    let (home, bucket, proxy) = (home_with_history(""), Site::http(), Site::http());
    bucket.answer("*", |seen| match seen.method.as_str() {
        "PUT" if seen.target.starts_with("/logs/eu/queries/") && seen.target.contains("000001") => Reply::status(412),
        "PUT" => Reply::status(200).header("ETag", "\"1\""),
        _ => Reply::status(403),
    });
    let mut command = archive_command(&home, "s3://logs/eu", &proxy);
    command.envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")]);
    let output = command.env("AWS_ENDPOINT_URL", bucket.url_on("127.0.0.1", "")).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let puts: Vec<_> = bucket.seen().into_iter().filter(|seen| seen.method == "PUT").collect();
    assert!(puts.iter().all(|put| put.header("if-none-match") == Some("*")));
    assert!(puts[1].target.starts_with("/logs/eu/spare/") && puts[1].body == puts[0].body);
    assert_eq!((puts.len(), proxy.connections()), (4, 0));
    assert!(succeed(&home, &["log", "prune"]).contains("removed 1 file"));
}

#[test]
fn google_cloud_storage_is_asked_to_create_and_not_to_replace() {
    let (home, bucket, proxy) = (home_with_history(""), Site::http(), Site::http());
    bucket.set("*", Reply::status(200).header("ETag", "\"1\""));
    let account = json!({
        "gcs_base_url": bucket.url_on("127.0.0.1", ""), "disable_oauth": true,
        "client_email": "", "private_key": "", "private_key_id": "",
    });
    let mut command = archive_command(&home, "gs://logs", &proxy);
    let output = command.env("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let puts = bucket.seen();
    assert!(puts.iter().all(|put| put.header("x-goog-if-generation-match") == Some("0")));
    assert_eq!(puts[0].body, fs::read(home.path("state/audit/queries").join(&queries(&home)[0])).unwrap());
    assert_eq!((puts.len(), proxy.connections()), (3, 0));
}

#[tokio::test]
async fn the_manual_names_every_field_that_is_logged() {
    let gate = Gate::start(&format!("{FAST}block: [{{match: [c.test], reason: Terms}}]")).await;
    let site = Site::http().robots("User-agent: *\nCrawl-delay: 0.01");
    site.set("/page", Reply::text("no").header("X-Robots-Tag", "noai"));
    gate.record(&gate.get(&site.url("/page")).await).await;
    let home = gate.kill();
    succeed(&home, &["log", "prune"]);
    for stream in ["queries", "robots", "optouts", "blocks", "overrides", "policy", "checkpoints"] {
        let lines = home.log_lines(stream);
        assert!(!lines.is_empty(), "{stream}");
        for line in lines {
            for field in serde_json::from_str::<serde_json::Map<_, _>>(&line).unwrap().keys() {
                assert!(include_str!("../../docs/audit-log.md").contains(&format!("`{field}`")), "{stream}: {field}");
            }
        }
    }
}

#[test]
fn a_policy_that_names_no_retention_shortens_none() {
    let home = home_with_history("audit: {retention: {queries: 10y}}");
    succeed(&home, &["run", "--", env!("CARGO_BIN_EXE_politegate"), "--version"]);
    home.set_policy("");
    succeed(&home, &["run", "--", env!("CARGO_BIN_EXE_politegate"), "--version"]);
    succeed(&home, &["log", "prune"]);
    assert_eq!(queries(&home).len(), 2);
}

#[test]
fn verify_finds_what_other_tools_would_read_beside_the_chain_and_says_what_was_signed_late() {
    let home = home_with_history("");
    succeed(&home, &["log", "prune"]);
    let said = succeed(&home, &["log", "verify"]);
    assert!(said.contains("signed late"), "{said}");

    let file = home.path("state/audit/queries").join(queries(&home).pop().unwrap());
    let real = std::fs::read_to_string(&file).unwrap();
    let forged = real.lines().last().unwrap();
    for (path, text, problem) in [
        (file.with_file_name("extra.jsonl"), real.clone(), "no file of any chain"),
        (file.clone(), format!("{real}{forged} {forged}"), "records were added"),
    ] {
        std::fs::write(path, text).unwrap();
        let (status, said, _) = home.output(&["log", "verify"]);
        assert!(status == 1 && said.contains(problem), "{said}");
    }
}
