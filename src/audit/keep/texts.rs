//! Which texts of site files the log still cites.
//!
//! Reading years of queries every day would be too slow. So a file is read once, as it is compressed, and the
//! modification time of each text that it cites is moved up to its day. A copy that loses those times keeps texts
//! for longer, and never for less.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;

use crate::audit::files::{self, Lines, LogFile, TEXTS, start_of, text_name};

/// Every SHA-256 that stands as a value in `file`, whichever its field, apart from the chain's own.
pub fn cited_by(root: &Path, file: &LogFile) -> io::Result<HashSet<String>> {
    let (mut lines, mut cited) = (Lines::open(root, file)?, HashSet::new());
    while lines.advance()? {
        let mut before: [&[u8]; 2] = [b"", b""];
        for piece in lines.line().split(|byte| *byte == b'"') {
            if piece.len() == 64 && before[0] != b"prev" && piece.iter().all(u8::is_ascii_hexdigit) {
                cited.insert(String::from_utf8_lossy(piece).into_owned());
            }
            before = [before[1], piece];
        }
    }
    Ok(cited)
}

pub fn note_citations(root: &Path, file: &LogFile) -> io::Result<()> {
    let day = SystemTime::try_from(start_of(file.day)).map_err(io::Error::other)?;
    for path in cited_by(root, file)?.iter().map(|hash| root.join(text_name(hash))) {
        if path.metadata().and_then(|text| text.modified()).is_ok_and(|cited| cited < day) {
            File::options().append(true).open(path)?.set_modified(day)?;
        }
    }
    Ok(())
}

/// The name and size of each text that was last cited before `cutoff`, and is not cited in the `unread` files.
pub fn uncited(root: &Path, cutoff: Timestamp, unread: &[LogFile]) -> io::Result<Vec<(String, u64)>> {
    let mut old = Vec::new();
    for folder in files::entries(&root.join(TEXTS))?.iter().filter(|folder| folder.path().is_dir()) {
        for text in files::entries(&folder.path())? {
            let name = text.file_name();
            let hash = name.to_str().and_then(|name| name.strip_suffix(".txt"));
            let Some(hash) = hash.filter(|hash| root.join(text_name(hash)) == text.path()) else { continue };
            let metadata = text.metadata()?;
            if Timestamp::try_from(metadata.modified()?).is_ok_and(|cited| cited < cutoff) {
                old.push((hash.to_owned(), metadata.len()));
            }
        }
    }
    for file in unread {
        if !old.is_empty() {
            let cited = cited_by(root, file)?;
            old.retain(|(hash, _)| !cited.contains(hash));
        }
    }
    Ok(old.into_iter().map(|(hash, size)| (text_name(&hash), size)).collect())
}
