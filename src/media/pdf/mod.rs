//! PDF: the document's XMP is the stream that its catalog names as `/Metadata`. Other such streams
//! describe a font or a picture in it, or were left behind by an update.
//!
//! Objects are found by reading from the front, not through the cross-reference tables, which a
//! cut-off file lacks and a careless writer gets wrong. Updates are appended, so the last definition counts.

mod syntax;

use std::borrow::Cow;

use self::syntax::{Dictionary, Item, Object, Value, Values, items};
use super::metadata::{Metadata, Unread};
use super::xmp;
use crate::page::decode::Coding;

const DAMAGED: Unread = Unread::Damaged("PDF");
const ENCRYPTED: Unread = Unread::Encrypted("PDF");

/// Scripts that serve a PDF often let a blank line or a byte order mark slip out first.
pub fn opens(front: &[u8]) -> bool {
    front.strip_prefix(b"\xef\xbb\xbf").unwrap_or(front).trim_ascii_start().starts_with(b"%PDF-")
}

pub fn read(file: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let document = Document::survey(file);
    let outcome = document.read_xmp(found);
    if document.ended { outcome } else { Err(Unread::CutOff("PDF")) }
}

struct Document<'a> {
    file: &'a [u8],
    catalog: Option<usize>,
    encryption: Option<Value<'a>>,
    ended: bool,
}

impl<'a> Document<'a> {
    fn survey(file: &'a [u8]) -> Self {
        let mut document = Self { file, catalog: None, encryption: None, ended: false };
        let mut likely_catalog = None;
        for item in items(file) {
            document.ended = matches!(item, Item::End);
            let trailer = match item {
                Item::Trailer(trailer) => trailer,
                Item::Object(object) if object.stream.is_some() && object.dictionary.is("XRef") => object.dictionary,
                Item::Object(object) if document.catalog.is_none() && object.dictionary.is("Catalog") => {
                    likely_catalog = Some(object.number);
                    continue;
                }
                _ => continue,
            };
            document.catalog = trailer.reference("Root").or(document.catalog);
            document.encryption = trailer.get("Encrypt").or(document.encryption);
        }
        Self { catalog: document.catalog.or(likely_catalog), ..document }
    }

    fn read_xmp(&self, found: &mut Metadata) -> Result<(), Unread> {
        let readable = !self.encrypts_metadata();
        let number = match self.metadata_number(found) {
            Ok(Some(number)) if readable => number,
            Ok(Some(_)) => return Err(ENCRYPTED),
            Ok(None) => return Ok(()),
            Err(fault) => {
                // With no catalog to say which packet is the document's, any may be.
                for object in self.objects().filter(|object| readable && object.dictionary.is("Metadata")) {
                    let packet = content(object, usize::MAX, found).unwrap_or_default();
                    xmp::read(&packet, found);
                }
                return Err(fault);
            }
        };
        let packet = content(self.object(number).ok_or(DAMAGED)?, usize::MAX, found)?;
        xmp::read(&packet, found);
        Ok(())
    }

    fn encrypts_metadata(&self) -> bool {
        let settings = match self.encryption {
            None => return false,
            Some(Value::Dictionary(settings)) => Some(settings),
            Some(Value::Reference(number)) => self.object(number).map(|object| object.dictionary),
            Some(_) => None,
        };
        settings.and_then(|settings| settings.get("EncryptMetadata")) != Some(Value::Word(b"false"))
    }

    /// The number of the object that the catalog names as its metadata.
    fn metadata_number(&self, found: &mut Metadata) -> Result<Option<usize>, Unread> {
        let catalog = self.catalog.ok_or(DAMAGED)?;
        let mut latest = Err(DAMAGED);
        for object in self.objects() {
            if object.number == catalog {
                latest = Ok((object, None));
            } else if object.stream.is_some() && object.dictionary.is("ObjStm") {
                match self.encryption.map_or_else(|| offset_in(object, catalog, found), |_| Err(ENCRYPTED)) {
                    Ok(None) => {}
                    Ok(offset) => latest = Ok((object, offset)),
                    // It may hold the catalog, or a newer one.
                    Err(fault) => found.note(fault),
                }
            }
        }
        let named = |catalog: Dictionary<'_>| catalog.reference("Metadata");
        match latest? {
            (object, None) if object.dictionary == Dictionary::default() => Err(DAMAGED),
            (object, None) => Ok(named(object.dictionary)),
            (stream, Some(offset)) => {
                let members = content(stream, usize::MAX, found)?;
                Values(members.get(offset..).unwrap_or_default()).dictionary().map(named).ok_or(DAMAGED)
            }
        }
    }

    fn object(&self, number: usize) -> Option<Object<'a>> {
        self.objects().filter(|object| object.number == number).last()
    }

    fn objects(&self) -> impl Iterator<Item = Object<'a>> {
        items(self.file).filter_map(|item| if let Item::Object(object) = item { Some(object) } else { None })
    }
}

/// Where an object stream holds object `number`, if it does. Only the index at its front is unpacked.
fn offset_in(stream: Object<'_>, number: usize, found: &mut Metadata) -> Result<Option<usize>, Unread> {
    let first = stream.dictionary.number("First").ok_or(DAMAGED)?;
    let front = content(stream, first, found)?;
    let mut index = Values(front.get(..first).ok_or(DAMAGED)?).iter();
    while let (Some(Value::Number(member)), Some(Value::Number(offset))) = (index.next(), index.next()) {
        if member == number {
            return Ok(Some(first.saturating_add(offset)));
        }
    }
    Ok(None)
}

/// The data of a stream, decoded at least as far as `wanted`.
fn content<'a>(object: Object<'a>, wanted: usize, found: &mut Metadata) -> Result<Cow<'a, [u8]>, Unread> {
    let data = object.stream.ok_or(DAMAGED)?;
    // `Crypt` is how a stream says that it is not encrypted like the rest.
    let mut filters = object.dictionary.list("Filter").filter(|filter| *filter != Value::Name(b"Crypt"));
    let predicted = object.dictionary.list("DecodeParms").any(
        |parameters| matches!(parameters, Value::Dictionary(parameters) if parameters.number("Predictor") > Some(1)),
    );
    match (filters.next(), filters.next()) {
        (None, _) => Ok(data.into()),
        (Some(Value::Name(b"FlateDecode")), None) if !predicted => {
            Ok(found.inflate_front(Coding::Deflate, data, wanted).into())
        }
        _ => Err(Unread::Unsupported("metadata behind a PDF filter other than plain Flate")),
    }
}
