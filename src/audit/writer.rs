//! The lines of one stream on their way to its file: for a moment, or for as long as it cannot be written.

use std::collections::VecDeque;
use std::io;

use jiff::Timestamp;

use super::chain::{Chain, Entry};

/// How many lines of a stream are kept in memory while it cannot be written.
const LONGEST_BACKLOG: usize = 20_000;

/// So many lines at most go in one `write`.
const TOGETHER: usize = 128;

/// What becomes of a line that cannot be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// It is withdrawn, and what it is about does not happen.
    NowOrNever,
    /// It is about what has happened, and waits until the log is back.
    CanWait,
}

pub struct Writer {
    pub name: &'static str,
    pub chain: Chain,
    /// In the order of their numbers.
    backlog: VecDeque<(u64, Entry)>,
    numbered: u64,
    lost: u64,
    failing: bool,
}

impl Writer {
    pub fn new(name: &'static str, chain: Chain) -> Self {
        Self { name, chain, backlog: VecDeque::new(), numbered: 0, lost: 0, failing: false }
    }

    /// Gives the number by which the line has to be [settled](Self::settle).
    pub fn enqueue(&mut self, event: &'static str, fields: Vec<u8>) -> u64 {
        self.numbered += 1;
        self.backlog.push_back((self.numbered, Entry { event, time: Timestamp::now(), fields }));
        self.numbered
    }

    /// Writes the line, and all others that are waiting, unless it has gone already.
    pub fn settle(&mut self, number: u64, urgency: Urgency) -> io::Result<()> {
        let Some(Err(error)) = self.place_of(number).map(|_| self.catch_up()) else { return Ok(()) };
        let Some(place) = self.place_of(number) else { return Ok(()) };
        if urgency == Urgency::NowOrNever || place >= LONGEST_BACKLOG {
            self.backlog.remove(place);
            self.lost += u64::from(urgency == Urgency::CanWait);
        }
        Err(error)
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        while !self.backlog.is_empty() {
            // One line is enough to find out whether the log is back.
            let most = if self.failing { 1 } else { TOGETHER };
            let written = self.chain.append(self.backlog.iter().take(most).map(|(_, entry)| entry));
            self.report(written.as_ref().err());
            self.backlog.drain(..written?);
        }
        Ok(())
    }

    pub fn is_failing(&self) -> bool {
        self.failing
    }

    fn place_of(&self, number: u64) -> Option<usize> {
        self.backlog.binary_search_by_key(&number, |(number, _)| *number).ok()
    }

    fn report(&mut self, failure: Option<&io::Error>) {
        match (failure, std::mem::replace(&mut self.failing, failure.is_some())) {
            (Some(error), false) => tracing::error!("the {} log cannot be written: {error}", self.name),
            (None, true) => {
                let lost = std::mem::take(&mut self.lost);
                tracing::warn!(
                    "the {} log can be written again; {lost} records did not fit in memory meanwhile",
                    self.name
                );
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::Urgency::{CanWait, NowOrNever};
    use super::*;
    use crate::audit::files;

    struct Rig(tempfile::TempDir, Writer);

    impl Rig {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let chain = Chain::new(folder.path().into(), "test", "eu".into());
            Self(folder, Writer::new("test", chain))
        }

        fn enqueue(&mut self, event: &'static str) -> u64 {
            self.1.enqueue(event, br#"{"a":1}"#.into())
        }

        fn events(&self) -> Vec<String> {
            let files = files::list(self.0.path(), "test").unwrap();
            let text = String::from_iter(files.iter().flat_map(|it| fs::read_to_string(self.0.path().join(it.name()))));
            text.lines().map(|line| line.split('"').nth(5).unwrap().to_owned()).collect()
        }
    }

    #[test]
    fn the_first_line_that_is_due_takes_the_others_along() {
        let mut rig = Rig::new();
        let [first, second] = ["a", "b"].map(|event| rig.enqueue(event));
        rig.1.settle(first, NowOrNever).unwrap();
        rig.enqueue("c");
        rig.1.settle(second, NowOrNever).unwrap();
        assert_eq!(rig.events(), ["a", "b"]);
    }

    #[test]
    fn each_line_of_a_failed_write_learns_of_it_and_only_what_has_happened_is_written_later() {
        let mut rig = Rig::new();
        let in_the_way = rig.0.path().join("test");
        fs::write(&in_the_way, "").unwrap();
        let lines = [("a", NowOrNever), ("b", CanWait), ("c", NowOrNever)];
        for (number, urgency) in lines.map(|(event, urgency)| (rig.enqueue(event), urgency)) {
            assert!(rig.1.settle(number, urgency).is_err() && rig.1.is_failing());
        }
        fs::remove_file(in_the_way).unwrap();
        rig.1.catch_up().unwrap();
        assert_eq!((rig.events(), rig.1.is_failing()), (vec!["b".to_owned()], false));
    }
}
