//! Reads a stream on from where it was last read, in the order of its chains, whatever the clock did meanwhile.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::Audit;
use super::events::Stream;
use super::files::{self, Lines, LogFile};
use crate::store::Db;

const OF_PAYMENTS: &str = "ledger.compared";

/// For each name that this state directory has logged under: a file, and how many of its lines have been read.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark(BTreeMap<String, (u64, u64)>);

impl Bookmark {
    /// How far the payments have been compared with the ledger. It is kept in the ledger, and goes back in time with it.
    pub fn of_payments(db: &Db) -> rusqlite::Result<Option<Self>> {
        Ok(db.setting(OF_PAYMENTS)?.and_then(|json| serde_json::from_str(&json).ok()))
    }

    pub fn save_for_payments(&self, db: &Db) -> anyhow::Result<()> {
        Ok(db.set_setting(OF_PAYMENTS, &serde_json::to_string(self)?)?)
    }

    /// Moves past the files up to `sequence`, which will then not be missed.
    pub(super) fn skip(&mut self, instance: &str, sequence: u64) {
        let place = self.0.entry(instance.to_owned()).or_default();
        *place = (sequence, u64::MAX).max(*place);
    }
}

/// What could not be read.
#[derive(Default)]
pub struct Unread {
    /// Whether files are gone that came after the bookmark, as when it is older than their removal.
    pub gaps: bool,
    pub damaged: Vec<String>,
}

impl Audit {
    /// Shows `each` the lines after `bookmark`, and moves that to the end. Blocks.
    pub fn replay(&self, stream: Stream, bookmark: &mut Bookmark, mut each: impl FnMut(&[u8])) -> io::Result<Unread> {
        let mut unread = Unread::default();
        for file in files::in_order(files::list(&self.folder, Stream::NAMES[stream as usize])?) {
            let (sequence, read) = bookmark.0.entry(file.instance.clone()).or_default();
            if file.sequence < *sequence {
                continue;
            }
            unread.gaps |= file.sequence > *sequence + 1;
            if file.sequence > *sequence {
                (*sequence, *read) = (file.sequence, 0);
            }
            if self.read_on(&file, read, &mut each).is_err() {
                unread.damaged.push(file.name());
            }
        }
        // The checkpoints know of files that are no longer there.
        let (head, _) = self.streams[stream as usize].lock().chain.head()?;
        if head.file > bookmark.0.get(&*self.instance).map_or(0, |(sequence, _)| *sequence) {
            unread.gaps = true;
            bookmark.skip(&self.instance, head.file);
        }
        Ok(unread)
    }

    fn read_on(&self, file: &LogFile, read: &mut u64, each: &mut impl FnMut(&[u8])) -> io::Result<()> {
        let mut lines = Lines::open(&self.folder, file)?;
        while lines.advance()? {
            if lines.count > *read {
                each(lines.line());
            }
        }
        *read = lines.count;
        Ok(())
    }
}
