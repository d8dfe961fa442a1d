//! What the proxy has done lately, in bounded memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};

use hashlink::{LinkedHashMap, LruCache};
use indicatif::ProgressBar;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::row::Row;
use super::timeline::{Chart, Outcome, Timeline};
use crate::audit::Witness;
use crate::audit::events::{Decision, Initiator, Record};
use crate::audit::read::{Filter, Source, host_of};
use crate::policy::{Findings, Reason};
use crate::target::Host;

const MOST_QUERIES: usize = 50;
const MOST_HOSTS: usize = 1000;

pub struct Recent {
    started: Timestamp,
    /// The newest first.
    queries: Mutex<VecDeque<(Arc<Record>, Timestamp)>>,
    /// By the host as the record spells it.
    hosts: Mutex<LruCache<String, (Host, Counts)>>,
    timeline: Mutex<Timeline>,
    catch_up: Once,
    caught_up: AtomicBool,
}

/// Of the scrapers' requests for one host.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub requests: u64,
    /// Refused, withheld or failed.
    pub stopped: u64,
}

#[derive(Serialize)]
pub struct History {
    #[serde(flatten)]
    chart: Chart,
    catching_up: bool,
}

/// What the timeline needs of a line in the log.
#[derive(Deserialize)]
struct Past<'a> {
    initiator: &'a str,
    decision: Decision,
    reason: Option<Reason>,
    findings: Findings,
}

impl Counts {
    fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.stopped += more.stopped;
    }
}

impl Recent {
    pub fn new() -> Self {
        Self {
            started: Timestamp::now(),
            queries: Mutex::default(),
            hosts: Mutex::new(LruCache::new(MOST_HOSTS)),
            timeline: Mutex::default(),
            catch_up: Once::new(),
            caught_up: AtomicBool::new(false),
        }
    }

    pub fn queries(&self) -> Vec<Row> {
        self.queries.lock().iter().map(|(record, time)| Row::new(record, *time)).collect()
    }

    /// Without their `www.`.
    pub fn hosts(&self) -> Vec<(String, Counts)> {
        let mut all = LinkedHashMap::<String, Counts>::new();
        for (_, (host, counts)) in self.hosts.lock().iter() {
            all.entry(host.without_www().to_owned()).or_insert_with(Counts::default).add(*counts);
        }
        all.into_iter().collect()
    }

    /// The day before this process started is read from `log`, but not until somebody looks.
    pub fn history(self: &Arc<Self>, span: usize, log: Source) -> History {
        self.catch_up.call_once(|| {
            let recent = self.clone();
            std::thread::spawn(move || {
                if let Err(error) = recent.read_back(&log) {
                    tracing::warn!("the dashboard's chart lacks queries from before this start: {error:#}");
                }
                recent.caught_up.store(true, Relaxed);
            });
        });
        let catching_up = !self.caught_up.load(Relaxed);
        History { chart: self.timeline.lock().chart(span, Timestamp::now()), catching_up }
    }

    fn read_back(&self, log: &Source) -> anyhow::Result<()> {
        let (since, until) = (Some(Timestamp::now().checked_sub(SignedDuration::from_hours(24))?), Some(self.started));
        let filter = Filter { since, until, events: vec!["query".to_owned()], ..Filter::default() };
        for line in log.search("queries", filter, ProgressBar::hidden())? {
            let line = line?;
            if let Ok(Past { initiator: "client", decision, reason, findings }) = serde_json::from_str(&line.text) {
                self.timeline.lock().count(line.time, Outcome::of(decision, reason, &findings));
            }
        }
        Ok(())
    }
}

impl Witness for Recent {
    fn saw(&self, record: &Arc<Record>) {
        let (now, mut queries) = (Timestamp::now(), self.queries.lock());
        queries.truncate(MOST_QUERIES - 1);
        queries.push_front((record.clone(), now));
        drop(queries);
        if record.initiator == Initiator::Proxy {
            return;
        }
        self.timeline.lock().count(now, Outcome::of(record.decision, record.reason, &record.findings));
        let one = Counts { requests: 1, stopped: u64::from(record.decision != Decision::Allow) };
        let (written, mut hosts) = (host_of(&record.url), self.hosts.lock());
        if let Some((_, counts)) = hosts.get_mut(written) {
            counts.add(one);
        } else if let Ok(host) = written.parse() {
            hosts.insert(written.to_owned(), (host, one));
        }
    }
}
