//! Finds the few patterns that may match a path, without trying each. A pattern can match only a path that holds
//! every run of its literal bytes.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::target::Pattern;

const RUN: usize = 4;

#[derive(Debug)]
pub enum Sieve {
    /// For a few patterns: which bytes each of them needs.
    Bytes(Box<[u64]>),
    /// For thousands.
    Runs(Box<Index>),
}

/// Each pattern is filed under one of its runs.
#[derive(Debug, Default)]
pub struct Index {
    by_run: HashMap<Box<[u8]>, Vec<usize>>,
    /// Those with no run that long.
    short: Vec<usize>,
}

impl Sieve {
    pub fn by_bytes<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        Self::Bytes(patterns.map(|pattern| literals(pattern).map(bytes_in).fold(0, |all, more| all | more)).collect())
    }

    pub fn by_runs<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        let mut index = Index::default();
        for (at, pattern) in patterns.enumerate() {
            let runs = literals(pattern).flat_map(|literal| literal.as_bytes().windows(RUN));
            match runs.min_by_key(|run| index.by_run.get(*run).map_or(0, Vec::len)) {
                Some(rarest) => index.by_run.entry(rarest.into()).or_default().push(at),
                None => index.short.push(at),
            }
        }
        Self::Runs(index.into())
    }

    /// In ascending order, the indices of all the patterns that match `path`, and of some that do not.
    pub fn candidates(&self, path: &str) -> SmallVec<[usize; 8]> {
        match self {
            Self::Bytes(needs) => {
                let lacks = !bytes_in(path);
                (0..needs.len()).filter(|&at| needs[at] & lacks == 0).collect()
            }
            Self::Runs(index) => {
                let mut runs: Vec<_> = path.as_bytes().windows(RUN).collect();
                runs.sort_unstable();
                runs.dedup();
                let filed = runs.into_iter().filter_map(|run| index.by_run.get(run)).flatten();
                let mut found: SmallVec<_> = filed.chain(&index.short).copied().collect();
                found.sort_unstable();
                found
            }
        }
    }
}

fn literals(pattern: &Pattern) -> impl Iterator<Item = &str> {
    pattern.as_str().split(['*', '$'])
}

/// A bit for each byte. Some share one, as a letter does with its other case.
fn bytes_in(text: &str) -> u64 {
    text.bytes().fold(0, |all, byte| all | 1 << ((byte >> 1 & 32) | (byte & 31)))
}
