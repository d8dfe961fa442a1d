//! Writes the checkpoints, and closes the files that they have vouched for.

use std::fs::File;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use parking_lot::Mutex;

use super::Audit;
use super::chain::{Chain, Entry, Mark};
use super::checkpoint::{Checkpoint, Marks};
use super::files::{self, CHECKPOINTS, LogFile, Tail};
use super::key::SigningKey;

/// Signs for one instance's log.
pub struct Notary {
    pub audit: Arc<Audit>,
    pub key: Arc<SigningKey>,
    book: Mutex<Book>,
}

struct Book {
    chain: Chain,
    latest: Checkpoint,
}

impl Notary {
    /// To be called before anything is logged, since a stream whose files are gone goes on from the last checkpoint.
    pub fn open(audit: Arc<Audit>, key: Arc<SigningKey>) -> io::Result<Self> {
        let mut latest = None;
        for file in files::chain_of(&audit.folder, CHECKPOINTS, &audit.instance)?.iter().rev() {
            let tail = Tail::of(File::open(audit.folder.join(file.name()))?, file.compressed);
            // Damage is for `log verify` to report. It is no reason to stop logging.
            latest = tail.ok().and_then(|tail| serde_json::from_slice(&tail.line?).ok());
            if latest.is_some() {
                break;
            }
        }
        let latest = latest.unwrap_or_else(|| Checkpoint {
            instance: audit.instance.to_string(),
            heads: Marks::new(),
            pruned: Marks::new(),
            key: key.public.clone(),
        });
        for mut writer in audit.streams.iter().map(Mutex::lock) {
            if let Some(head) = latest.heads.get(writer.name) {
                writer.chain.resume_from(head.clone());
            }
        }
        let chain = Chain::new(audit.folder.clone(), CHECKPOINTS, audit.instance.clone()).signed(key.clone());
        Ok(Self { audit, key, book: Mutex::new(Book { chain, latest }) })
    }

    /// Whether the last checkpoint, if there is one, was signed with our key.
    pub fn is_ours(&self) -> bool {
        self.book.lock().latest.key == self.key.public
    }

    /// Where the files that are left of `stream` follow on.
    pub fn pruned(&self, stream: &str) -> Mark {
        self.book.lock().latest.pruned.get(stream).cloned().unwrap_or_else(Mark::start)
    }

    /// Signs the log as it stands, unless it has not changed. Blocks, as do the others.
    pub fn checkpoint(&self, now: Timestamp) -> io::Result<()> {
        self.sign(&mut self.book.lock(), now, |_| false, Marks::new())
    }

    /// Signs that retention is about to remove each stream up to its mark.
    pub fn certify_pruning(&self, pruned: Marks, now: Timestamp) -> io::Result<()> {
        self.sign(&mut self.book.lock(), now, |_| false, pruned)
    }

    /// Signs the log, ends the files whose day is `over`, and returns all that will never be written again.
    pub fn close(&self, over: impl Fn(Date) -> bool, now: Timestamp) -> io::Result<Vec<LogFile>> {
        let mut book = self.book.lock();
        self.sign(&mut book, now, &over, Marks::new())?;
        book.chain.close_if(&over)?;
        let mut closed = Vec::new();
        let streams = self.audit.streams.iter().map(|writer| writer.lock().chain.last_closed());
        for (stream, last) in streams.chain([book.chain.last_closed()]) {
            let files = files::chain_of(&self.audit.folder, stream, &self.audit.instance)?;
            closed.extend(files.into_iter().filter(|file| file.sequence <= last));
        }
        Ok(closed)
    }

    fn sign(&self, book: &mut Book, time: Timestamp, over: impl Fn(Date) -> bool, pruned: Marks) -> io::Result<()> {
        let mut next = book.latest.clone();
        next.pruned.extend(
            pruned
                .into_iter()
                .filter(|(stream, end)| book.latest.pruned.get(stream).is_none_or(|before| before.file < end.file)),
        );
        for stream in &self.audit.streams {
            let mut writer = stream.lock();
            writer.chain.close_if(&over)?;
            let (name, (head, file)) = (writer.name, writer.chain.head()?);
            drop(writer);
            if head.file > 0 && next.heads.get(name) != Some(&head) {
                // What is signed must be on disk first, or a power cut would look like tampering.
                file.map_or(Ok(()), |file| file.sync_data())?;
                next.heads.insert(name.to_owned(), head);
            }
        }
        if next == book.latest {
            return Ok(());
        }
        next.key = self.key.public.clone();
        book.chain.append([&Entry { event: "checkpoint", time, fields: serde_json::to_vec(&next)? }])?;
        book.chain.take_unsynced().map_or(Ok(()), |file| file.sync_data())?;
        book.latest = next;
        Ok(())
    }
}
