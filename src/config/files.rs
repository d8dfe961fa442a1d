//! Reads the policy file and the files that it names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Mistake;
use crate::text::sha256;

/// Room for a block list of several million hosts.
const LARGEST_LIST: u64 = 256 << 20;
const LARGEST_SECRET: u64 = 1 << 20;
pub const LARGEST_POLICY: u64 = 16 << 20;

/// The files that one policy names. Their digests are part of its hash.
pub struct Files {
    /// Where relative paths start.
    folder: PathBuf,
    pub digests: BTreeMap<String, String>,
    pub stamps: Stamps,
    /// What is odd about them, but allowed.
    pub warnings: Vec<String>,
}

/// Some files as they were at one time, to tell when any has changed.
#[derive(Clone, Default, PartialEq)]
pub struct Stamps(Vec<(PathBuf, Option<(SystemTime, u64)>)>);

impl Stamps {
    /// Comes before the file is read, so that a change in between shows later.
    pub fn add(&mut self, path: &Path) {
        let stamp = path.metadata().ok().and_then(|file| Some((file.modified().ok()?, file.len())));
        self.0.push((path.to_owned(), stamp));
    }

    /// The same files as they are now. Blocks.
    pub fn again(&self) -> Self {
        let mut now = Self::default();
        self.0.iter().for_each(|(path, _)| now.add(path));
        now
    }
}

impl Files {
    pub fn beside(policy: Option<&Path>) -> Self {
        let folder = policy.and_then(Path::parent).map(Path::to_owned).unwrap_or_default();
        let mut stamps = Stamps::default();
        policy.into_iter().for_each(|policy| stamps.add(policy));
        Self { folder, digests: BTreeMap::new(), stamps, warnings: Vec::new() }
    }

    pub fn read(&mut self, key: &str, path: &Path) -> Result<String, Mistake> {
        self.stamps.add(&self.folder.join(path));
        let text = read_text(&self.folder.join(path), LARGEST_LIST).map_err(|problem| Mistake::at(key, problem))?;
        self.digests.insert(path.display().to_string(), sha256(text.as_bytes()));
        Ok(text)
    }

    /// A password's digest could be guessed at, so none is kept.
    pub fn read_secret(&mut self, key: &str, path: &Path) -> Result<String, Mistake> {
        self.stamps.add(&self.folder.join(path));
        read_text(&self.folder.join(path), LARGEST_SECRET).map_err(|problem| Mistake::at(key, problem))
    }
}

/// The file as text with plain line ends, however it was saved.
pub fn read_text(path: &Path, most: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {}: {error}", path.display()))? as u64 > most {
        return Err(format!("{} is larger than {} MiB", path.display(), most >> 20));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        let line = text.split(['\u{fffd}', '\0']).next().unwrap_or_default().matches('\n').count() + 1;
        return Err(format!("line {line} of {} is not UTF-8 text; save the file as UTF-8", path.display()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The entries of a list file with their line numbers: one a line, without comments and blank lines.
pub fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // A spreadsheet adds quotes, and separators for its empty columns.
    let padding = |c: char| c.is_whitespace() || "\",;\u{feff}\u{200b}".contains(c);
    let lines = text.lines().map(move |line| line.split('#').next().unwrap_or_default().trim_matches(padding));
    (1..).zip(lines).filter(|(_, entry)| !entry.is_empty())
}
