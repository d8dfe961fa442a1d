//! Follows one instance's chain through the files of a stream, and notes where it does not hold.

use std::collections::VecDeque;
use std::fmt;

use indicatif::ProgressBar;
use jiff::{SignedDuration, Timestamp};
use memchr::memmem;
use serde::Serialize;

use super::Source;
use super::cited::Cited;
use crate::audit::chain::Mark;
use crate::audit::files::{Lines, LogFile};
use crate::text::sha256;

/// What was found in one instance's files of one stream.
#[derive(Debug, Default, Serialize)]
pub struct Walked {
    pub instance: String,
    pub stream: String,
    pub files: u64,
    pub lines: u64,
    /// The times of the first line, and of the last checkpoint that was found to fit.
    pub since: Option<String>,
    pub signed: Option<Timestamp>,
    /// Lines after that checkpoint.
    pub unsigned: u64,
    /// Files that retention took from the start.
    pub pruned: u64,
    /// Files that a crash left with half a line at the end.
    pub torn: Vec<String>,
    /// Where lines were signed long after the time that they bear, and so could have been changed meanwhile.
    pub late: Vec<Late>,
    /// The first in each file.
    pub faults: Vec<Fault>,
}

#[derive(Debug, Serialize)]
pub struct Late {
    pub lines: u64,
    pub oldest: Timestamp,
    pub signed: Timestamp,
}

/// A running proxy signs within a minute.
const LATE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Serialize)]
pub struct Fault {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(" line {line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.problem)
    }
}

pub struct Walk<'a> {
    source: &'a Source,
    progress: &'a ProgressBar,
    cited: Cited,
    ahead: VecDeque<LogFile>,
    /// The number of the file in hand, or of the last one that is accounted for.
    sequence: u64,
    open: Option<OpenFile>,
    /// What the next line must carry. Unknown after a gap.
    prev: Option<String>,
    /// The file and line before the one in hand.
    behind: Option<(String, u64)>,
    /// The earliest time on a line that is not signed yet.
    oldest: Option<String>,
    found: Walked,
}

struct OpenFile {
    name: String,
    day: String,
    lines: Lines,
    ended: bool,
    /// The last line of it that a checkpoint has vouched for.
    vouched: u64,
}

impl<'a> Walk<'a> {
    /// The chain may lack the files up to `pruned`, from its start.
    pub fn new(
        source: &'a Source,
        progress: &'a ProgressBar,
        instance: &str,
        stream: &str,
        files: Vec<LogFile>,
        pruned: Option<&Mark>,
    ) -> Self {
        let pruned = pruned.cloned().unwrap_or_else(Mark::start);
        let sequence = files.first().map_or(pruned.file, |first| pruned.file.min(first.sequence - 1));
        let prev = [pruned, Mark::start()].into_iter().find(|mark| mark.file == sequence).map(|mark| mark.hash);
        let found = Walked { instance: instance.into(), stream: stream.into(), pruned: sequence, ..Walked::default() };
        let cited = Cited::in_stream(stream);
        Self {
            source,
            progress,
            cited,
            ahead: files.into(),
            sequence,
            open: None,
            prev,
            behind: None,
            oldest: None,
            found,
        }
    }

    /// The next line, in whichever file.
    pub fn next_line(&mut self) -> anyhow::Result<Option<&[u8]>> {
        while !self.step()? {
            if self.ahead.is_empty() {
                return Ok(None);
            }
            self.next_file()?;
        }
        Ok(self.open.as_ref().map(|open| open.lines.line()))
    }

    /// Walks up to a place that was signed at `time`, and holds the chain to it.
    pub fn reach(&mut self, mark: &Mark, time: Timestamp) -> anyhow::Result<()> {
        while self.sequence < mark.file {
            while self.step()? {}
            if self.ahead.is_empty() {
                let problem = format!("missing, though the checkpoint of {time} signed it");
                self.missing(mark.file, problem);
                return Ok(());
            }
            self.next_file()?;
        }
        while self.sequence == mark.file && self.open.as_ref().is_some_and(|open| open.lines.bytes < mark.bytes) {
            if !self.step()? {
                let line = self.open.as_ref().map(|open| open.lines.count + 1);
                self.fault_at(line, format!("the file is cut off: the checkpoint of {time} signed more"));
                return Ok(());
            }
        }
        let Some(open) = self.open.as_mut().filter(|_| self.sequence == mark.file) else { return Ok(()) };
        if open.lines.bytes == mark.bytes && self.prev.as_ref().is_none_or(|hash| *hash == mark.hash) {
            open.vouched = open.lines.count;
            self.vouch(time);
        } else {
            let since = match open.vouched {
                0 => String::new(),
                line => format!(", after line {line}"),
            };
            self.fault(format!(
                "not what the checkpoint of {time} signed: it was changed, or the chain was rewritten before it{since}"
            ));
        }
        Ok(())
    }

    /// All lines so far were signed at `time`.
    pub fn vouch(&mut self, time: Timestamp) {
        let oldest = self
            .oldest
            .take()
            .and_then(|oldest| oldest.parse().ok())
            .filter(|oldest| time.duration_since(*oldest) > LATE);
        self.found.late.extend(oldest.map(|oldest| Late { lines: self.found.unsigned, oldest, signed: time }));
        (self.found.signed, self.found.unsigned) = (Some(time), 0);
    }

    pub fn finish(mut self) -> anyhow::Result<Walked> {
        while self.next_line()?.is_some() {}
        Ok(self.into_found())
    }

    pub fn is_in_last_file(&self) -> bool {
        self.ahead.is_empty()
    }

