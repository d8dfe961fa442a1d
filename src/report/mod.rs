//! What a stretch of the log says about a tool, practice by practice, for a terminal, a program or a printer.
//!
//! [`Gatherer`] takes the records one at a time, in bounded memory. The JSON is this file's types as they are, so
//! their field names are a public interface.

mod chart;
mod gather;
mod html;
mod identities;
mod practice;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;
mod traffic;
mod words;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

pub use self::gather::Gatherer;
use self::practice::{Kind, Practice};
use self::timeline::Timeline;
use crate::price::Money;

#[derive(Serialize)]
pub struct Report {
    v: u8,
    pub verdict: Verdict,
    generated: Timestamp,
    subject: Subject,
    /// When the first request came, and the last.
    period: Option<[Timestamp; 2]>,
    #[serde(flatten)]
    totals: Totals,
    /// By the proxy, in each currency.
    paid: Vec<Money>,
    purposes: BTreeSet<String>,
    /// Their hashes.
    policies: BTreeSet<String>,
    user_agents: Vec<UserAgent>,
    sections: Vec<Section>,
    /// Those with the most violations first, and then the busiest.
    hosts: Vec<Host>,
    /// What this report cannot tell.
    limits: Vec<String>,
}

/// What a report is about.
#[derive(Default, Serialize)]
pub struct Subject {
    /// Present for an audit.
    pub run: Option<Run>,
    /// The flags that select the same records again.
    pub selection: String,
    /// Whether they may leave out some of a client's requests to a host.
    #[serde(skip)]
    pub is_excerpt: bool,
}

#[derive(Serialize)]
pub struct Run {
    pub command: String,
    pub exit_status: u8,
    pub isolated: bool,
}

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Pass,
    /// No violation was found, but not everything could be judged.
    Incomplete,
    NothingSeen,
    Fail,
}

/// Each counts requests.
#[derive(Default, Serialize)]
struct Totals {
    /// The clients' own.
    requests: u64,
    observed: u64,
    /// That left for a site.
    sent: u64,
    /// With at least one violation.
    violations: u64,
    /// Refused or withheld.
    stopped: u64,
    unread_tunnels: u64,
    /// Sent, but with no `query` record to judge.
    unconcluded: u64,
    failed_handshakes: u64,
    /// For site files. They are in no other figure.
    proxy_requests: u64,
}

#[derive(Serialize)]
struct UserAgent {
    user_agent: String,
    requests: u64,
}

#[derive(Serialize)]
struct Section {
    practice: Practice,
    verdict: Verdict,
    /// Requests that broke this practice in at least one way.
    violations: u64,
    /// What was measured, in a sentence or two.
    summary: String,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    kind: Kind,
    reason: String,
    description: String,
    requests: u64,
    examples: Vec<Example>,
}

#[derive(Clone, Serialize)]
struct Example {
    id: String,
    time: Timestamp,
    method: String,
    url: String,
    evidence: String,
    /// The policy's grounds for letting it pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    because: Option<String>,
}

/// What one host saw of the clients together.
#[derive(Default, Serialize)]
struct Host {
    host: String,
    sent: u64,
    violations: u64,
    stopped: u64,
    /// The longest that its robots.txt asked for.
    crawl_delay_ms: Option<u64>,
    shortest_gap_ms: Option<u64>,
    mean_gap_ms: Option<u64>,
    peak_concurrency: usize,
    /// The most that it was sent in one minute of the clock.
    busiest_minute: u64,
    timeline: Timeline,
}

impl Verdict {
    pub fn passes(self) -> bool {
        self <= Self::Incomplete
    }
}
