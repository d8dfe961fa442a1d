//! `state.db`: what has to outlive a restart, apart from the audit log.

mod archived;
mod blocks;
mod clerk;
mod damage;
mod hosting;
pub mod fleet;
mod pace;
mod payments;
mod scope;
mod site_files;
mod verdicts;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

pub use self::blocks::Blocked;
use self::clerk::Clerk;
use self::damage::Health;
pub use self::damage::explain;
use self::fleet::Fleet;
pub use self::payments::{Entry, Purchases};
pub use self::site_files::{Copy, SiteFileRecord};
pub use self::verdicts::Verdict;
use crate::policy::{Reason, Refusal};
use crate::target::Host;

/// `PRAGMA user_version` counts how many of these have run. A released step is never edited.
const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE site_files (url TEXT PRIMARY KEY, host TEXT NOT NULL, record TEXT NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE pace (
        host TEXT PRIMARY KEY, last_request INTEGER, last_page INTEGER, paused_until INTEGER
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE blocks (
        domain TEXT, path TEXT, reason TEXT, blocked_by TEXT, PRIMARY KEY (domain, path, reason, blocked_by)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE verdicts (
        host TEXT, url TEXT, token TEXT, seen INTEGER NOT NULL, marks TEXT NOT NULL, PRIMARY KEY (host, url, token)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE cool_downs (host TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID;
",
    "
    DROP TABLE pace;
    CREATE TABLE pace (key TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE paced_addresses (host TEXT PRIMARY KEY, address TEXT NOT NULL) STRICT, WITHOUT ROWID;
",
    payments::TABLES,
    hosting::TABLE,
    "
    CREATE TABLE linked (url BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;
    CREATE TABLE delivered (url BLOB PRIMARY KEY, time INTEGER NOT NULL, harvest TEXT) STRICT, WITHOUT ROWID;
",
    archived::TABLE,
    "
    CREATE INDEX payments_of_request ON payments (id);
    INSERT INTO settings SELECT 'ledger.inherited', '' WHERE EXISTS (SELECT 1 FROM settings);
",
];

#[derive(Clone)]
pub struct Store {
    db: Arc<Mutex<Db>>,
    clerk: Clerk,
    fleet: Option<Arc<Fleet>>,
    health: Arc<Health>,
}

/// The open database. Its methods block, so async code reaches them through [`Store::call`].
pub struct Db(Connection);

impl Store {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let mut connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
            migrate(&mut connection, MIGRATIONS)?;
            damage::check_table(&connection, "settings")?;
            let health = Health::of(connection.path().filter(|path| !path.is_empty())).into();
            anyhow::Ok(Self { db: Arc::new(Mutex::new(Db(connection))), clerk: Clerk::default(), fleet: None, health })
        };
        open().map_err(explain).with_context(|| format!("cannot use {}", path.display()))
    }

    /// For start-up, when there is nothing else to get on with.
    pub fn lock(&self) -> parking_lot::MutexGuard<'_, Db> {
        self.db.lock()
    }

    /// Present with `--redis`.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.fleet.as_ref()
    }

    /// Fails if what is written now would not be found after a restart. Blocks.
    pub fn check_files(&self) -> rusqlite::Result<()> {
        self.health.check_files()
    }

    /// A file of the state directory, unless the store is in memory.
    pub fn beside(&self, name: &str) -> Option<PathBuf> {
        Some(self.health.path()?.with_file_name(name))
    }

    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let store = self.clone();
        self.clerk.run(move || store.health.guard(|| work(&mut store.lock()))).await.map_err(|cause| {
            let refusal = Refusal::new(Reason::StoreUnavailable, format!("state.db cannot be used: {cause}"));
            refusal.setting("--state").retry_after(Duration::from_secs(5))
        })
    }
}

impl Db {
    pub fn setting(&self, key: &str) -> rusqlite::Result<Option<String>> {
        self.0.query_row("SELECT value FROM settings WHERE key = ?", [key], |row| row.get(0)).optional()
    }

    pub fn set_setting(&self, key: &str, value: &str) -> rusqlite::Result<()> {
        self.0.execute("REPLACE INTO settings VALUES (?, ?)", [key, value]).map(drop)
    }
}

/// How much was dropped.
#[derive(Serialize, Deserialize)]
pub struct Forgotten {
    pub files: usize,
    pub verdicts: usize,
}

impl Db {
    /// Drops what is known of `host` and its subdomains, but for the pace.
    pub fn forget(&self, host: &Host) -> rusqlite::Result<Forgotten> {
        self.forget_hosting(host)?;
        let verdicts = self.forget_verdicts(host)? + self.forget_payment_stops(host.domain())?;
        Ok(Forgotten { files: self.forget_site_files(host)?, verdicts })
    }
}

fn to_json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// SQL for "the row's host is `?1` or one of its subdomains".
const UNDER_HOST: &str = "(host = ?1 OR substr(host, -length(?1) - 1) = '.' || ?1)";

fn migrate(connection: &mut Connection, steps: &[&str]) -> anyhow::Result<()> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version as usize <= steps.len(), "a newer release wrote it (schema {version}); upgrade Politegate");
    for (step, version) in steps.iter().zip(1u32..).skip(version as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_keep_the_data_and_a_newer_schema_is_refused() {
        let steps = ["CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b DEFAULT 2"];
        let mut connection = Connection::open_in_memory().unwrap();
        for known in [1, 2, 2] {
            migrate(&mut connection, &steps[..known]).unwrap();
        }
        assert_eq!(connection.query_row("SELECT sum(a + b) FROM t", [], |row| row.get(0)), Ok(3));
        assert!(migrate(&mut connection, &steps[..1]).unwrap_err().to_string().contains("newer release"));
    }

    #[test]
    fn a_step_that_fails_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        assert!(migrate(&mut connection, &["CREATE TABLE t (a); NONSENSE"]).is_err());
        migrate(&mut connection, &["CREATE TABLE t (a)"]).unwrap();
    }
}
