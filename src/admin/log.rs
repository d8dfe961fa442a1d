//! What the dashboard reads back from the audit log.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use indicatif::ProgressBar;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::reply::{Denial, Reply};
use super::row::Row;
use super::{parameter, parameters};
use crate::audit::Audit;
use crate::audit::events::Decision;
use crate::audit::read::{Filter, Search, Source, code};
use crate::config::{Scalar, Site};
use crate::disk::unblock;
use crate::policy::Reason;
use crate::text::excerpt;

const PAGE: usize = 100;
/// A long search keeps a core busy, and the scrapers need the others.
const MOST_READERS: usize = 2;
/// A host that is still being crawled has its Crawl-delay logged afresh with each copy of its robots.txt.
const REVIEWED_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct Log {
    audit: Arc<Audit>,
    readers: Arc<Semaphore>,
}

/// A `crawl-delay` line.
#[derive(Serialize, Deserialize)]
struct Delay {
    domain: String,
    time: Timestamp,
    requested_delay: f64,
    applied_delay: f64,
    review: bool,
}

impl Log {
    pub fn new(audit: Arc<Audit>) -> Self {
        Self { audit, readers: Semaphore::new(MOST_READERS).into() }
    }

    pub fn source(&self) -> Source {
        Source::Folder(self.audit.folder().to_owned())
    }

    /// The latest queries that match, the newest first.
    pub async fn search(&self, query: &str) -> Result<Reply, Denial> {
        self.read("queries", filter(query)?, |mut search| {
            let lines = search.latest(PAGE + 1)?;
            let page = lines.iter().rev().take(PAGE);
            let rows: Vec<_> = page.clone().filter_map(|line| line.query().ok().map(Row::from)).collect();
            let damaged = search.damaged() + (page.len() - rows.len()) as u64;
            Reply::json(&json!({"rows": rows, "more": lines.len() > PAGE, "damaged": damaged}))
        })
        .await
    }

    /// One query's line, and the robots.txt that it cites.
    pub async fn record(&self, query: &str) -> Result<Reply, Denial> {
        let id = parameter(query, "id").ok_or_else(|| Denial::bad_request("give an id"))?;
        let audit = self.audit.clone();
        self.read("queries", filter(query)?, move |mut search| {
            let line = search
                .next()
                .ok_or_else(|| Denial::new(StatusCode::NOT_FOUND, format!("this log has no query {id}")))??;
            let query = line.query()?;
            let robots = query.robots.rules_hash.as_ref().and_then(|hash| audit.text(hash));
            let robots = robots.as_deref().map(String::from_utf8_lossy);
            Reply::json(&json!({"row": Row::from(query), "line": line.text, "robots_txt": robots}))
        })
        .await
    }

    /// The hosts whose last Crawl-delay was flagged, the longest first.
    pub async fn reviews(&self) -> Result<Reply, Denial> {
        let since = Some(Timestamp::now().checked_sub(REVIEWED_FOR)?);
        let filter = Filter { since, events: vec!["crawl-delay".to_owned()], ..Filter::default() };
        self.read("overrides", filter, |search| {
            let mut flagged = HashMap::new();
            for line in search {
                match serde_json::from_str::<Delay>(&line?.text) {
                    Ok(delay) if delay.review => drop(flagged.insert(delay.domain.clone(), delay)),
                    Ok(delay) => drop(flagged.remove(&delay.domain)),
                    Err(_) => {}
                }
            }
            let mut rows: Vec<_> = flagged.into_values().collect();
            rows.sort_by_key(|delay| Reverse((delay.requested_delay as u64, delay.time)));
            let more = rows.drain(PAGE.min(rows.len())..).count();
            Reply::json(&json!({"rows": rows, "more": more}))
        })
        .await
    }

    async fn read(
        &self,
        stream: &'static str,
        filter: Filter,
        work: impl FnOnce(Search) -> Result<Reply, Denial> + Send + 'static,
    ) -> Result<Reply, Denial> {
        let (turn, source) = (self.readers.clone().acquire_owned().await?, self.source());
        // If the browser leaves, this future is dropped but the thread is not. It is told, and keeps the turn till it ends.
        let left = CancellationToken::new();
        let _tell = left.clone().drop_guard();
        unblock(move || {
            let _turn = turn;
            work(source.search(stream, filter, ProgressBar::hidden())?.until(move || left.is_cancelled()))
        })
        .await
    }
}

/// A condition that is misspelt is an error, since finding nothing would look like an answer.
fn filter(query: &str) -> Result<Filter, Denial> {
    let mut filter = Filter { events: vec!["query".to_owned()], ..Filter::default() };
    for (name, value) in parameters(query) {
        narrow(&mut filter, &name, &value)
            .map_err(|problem| Denial::bad_request(format!("{} {}: {problem}", excerpt(&name), excerpt(&value))))?;
    }
    if filter.since.zip(filter.until).is_some_and(|(since, until)| until <= since) {
        return Err(Denial::bad_request("the period ends before it starts"));
    }
    Ok(filter)
}

fn narrow(filter: &mut Filter, name: &str, value: &str) -> Result<(), String> {
    match name {
        "since" => filter.since = Some(time(value)?),
        "until" => filter.until = Some(time(value)?),
        "host" => filter.hosts.push(Site::parse(value)?.0),
        "url" => filter.url = Some(value.to_owned()),
        "client" => filter.clients.push(value.to_owned()),
        "decision" => filter.decisions.push(code::<Decision>(value).map_err(|error| error.to_string())?),
        "reason" => filter.reasons.push(code::<Reason>(value).map_err(|error| error.to_string())?),
        "id" => filter.id = Some(value.parse().map_err(|_| "write the whole Politegate-Id of a response")?),
        _ => return Err("there is no such condition".to_owned()),
    }
    Ok(())
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    text.parse().or_else(in_utc).map_err(|_| "write a time such as 2027-01-05T14:30")
}
