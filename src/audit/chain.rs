//! One stream of the log: JSON Lines in a folder per day, each line carrying the hash of the one before.
//!
//! Lines go to the file in a `write` with no buffer in front of it, so they outlive the process once that returns.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};

use super::files::{self, LogFile, Tail};
use super::key::SigningKey;
use crate::disk;
use crate::text::{sha256, sha256_digits};

/// A file is closed once it is this long. Compressed, it is then small enough to archive in one request.
const FULL: u64 = 64 << 20;

/// Few lines have more bytes.
pub const USUAL_LINE: usize = 1280;

pub struct Chain {
    root: PathBuf,
    stream: &'static str,
    instance: Arc<str>,
    key: Option<Arc<SigningKey>>,
    full: u64,
    head: Mark,
    /// Whether `head` has been read from the files of earlier runs, which happens on first use.
    found: bool,
    open: Option<OpenFile>,
    unsynced: bool,
}

/// A line, but for the link to the one before it.
pub struct Entry {
    pub event: &'static str,
    pub time: Timestamp,
    /// A JSON object that has at least one member.
    pub fields: Vec<u8>,
}

/// A place in a chain: after `bytes` of the file with this number, the next line's `prev` is `hash`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub file: u64,
    pub bytes: u64,
    pub hash: String,
}

impl Mark {
    pub fn start() -> Self {
        Self { file: 0, bytes: 0, hash: "0".repeat(64) }
    }

    /// The end of the last of `files`, and whether that can be appended to. `before` is where the first follows on.
    pub fn end_of(root: &Path, files: &[LogFile], before: &Self) -> io::Result<(Self, bool)> {
        let (mut end, mut appendable) = (before.clone(), false);
        for (age, file) in files.iter().rev().enumerate() {
            let tail = Tail::of(File::open(root.join(file.name()))?, file.compressed)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", file.name())))?;
            if age == 0 {
                // A line torn by a crash is left as the end of its file.
                (end.file, end.bytes, appendable) = (file.sequence, tail.bytes, !tail.torn && !file.compressed);
            }
            if let Some(line) = tail.line {
                end.hash = sha256(&line);
                break;
            }
        }
        Ok((end, appendable))
    }
}

struct OpenFile {
    file: Arc<File>,
    day: Date,
}

impl Chain {
    pub fn new(root: PathBuf, stream: &'static str, instance: Arc<str>) -> Self {
        let head = Mark::start();
        Self { root, stream, instance, key: None, full: FULL, head, found: false, open: None, unsynced: false }
    }

    pub fn signed(self, key: Arc<SigningKey>) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Where to go on from if the files do not reach that far, as when retention has removed them all.
    pub fn resume_from(&mut self, head: Mark) {
        if !self.found {
            self.head = head;
        }
    }

    /// Writes `entries` as far as they are of one day, and says how many that was. After an error none is in the file.
    pub fn append<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> io::Result<usize> {
        let mut entries = entries.into_iter().peekable();
        let Some(day) = entries.peek().map(|first| files::day_of(first.time)) else { return Ok(0) };
        self.find_head()?;
        let file = self.file_for(day)?;
        let count = entries.size_hint().0;
        let (mut text, mut line) = (Vec::with_capacity(count * USUAL_LINE), Vec::with_capacity(USUAL_LINE));
        // Where in the file each line ends, and its hash.
        let mut ends = Vec::<(u64, [u8; 64])>::with_capacity(count);
        for entry in entries.take_while(|entry| files::day_of(entry.time) == day) {
            self.compose(&mut line, entry, ends.last().map_or(self.head.hash.as_bytes(), |(_, hash)| hash))?;
            text.extend_from_slice(&line);
            text.push(b'\n');
            ends.push((self.head.bytes + text.len() as u64, sha256_digits(&line)));
        }

        let written = (&*file).write_all(&text);
        if written.is_err() {
            // A full disk takes a part. The whole lines in that stay.
            let length = file.metadata().map_or(0, |file| file.len());
            ends.retain(|(bytes, _)| *bytes <= length);
        }
        let count = ends.len();
        if let Some((bytes, hash)) = ends.pop() {
            (self.head.bytes, self.head.hash, self.unsynced) = (bytes, String::from_utf8_lossy(&hash).into(), true);
        }
        // If the rest cannot be taken back, the file ends there.
        if written.is_err() && file.set_len(self.head.bytes).is_err() {
            self.close_if(|_| true).ok();
        }
        if count == 0 { written.map(|()| 0) } else { Ok(count) }
    }

