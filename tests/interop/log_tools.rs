//! The examples in docs/audit-log.md, run as they stand on a log with plain and compressed files.

use std::process::Command;

use crate::crawl::succeed;
use crate::support::{FAST, Gate, Site};

const MANUAL: &str = include_str!("../../docs/audit-log.md");

fn examples(language: &str) -> Vec<&'static str> {
    let section = MANUAL.split_once("## With other tools").unwrap().1;
    section.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect()
}

#[tokio::test]
#[ignore = "needs jq, DuckDB and OpenSSL"]
async fn the_manuals_examples_give_the_right_answers() {
    let (gate, site) = (Gate::start(FAST).await, Site::http().robots("User-agent: *\nDisallow: /private"));
    let archive = format!("file://{}", gate.home.path("archive").display());
    gate.get(&site.url("/page")).await;
    gate.record(&gate.get(&site.url("/private/1")).await).await;
    let home = gate.kill();
    succeed(&mut home.command(&["log", "archive", "--archive", &archive]));
    let gate = home.serve(&[]).await;
    gate.record(&gate.get(&site.url("/private/2")).await).await;

    let run = |program: &str, args: &[&str]| {
        succeed(Command::new(program).args(args).current_dir(gate.home.path("state"))).stdout
    };
    let shell: Vec<_> = examples("sh").iter().map(|script| run("bash", &["-euc", script])).collect();
    let refused: Vec<_> = shell[0].lines().map(|row| row.split_once('\t').unwrap().1).collect();
    assert_eq!(refused, [1, 2].map(|page| format!("robots-disallow\t{}/{page}", site.url("/private"))));
    assert_eq!(shell[1], "Signature Verified Successfully\n");

    let duckdb = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())";
    let sql = examples("sql");
    let answer = |query: &str| run("python3", &["-c", duckdb, &format!("{}{query}", sql[0])]);
    assert_eq!(answer(sql[1]), "[('robots-disallow', 2)]\n");
    let asked = answer(sql[2]);
    assert!(asked.starts_with(&format!("[('a.test', {}, ", site.seen().len())), "{asked}");
}
