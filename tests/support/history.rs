//! A log from days gone by, written here from the manual's description. The proxy signs it when it next starts.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Home;

const FULL: usize = 64 << 20;

/// One instance's `queries` stream.
pub struct History {
    folder: PathBuf,
    instance: String,
    prev: String,
    sequence: u32,
    /// With its day and length.
    file: Option<(BufWriter<File>, String, usize)>,
}

impl History {
    pub fn new(home: &Home, instance: &str) -> Self {
        let folder = home.path("state/audit/queries");
        Self { folder, instance: instance.to_owned(), prev: "0".repeat(64), sequence: 0, file: None }
    }

    pub fn write(&mut self, event: &str, time: Timestamp, fields: &Value) {
        let (time, fields) = (format!("{time:.6}"), fields.to_string());
        let (day, fields) = (&time[..10], &fields[1..fields.len() - 1]);
        let line = format!(r#"{{"v":1,"event":"{event}","time":"{time}",{fields},"prev":"{}"}}"#, self.prev);
        self.file.take_if(|(_, open_day, length)| open_day != day || *length >= FULL);
        let (file, _, length) = self.file.get_or_insert_with(|| {
            let folder = self.folder.join(format!("date={day}"));
            fs::create_dir_all(&folder).unwrap();
            self.sequence += 1;
            let file = File::create(folder.join(format!("{}-{:06}.jsonl", self.instance, self.sequence))).unwrap();
            (BufWriter::new(file), day.to_owned(), 0)
        });
        writeln!(file, "{line}").unwrap();
        *length += line.len() + 1;
        self.prev = hex::encode(digest(&SHA256, line.as_bytes()));
    }

    /// An allowed request.
    pub fn query(&mut self, time: Timestamp, url: &str) -> &mut Self {
        self.write(
            "query",
            time,
            &json!({"instance": self.instance, "method": "GET", "url": url, "decision": "allow"}),
        );
        self
    }
}

pub fn days_ago(days: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(24 * days)
}

/// The path of every file under `folder`, from there, in order.
pub fn files_under(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => files.extend(files_under(&entry.path()).iter().map(|below| format!("{name}/{below}"))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}
