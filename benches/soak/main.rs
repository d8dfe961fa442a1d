//! Good traffic mixed with every fault of an origin or a client, for ten minutes. Linux only:
//! `cargo bench --bench soak -- [SECONDS [SEED]]`. `POLITEGATE_BIN` names a ready binary.
//!
//! It fails unless memory is flat, all returns to idle, and the log verifies and matches what the sites saw.

#![allow(clippy::unwrap_used, reason = "a measurement that goes wrong should stop")]

mod reckon;
mod script;
#[path = "../../tests/support/mod.rs"]
mod support;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::Signal;
use support::{Gate, Home, Protocol, Site};
use tokio::time::{Instant, sleep, sleep_until};
use traffic::Traffic;

const SAMPLE: Duration = Duration::from_secs(1);
const BETWEEN_RELOADS: u64 = 23;
/// Past the 50 s for which a connection to an origin is kept, and the sweep that then closes it.
const TO_IDLE: Duration = Duration::from_secs(75);
/// The files of the log's streams, which are opened on first use.
const LOG_FILES: usize = 8;
/// Without the pages of the program's file, which the kernel takes and gives back as it likes, and which could hide a leak.
const OWN_MEMORY: &str = "RssAnon";

/// Each `round` differs, so that a reload has something to take.
fn policy(round: u64) -> String {
    let pace = |interval| format!("pace: {{interval: {interval}, concurrency: 8, max_wait: 3s}}");
    format!(
        "sites: [{{match: [a.test], because: Soak {round}, {}}}, {{match: [b.test], because: Soak, {}}}]\n\
         block: [{{file: blocked.txt, reason: Soak}}]\n\
         limits: {{silence: 2s, response_head: 2s, hold: 3s}}\n",
        pace("0s"),
        pace("20ms")
    )
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut numbers = std::env::args().skip(1).filter(|arg| arg != "--bench").map(|arg| arg.parse::<u64>());
    let [seconds, seed] = [600, 1].map(|usual| numbers.next().unwrap_or(Ok(usual)).expect("give SECONDS and SEED"));
    assert!(seconds >= 12, "it takes 12 s to have anything to compare");
    let sites = [Protocol::Http, Protocol::Https, Protocol::Http2].map(script::site);
    let home = Home::embedded(&policy(0));
    // Long enough that a policy which outlives its reload would show.
    home.write("blocked.txt", (0..10_000).map(|number| format!("blocked-{number}.test\n")).collect::<String>());
    let mut gate = home.serve(&[]).await;
    let (started, idle_files, mut problems) = (Instant::now(), gate.open_files(), Vec::new());

    let until = started + Duration::from_secs(seconds);
    let (asked, memory) = tokio::join!(Traffic::new(&gate, &sites, seed).run(until), watch(&gate, started, seconds));
    println!("{} requests in {seconds} s, with seed {seed}", asked.len());

    // The first third is warm-up.
    let [_, middle, last] =
        [0, 1, 2].map(|third| median(&memory[memory.len() * third / 3..memory.len() * (third + 1) / 3]));
    let peak = memory.iter().copied().fold(0.0, f64::max);
    println!("memory: {middle:.1} MiB in the middle third, {last:.1} MiB in the last, {peak:.1} MiB at peak");
    problems.extend((last > middle * 1.05 + 1.0).then(|| "memory grew by more than 5% and 1 MiB".to_owned()));

    problems.extend(settle(&gate, &sites, idle_files).await);
    gate.signal(Signal::TERM);
    let status = gate.exited().await;
    problems.extend((!status.success()).then(|| format!("the proxy ended with {status}")));
    let is_alarming = |line: &&str| line.contains("panicked") || line.contains("error:");
    problems.extend(gate.stderr().lines().filter(is_alarming).map(str::to_owned));

    let (status, found, said) = gate.home.output(&["log", "verify"]);
    println!("log verify: exit status {status}");
    problems.extend((status != 0).then(|| found + &said));
    problems.extend(reckon::reckon(&gate.home, &sites, &asked));

    problems.iter().take(40).for_each(|problem| println!("FAULT {problem}"));
    println!("{} faults", problems.len());
    u8::from(!problems.is_empty()).into()
}

/// Reloads the policy now and then, and returns the proxy's memory at each second.
async fn watch(gate: &Gate, started: Instant, seconds: u64) -> Vec<f64> {
    let mut memory = Vec::new();
    for second in 1..=seconds {
        sleep_until(started + SAMPLE * second as u32).await;
        memory.push(gate.memory(OWN_MEMORY));
        if second % BETWEEN_RELOADS == 0 {
            // Every third is one that has to be turned down.
            gate.reload(&if second % 3 == 0 { format!("nonsense: {second}") } else { policy(second) }).await;
        }
        if second % 30 == 0 {
            let (rss, files, open) = (gate.memory(OWN_MEMORY), gate.open_files(), gate.metric("requests_open").await);
            eprintln!("{second:>5} s {rss:>7.1} MiB {files:>5} files {open:>4} open requests");
        }
    }
    memory
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Waits for the proxy to let go of everything by itself, and says what it has not.
async fn settle(gate: &Gate, sites: &[Site], idle_files: usize) -> Option<String> {
    let since = Instant::now();
    loop {
        let mut held = Vec::new();
        for gauge in ["connections", "requests_waiting", "requests_open"] {
            held.push((gauge, gate.metric(gauge).await as usize));
        }
        held.push((
            "connections to sites",
            sites.iter().map(|site| site.connections() - site.closed_connections()).sum(),
        ));
        let files = gate.open_files();
        held.push(("files", files.saturating_sub(idle_files + LOG_FILES)));
        held.retain(|(_, count)| *count > 0);
        if held.is_empty() {
            println!("idle after {} s, with {files} open files; {idle_files} at the start", since.elapsed().as_secs());
            return None;
        }
        if since.elapsed() > TO_IDLE {
            return Some(format!("still held: {held:?}"));
        }
        sleep(SAMPLE).await;
    }
}
