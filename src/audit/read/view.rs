//! A `query` record as it is read back. A log outlives releases, so codes are plain text, fields that are not
//! known are passed over, and those that are absent are empty.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueryView {
    pub event: String,
    /// When the request ended. It arrived `duration_ms` before, and was sent `wait_ms` after that.
    pub time: Timestamp,
    pub id: String,
    pub instance: String,
    pub client: Option<String>,
    pub client_ip: Option<String>,
    pub initiator: String,
    pub method: String,
    pub url: String,
    pub decision: String,
    pub reason: Option<String>,
    pub evidence: Option<String>,
    pub findings: Vec<FindingView>,
    pub because: Option<String>,
    pub status: Option<u16>,
    pub origin_status: Option<u16>,
    pub source_ip: Option<String>,
    pub user_agent: Option<String>,
    pub client_user_agent: Option<String>,
    pub robots: RobotsView,
    pub wait_ms: u64,
    pub duration_ms: u64,
    pub content_type: Option<String>,
    pub bytes: u64,
    pub complete: bool,
    pub inspected: String,
    pub personal_data: Vec<String>,
    pub paid: Option<String>,
    pub mode: String,
    pub purposes: Vec<String>,
    pub policy: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FindingView {
    pub reason: String,
    pub signal: Option<String>,
    pub evidence: String,
    pub action: String,
    pub advisory: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RobotsView {
    pub read: bool,
    pub followed: Option<bool>,
    pub rule: Option<String>,
    pub rules_hash: Option<String>,
    pub crawl_delay: Option<f64>,
}
