//! The block list as it was last logged, from which the next policy's changes are told.

use super::Db;

/// An absent path or author is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocked<T> {
    pub domain: T,
    pub path: T,
    pub reason: T,
    pub by: T,
}

impl<T: AsRef<str>> Blocked<T> {
    pub fn borrowed(&self) -> Blocked<&str> {
        let Self { domain, path, reason, by } = self;
        Blocked { domain: domain.as_ref(), path: path.as_ref(), reason: reason.as_ref(), by: by.as_ref() }
    }
}

impl Db {
    /// Leaves in `entries` those that are not stored yet, and returns the stored ones that it lacked. A list may
    /// have a million entries, so only what has gone is copied.
    pub fn compare_blocks(&self, entries: &mut Vec<Blocked<&str>>) -> rusqlite::Result<Vec<Blocked<String>>> {
        entries.sort_unstable();
        entries.dedup();
        let (mut is_stored, mut gone) = (vec![false; entries.len()], Vec::new());
        let mut query = self.0.prepare("SELECT domain, path, reason, blocked_by FROM blocks")?;
        let rows = query.query_map([], |row| {
            Ok(Blocked { domain: row.get(0)?, path: row.get(1)?, reason: row.get(2)?, by: row.get(3)? })
        });
        for stored in rows? {
            let stored: Blocked<String> = stored?;
            match entries.binary_search(&stored.borrowed()) {
                Ok(at) => is_stored[at] = true,
                Err(_) => gone.push(stored),
            }
        }
        let mut is_stored = is_stored.into_iter();
        entries.retain(|_| is_stored.next() == Some(false));
        Ok(gone)
    }

    pub fn change_blocks(&mut self, added: &[Blocked<&str>], removed: &[Blocked<&str>]) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        for (sql, entries) in [
            ("INSERT INTO blocks VALUES (?, ?, ?, ?)", added),
            ("DELETE FROM blocks WHERE (domain, path, reason, blocked_by) = (?, ?, ?, ?)", removed),
        ] {
            let mut statement = transaction.prepare(sql)?;
            for Blocked { domain, path, reason, by } in entries {
                statement.execute([domain, path, reason, by])?;
            }
        }
        transaction.commit()
    }
}
