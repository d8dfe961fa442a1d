//! Finds the few patterns that may match a path among thousands, without trying each.
//!
//! A pattern can match only a path that holds every run of its literal bytes, so it is filed under one such run.

use std::collections::HashMap;

use crate::target::Pattern;

const RUN: usize = 4;

#[derive(Debug, Default)]
pub struct Sieve {
    by_run: HashMap<Box<[u8]>, Vec<usize>>,
    /// Those with no run that long.
    short: Vec<usize>,
}

impl Sieve {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        let mut sieve = Self::default();
        for (index, pattern) in patterns.enumerate() {
            let runs = pattern.as_str().split(['*', '$']).flat_map(|literal| literal.as_bytes().windows(RUN));
            match runs.min_by_key(|run| sieve.by_run.get(*run).map_or(0, Vec::len)) {
                Some(rarest) => sieve.by_run.entry(rarest.into()).or_default().push(index),
                None => sieve.short.push(index),
            }
        }
        sieve
    }

    /// In ascending order, the indices of all the patterns that match `path`, and of some that do not.
    pub fn candidates(&self, path: &str) -> Vec<usize> {
        let mut runs: Vec<_> = path.as_bytes().windows(RUN).collect();
        runs.sort_unstable();
        runs.dedup();
        let filed = runs.into_iter().filter_map(|run| self.by_run.get(run)).flatten();
        let mut found: Vec<_> = filed.chain(&self.short).copied().collect();
        found.sort_unstable();
        found
    }
}
