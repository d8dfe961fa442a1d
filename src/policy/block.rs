//! The operator's own list of hosts and paths that are never asked.

use std::sync::Arc;

use super::{HostMap, Reason, Refusal};
use crate::purpose::Purposes;
use crate::target::{Host, Pattern, Target};

#[derive(Debug, Default)]
pub struct BlockList(HostMap<Vec<Entry>>);

#[derive(Debug)]
pub struct Entry {
    /// Absent when the whole host is blocked.
    pub path: Option<Pattern>,
    /// Where in [`Grounds::file`] the entry stands.
    pub line: Option<u32>,
    pub grounds: Arc<Grounds>,
}

/// What the entries of one `block` item share.
#[derive(Debug)]
pub struct Grounds {
    pub reason: String,
    pub by: Option<String>,
    pub purposes: Purposes,
    pub file: String,
}

impl BlockList {
    pub fn add(&mut self, host: &Host, entry: Entry) {
        let entries = self.0.entry(host);
        // Nearly every host has one entry, and a list may have a million hosts.
        entries.reserve_exact(entries.len().max(1));
        entries.push(entry);
    }

    pub fn check(&self, target: &Target, purposes: Purposes) -> Result<(), Refusal> {
        let covers = |entry: &&Entry| entry.path.as_ref().is_none_or(|path| path.matches(target.path()));
        match self.binding(target.host(), purposes).find(covers) {
            Some(entry) => Err(entry.refusal(target.host(), "")),
            None => Ok(()),
        }
    }

    /// For a tunnel that is not intercepted. Its paths cannot be seen, so one blocked path closes it.
    pub fn check_tunnel(&self, host: &Host, purposes: Purposes) -> Result<(), Refusal> {
        match self.binding(host, purposes).min_by_key(|entry| entry.path.is_some()) {
            Some(entry) if entry.path.is_some() => {
                Err(entry.refusal(host, "; paths cannot be told apart in a tunnel that is not intercepted"))
            }
            Some(entry) => Err(entry.refusal(host, "")),
            None => Ok(()),
        }
    }

    fn binding<'a>(&'a self, host: &Host, purposes: Purposes) -> impl Iterator<Item = &'a Entry> {
        self.0.covering(host).flatten().filter(move |entry| !(entry.grounds.purposes & purposes).is_empty())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().flat_map(|(host, entries)| entries.iter().map(move |entry| (host, entry)))
    }
}

impl Entry {
    fn refusal(&self, host: &Host, remark: &str) -> Refusal {
        let Grounds { reason, by, file, .. } = &*self.grounds;
        let path = self.path.as_ref().map_or("", Pattern::as_str);
        let by = by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let line = self.line.map(|line| format!(" line {line}")).unwrap_or_default();
        let evidence = format!("{host}{path} is blocked{by} in {file}{line}: {reason}{remark}");
        Refusal::new(Reason::Blocklist, evidence).setting("block")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::purpose::Purpose;

    const TRAINING: Purposes = Purposes::of(&[Purpose::AiTrain]);

    fn list() -> BlockList {
        let mut list = BlockList::default();
        for (host, path, purposes) in
            [("a.test", None, Purposes::ALL), ("b.test", Some("/private/"), Purposes::ALL), ("c.test", None, TRAINING)]
        {
            let grounds =
                Grounds { reason: "Terms".into(), by: Some("legal".into()), purposes, file: "tos.txt".into() };
            list.add(
                &host.parse().unwrap(),
                Entry { path: path.map(Pattern::new), line: Some(3), grounds: grounds.into() },
            );
        }
        list
    }

    #[test]
    fn an_entry_covers_subdomains_and_binds_only_its_purposes() {
        for (url, purposes, blocked) in [
            ("https://x.y.A.test.:8443/", TRAINING, true),
            ("https://nota.test/", TRAINING, false),
            ("https://www.b.test/x/../%70rivate/1", TRAINING, true),
            ("https://b.test/privateer", TRAINING, false),
            ("https://c.test/", TRAINING, true),
            ("https://c.test/", Purposes::of(&[Purpose::Search]), false),
        ] {
            assert_eq!(list().check(&url.parse().unwrap(), purposes).is_err(), blocked, "{url}");
        }
    }

    #[test]
    fn a_blocked_path_closes_a_tunnel_that_cannot_be_read() {
        let refusal = list().check_tunnel(&"b.test".parse().unwrap(), TRAINING).unwrap_err();
        assert!(refusal.evidence.starts_with("b.test/private/ is blocked by legal in tos.txt line 3: Terms; paths"));
        assert_eq!(list().check_tunnel(&"d.test".parse().unwrap(), TRAINING), Ok(()));
    }
}
