//! The files of one stream of the audit log, with `=====` on a line between them. Each starts with a line for its name.

use std::fmt;
use std::io::{Cursor, Empty};
use std::sync::Arc;

use indicatif::ProgressBar;
use jiff::Timestamp;

use crate::audit::chain::Mark;
use crate::audit::files::{self, Lines, LogFile};
use crate::audit::key::PublicKey;
use crate::audit::read::filter::{Filter, host_of};
use crate::audit::read::walk::Walk;
use crate::input::cut;
use crate::text::sha256;

/// The log in memory, in place of the product's folder or bucket. It has no site file's text.
#[derive(Clone)]
pub struct Source(Arc<[(LogFile, Vec<u8>)]>);

pub fn drive(input: &[u8]) {
    let source = Source::of(input);
    let progress = ProgressBar::hidden();
    let search = |filter| source.search("queries", filter, progress.clone()).unwrap().collect::<Result<Vec<_>, _>>();
    let by_host = search(Filter { hosts: vec!["example.com".parse().unwrap()], ..Filter::default() });
    if let Ok(lines) = search(Filter::default()) {
        assert!(by_host.unwrap().len() <= lines.len());
        for line in lines {
            line.query().iter().for_each(|query| assert!(query.url.contains(host_of(&query.url))));
            let key = PublicKey("MCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=".into());
            assert!(!key.signed(line.text.as_bytes()), "a signature was forged");
        }
    }

    // Whatever the files hold, a checkpoint of something else does not vouch for them.
    let mut walk = Walk::new(&source, &progress, "a", "queries", source.files("queries").unwrap(), None);
    walk.reach(&Mark { file: 2, bytes: 100, hash: sha256(b"\n") }, Timestamp::MAX).unwrap();
    let walked = walk.finish().unwrap();
    assert!(!walked.faults.is_empty(), "{walked:?}");
}

impl Source {
    fn of(mut input: &[u8]) -> Self {
        let mut files = Vec::new();
        while !input.is_empty() && files.len() < 8 {
            let (file, rest) = cut(input, "=====\n");
            let (name, content) = cut(file, "\n");
            let file = LogFile::parse(&String::from_utf8_lossy(name), content.len() as u64);
            files.extend(file.map(|file| (file, content.to_vec())));
            input = rest;
        }
        Self(files.into())
    }

    pub(crate) fn files(&self, _stream: &str) -> anyhow::Result<Vec<LogFile>> {
        Ok(files::in_order(self.0.iter().map(|(file, _)| file.clone()).collect()))
    }

    pub(crate) fn lines(&self, file: &LogFile, _: &ProgressBar) -> anyhow::Result<Option<Lines>> {
        let found = self.0.iter().find(|(known, _)| known == file);
        Ok(found.map(|(_, content)| Lines::new(Cursor::new(content.clone()), file.compressed)))
    }

    pub(crate) fn open(&self, _name: &str) -> anyhow::Result<Option<Empty>> {
        Ok(None)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}
