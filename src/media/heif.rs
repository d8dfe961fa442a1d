//! HEIF and AVIF: the manifest store in a `uuid` box, and XMP in another or as an item of the `meta` box.

use std::collections::HashMap;

use super::boxes::Boxes;
use super::cursor::Cursor;
use super::metadata::{Metadata, Unread};
use super::{jumbf, xmp};
use crate::page::decode::Coding;

const BRANDS: [&[u8]; 6] = [b"avif", b"avis", b"heic", b"heix", b"mif1", b"msf1"];
const C2PA: [u8; 16] = 0xd8fec3d6_1b0e_483c_9297_5828877ec481_u128.to_be_bytes();
const XMP: [u8; 16] = 0xbe7acfcb_97a9_42e8_9c71_999491e3afac_u128.to_be_bytes();
const MOST_XMP_ITEMS: usize = 64;
const DAMAGED: Unread = Unread::Damaged("HEIF item table");

/// Whether a file starts by declaring itself an image. Video comes in the same boxes.
pub fn opens(front: &[u8]) -> bool {
    let first = Boxes::new(front).next().filter(|first| first.kind == *b"ftyp");
    first.is_some_and(|ftyp| ftyp.body.chunks(4).any(|brand| BRANDS.contains(&brand)))
}

pub fn read(file: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let (mut meta, mut updated) = (None, None);
    let mut boxes = Boxes::new(file);
    for top in &mut boxes {
        match &top.kind {
            b"meta" => meta = meta.or(top.body.get(4..)),
            b"uuid" if let Some(packet) = top.body.strip_prefix(&XMP) => xmp::read(packet, found),
            b"uuid" => match c2pa_box(top.body) {
                Some((b"manifest", store)) => jumbf::read(store, found),
                // An update is appended as a store of its own, and holds the active manifest.
                Some((b"original" | b"update", store)) => updated = Some(store),
                _ => {}
            },
            _ => {}
        }
    }
    if let Some(store) = updated {
        jumbf::read(store, found);
    }
    let items = meta.ok_or(DAMAGED).and_then(|meta| read_items(file, meta, found));
    if boxes.ended_well() { items } else { Err(Unread::CutOff("HEIF image")) }
}

/// The purpose and data of a C2PA box.
fn c2pa_box(body: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut cursor = Cursor(body.strip_prefix(&C2PA)?);
    let (_version, purpose, _offset) = (cursor.take(4)?, cursor.text(), cursor.take(8)?);
    Some((purpose, cursor.0))
}

fn read_items(file: &[u8], meta: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let child = |kind: &[u8; 4]| Boxes::new(meta).find(|child| child.kind == *kind).map(|child| child.body);
    let mut wanted = xmp_items(child(b"iinf").ok_or(DAMAGED)?)?;
    let mut locations = child(b"iloc").and_then(Locations::new).ok_or(DAMAGED)?;
    let item_data = child(b"idat").unwrap_or_default();
    while !wanted.is_empty() {
        let location = locations.take().ok_or(DAMAGED)?;
        let Some(encoding) = wanted.remove(&location.item) else { continue };
        let source = match location.method {
            0 if location.other_file == 0 => file,
            1 => item_data,
            _ => return Err(Unread::Unsupported("XMP that is kept in another item or file")),
        };
        let mut packet = Vec::new();
        let mut extents = Cursor(location.extents);
        for _ in 0..location.extent_count {
            let extent = locations.take_extent(&mut extents, location.base, source).ok_or(DAMAGED)?;
            found.spend(extent.len())?;
            packet.extend_from_slice(extent);
        }
        if !encoding.is_empty() {
            let coding = str::from_utf8(encoding).ok().and_then(Coding::named);
            packet = found.inflate(coding.ok_or(Unread::Unsupported("XMP in an unknown coding"))?, &packet);
        }
        xmp::read(&packet, found);
    }
    Ok(())
}

/// The content encoding of each XMP item in an `iinf` box, by item number.
fn xmp_items(iinf: &[u8]) -> Result<HashMap<u64, &[u8]>, Unread> {
    let entries = iinf.get(if iinf.starts_with(&[0]) { 6 } else { 8 }..).ok_or(DAMAGED)?;
    let mut boxes = Boxes::new(entries);
    let items: HashMap<_, _> = (&mut boxes).filter_map(|infe| xmp_item(infe.body)).take(MOST_XMP_ITEMS + 1).collect();
    if items.len() > MOST_XMP_ITEMS {
        return Err(Unread::Limit("64 XMP items"));
    }
    if boxes.ended_well() { Ok(items) } else { Err(DAMAGED) }
}

fn xmp_item(infe: &[u8]) -> Option<(u64, &[u8])> {
    let mut cursor = Cursor(infe);
    let [version, _, _, _] = cursor.array()?;
    let (item, _protection) = (cursor.number(if version < 3 { 2 } else { 4 })?, cursor.take(2)?);
    if version >= 2 && cursor.take(4)? != b"mime" {
        return None;
    }
    let (_name, media_type, encoding) = (cursor.text(), cursor.text(), cursor.text());
    (media_type == b"application/rdf+xml").then_some((item, encoding))
}

/// The entries of an `iloc` box, and the widths of their fields in bytes.
struct Locations<'a> {
    entries: Cursor<'a>,
    item: u8,
    method: u8,
    base: u8,
    index: u8,
    offset: u8,
    length: u8,
}

struct Location<'a> {
    item: u64,
    method: u64,
    other_file: u64,
    base: u64,
    extent_count: u64,
    extents: &'a [u8],
}

impl<'a> Locations<'a> {
    fn new(iloc: &'a [u8]) -> Option<Self> {
        let mut entries = Cursor(iloc);
        let [version, _, _, _, first, second] = entries.array()?;
        let item = if version < 2 { 2 } else { 4 };
        let _count = entries.number(item)?;
        let (method, index) = if version == 0 { (0, 0) } else { (2, second & 15) };
        Some(Self { entries, item, method, base: second >> 4, index, offset: first >> 4, length: first & 15 })
    }

    fn take(&mut self) -> Option<Location<'a>> {
        let entries = &mut self.entries;
        let (item, method) = (entries.number(self.item)?, entries.number(self.method)? & 15);
        let (other_file, base, extent_count) = (entries.number(2)?, entries.number(self.base)?, entries.number(2)?);
        let extents = entries.take(extent_count * u64::from(self.index + self.offset + self.length))?;
        Some(Location { item, method, other_file, base, extent_count, extents })
    }

    /// As much of the next extent as `source` holds. A length of 0 means the whole source, but only
    /// from its start: elsewhere it is how ExifTool leaves an item that it has emptied.
    fn take_extent<'s>(&self, extents: &mut Cursor<'_>, base: u64, source: &'s [u8]) -> Option<&'s [u8]> {
        extents.take(self.index.into())?;
        let (offset, length) = (extents.number(self.offset)?, extents.number(self.length)?);
        let mut source = Cursor(source);
        let before = source.take(base.checked_add(offset)?)?;
        Some(if length == 0 && before.is_empty() { source.0 } else { source.take_up_to(length) })
    }
}
