//! PNG: XMP in a text chunk and the manifest store in `caBX`, before or after the image data.

use std::borrow::Cow;

use super::cursor::Cursor;
use super::metadata::{Metadata, Unread};
use super::{jumbf, xmp};
use crate::page::decode::Coding;

pub const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

const XMP: &[u8] = b"XML:com.adobe.xmp";
/// Where ImageMagick keeps the XMP of an image that it converts.
const XMP_PROFILE: &[u8] = b"Raw profile type xmp";

pub fn read(file: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let mut cursor = Cursor(file.strip_prefix(SIGNATURE).unwrap_or_default());
    while let (Some(length), Some(kind)) = (cursor.number(4), cursor.array()) {
        let body = cursor.take_up_to(length);
        cursor.take_up_to(4); // The checksum.
        match &kind {
            b"IEND" => return Ok(()),
            b"caBX" => jumbf::read(body, found),
            b"iTXt" | b"tEXt" | b"zTXt" => {
                read_text(kind, body, found).unwrap_or_else(|| found.note(Unread::Damaged("PNG's XMP chunk")));
            }
            _ => {}
        }
    }
    Err(Unread::CutOff("PNG"))
}

fn read_text(kind: [u8; 4], body: &[u8], found: &mut Metadata) -> Option<()> {
    let mut cursor = Cursor(body);
    let keyword = cursor.text();
    if keyword != XMP && keyword != XMP_PROFILE {
        return Some(());
    }
    let compressed = match &kind {
        b"iTXt" => {
            let ([flag, _method], _language, _translation) = (cursor.array()?, cursor.text(), cursor.text());
            flag != 0
        }
        b"zTXt" => cursor.take(1).map(|_method| true)?,
        _ => false,
    };
    let text: Cow<'_, [u8]> =
        if compressed { found.inflate(Coding::Deflate, cursor.0).into() } else { cursor.0.into() };
    xmp::read(&if keyword == XMP { text } else { profile(&text)?.into() }, found);
    Some(())
}

/// A profile is a line with its name, a line with its length, and lines of hexadecimal.
fn profile(text: &[u8]) -> Option<Vec<u8>> {
    let lines = text.trim_ascii_start().splitn(3, |byte| *byte == b'\n').nth(2)?;
    hex::decode(lines.iter().copied().filter(u8::is_ascii_hexdigit).collect::<Vec<_>>()).ok()
}
