//! robots.txt lines of the form `Field: [/path ]statement`, of which those with the longest path count.

use std::cmp::Reverse;

use super::{Reservation, Signal};
use crate::purpose::Purposes;
use crate::robots::{File, Line};
use crate::target::{Pattern, Target};

/// Longest path first.
#[derive(Debug, Default)]
pub struct ByPath(Vec<(Pattern, Reservation)>);

impl ByPath {
    pub fn new<'a>(signal: Signal, lines: impl IntoIterator<Item = &'a Line>, binds: fn(&str) -> Purposes) -> Self {
        let rule = |line: &Line| {
            let path = line.value.split(u8::is_ascii_whitespace).next().filter(|word| word.starts_with(b"/"));
            let (path, statement) = line.value.split_at(path.map_or(0, <[u8]>::len));
            let binds = binds(String::from_utf8_lossy(statement).trim());
            (Pattern::new(path), Reservation { signal, binds, evidence: format!("robots.txt {line}") })
        };
        let mut rules: Vec<_> = lines.into_iter().map(rule).collect();
        rules.sort_by_key(|(pattern, _)| Reverse(pattern.specificity()));
        rules.dedup_by(|(pattern, said), (earlier, kept)| pattern == earlier && said.binds == kept.binds);
        Self(rules)
    }

    pub fn reservations(&self, target: &Target) -> impl Iterator<Item = Reservation> {
        let mut matching = self.0.iter().filter(|(pattern, _)| pattern.matches(target.path())).peekable();
        let longest = matching.peek().map(|(pattern, _)| pattern.specificity());
        let deciding = matching.take_while(move |(pattern, _)| Some(pattern.specificity()) == longest);
        deciding.map(|(_, said)| said).filter(|said| !said.binds.is_empty()).cloned()
    }
}

/// The lines of `field` that address `token`. Like a Crawl-delay, a line addresses the agents listed before it.
pub fn addressed<'a>(file: &'a File, token: &str, field: &str) -> Vec<&'a Line> {
    let sections = file.sections(token).into_iter();
    let ours = sections.flat_map(|section| section.lines.iter().filter(|line| line.number > section.agent.number));
    ours.filter(|line| line.field == field).collect()
}
