//! Turns a closed file into gzip, which jq's users and DuckDB read with what they have.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::ensure;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::texts;
use crate::audit::files::{self, LogFile};
use crate::disk;

/// The plain file goes only once the compressed one is on disk and reads back the same.
pub fn compress(root: &Path, file: &LogFile) -> anyhow::Result<LogFile> {
    let (plain, packed) = (LogFile { compressed: false, ..file.clone() }, file.as_compressed());
    let (from, to) = (root.join(plain.name()), root.join(packed.name()));
    if !from.exists() {
        return Ok(packed);
    }
    if !to.exists() {
        remove_leftovers(to.parent().unwrap_or(root))?;
        texts::note_citations(root, &plain)?;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        io::copy(&mut File::open(&from)?, &mut encoder)?;
        disk::write_durably(&to, &encoder.finish()?, disk::PUBLIC)?;
    }
    let same = digest(File::open(&from)?)? == digest(MultiGzDecoder::new(File::open(&to)?))?;
    ensure!(same, "it is there both plain and compressed, and the two differ; move the wrong one away");
    fs::remove_file(from)?;
    Ok(packed)
}

/// Half a copy that a crash left would otherwise outlive its retention.
fn remove_leftovers(day: &Path) -> io::Result<()> {
    let staged = files::entries(day)?
        .into_iter()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(disk::STAGED.as_bytes()));
    staged.map(|entry| entry.path()).try_for_each(fs::remove_file)
}

fn digest(reader: impl io::Read) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(reader)?.finalize())
}
