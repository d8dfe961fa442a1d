//! A query as far as a list shows it, whether it has just ended or is read back from the log.

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::events::{Initiator, Record};
use crate::audit::read::QueryView;

/// In characters. The record has the rest.
const LONGEST_URL: usize = 500;

#[derive(Serialize)]
pub struct Row {
    id: String,
    time: Timestamp,
    initiator: String,
    client: Option<String>,
    method: String,
    url: String,
    decision: String,
    reason: Option<String>,
    /// What would have stopped the request, had it been enforced.
    recorded: Option<String>,
    status: Option<u16>,
    wait_ms: u64,
    bytes: u64,
    paid: Option<String>,
}

impl Row {
    pub fn new(record: &Record, time: Timestamp) -> Self {
        Self {
            id: record.id.to_string(),
            time,
            initiator: if record.initiator == Initiator::Proxy { "proxy" } else { "client" }.to_owned(),
            client: record.client.as_deref().map(str::to_owned),
            method: record.method.clone(),
            url: shortened(&record.url),
            decision: record.decision.to_string(),
            reason: record.reason.map(|reason| reason.to_string()),
            recorded: record.findings.recorded().next().map(|finding| finding.reason.to_string()),
            status: record.status,
            wait_ms: record.wait_ms,
            bytes: record.bytes,
            paid: record.paid.as_ref().map(ToString::to_string),
        }
    }
}

impl From<QueryView> for Row {
    fn from(query: QueryView) -> Self {
        let QueryView { id, time, initiator, client, method, decision, reason, status, wait_ms, bytes, paid, .. } =
            query;
        let recorded = query.findings.into_iter().find(|found| found.action == "record").map(|found| found.reason);
        let url = shortened(&query.url);
        Self { id, time, initiator, client, method, url, decision, reason, recorded, status, wait_ms, bytes, paid }
    }
}

fn shortened(url: &str) -> String {
    url.char_indices().nth(LONGEST_URL).map_or_else(|| url.to_owned(), |(end, _)| format!("{}…", &url[..end]))
}
