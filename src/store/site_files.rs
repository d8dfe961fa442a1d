//! What is known of each site file. Its text lies with the audit log, under its hash.

use jiff::Timestamp;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use super::{Db, UNDER_HOST, to_json};
use crate::target::{Host, Target};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteFileRecord {
    /// When the site was last asked.
    pub checked: Timestamp,
    /// The last good answer.
    pub copy: Option<Copy>,
    /// Why the last try gave none.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copy {
    /// When the site last vouched for it.
    pub fetched: Timestamp,
    /// Where it came from, after redirects.
    pub url: String,
    pub status: u16,
    /// Absent when the site has no such file.
    pub hash: Option<String>,
    pub etag: Option<String>,
    pub last_modified: Option<String>,
    pub content_type: Option<String>,
}

impl Db {
    /// A record that cannot be read counts as none, since the site can be asked again.
    pub fn site_file(&self, url: &Target) -> rusqlite::Result<Option<SiteFileRecord>> {
        let mut query = self.0.prepare_cached("SELECT record FROM site_files WHERE url = ?")?;
        let json: Option<String> = query.query_row([url.to_string()], |row| row.get(0)).optional()?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    pub fn save_site_file(&self, url: &Target, record: &SiteFileRecord) -> rusqlite::Result<()> {
        let row = (url.to_string(), url.host().as_str(), to_json(record)?);
        self.0.prepare_cached("REPLACE INTO site_files VALUES (?, ?, ?)")?.execute(row).map(drop)
    }

    /// Drops the files of `host` and its subdomains, and counts them.
    pub fn forget_site_files(&self, host: &Host) -> rusqlite::Result<usize> {
        self.0.execute(&format!("DELETE FROM site_files WHERE {UNDER_HOST}"), [host.as_str()])
    }
}
