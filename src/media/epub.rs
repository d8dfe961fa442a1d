//! EPUB: a ZIP archive whose `META-INF/container.xml` names the package document, which has the metadata.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use rawzip::{CompressionMethod, ZipArchive, ZipSliceArchive};

use super::cursor::Cursor;
use super::metadata::{Metadata, Property, Unread};
use super::xml::{self, Element, Node};
use crate::page::decode::Coding;

const TDMREP: &str = "http://www.w3.org/ns/tdmrep";
const DAMAGED: Unread = Unread::Damaged("EPUB");

pub fn read(file: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let declared = file.get(30..).is_some_and(|entry| entry.starts_with(b"mimetypeapplication/epub+zip"));
    let Ok(archive) = ZipArchive::from_slice(file) else {
        if !declared {
            return Ok(());
        }
        // The directory is at the end, but the entries that matter are often at the front.
        let _ = read_book(|name| Ok(Entry::scan(file, name)), found);
        return Err(Unread::CutOff("EPUB"));
    };
    match read_book(|name| Entry::look_up(&archive, name), found) {
        Ok(false) if declared => Err(DAMAGED),
        outcome => outcome.map(|_| ()),
    }
}

/// Says whether the archive is a book.
fn read_book<'a>(
    entry: impl Fn(&[u8]) -> Result<Option<Entry<'a>>, Unread>,
    found: &mut Metadata,
) -> Result<bool, Unread> {
    let Ok(Some(container)) = entry(b"META-INF/container.xml") else { return Ok(false) };
    let Some(path) = package_path(&container.content(found)?)? else { return Ok(false) };
    // The path is a URL, though not every writer escapes it.
    let package = match entry(path.as_bytes())? {
        Some(package) => package,
        None => entry(&Cow::from(percent_decode_str(&path)))?.ok_or(DAMAGED)?,
    };
    read_package(&package.content(found)?, found).map(|()| true)
}

/// The first package document is that of the default rendition.
fn package_path(container: &[u8]) -> Result<Option<String>, Unread> {
    let mut path = None;
    xml::walk(container, "EPUB's container.xml", |node| {
        if let Node::Open(element) = node
            && path.is_none()
            && element.local_name() == "rootfile"
            && element.attribute(("", "media-type")).is_none_or(|kind| kind == "application/oebps-package+xml")
        {
            path = element.attribute(("", "full-path"));
        }
    })?;
    Ok(path)
}

fn read_package(package: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let (mut declared, mut open) = (None, None);
    xml::walk(package, "EPUB's package document", |node| match node {
        Node::Open(element) if element.local_name() == "package" => declared = tdmrep_prefix(&element),
        Node::Open(element) if element.local_name() == "meta" => {
            let named_by = |attribute| property(&element.attribute(("", attribute))?, declared.as_deref());
            // EPUB 2 has the value in an attribute, EPUB 3 in the text.
            if let Some(property) = named_by("name") {
                found.add(property, &element.attribute(("", "content")).unwrap_or_default());
            }
            open = named_by("property");
        }
        Node::Open(_) => open = None,
        Node::Close(text) => open.take().into_iter().for_each(|property| found.add(property, text)),
    })
}

/// The prefix that a package declares for TDMRep, as in `prefix="t: http://www.w3.org/ns/tdmrep#"`.
fn tdmrep_prefix(package: &Element<'_>) -> Option<String> {
    let mappings = package.attribute(("", "prefix"))?;
    let words = mappings.split_ascii_whitespace();
    let (prefix, _) = words.clone().zip(words.skip(1)).find(|(_, iri)| iri.trim_end_matches(['#', '/']) == TDMREP)?;
    prefix.strip_suffix(':').map(String::from)
}

/// `tdm` counts undeclared, since EPUB 2 has no way to declare it.
fn property(name: &str, declared: Option<&str>) -> Option<Property> {
    match name.trim().split_once(':').filter(|(prefix, _)| *prefix == "tdm" || Some(*prefix) == declared)? {
        (_, "reservation") => Some(Property::TdmReservation),
        (_, "policy") => Some(Property::TdmPolicy),
        _ => None,
    }
}

struct Entry<'a> {
    method: CompressionMethod,
    encrypted: bool,
    data: &'a [u8],
}

impl<'a> Entry<'a> {
    fn look_up(archive: &'a ZipSliceArchive<&[u8]>, name: &[u8]) -> Result<Option<Self>, Unread> {
        let mut records = archive.entries();
        while let Some(record) = records.next_entry().map_err(|_| DAMAGED)? {
            if record.file_path().as_bytes() == name {
                let data = archive.get_entry(record.wayfinder()).map_err(|_| DAMAGED)?.data();
                let (method, encrypted) = (record.compression_method(), record.flags().is_encrypted());
                return Ok(Some(Self { method, encrypted, data }));
            }
        }
        Ok(None)
    }

    /// Finds an entry by the header in front of it, for when there is no directory.
    fn scan(file: &'a [u8], name: &[u8]) -> Option<Self> {
        memchr::memmem::find_iter(file, b"PK\x03\x04").find_map(|start| {
            let mut cursor = Cursor(file.get(start..)?);
            let header: [u8; 30] = cursor.array()?;
            let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
            (cursor.take(field(26).into())? == name).then_some(())?;
            cursor.take(field(28).into())?;
            // A writer that streams leaves the size at 0. Deflated data shows its own end.
            let size = u64::from(field(18)) | u64::from(field(20)) << 16;
            let data = if size == 0 { cursor.0 } else { cursor.take_up_to(size) };
            Some(Self { method: field(8).into(), encrypted: field(6) & 1 == 1, data })
        })
    }

    fn content(&self, found: &mut Metadata) -> Result<Cow<'a, [u8]>, Unread> {
        match self.method {
            _ if self.encrypted => Err(Unread::Encrypted("EPUB")),
            CompressionMethod::STORE => Ok(self.data.into()),
            CompressionMethod::DEFLATE => Ok(found.inflate(Coding::Deflate, self.data).into()),
            _ => Err(Unread::Unsupported("a ZIP compression method that EPUB does not allow")),
        }
    }
}
