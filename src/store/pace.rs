//! Each host's pace, with its moments on the system's clock.

use rusqlite::types::Type;
use rusqlite::{Error, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{Db, to_json};
use crate::clock::Stamp;
use crate::policy::pace::State;

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    state: State,
    saved: Option<Stamp>,
}

impl Db {
    /// `key` is a host, a domain or an address. If the clock has been set since the save, the moments move with it.
    pub fn pace(&self, key: &str, now: Stamp) -> rusqlite::Result<Option<State>> {
        let mut query = self.0.prepare_cached("SELECT state FROM pace WHERE key = ?")?;
        let Some(json) = query.query_row([key], |row| row.get::<_, String>(0)).optional()? else { return Ok(None) };
        let Stored { state, saved } = serde_json::from_str(&json)
            .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))?;
        let Some(saved) = saved else { return Ok(Some(state)) };
        let state = state.on_clock(saved.wall.saturating_add(now.since(saved)), now.wall);
        if saved.boot != now.boot && saved.wall > now.wall {
            // Or each gap would start again whenever it is read, until the clock had caught up.
            self.save_pace(key, &state, now)?;
        }
        Ok(Some(state))
    }

    pub fn save_pace(&self, key: &str, state: &State, now: Stamp) -> rusqlite::Result<()> {
        let json = to_json(&Stored { state: *state, saved: Some(now) })?;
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::Store;

    const SAVED: u64 = 1_800_000_000;
    const YEAR: u64 = 365 * 86_400;

    fn stamp(wall: u64, boot: u64, uptime: u64) -> Stamp {
        Stamp { wall: Duration::from_secs(wall), boot, uptime: Duration::from_secs(uptime) }
    }

    fn paused() -> String {
        serde_json::json!({"retry_at": Duration::from_secs(SAVED + 600)}).to_string()
    }

    fn seconds_left(db: &Db, now: Stamp) -> u64 {
        let state = db.pace("a.test", now).unwrap().unwrap();
        (0..1000).take_while(|later| state.is_paused_at(now.wall + Duration::from_secs(*later))).count() as u64
    }

    #[test]
    fn setting_the_clock_neither_ends_a_stored_pause_nor_stretches_it() {
        for (readings, left) in [
            (&[stamp(SAVED + 100, 1, 150)][..], 500),
            (&[stamp(SAVED + YEAR, 1, 150)], 500),
            (&[stamp(SAVED - YEAR, 1, 150)], 500),
            // After the machine has restarted there is only the clock to go by.
            (&[stamp(SAVED + 100, 2, 7)], 500),
            (&[stamp(SAVED - YEAR, 2, 7)], 600),
            (&[stamp(SAVED - YEAR, 2, 7), stamp(SAVED - YEAR + 200, 2, 207)], 400),
        ] {
            let store = Store::open(":memory:".as_ref()).unwrap();
            let db = store.lock();
            db.save_pace("a.test", &serde_json::from_str(&paused()).unwrap(), stamp(SAVED, 1, 50)).unwrap();
            let read: Vec<_> = readings.iter().map(|now| seconds_left(&db, *now)).collect();
            assert_eq!(read.last(), Some(&left), "{readings:?}");
        }
    }

    #[test]
    fn a_pace_that_was_stored_without_a_stamp_goes_by_the_clock() {
        let store = Store::open(":memory:".as_ref()).unwrap();
        store.lock().0.execute("INSERT INTO pace VALUES ('a.test', ?)", [paused()]).unwrap();
        assert_eq!(seconds_left(&store.lock(), stamp(SAVED + 100, 1, 150)), 500);
    }
}
