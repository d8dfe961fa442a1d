//! JPEG: XMP in APP1 segments and the manifest store in APP11 segments, all before the image data.

use super::cursor::Cursor;
use super::metadata::{Metadata, Unread};
use super::{jumbf, xmp};

const APP1: u8 = 0xe1;
const APP11: u8 = 0xeb;
const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;

const XMP: &[u8] = b"http://ns.adobe.com/xap/1.0/\0";
const EXTENDED_XMP: &[u8] = b"http://ns.adobe.com/xmp/extension/\0";
const MOST_SEGMENTS: usize = 65_536;
const CUT_OFF: Unread = Unread::CutOff("JPEG");

/// A segment's share of something too long for one segment.
struct Piece<'a> {
    /// Names the whole.
    of: &'a [u8],
    place: u64,
    /// What every piece repeats, and the whole has once.
    header: &'a [u8],
    data: &'a [u8],
}

pub fn read(file: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let (mut extended, mut boxes) = (Vec::new(), Vec::new());
    let outcome = segments(file, |marker, body| match marker {
        APP1 if let Some(packet) = body.strip_prefix(XMP) => xmp::read(packet, found),
        APP1 => extended.extend(Piece::of_extended_xmp(body)),
        APP11 => boxes.extend(Piece::of_jumbf(body)),
        _ => {}
    });
    join(extended, |packet| xmp::read(packet, found));
    join(boxes, |superbox| jumbf::read(superbox, found));
    outcome
}

fn segments<'a>(file: &'a [u8], mut visit: impl FnMut(u8, &'a [u8])) -> Result<(), Unread> {
    let mut cursor = Cursor(file);
    for _ in 0..MOST_SEGMENTS {
        // Decoders pass over padding and stray bytes between segments.
        let gap = cursor.0.windows(2).position(|pair| matches!(pair, [0xff, 0x01..=0xfe])).ok_or(CUT_OFF)?;
        cursor.take_up_to(gap as u64);
        match cursor.array().ok_or(CUT_OFF)? {
            [_, START_OF_SCAN | END_OF_IMAGE] => return Ok(()),
            [_, 0x01 | 0xd0..=0xd8] => {} // These stand alone, without a length.
            [_, marker] => {
                let length = cursor.number(2).ok_or(CUT_OFF)?.checked_sub(2).ok_or(Unread::Damaged("JPEG"))?;
                visit(marker, cursor.take_up_to(length));
            }
        }
    }
    Err(Unread::Limit("65,536 JPEG segments"))
}

fn join(mut pieces: Vec<Piece<'_>>, mut visit: impl FnMut(&[u8])) {
    pieces.sort_by_key(|piece| (piece.of, piece.place));
    for run in pieces.chunk_by(|one, next| one.of == next.of && one.place < next.place) {
        let header = run.first().map(|piece| piece.header);
        visit(&header.into_iter().chain(run.iter().map(|piece| piece.data)).collect::<Vec<_>>().concat());
    }
}

impl<'a> Piece<'a> {
    fn of_extended_xmp(segment: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(segment.strip_prefix(EXTENDED_XMP)?);
        let (digest, _total, offset) = (cursor.take(32)?, cursor.number(4)?, cursor.number(4)?);
        Some(Self { of: digest, place: offset, header: &[], data: cursor.0 })
    }

    fn of_jumbf(segment: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(segment.strip_prefix(b"JP")?);
        let (instance, sequence) = (cursor.take(2)?, cursor.number(4)?);
        let header = cursor.take(if cursor.0.starts_with(&[0, 0, 0, 1]) { 16 } else { 8 })?;
        (header.get(4..8)? == b"jumb").then_some(Self { of: instance, place: sequence, header, data: cursor.0 })
    }
}
