//! The lines of a stream that pass a filter, in the order of their time. Only the days that it covers are opened.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use jiff::Timestamp;
use jiff::civil::Date;

use super::filter::{Filter, Sieve};
use super::{QueryView, Source};
use crate::audit::files::{Lines, LogFile};

/// One line of the log.
#[derive(Clone, Debug)]
pub struct Line {
    pub time: Timestamp,
    /// A JSON object, byte for byte as it was written.
    pub text: String,
}

impl Line {
    /// Reads a line of the `queries` stream.
    pub fn query(&self) -> serde_json::Result<QueryView> {
        serde_json::from_str(&self.text)
    }
}

/// An iterator over the lines that were asked for.
pub struct Search {
    reader: Reader,
    /// The days still to be read.
    days: BTreeMap<Date, Vec<LogFile>>,
    /// For the day in hand, each instance that has a line left, with that line.
    heads: Vec<(Line, Cursor)>,
}

struct Reader {
    source: Source,
    sieve: Sieve,
    progress: ProgressBar,
    damaged: u64,
    is_unwanted: Box<dyn Fn() -> bool + Send>,
}

/// A place in one instance's files of one day.
struct Cursor {
    files: VecDeque<LogFile>,
    open: Option<(LogFile, Lines)>,
}

impl Source {
    /// `progress` is given a length, and counts the bytes that are read. It may be [`ProgressBar::hidden`].
    pub fn search(&self, stream: &str, filter: Filter, progress: ProgressBar) -> anyhow::Result<Search> {
        let (sieve, mut days) = (Sieve::new(filter), BTreeMap::<_, Vec<_>>::new());
        for file in self.files(stream)?.into_iter().filter(|file| sieve.covers(file)) {
            days.entry(file.day).or_default().push(file);
        }
        progress.set_length(days.values().flatten().map(|file| file.size).sum());
        let reader = Reader { source: self.clone(), sieve, progress, damaged: 0, is_unwanted: Box::new(|| false) };
        Ok(Search { reader, days, heads: Vec::new() })
    }
}

impl Search {
    /// Ends with an error once it `is_unwanted`, also in a long run of lines that do not match.
    pub fn until(mut self, is_unwanted: impl Fn() -> bool + Send + 'static) -> Self {
        self.reader.is_unwanted = Box::new(is_unwanted);
        self
    }

    /// The latest `count` lines, oldest first. It reads back from the last day, and no further than it must.
    pub fn latest(&mut self, count: usize) -> anyhow::Result<Vec<Line>> {
        let (mut days, mut latest) = (std::mem::take(&mut self.days), VecDeque::new());
        while let Some(day) = days.pop_last().filter(|_| latest.len() < count) {
            self.days = [day].into();
            let mut of_day = VecDeque::new();
            for line in &mut *self {
                of_day.push_back(line?);
                if of_day.len() + latest.len() > count {
                    of_day.pop_front();
                }
            }
            of_day.append(&mut latest);
            latest = of_day;
        }
        Ok(latest.into())
    }

    /// How many lines were passed over because they are not records.
    pub fn damaged(&self) -> u64 {
        self.reader.damaged
    }

    fn advance(&mut self) -> anyhow::Result<Option<Line>> {
        loop {
            if let Some(at) = (0..self.heads.len()).min_by_key(|at| self.heads[*at].0.time) {
                if self.reader.sieve.wants_one() {
                    self.days.clear();
                    return Ok(self.heads.drain(..).nth(at).map(|(line, _)| line));
                }
                return Ok(Some(match self.reader.next(&mut self.heads[at].1)? {
                    Some(next) => std::mem::replace(&mut self.heads[at].0, next),
                    None => self.heads.remove(at).0,
                }));
            }
            let Some((_, files)) = self.days.pop_first() else { return Ok(None) };
            for files in files.chunk_by(|one, other| one.instance == other.instance) {
                let mut cursor = Cursor { files: files.to_vec().into(), open: None };
                self.heads.extend(self.reader.next(&mut cursor)?.map(|line| (line, cursor)));
            }
        }
    }
}

impl Iterator for Search {
    type Item = anyhow::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| (self.days, self.heads) = Default::default()).transpose()
    }
}

impl Reader {
    fn next(&mut self, cursor: &mut Cursor) -> anyhow::Result<Option<Line>> {
        loop {
            if let Some((file, lines)) = &mut cursor.open {
                while lines.advance().with_context(|| format!("cannot read {}/{}", self.source, file.name()))? {
                    ensure!(!(self.is_unwanted)(), "the search was given up");
                    match self.sieve.sift(lines.line()) {
                        Ok(None) => {}
                        Ok(Some(time)) => {
                            return Ok(Some(Line { time, text: String::from_utf8_lossy(lines.line()).into_owned() }));
                        }
                        Err(_) => self.damaged += 1,
                    }
                }
            }
            let Some(file) = cursor.files.pop_front() else { return Ok(None) };
            cursor.open = self.source.lines(&file, &self.progress)?.map(|lines| (file, lines));
        }
    }
}
