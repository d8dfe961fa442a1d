//! WebP: XMP and the manifest store are RIFF chunks, which follow the image data.

use super::cursor::Cursor;
use super::metadata::{Metadata, Unread};
use super::{jumbf, xmp};

pub fn read(file: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let riff = Chunk::take(&mut Cursor(file)).ok_or(Unread::CutOff("WebP"))?;
    let fault = if riff.whole { Unread::Damaged("WebP") } else { Unread::CutOff("WebP") };
    let mut cursor = Cursor(riff.body.strip_prefix(b"WEBP").ok_or(fault)?);
    while !cursor.0.is_empty() {
        let chunk = Chunk::take(&mut cursor).ok_or(fault)?;
        match &chunk.kind {
            b"C2PA" => jumbf::read(chunk.body, found),
            b"XMP " => xmp::read(chunk.body, found),
            _ => {}
        }
        if !chunk.whole {
            return Err(fault);
        }
    }
    if riff.whole { Ok(()) } else { Err(fault) }
}

struct Chunk<'a> {
    kind: [u8; 4],
    body: &'a [u8],
    whole: bool,
}

impl<'a> Chunk<'a> {
    fn take(cursor: &mut Cursor<'a>) -> Option<Self> {
        let (kind, length) = (cursor.array()?, u64::from(u32::from_le_bytes(cursor.array()?)));
        let body = cursor.take_up_to(length);
        cursor.take_up_to(length % 2);
        Some(Self { kind, body, whole: body.len() as u64 == length })
    }
}
