//! When each host was last asked, in microseconds since the Unix epoch.

use std::time::Duration;

use rusqlite::OptionalExtension;

use super::Db;
use crate::policy::pace::{History, Moment};

impl Db {
    pub fn pace(&self, host: &str) -> rusqlite::Result<History> {
        let mut query =
            self.0.prepare_cached("SELECT last_request, last_page, paused_until FROM pace WHERE host = ?")?;
        let history = query.query_row([host], |row| {
            let moment = |column| row.get(column).map(|micros: Option<i64>| micros.map(from_micros));
            Ok(History { last_request: moment(0)?, last_page: moment(1)?, paused_until: moment(2)? })
        });
        Ok(history.optional()?.unwrap_or_default())
    }

    pub fn save_pace(&self, host: &str, history: History) -> rusqlite::Result<()> {
        let History { last_request, last_page, paused_until } = history;
        let row = (host, last_request.map(micros), last_page.map(micros), paused_until.map(micros));
        self.0.prepare_cached("REPLACE INTO pace VALUES (?, ?, ?, ?)")?.execute(row).map(drop)
    }
}

fn micros(moment: Moment) -> i64 {
    moment.as_micros().try_into().unwrap_or(i64::MAX)
}

fn from_micros(micros: i64) -> Moment {
    Duration::from_micros(micros.try_into().unwrap_or_default())
}
