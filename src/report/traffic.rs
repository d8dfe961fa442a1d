//! What each host saw: gaps, concurrency and a timeline.
//!
//! The log is in the order in which requests ended, and these need the order in which they were sent.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use super::Host;
use super::gather::Request;
use super::practice::{Broken, Practice};
use crate::text::excerpt;

/// Further hosts count in the totals only.
pub const MOST_HOSTS: usize = 10_000;

/// A request is put in its place unless more than this many were logged while it was open.
const REORDERED: usize = 250_000;

#[derive(Default)]
pub struct Traffic {
    index: HashMap<Box<str>, usize>,
    hosts: Vec<Tracked>,
    unordered: BinaryHeap<Reverse<Flight>>,
    /// Requests for hosts past the limit.
    pub left_out: u64,
}

/// In Unix milliseconds, as all times here are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flight {
    sent: i64,
    ended: i64,
    host: usize,
    is_page: bool,
}

#[derive(Default)]
struct Tracked {
    host: Host,
    last_sent: Option<i64>,
    last_page: Option<i64>,
    /// Their number and their sum.
    gaps: (u64, u64),
    /// When each of the open requests will end.
    open: BinaryHeap<Reverse<i64>>,
    in_this_minute: u64,
}

impl Traffic {
    pub fn add(&mut self, request: &Request, broken: Broken) {
        let violates = broken.contains(&true);
        let Some(index) = self.index_of(request.host) else { return self.left_out += 1 };
        let (host, query) = (&mut self.hosts[index].host, request.query);
        host.violations += u64::from(violates);
        host.stopped += u64::from(request.was_stopped());
        let asked = query.robots.crawl_delay.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        host.crawl_delay_ms = host.crawl_delay_ms.max(asked.and_then(|asked| asked.as_millis().try_into().ok()));
        let Some(sent) = request.sent else { return };
        host.sent += 1;
        let bar = host.timeline.at(sent);
        (bar.sent, bar.violations) = (bar.sent + 1, bar.violations + u32::from(violates));
        bar.too_fast += u32::from(broken[Practice::Pace as usize]);

        self.unordered.push(Reverse(Flight { sent, ended: request.ended, host: index, is_page: request.is_page }));
        if self.unordered.len() > REORDERED {
            self.land();
        }
    }

    /// Counts as a violation a request that was added as none.
    pub fn reconsider(&mut self, host: &str, sent: i64) {
        if let Some(index) = self.index.get(host) {
            let host = &mut self.hosts[*index].host;
            host.violations += 1;
            host.timeline.at(sent).violations += 1;
        }
    }

    pub fn finish(mut self) -> Vec<Host> {
        while !self.unordered.is_empty() {
            self.land();
        }
        let finished = |Tracked { host, gaps: (count, sum), .. }| Host { mean_gap_ms: sum.checked_div(count), ..host };
        let mut hosts: Vec<_> = self.hosts.into_iter().map(finished).collect();
        hosts.sort_by_key(|host| Reverse((host.violations, host.sent)));
        hosts
    }

    fn index_of(&mut self, host: &str) -> Option<usize> {
        self.index.get(host).copied().or_else(|| {
            let index = Some(self.hosts.len()).filter(|count| *count < MOST_HOSTS)?;
            self.index.insert(host.into(), index);
            let host = Host { host: excerpt(host), ..Host::default() };
            self.hosts.push(Tracked { host, ..Tracked::default() });
            Some(index)
        })
    }

    fn land(&mut self) {
        if let Some(Reverse(flight)) = self.unordered.pop() {
            self.hosts[flight.host].take(flight);
        }
    }
}

impl Tracked {
    fn take(&mut self, flight: Flight) {
        let (Flight { sent, ended, is_page, .. }, host) = (flight, &mut self.host);
        if self.last_sent > Some(sent) {
            return;
        }
        let same_minute = self.last_sent.replace(sent).is_some_and(|last| last / 60_000 == sent / 60_000);
        self.in_this_minute = if same_minute { self.in_this_minute + 1 } else { 1 };
        host.busiest_minute = host.busiest_minute.max(self.in_this_minute);

        // The log rounds down, so a request may seem to leave a millisecond before the last one was over.
        while self.open.peek().is_some_and(|Reverse(ends)| *ends <= sent.saturating_add(1)) {
            self.open.pop();
        }
        self.open.push(Reverse(ended));
        host.peak_concurrency = host.peak_concurrency.max(self.open.len());

        if is_page && let Some(last) = self.last_page.replace(sent) {
            let gap = sent.abs_diff(last);
            host.shortest_gap_ms = Some(host.shortest_gap_ms.map_or(gap, |shortest| shortest.min(gap)));
            self.gaps = (self.gaps.0 + 1, self.gaps.1 + gap);
        }
    }
}
