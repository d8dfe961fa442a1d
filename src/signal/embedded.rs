//! The signals that a file carries in itself.

use super::{Reservation, c2pa, iptc, jpeg_trust, tdmrep_document};
use crate::media;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Embedded {
    pub reservations: Vec<Reservation>,
    /// Why the file may hold more than was found, in one printable line.
    pub unread: Option<String>,
}

/// What a JPEG, PNG, WebP, AVIF, HEIF, PDF or EPUB reserves. `bytes` may be just the front of the file.
pub fn in_file(bytes: &[u8]) -> Embedded {
    let metadata = media::read(bytes);
    let reservations = c2pa::judge(&metadata)
        .chain(iptc::judge(&metadata))
        .chain(jpeg_trust::judge(&metadata))
        .chain(tdmrep_document::judge(&metadata));
    Embedded { reservations: reservations.collect(), unread: metadata.unread.map(|cause| cause.to_string()) }
}

#[cfg(test)]
mod interop;