    fn compose(&self, line: &mut Vec<u8>, entry: &Entry, prev: &[u8]) -> io::Result<()> {
        const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
        line.clear();
        line.extend_from_slice(br#"{"v":1,"event":""#);
        line.extend_from_slice(entry.event.as_bytes());
        line.extend_from_slice(br#"","time":""#);
        TIME.print_timestamp(&entry.time, &mut *line).map_err(io::Error::other)?;
        for piece in [b"\",", &entry.fields[1..entry.fields.len() - 1], br#","prev":""#, prev, b"\""] {
            line.extend_from_slice(piece);
        }
        if let Some(key) = &self.key {
            key.sign(line);
        }
        line.push(b'}');
        Ok(())
    }

    /// The end of the chain, and the file to flush for all of it to be on disk.
    pub fn head(&mut self) -> io::Result<(Mark, Option<Arc<File>>)> {
        self.find_head()?;
        Ok((self.head.clone(), self.open.as_ref().map(|open| open.file.clone())))
    }

    /// The file to flush to disk, if it has been written since the last call.
    pub fn take_unsynced(&mut self) -> Option<Arc<File>> {
        let open = self.open.as_ref()?;
        std::mem::take(&mut self.unsynced).then(|| open.file.clone())
    }

    /// Ends the open file if its day is `over`. The next line begins another.
    pub fn close_if(&mut self, over: impl Fn(Date) -> bool) -> io::Result<()> {
        self.find_head()?;
        self.open.take_if(|open| over(open.day)).map_or(Ok(()), |closed| closed.file.sync_data())
    }

    /// The stream, and the number of its last file that will not be written again.
    pub fn last_closed(&self) -> (&'static str, u64) {
        (self.stream, self.head.file - u64::from(self.open.is_some()))
    }

    fn find_head(&mut self) -> io::Result<()> {
        if self.found {
            return Ok(());
        }
        let files = files::chain_of(&self.root, self.stream, &self.instance)?;
        if let Some(newest) = files.last().filter(|newest| newest.sequence >= self.head.file) {
            match Mark::end_of(&self.root, &files, &self.head) {
                Ok((end, appendable)) => {
                    let reopen = || OpenOptions::new().append(true).open(self.root.join(newest.name())).ok();
                    self.open =
                        appendable.then(reopen).flatten().map(|file| OpenFile { file: file.into(), day: newest.day });
                    self.head = end;
                }
                // A damaged file is for `log verify` to report, and must not stop the log for good.
                Err(_) if newest.compressed => self.head.file = newest.sequence,
                Err(error) => return Err(error),
            }
        }
        self.found = true;
        Ok(())
    }

    fn file_for(&mut self, day: Date) -> io::Result<Arc<File>> {
        // Writing to a file that was deleted succeeds, and keeps nothing.
        if let Some(open) = self.open.as_ref().filter(|open| open.day == day && self.head.bytes < self.full)
            && disk::has_name(&open.file)?
        {
            return Ok(open.file.clone());
        }
        self.close_if(|_| true)?;
        let (stream, instance, sequence) = (self.stream.to_owned(), self.instance.to_string(), self.head.file + 1);
        let path = self.root.join(LogFile { stream, instance, sequence, day, compressed: false, size: 0 }.name());
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = Arc::new(OpenOptions::new().append(true).create_new(true).open(path)?);
        (self.head.file, self.head.bytes) = (sequence, 0);
        self.open = Some(OpenFile { file: file.clone(), day });
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(chain: &mut Chain, time: &str, text: &str) {
        let fields = serde_json::to_vec(&serde_json::json!({"text": text})).unwrap();
        chain.append([&Entry { event: "test", time: time.parse().unwrap(), fields }]).unwrap();
    }

    #[test]
    fn the_chain_runs_on_across_days_restarts_and_a_torn_line() {
        let folder = tempfile::tempdir().unwrap();
        let restart = || Chain::new(folder.path().into(), "test", "eu-1".into());
        let path = |name: &str| folder.path().join("test").join(name);
        let lines = |name| fs::read_to_string(path(name)).unwrap().lines().map(str::to_owned).collect::<Vec<_>>();
        let links_to =
            |line: &str, before: &str| line.ends_with(&format!(r#""prev":"{}"}}"#, sha256(before.as_bytes())));

        append(&mut restart(), "2027-01-01T23:59:58Z", &"long".repeat(9000));
        let mut chain = restart();
        append(&mut chain, "2027-01-01T23:59:59Z", "b");
        append(&mut chain, "2027-01-02T00:00:00Z", "c");
        let mut second_file = OpenOptions::new().append(true).open(path("date=2027-01-02/eu-1-000002.jsonl")).unwrap();
        second_file.write_all(b"{\"v\":1,\"ev").unwrap();
        append(&mut restart(), "2027-01-02T00:00:01Z", "d");

        let first = lines("date=2027-01-01/eu-1-000001.jsonl");
        let (second, third) = (lines("date=2027-01-02/eu-1-000002.jsonl"), lines("date=2027-01-02/eu-1-000003.jsonl"));
        assert!(first[1].starts_with(r#"{"v":1,"event":"test","time":"2027-01-01T23:59:59.000000Z","text":"b","#));
        assert!(links_to(&first[1], &first[0]) && links_to(&second[0], &first[1]) && links_to(&third[0], &second[0]));
        assert_eq!(second[1], "{\"v\":1,\"ev", "the torn line is left as it was");
    }

    #[test]
    fn lines_that_go_together_are_the_same_as_one_by_one() {
        let entry = |time: &str| Entry { event: "test", time: time.parse().unwrap(), fields: br#"{"a":1}"#.into() };
        let entries = ["2027-01-01T23:59:58Z", "2027-01-01T23:59:59Z", "2027-01-02T00:00:00Z"].map(entry);
        let [mut together, mut singly] = [(); 2].map(|()| {
            let folder = tempfile::tempdir().unwrap();
            (Chain::new(folder.path().into(), "test", "eu-1".into()), folder)
        });
        assert_eq!(together.0.append(&entries).unwrap(), 2, "each day has its own file");
        assert_eq!(together.0.append(&entries[2..]).unwrap(), 1);
        assert_eq!(entries.each_ref().map(|entry| singly.0.append([entry]).unwrap()), [1; 3]);
        assert_eq!(together.0.head, singly.0.head);
    }

    #[test]
    fn a_full_file_is_closed_also_across_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..5 {
            let mut chain = Chain { full: 200, ..Chain::new(folder.path().into(), "test", "eu-1".into()) };
            append(&mut chain, "2027-01-01T12:00:00Z", "a");
        }
        let files = files::chain_of(folder.path(), "test", "eu-1").unwrap();
        let line = files[2].size;
        assert_eq!(files.iter().map(|file| file.size).collect::<Vec<_>>(), [2 * line, 2 * line, line]);
    }
}
