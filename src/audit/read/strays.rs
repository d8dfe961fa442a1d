//! Files among a log's own that no chain takes in, but that jq or DuckDB would read as part of it.

use std::io;
use std::path::Path;

use super::walk::Fault;
use crate::audit::files::{self, Lines, LogFile};

pub fn among(root: &Path, stream: &str) -> io::Result<Vec<Fault>> {
    let mut faults = Vec::new();
    for day in files::entries(&root.join(stream))?.iter().filter(|day| day.path().is_dir()) {
        for entry in files::entries(&day.path())? {
            let file = format!("{stream}/{}/{}", day.file_name().display(), entry.file_name().display());
            let problem = match LogFile::parse(&file, 0) {
                None if file.ends_with(".jsonl") || file.ends_with(".jsonl.gz") => "it is no file of any chain",
                // A file that is being compressed is there twice, and then not at all.
                Some(plain) if !plain.compressed && differs_from_twin(root, &plain).unwrap_or(false) => {
                    "it differs from the compressed file of the same name"
                }
                _ => continue,
            };
            faults.push(Fault { file, line: None, problem: problem.to_owned() });
        }
    }
    Ok(faults)
}

fn differs_from_twin(root: &Path, plain: &LogFile) -> io::Result<bool> {
    let (mut twin, mut own) = (Lines::open(root, &plain.as_compressed())?, Lines::open(root, plain)?);
    loop {
        let goes_on = (own.advance()?, twin.advance()?);
        if own.line() != twin.line() || goes_on != (true, true) {
            return Ok(own.line() != twin.line() || goes_on.0 != goes_on.1);
        }
    }
}
