//! An EPUB or a PDF. Anything else is given the first line of a PDF.

use super::image::check_file;
use crate::media::Format;

pub fn drive(input: &[u8]) {
    match Format::of(input) {
        Some(_) => check_file(input),
        None => check_file(&[b"%PDF-1.7\n", input].concat()),
    }
}
