//! Checks that the robots.txt which a record cites is there, and is the text that was hashed.

use std::collections::HashSet;
use std::io::Read;

use memchr::memmem::Finder;

use super::Source;
use super::walk::text_at;
use crate::audit::files::text_name;
use crate::text::sha256;

const CITATION: &[u8] = br#""rules_hash":""#;
/// Past this many the texts are forgotten and checked again, so that memory has a bound.
const MOST_REMEMBERED: usize = 400_000;
/// Well above the largest site file.
const LARGEST_TEXT: u64 = 16 << 20;

pub struct Cited {
    /// `None` where retention may have taken the texts before the lines.
    citation: Option<Finder<'static>>,
    checked: HashSet<[u8; 32]>,
}

impl Cited {
    pub fn in_stream(stream: &str) -> Self {
        Self { citation: (stream == "queries").then(|| Finder::new(CITATION)), checked: HashSet::new() }
    }

    /// What is wrong with the text that `line` cites, the first time that it is cited.
    pub fn check(&mut self, source: &Source, line: &[u8]) -> anyhow::Result<Option<String>> {
        let (mut digest, checked) = ([0; 32], &mut self.checked);
        let hash = text_at(line, self.citation.as_ref().and_then(|citation| citation.find(line)), CITATION);
        let Some(hash) = hash.filter(|hash| hex::decode_to_slice(hash, &mut digest).is_ok()) else { return Ok(None) };
        if checked.len() == MOST_REMEMBERED {
            checked.clear();
        }
        if !checked.insert(digest) {
            return Ok(None);
        }
        let (name, mut text) = (text_name(hash), Vec::new());
        let Some(file) = source.open(&name)? else { return Ok(Some(format!("it cites {name}, which is missing"))) };
        file.take(LARGEST_TEXT).read_to_end(&mut text)?;
        Ok((sha256(&text) != hash).then(|| format!("it cites {name}, which was changed")))
    }
}
