//! What the dashboard reads back from the audit log.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use indicatif::ProgressBar;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::query::{filter, parameter};
use super::reply::{Denial, Reply};
use super::row::Row;
use crate::audit::Audit;
use crate::audit::read::{Filter, Search, Source};
use crate::disk::unblock;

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
