//! Each host's pace, with its moments on the system's clock.

use rusqlite::types::Type;
use rusqlite::{Error, OptionalExtension};

use super::Db;
use crate::policy::pace::State;

impl Db {
    /// `key` is a host, a domain or an address.
    pub fn pace(&self, key: &str) -> rusqlite::Result<Option<State>> {
        let mut query = self.0.prepare_cached("SELECT state FROM pace WHERE key = ?")?;
        let json: Option<String> = query.query_row([key], |row| row.get(0)).optional()?;
        let state = json.map(|json| serde_json::from_str(&json)).transpose();
        state.map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))
    }

    pub fn save_pace(&self, key: &str, state: &State) -> rusqlite::Result<()> {
        let json = serde_json::to_string(state).map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
        self.0.prepare_cached("REPLACE INTO pace VALUES (?, ?)")?.execute([key, &json]).map(drop)
    }

    /// The address whose pace `host` shares.
    pub fn paced_address(&self, host: &str) -> rusqlite::Result<Option<String>> {
        let mut query = self.0.prepare_cached("SELECT address FROM paced_addresses WHERE host = ?")?;
        query.query_row([host], |row| row.get(0)).optional()
    }

    pub fn save_paced_address(&self, host: &str, address: &str) -> rusqlite::Result<()> {
        self.0.prepare_cached("REPLACE INTO paced_addresses VALUES (?, ?)")?.execute([host, address]).map(drop)
    }
}
