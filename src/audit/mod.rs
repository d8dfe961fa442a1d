//! The audit log: hash-chained streams of events, and the texts of the site files that they cite.

mod archive;
mod chain;
mod changes;
mod checkpoint;
pub mod events;
mod files;
mod keep;
mod key;
mod location;
mod notary;
mod query;
pub mod read;
mod replay;
mod tally;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::{Mutex, RwLock};
use tokio::sync::broadcast;

use self::chain::{Chain, USUAL_LINE};
use self::events::{Event, OptOut, Pii, Record, Stream};
pub use self::keep::{Keeper, PruneOrder, Pruned};
pub use self::key::{PUBLIC_KEY_FILE, PublicKey};
pub use self::location::{ArchiveChoice, Location};
pub use self::query::{Ended, Outbox, Query};
pub use self::replay::Bookmark;
pub use self::tally::Tally;
use self::writer::{Urgency, Writer};
use crate::disk;
use crate::policy::{Reason, Refusal};
use crate::text::sha256;

pub struct Audit {
    folder: PathBuf,
    pub instance: Arc<str>,
    streams: [Mutex<Writer>; Stream::NAMES.len()],
    tally: Mutex<Tally>,
    live: broadcast::Sender<Live>,
    witnesses: RwLock<Vec<Arc<dyn Witness>>>,
}

/// Is shown every query as it is logged. Unlike a watcher it misses none, so it has to be quick.
pub trait Witness: Send + Sync {
    fn saw(&self, record: &Arc<Record>);
}

/// What is happening now, for a person who is watching.
#[derive(Clone)]
pub enum Live {
    Holding { url: String, wait: Duration, why: String },
    Finished(Arc<Record>),
}

/// A line that has its place in the log. It is written when this is dropped, if it has not gone with another by then.
/// So requests that are served together share a system call.
#[must_use]
pub struct Queued(Arc<Audit>, Place);

#[derive(Clone, Copy)]
struct Place {
    stream: Stream,
    number: u64,
    urgency: Urgency,
}

impl Audit {
    pub fn new(folder: PathBuf, instance: Arc<str>) -> Self {
        let writer = |name| Writer::new(name, Chain::new(folder.clone(), name, instance.clone()));
        let streams = Stream::NAMES.map(|name| Mutex::new(writer(name)));
        Self {
            folder,
            instance,
            streams,
            tally: Mutex::default(),
            live: broadcast::Sender::new(1024),
            witnesses: RwLock::default(),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Logs something that must not happen unless it is logged.
    pub fn write<E: Event>(&self, event: &E) -> Result<(), Refusal> {
        self.settle(self.enqueue(event, Urgency::NowOrNever)?)
    }

    /// Logs something that has happened. If that fails, the line waits until the log is back.
    pub fn note<E: Event>(&self, event: &E) {
        self.enqueue(event, Urgency::CanWait).and_then(|place| self.settle(place)).ok();
    }

    fn queue<E: Event>(self: &Arc<Self>, event: &E, urgency: Urgency) -> Result<Queued, Refusal> {
        self.enqueue(event, urgency).map(|place| Queued(self.clone(), place))
    }

    fn enqueue<E: Event>(&self, event: &E, urgency: Urgency) -> Result<Place, Refusal> {
        let mut fields = Vec::with_capacity(USUAL_LINE);
        event.to_json(&mut fields).map_err(|error| unavailable(&error.into()))?;
        let number = self.streams[E::STREAM as usize].lock().enqueue(E::NAME, fields);
        Ok(Place { stream: E::STREAM, number, urgency })
    }

    fn settle(&self, Place { stream, number, urgency }: Place) -> Result<(), Refusal> {
        self.streams[stream as usize].lock().settle(number, urgency).map_err(|error| unavailable(&error))
    }

    fn finish(self: &Arc<Self>, record: &Arc<Record>) -> Option<Queued> {
        let (id, url) = (record.id, record.url.as_str());
        for found in record.findings.iter() {
            let (action_taken, evidence) = (found.action, found.evidence.as_str());
            match (found.reason, found.signal) {
                (Reason::OptOut, Some(signal_type)) => {
                    self.note(&OptOut { id, url, signal_type, action_taken, evidence })
                }
                (Reason::PersonalData, _) => {
                    record
                        .personal_data
                        .iter()
                        .for_each(|&pii_type| self.note(&Pii { id, url, pii_type, action_taken }));
                }
                _ => {}
            }
        }
        let line = self.queue(&**record, Urgency::CanWait).ok();
        self.tally.lock().count(record);
        self.witnesses.read().iter().for_each(|witness| witness.saw(record));
        self.publish(|| Live::Finished(record.clone()));
        line
    }

    fn publish(&self, event: impl FnOnce() -> Live) {
        if self.live.receiver_count() > 0 {
            self.live.send(event()).ok();
        }
    }

    pub fn watch(&self) -> broadcast::Receiver<Live> {
        self.live.subscribe()
    }

    pub fn add_witness(&self, witness: Arc<dyn Witness>) {
        self.witnesses.write().push(witness);
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }

    pub fn is_writable(&self) -> bool {
        !self.streams[Stream::Queries as usize].lock().is_failing()
    }

    /// Writes any backlog and flushes to disk, so that the lines also outlive the machine. Blocks.
    pub fn sync(&self) -> io::Result<()> {
        let sync = |stream: &Mutex<Writer>| {
            let mut writer = stream.lock();
            writer.catch_up()?;
            let unsynced = writer.chain.take_unsynced();
            drop(writer);
            unsynced.map_or(Ok(()), |file| file.sync_data())
        };
        self.streams.iter().map(sync).fold(Ok(()), Result::and)
    }

    /// Keeps the text of a site file, once, under the hash that this returns. Blocks.
    pub fn keep_text(&self, text: &[u8]) -> Result<String, Refusal> {
        let hash = sha256(text);
        if self.text(&hash).is_none() {
            disk::write_durably(&self.text_path(&hash), text, disk::PUBLIC).map_err(|error| unavailable(&error))?;
        }
        Ok(hash)
    }

    /// The text that was kept under `hash`, if it is still there and intact. Blocks.
    pub fn text(&self, hash: &str) -> Option<Vec<u8>> {
        fs::read(self.text_path(hash)).ok().filter(|text| sha256(text) == hash)
    }

    pub fn text_path(&self, hash: &str) -> PathBuf {
        self.folder.join(files::text_name(hash))
    }
}

impl Queued {
    /// Writes it now. If that fails, what it is about must not happen.
    pub fn write(self) -> Result<(), Refusal> {
        self.0.settle(self.1)
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.settle(self.1).ok();
    }
}

fn unavailable(error: &io::Error) -> Refusal {
    let evidence = format!("the audit log cannot be written ({error}), and nothing is sent unlogged");
    Refusal::new(Reason::AuditUnavailable, evidence).setting("--state").retry_after(Duration::from_secs(5))
}
