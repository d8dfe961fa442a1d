//! The bytes of an image, PDF or EPUB in, what its metadata says about mining out.
//!
//! Each container's reader finds the XMP packets and the C2PA manifest store and hands them to `xmp`
//! and `jumbf`. Time is linear in the size of the file, and what is unpacked shares one allowance.

mod boxes;
mod cursor;
mod epub;
mod heif;
mod jpeg;
mod jumbf;
mod metadata;
mod pdf;
mod png;
mod webp;
mod xml;
mod xmp;

#[cfg(test)]
#[path = "../../tests/support/media.rs"]
pub mod fixtures;
#[cfg(test)]
mod tests;

use self::metadata::Unread;
pub use self::metadata::{Assertion, Metadata, Property, Topic};

/// Reads a file, or as much of its front as there is. A format that is not read has no metadata.
pub fn read(file: &[u8]) -> Metadata {
    let mut found = Metadata::default();
    let outcome = match Format::of(file) {
        Some(Format::Jpeg) => jpeg::read(file, &mut found),
        Some(Format::Png) => png::read(file, &mut found),
        Some(Format::WebP) => webp::read(file, &mut found),
        Some(Format::Heif) => heif::read(file, &mut found),
        Some(Format::Pdf) => pdf::read(file, &mut found),
        Some(Format::Zip) => epub::read(file, &mut found),
        None => Ok(()),
    };
    match outcome {
        // A cut is the cause of whatever else went wrong. Otherwise the first fault is.
        Err(cut @ Unread::CutOff(_)) => found.unread = Some(cut),
        Err(fault) => found.note(fault),
        Ok(()) => {}
    }
    found
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    /// AVIF too.
    Heif,
    Pdf,
    /// Perhaps an EPUB. Many do not start with the `mimetype` entry that would tell.
    Zip,
}

impl Format {
    /// Goes by the first bytes of the file, since servers often name the wrong type. 64 are enough.
    pub fn of(front: &[u8]) -> Option<Self> {
        match front {
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::WebP),
            _ if front.starts_with(png::SIGNATURE) => Some(Self::Png),
            _ if heif::opens(front) => Some(Self::Heif),
            _ if pdf::opens(front) => Some(Self::Pdf),
            _ => None,
        }
    }
}
