//! The block list as it was last logged, from which the next policy's changes are told.

use std::collections::BTreeSet;

use super::Db;

/// An absent path or author is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocked {
    pub domain: String,
    pub path: String,
    pub reason: String,
    pub by: String,
}

impl Db {
    pub fn blocks(&self) -> rusqlite::Result<BTreeSet<Blocked>> {
        let mut query = self.0.prepare("SELECT domain, path, reason, blocked_by FROM blocks")?;
        let rows = query.query_map([], |row| {
            Ok(Blocked { domain: row.get(0)?, path: row.get(1)?, reason: row.get(2)?, by: row.get(3)? })
        });
        rows?.collect()
    }

    pub fn change_blocks(&mut self, added: &[&Blocked], removed: &[&Blocked]) -> rusqlite::Result<()> {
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
