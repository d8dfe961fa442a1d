//! One row for each host: what is counted of it, its pace, and its cool-down.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::recent::Counts;
use crate::policy::cool_down::Running;
use crate::policy::pace::Status;

const MOST_ROWS: usize = 100;

#[derive(Serialize)]
pub struct Hosts {
    rows: Vec<Row>,
    /// How many rows there would be without a limit.
    matching: usize,
    /// Over all hosts.
    waiting: usize,
    open: u32,
}

#[derive(Default, Serialize)]
struct Row {
    host: String,
    #[serde(flatten)]
    counts: Counts,
    /// Absent once the pacer has let an idle host go.
    pace: Option<Pace>,
    cool_down: Option<Running>,
}

#[derive(Serialize)]
struct Pace {
    /// The host, domain or address that the pace is kept for.
    key: String,
    #[serde(flatten)]
    status: Status,
}

impl Hosts {
    /// The hosts whose name contains `text`: first those that are held back, then the busiest. `key_of` names a
    /// host's pace.
    pub fn new(
        counts: Vec<(String, Counts)>,
        paces: &HashMap<String, Status>,
        cool_downs: Vec<(String, Running)>,
        key_of: impl Fn(&str) -> Option<String>,
        text: &str,
    ) -> Self {
        let mut rows: BTreeMap<_, _> =
            counts.into_iter().map(|(host, counts)| (host, Row { counts, ..Row::default() })).collect();
        for (host, running) in cool_downs {
            rows.entry(host).or_default().cool_down = Some(running);
        }
        let mut unshown: HashMap<_, _> = paces.iter().collect();
        for (host, row) in &mut rows {
            row.pace = key_of(host).and_then(|key| {
                unshown.remove(&key);
                Some(Pace { status: *paces.get(&key)?, key })
            });
        }
        for (key, &status) in unshown {
            rows.entry(key.clone()).or_default().pace.get_or_insert(Pace { key: key.clone(), status });
        }

        let mut rows: Vec<_> =
            rows.into_iter().filter(|(host, _)| host.contains(text)).map(|(host, row)| Row { host, ..row }).collect();
        rows.sort_by_key(|Row { counts, pace, cool_down, .. }| {
            let pace = pace.as_ref().map(|pace| pace.status);
            let held_back = cool_down.is_some() || pace.is_some_and(|pace| pace.is_held_back());
            Reverse((held_back, pace.is_some(), counts.requests))
        });
        let matching = rows.len();
        rows.truncate(MOST_ROWS);
        let (waiting, open) = paces.values().fold((0, 0), |sum, pace| (sum.0 + pace.waiting, sum.1 + pace.open));
        Self { rows, matching, waiting, open }
    }
}
