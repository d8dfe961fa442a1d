//! A response whose body is read for the URLs that it names, in each way that there is.

use std::io::BufReader;

use super::{check_evidence, check_target};
use crate::input::{Message, url};
use crate::page::links::Links;
use crate::policy::naming::Naming;
use crate::policy::scope::Scope;
use crate::sitemap::{self, Entry};

const MOST: usize = 64 << 10;

pub fn drive(input: &[u8]) {
    let (message, target) = (Message::of(input), url("/a/b"));
    let read = if message.start == b"css" { Links::of_stylesheet } else { Links::of_page };
    if message.start != b"sitemap" {
        let links = read(&target, message.body, message.content_type());
        return links.into_links().for_each(|link| check_target(&link.target));
    }

    if let Some(naming) = Naming::of(&target, &message.headers)
        && let Some(source) = naming.sniff(message.body)
    {
        assert!(naming.read(source, message.body, MOST, &Scope::default()).keys.len() <= MOST);
    }
    let read_by = |bytes| {
        let mut entries = Vec::new();
        let end = sitemap::read(&target, BufReader::with_capacity(bytes, message.body), |entry| entries.push(entry));
        (entries, end)
    };
    let (entries, end) = read_by(1 << 16);
    for entry in &entries {
        match entry {
            Entry::Page(listed, _) | Entry::Sitemap(listed) => check_target(listed),
            Entry::Unusable(written) => check_evidence(&format!("`{written}`")),
        }
    }
    match end {
        Ok(()) => assert_eq!(read_by(7), (entries, Ok(())), "it matters how the file arrives"),
        Err(fault) => check_evidence(&fault.to_string()),
    }
}
