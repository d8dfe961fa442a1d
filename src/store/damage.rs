//! Notices that `state.db` is damaged, and from then on lets nothing depend on it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rusqlite::{Connection, Error, ErrorCode, ffi};

const WAY_ON: &str = "Stop the proxy, move state.db away with its -wal and -shm files, and start again, with a backup \
                      of it or with none: the ledger is then put back from the audit log";

pub struct Health {
    /// The database and its write-ahead log, as they were opened.
    files: Vec<(PathBuf, Option<u64>)>,
    damage: OnceLock<String>,
}

impl Health {
    /// `path` is absent for a database in memory.
    pub fn of(path: Option<&str>) -> Self {
        let paths = path.into_iter().flat_map(|path| [path.to_owned(), format!("{path}-wal")]).map(PathBuf::from);
        Self { files: paths.map(|path| (path.clone(), identity(&path))).collect(), damage: OnceLock::new() }
    }

    pub fn path(&self) -> Option<&Path> {
        Some(&self.files.first()?.0)
    }

    /// Does `work` unless damage has been met before. The pages that can still be read may be wrong as well.
    pub fn guard<T>(&self, work: impl FnOnce() -> rusqlite::Result<T>) -> Result<T, String> {
        if let Some(damage) = self.damage.get() {
            return Err(damage.clone());
        }
        work().map_err(|error| match is_damage(&error) {
            true => self.damage.get_or_init(|| report(&error)).clone(),
            false => error.to_string(),
        })
    }

    /// SQLite goes on writing to a file that has been removed.
    pub fn check_files(&self) -> rusqlite::Result<()> {
        match self.files.iter().find(|(path, opened)| opened.is_some() && identity(path) != *opened) {
            Some((path, _)) => {
                Err(found(format!("{} was removed or replaced", path.file_name().unwrap_or_default().display())))
            }
            None => Ok(()),
        }
    }
}

/// Reads all of `table` and its indexes.
pub fn check_table(db: &Connection, table: &str) -> rusqlite::Result<()> {
    let verdict: String = db.query_row(&format!("PRAGMA integrity_check({table})"), [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(found(format!("the table `{table}` cannot be read"))) }
}

/// Damage that SQLite itself has not reported.
pub fn found(problem: String) -> Error {
    Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(problem))
}

/// Adds the way on to an error that shows damage.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let is_garbled =
        |error: &Error| matches!(error, Error::FromSqlConversionFailure(..) | Error::InvalidColumnType(..));
    match error.downcast_ref().filter(|error| is_damage(error) || is_garbled(error)) {
        Some(error) => anyhow::Error::msg(advice(error)),
        None => error,
    }
}

fn is_damage(error: &Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn advice(error: &Error) -> String {
    format!("it is damaged ({error}). {WAY_ON}")
}

fn report(error: &Error) -> String {
    tracing::error!("state.db cannot be used: {}", advice(error));
    advice(error)
}

/// The file is not opened, since closing it again would release SQLite's locks.
fn identity(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::ino(&path.metadata().ok()?));
    #[cfg(not(unix))]
    path.exists().then_some(0)
}
