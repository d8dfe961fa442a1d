//! Why URLs were withheld, and which hosts are being left alone. Hosts are without their `www.`.

use jiff::Timestamp;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use super::{Db, UNDER_HOST, to_json};
use crate::policy::cool_down::CoolDown;
use crate::policy::mark::Mark;
use crate::target::{Host, Target};
use crate::text::sha256;

/// What a URL showed to the crawler called `token`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub host: String,
    url: String,
    token: String,
    seen: Timestamp,
    marks: Vec<Mark>,
}

impl Verdict {
    pub fn new(url: &Target, token: &str, seen: Timestamp, marks: Vec<Mark>) -> Self {
        Self { host: url.host().without_www().to_owned(), url: digest(url), token: token.to_owned(), seen, marks }
    }
}

impl Db {
    /// What `url` showed to the crawler called `token`, and when.
    pub fn verdict(&self, url: &Target, token: &str) -> rusqlite::Result<Option<(Timestamp, Vec<Mark>)>> {
        let mut query =
            self.0.prepare_cached("SELECT seen, marks FROM verdicts WHERE (host, url, token) = (?, ?, ?)")?;
        let key = (url.host().without_www(), digest(url), token);
        let row: Option<(i64, String)> = query.query_row(key, |row| row.try_into()).optional()?;
        Ok(row.and_then(|(seen, marks)| Timestamp::from_millisecond(seen).ok().zip(serde_json::from_str(&marks).ok())))
    }

    pub fn save_verdict(&self, Verdict { host, url, token, seen, marks }: &Verdict) -> rusqlite::Result<()> {
        let row = (host, url, token, seen.as_millisecond(), to_json(marks)?);
        self.0.prepare_cached("REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?)")?.execute(row).map(drop)
    }

    pub fn has_verdicts(&self, host: &str) -> rusqlite::Result<bool> {
        self.0.prepare_cached("SELECT 1 FROM verdicts WHERE host = ?")?.exists([host])
    }

    pub fn drop_verdicts_before(&self, time: Timestamp) -> rusqlite::Result<()> {
        self.0.execute("DELETE FROM verdicts WHERE seen < ?", [time.as_millisecond()]).map(drop)
    }

    pub fn cool_down(&self, host: &str) -> rusqlite::Result<Option<CoolDown>> {
        let mut query = self.0.prepare_cached("SELECT record FROM cool_downs WHERE host = ?")?;
        let json: Option<String> = query.query_row([host], |row| row.get(0)).optional()?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Also those that have ended.
    pub fn cool_downs(&self) -> rusqlite::Result<Vec<(String, CoolDown)>> {
        let mut query = self.0.prepare_cached("SELECT host, record FROM cool_downs")?;
        let rows: Vec<(String, String)> = query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        Ok(rows.into_iter().filter_map(|(host, json)| Some((host, serde_json::from_str(&json).ok()?))).collect())
    }

    pub fn save_cool_down(&self, host: &str, cool_down: &CoolDown) -> rusqlite::Result<()> {
        self.0.execute("REPLACE INTO cool_downs VALUES (?, ?)", (host, to_json(cool_down)?)).map(drop)
    }

    /// Drops the verdicts and cool-downs of `host` and its subdomains, and counts them.
    pub fn forget_verdicts(&self, host: &Host) -> rusqlite::Result<usize> {
        let forget = |table| self.0.execute(&format!("DELETE FROM {table} WHERE {UNDER_HOST}"), [host.without_www()]);
        Ok(forget("verdicts")? + forget("cool_downs")?)
    }
}

/// A URL may hold a secret, and only has to be recognised.
fn digest(url: &Target) -> String {
    sha256(url.to_string().as_bytes())
}
