//! Holds every chain of a log to its signed checkpoints, in one pass.

use std::collections::BTreeMap;

use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Deserialize;

use super::walk::{Fault, Walk, Walked};
use super::{Source, strays};
use crate::audit::checkpoint::{Checkpoint, Marks};
use crate::audit::files::{CHECKPOINTS, LogFile, Tail};
use crate::audit::key::PublicKey;

#[derive(Deserialize)]
struct Dated {
    time: Timestamp,
    #[serde(flatten)]
    checkpoint: Checkpoint,
}

/// One instance's part of the log.
#[derive(Default)]
struct Part {
    checkpoints: Vec<LogFile>,
    /// The latest checkpoint, as a line.
    latest: Option<Vec<u8>>,
    streams: BTreeMap<String, Vec<LogFile>>,
}

impl Source {
    /// Checks what `only` one instance wrote, or all. An error means that the log could not be read; what is wrong
    /// with it is in the result.
    pub fn verify(
        &self,
        keys: &[PublicKey],
        only: Option<&str>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Vec<Walked>> {
        let mut parts = self.parts()?;
        parts.retain(|instance, _| only.is_none_or(|only| only == instance));
        let files = parts.values().flat_map(|part| part.streams.values().flatten().chain(&part.checkpoints));
        progress.set_length(files.map(|file| file.size).sum());
        let mut walked = Vec::new();
        for (instance, part) in parts {
            walked.extend(self.verify_part(&instance, part, keys, progress)?);
        }
        if let (Self::Folder(root), Some(first), None) = (self, walked.first_mut(), only) {
            for stream in self.streams()? {
                first.faults.extend(strays::among(root, &stream)?);
            }
        }
        Ok(walked)
    }

    /// The checkpoints are looked at first, so that all which they sign is listed although a proxy is writing.
    fn parts(&self) -> anyhow::Result<BTreeMap<String, Part>> {
        let mut parts = BTreeMap::<_, Part>::new();
        for file in self.files(CHECKPOINTS)? {
            parts.entry(file.instance.clone()).or_default().checkpoints.push(file);
        }
        for part in parts.values_mut() {
            for file in part.checkpoints.iter().rev() {
                let tail = self.open_listed(file)?.and_then(|(opened, compressed)| Tail::of(opened, compressed).ok());
                part.latest = tail.and_then(|tail| tail.line);
                if part.latest.is_some() {
                    break;
                }
            }
        }
        for stream in self.streams()?.into_iter().filter(|stream| stream != CHECKPOINTS) {
            for file in self.files(&stream)? {
                parts.entry(file.instance.clone()).or_default().streams.entry(stream.clone()).or_default().push(file);
            }
        }
        Ok(parts)
    }

    fn verify_part(
        &self,
        instance: &str,
        part: Part,
        keys: &[PublicKey],
        progress: &ProgressBar,
    ) -> anyhow::Result<Vec<Walked>> {
        let Part { checkpoints, latest, streams } = part;
        let trusted = latest.as_ref().and_then(|line| authentic(line, instance, keys).ok());
        let pruned = trusted.map_or_else(Marks::new, |latest| latest.checkpoint.pruned);
        let walk = |stream: &str, files| Walk::new(self, progress, instance, stream, files, pruned.get(stream));
        let mut walks: BTreeMap<_, _> =
            streams.into_iter().map(|(stream, files)| (stream.clone(), walk(&stream, files))).collect();
        let mut book = walk(CHECKPOINTS, checkpoints);
        while let Some(line) = book.next_line()? {
            let is_latest = latest.as_deref() == Some(line);
            match authentic(line, instance, keys) {
                Err(problem) => book.fault(problem),
                Ok(Dated { time, checkpoint }) => {
                    book.vouch(time);
                    for (stream, head) in &checkpoint.heads {
                        walks.entry(stream.clone()).or_insert_with(|| walk(stream, Vec::new())).reach(head, time)?;
                    }
                }
            }
            // Any that follow were written after the files were listed.
            if is_latest && book.is_in_last_file() {
                break;
            }
        }
        let mut book = book.into_found();
        if latest.is_none() && book.faults.is_empty() {
            let (file, problem) = (
                format!("{CHECKPOINTS}/date=*/{instance}-000001.jsonl"),
                "missing, so nothing vouches for this instance's log",
            );
            book.faults.push(Fault { file, line: None, problem: problem.to_owned() });
        }
        std::iter::once(Ok(book)).chain(walks.into_values().map(Walk::finish)).collect()
    }
}

fn authentic(line: &[u8], instance: &str, keys: &[PublicKey]) -> Result<Dated, String> {
    let dated: Dated = serde_json::from_slice(line).map_err(|_| "this is not a checkpoint")?;
    let Checkpoint { key, instance: named, .. } = &dated.checkpoint;
    if !key.signed(line) {
        return Err("its signature is false".to_owned());
    }
    if !keys.contains(key) {
        return Err(format!("it is signed with a key that was not given, {}; see --key", key.0));
    }
    if named != instance {
        return Err(format!("it was signed for the instance {named}"));
    }
    Ok(dated)
}
