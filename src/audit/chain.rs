//! One stream of the log: JSON Lines in a folder per day, each line carrying the hash of the one before.
//!
//! A line is one `write` with no buffer in front of it, so it outlives the process once that returns.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use crate::text::sha256;

pub struct Chain {
    folder: PathBuf,
    instance: Arc<str>,
    /// Found on first use, from the files of earlier runs.
    end: Option<End>,
    unsynced: bool,
}

/// A line, but for the link to the one before it.
pub struct Entry {
    pub event: &'static str,
    pub time: Timestamp,
    /// A JSON object that has at least one member.
    pub fields: Vec<u8>,
}

struct End {
    prev: String,
    /// The number of the newest file. It runs on from day to day, and gives the order of the chain.
    sequence: u64,
    file: Option<OpenFile>,
}

struct OpenFile {
    file: Arc<File>,
    day: String,
}

impl Chain {
    pub fn new(folder: PathBuf, instance: Arc<str>) -> Self {
        Self { folder, instance, end: None, unsynced: false }
    }

    /// Either the whole line is in the file, or the chain is as it was.
    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let end = match &mut self.end {
            Some(end) => end,
            None => self.end.insert(End::find(&self.folder, &self.instance)?),
        };
        let time = format!("{:.6}", entry.time);
        let mut line = Vec::with_capacity(entry.fields.len() + 160);
        write!(line, r#"{{"v":1,"event":"{}","time":"{time}","#, entry.event)?;
        line.extend_from_slice(&entry.fields[1..entry.fields.len() - 1]);
        writeln!(line, r#","prev":"{}"}}"#, end.prev)?;

        let (file, length) = end.file_for(&time[..10], &self.folder, &self.instance)?;
        if let Err(error) = (&*file).write_all(&line) {
            // A full disk takes part of a line. If that cannot be taken back, the file ends there.
            if file.set_len(length).is_err() {
                end.file = None;
            }
            return Err(error);
        }
        end.prev = sha256(&line[..line.len() - 1]);
        self.unsynced = true;
        Ok(())
    }

    /// The file to flush to disk, if it has been written since the last call.
    pub fn take_unsynced(&mut self) -> Option<Arc<File>> {
        let open = self.end.as_ref()?.file.as_ref()?;
        std::mem::take(&mut self.unsynced).then(|| open.file.clone())
    }
}

impl End {
    fn find(folder: &Path, instance: &str) -> io::Result<Self> {
        let files = files_of(folder, instance)?;
        let mut end = Self { prev: "0".repeat(64), sequence: files.last().map_or(0, |newest| newest.0), file: None };
        for (sequence, day, path) in files.into_iter().rev() {
            let (last, torn) = last_line(&path)?;
            // A line torn by a crash is left as the end of its file.
            if sequence == end.sequence && !torn {
                end.file =
                    OpenOptions::new().append(true).open(&path).ok().map(|file| OpenFile { file: file.into(), day });
            }
            if let Some(last) = last {
                end.prev = sha256(&last);
                break;
            }
        }
        Ok(end)
    }

    /// The file for `day`, and its length.
    fn file_for(&mut self, day: &str, folder: &Path, instance: &str) -> io::Result<(Arc<File>, u64)> {
        if let Some(open) = self.file.as_ref().filter(|open| open.day == day) {
            let metadata = open.file.metadata()?;
            // Writing to a file that was deleted succeeds, and keeps nothing.
            #[cfg(unix)]
            let exists = std::os::unix::fs::MetadataExt::nlink(&metadata) > 0;
            #[cfg(not(unix))]
            let exists = true;
            if exists {
                return Ok((open.file.clone(), metadata.len()));
            }
        }
        let folder = folder.join(format!("date={day}"));
        fs::create_dir_all(&folder)?;
        let path = folder.join(format!("{instance}-{:06}.jsonl", self.sequence + 1));
        let file = Arc::new(OpenOptions::new().append(true).create_new(true).open(path)?);
        self.sequence += 1;
        if let Some(closed) = self.file.replace(OpenFile { file: file.clone(), day: day.to_owned() }) {
            closed.file.sync_data()?;
        }
        Ok((file, 0))
    }
}

/// The number, day and path of each of an instance's files, oldest first.
fn files_of(folder: &Path, instance: &str) -> io::Result<Vec<(u64, String, PathBuf)>> {
    fs::create_dir_all(folder)?;
    let mut files = Vec::new();
    for day in fs::read_dir(folder)? {
        let day = day?;
        let Some(date) = day.file_name().to_str().and_then(|name| name.strip_prefix("date=")).map(str::to_owned) else {
            continue;
        };
        for file in fs::read_dir(day.path())? {
            let path = file?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl")?.rsplit_once('-'));
            let sequence = name.filter(|(owner, _)| *owner == instance).and_then(|(_, sequence)| sequence.parse().ok());
            files.extend(sequence.map(|sequence| (sequence, date.clone(), path)));
        }
    }
    files.sort();
    Ok(files)
}

/// A file's last whole line, and whether part of another follows it.
fn last_line(path: &Path) -> io::Result<(Option<Vec<u8>>, bool)> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut window = 8192;
    loop {
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(length.saturating_sub(window)))?;
        file.read_to_end(&mut tail)?;
        let pieces: Vec<_> = tail.rsplitn(3, |byte| *byte == b'\n').collect();
        if pieces.len() == 3 || window >= length {
            return Ok((pieces.get(1).map(|line| line.to_vec()), !pieces[0].is_empty()));
        }
        window *= 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(chain: &mut Chain, time: &str, text: &str) {
        let fields = serde_json::to_vec(&serde_json::json!({"text": text})).unwrap();
        chain.append(&Entry { event: "test", time: time.parse().unwrap(), fields }).unwrap();
    }

    #[test]
    fn the_chain_runs_on_across_days_restarts_and_a_torn_line() {
        let folder = tempfile::tempdir().unwrap();
        let restart = || Chain::new(folder.path().into(), "eu-1".into());
        let path = |name: &str| folder.path().join(name);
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
}
