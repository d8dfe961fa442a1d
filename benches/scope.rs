//! A harvest's speed, memory and disk as it comes to know 10 million URLs. Linux only: `cargo bench --bench scope`.

#![allow(clippy::unwrap_used, reason = "a measurement that goes wrong should stop")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use support::{FAST, Gate, Home, Reply, Site};

const LINKS_A_PAGE: usize = 1000;
const SAMPLE: usize = 2000;

/// All URLs are on one host, which scatters them most on disk.
#[tokio::main]
async fn main() {
    let site = Site::http();
    site.answer("/list", |seen| {
        let page: usize = seen.target.trim_start_matches("/list?").parse().unwrap();
        let links: String = (0..LINKS_A_PAGE).map(|link| format!("<a href=/item/{page}/{link}></a>")).collect();
        Reply::html(&format!("{links}<a href=?{}></a>", page + 1))
    });
    let scope = format!("scope: {{seeds: ['{}'], linked_only: true, revisit: 182d}}", site.url("/list?0"));
    let gate = Gate::start(&format!("{FAST}{scope}")).await;

    println!("      URLs  links stored/s  allowed  not-linked  revisit  peak memory  state.db");
    let mut known = 0;
    for pages in [100, 1000, 10_000] {
        let started = Instant::now();
        for page in known..pages {
            assert_eq!(gate.get(&site.url(&format!("/list?{page}"))).await.status, 200);
        }
        let rate = ((pages - known) * LINKS_A_PAGE) as f64 / started.elapsed().as_secs_f64();
        let items = |folder| {
            let item = |at| format!("/{folder}/{}/{}", known + at % (pages - known), at / (pages - known));
            (0..SAMPLE).map(|at| site.url(&item(at))).collect()
        };
        let allowed = median(&gate, items("item"), 200).await;
        let (unlinked, again) = (median(&gate, items("other"), 403).await, median(&gate, items("item"), 403).await);
        let disk = std::fs::metadata(gate.home.path("state/state.db")).unwrap().len() >> 20;
        println!(
            "{:>10}{rate:>16.0}{allowed:>6.2} ms{unlinked:>9.2} ms{again:>6.2} ms{:>9.1} MiB{disk:>6} MiB",
            pages * LINKS_A_PAGE,
            gate.memory("VmHWM"),
        );
        known = pages;
    }

    let home = Home::new("scope: {seeds_file: seeds.txt}");
    home.write("seeds.txt", (0..1_000_000).map(|seed| format!("https://site-{seed}.test/\n")).collect::<String>());
    let started = Instant::now();
    let gate = home.serve(&[]).await;
    let (time, kept, peak) = (started.elapsed().as_secs_f64(), gate.memory("VmRSS"), gate.memory("VmHWM"));
    println!("1000000 seeds: started in {time:.1} s, with {kept:.0} MiB ({peak:.0} MiB at peak)");
}

/// In milliseconds, for a request on a new connection.
async fn median(gate: &Gate, urls: Vec<String>, status: u16) -> f64 {
    let (scraper, mut times) = (gate.scraper(), Vec::new());
    for url in urls {
        let started = Instant::now();
        assert_eq!(scraper.get(&url).await.status, status);
        times.push(started.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