    pub fn into_found(self) -> Walked {
        self.found
    }

    /// Notes a problem with the line in hand.
    pub fn fault(&mut self, problem: String) {
        self.fault_at(self.open.as_ref().map(|open| open.lines.count), problem);
    }

    /// One fault in a file drags others after it, so only the first is kept.
    fn fault_at(&mut self, line: Option<u64>, problem: String) {
        let is_new = |open: &&OpenFile| self.found.faults.last().is_none_or(|last| last.file != open.name);
        if let Some(open) = self.open.as_ref().filter(is_new) {
            self.found.faults.push(Fault { file: open.name.clone(), line, problem });
        }
    }

    /// Notes that the files after the one in hand, up to `last`, are not there.
    fn missing(&mut self, last: u64, problem: String) {
        let (Walked { stream, instance, .. }, first) = (&self.found, self.sequence + 1);
        let others = if last > first { format!("; so are those after it, up to {last:06}") } else { String::new() };
        let file = format!("{stream}/date=*/{instance}-{first:06}.jsonl");
        self.found.faults.push(Fault { file, line: None, problem: problem + &others });
        (self.sequence, self.open, self.prev) = (last, None, None);
    }

    fn next_file(&mut self) -> anyhow::Result<()> {
        let Some(file) = self.ahead.pop_front() else { return Ok(()) };
        if let Some(open) = self.open.take().filter(|open| open.lines.count > 0) {
            self.behind = Some((open.name, open.lines.count));
        }
        if file.sequence <= self.sequence {
            let problem = "another file of the chain has the same number".to_owned();
            self.found.faults.push(Fault { file: file.name(), line: None, problem });
            return Ok(());
        }
        if file.sequence > self.sequence + 1 {
            self.missing(file.sequence - 1, "missing, and no checkpoint says that retention removed it".to_owned());
        }
        match self.source.lines(&file, self.progress)? {
            None => self.missing(file.sequence, "removed while the log was being read".to_owned()),
            Some(lines) => {
                let (name, day) = (file.name(), file.day.to_string());
                (self.sequence, self.open) =
                    (file.sequence, Some(OpenFile { name, day, lines, ended: false, vouched: 0 }));
                self.found.files += 1;
            }
        }
        Ok(())
    }

    /// Checks the next line of the file in hand, if it has one.
    fn step(&mut self) -> anyhow::Result<bool> {
        let Some(open) = self.open.as_mut().filter(|open| !open.ended) else { return Ok(false) };
        let advanced = open.lines.advance();
        open.ended = !matches!(advanced, Ok(true));
        let number = open.lines.count;
        if open.ended {
            if open.lines.torn && !could_be_torn(open.lines.line(), self.prev.as_deref()) {
                self.fault_at(Some(number + 1), "records were added after the last line".to_owned());
                return Ok(false);
            }
            self.found.torn.extend(open.lines.torn.then(|| open.name.clone()));
            if let Err(error) = advanced {
                self.prev = None;
                self.fault_at(Some(number + 1), format!("the file is damaged: {error}"));
            }
            return Ok(false);
        }
        let line = open.lines.line();
        let (time, prev) =
            (text_at(line, memmem::find(line, TIME), TIME), text_at(line, memmem::rfind(line, PREV), PREV));
        let expected = self.prev.replace(sha256(line));
        let problem = match time.zip(prev) {
            None => Some("this is not a line of the log".to_owned()),
            Some((_, prev)) if expected.is_some_and(|expected| expected != prev) => {
                Some(unlinked(number, &self.behind))
            }
            Some((time, _)) if !time.starts_with(&open.day) => {
                Some("its time is not on the day of its folder".to_owned())
            }
            Some(_) => self.cited.check(self.source, line)?,
        };
        if let Some(time) = time.filter(|time| self.oldest.as_deref().is_none_or(|oldest| *time < oldest)) {
            self.oldest = Some(time.to_owned());
        }
        self.found.since = self.found.since.take().or_else(|| time.map(str::to_owned));
        (self.found.lines, self.found.unsigned) = (self.found.lines + 1, self.found.unsigned + 1);
        if let Some(problem) = problem {
            self.fault(problem);
        }
        Ok(true)
    }
}

/// A crash leaves the front of the line that was due, perhaps with zeros after it. Other tools would read anything more.
fn could_be_torn(tail: &[u8], due: Option<&str>) -> bool {
    let mut values = serde_json::Deserializer::from_slice(tail).into_iter::<serde_json::Value>();
    let Some(Ok(whole)) = values.next() else { return true };
    due.is_none_or(|due| whole["prev"] == due) && tail[values.byte_offset()..].iter().all(|byte| *byte == 0)
}

const TIME: &[u8] = br#""time":""#;
const PREV: &[u8] = br#""prev":""#;

/// The string that follows a member's `opening`. Inside a JSON string every quote is escaped, so none can pose as one.
pub fn text_at<'l>(line: &'l [u8], at: Option<usize>, opening: &[u8]) -> Option<&'l str> {
    let rest = &line[at? + opening.len()..];
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

/// A hash cannot tell which side of a broken link is to blame, so both are named.
fn unlinked(number: u64, behind: &Option<(String, u64)>) -> String {
    let before = match behind {
        _ if number > 1 => format!("line {}", number - 1),
        Some((file, line)) => format!("{file} line {line}"),
        None => return "the chain does not start here: lines before it were removed, or it was changed".to_owned(),
    };
    format!("does not follow {before}: one of the two was changed or added, or lines between them were removed")
}
