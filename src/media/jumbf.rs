//! A C2PA manifest store, in JUMBF boxes (ISO 19566-5). Only the active manifest speaks for the file:
//! the earlier ones describe what it was made from. Signatures are not checked, since a refusal
//! deserves honouring whoever signed it.

use serde_json::Value;

use super::boxes::{Boxes, IsoBox};
use super::cursor::Cursor;
use super::metadata::{Assertion, Metadata, Topic, Unread};
use crate::page::decode::Coding;

const MOST_ASSERTIONS: usize = 32;
/// For all the assertions that are decoded, which then take many times this much memory.
const MOST_CONTENT: usize = 128 << 10;
const DEEPEST: usize = 64;
const DAMAGED: Unread = Unread::Damaged("C2PA manifest store");

/// A `jumb` box: a description with a label, then other boxes.
struct Superbox<'a> {
    label: &'a [u8],
    content: &'a [u8],
    missing: u64,
}

/// Reads a top-level JUMBF box. Other standards use them too, and theirs are passed over.
pub fn read(bytes: &[u8], found: &mut Metadata) {
    let outcome = match Boxes::new(bytes).next().and_then(Superbox::open) {
        Some(store) if store.label == b"c2pa" => read_store(&store, found),
        Some(_) => Ok(()),
        None => Err(DAMAGED),
    };
    outcome.unwrap_or_else(|fault| found.note(fault));
}

fn read_store(store: &Superbox<'_>, found: &mut Metadata) -> Result<(), Unread> {
    if std::mem::replace(&mut found.has_store, true) {
        // C2PA counts neither as the file's own.
        found.assertions.clear();
        return Err(Unread::Limit("one C2PA manifest store"));
    }
    let mut manifests = Boxes::new(store.content);
    let last = (&mut manifests).filter(|child| child.kind == *b"jumb").last();
    if store.missing > 0 {
        found.note(Unread::CutOff("C2PA manifest store"));
    } else if !manifests.ended_well() {
        return Err(DAMAGED);
    }
    // In a store that is cut off, the last manifest in sight is the active one only if both end together.
    let Some(active) = last.filter(|last| last.missing == store.missing) else { return Ok(()) };
    let active = Superbox::open(active).ok_or(DAMAGED)?;
    let Some(packed) = Boxes::new(active.content).find(|child| child.kind == *b"brob") else {
        return read_manifest(active.content, found);
    };
    // ISO 18181-2 names the type of the packed box and leaves out its header. Some writers pack it whole.
    let unpacked = found.inflate(Coding::Brotli, packed.body.strip_prefix(b"jumb").unwrap_or(packed.body));
    let whole = Boxes::new(&unpacked).next().and_then(Superbox::open);
    read_manifest(whole.map_or(&unpacked, |manifest| manifest.content), found)
}

fn read_manifest(content: &[u8], found: &mut Metadata) -> Result<(), Unread> {
    let store = Boxes::new(content).filter_map(Superbox::open).find(|child| child.label == b"c2pa.assertions");
    let mut children = Boxes::new(store.ok_or(DAMAGED)?.content);
    let mut size = 0;
    for child in (&mut children).filter(|child| child.kind == *b"jumb") {
        let Some(assertion) = Superbox::open(child) else {
            found.note(DAMAGED);
            continue;
        };
        let label = String::from_utf8_lossy(assertion.label);
        let Some(topic) = topic(&label) else { continue };
        size += child.body.len();
        if size > MOST_CONTENT || found.assertions.len() == MOST_ASSERTIONS {
            return Err(Unread::Limit("32 rights assertions, or 128 KiB of them"));
        }
        let content = decode(assertion.content).inspect_err(|fault| found.note(*fault)).unwrap_or_default();
        found.assertions.push(Assertion { topic, label: label.into(), content });
    }
    if children.ended_well() { Ok(()) } else { Err(DAMAGED) }
}

/// A label may end in a number for a repeat, as in `cawg.training-mining__1`.
fn topic(label: &str) -> Option<Topic> {
    match label.split_once("__").map_or(label, |(name, _)| name) {
        "c2pa.training-mining" | "cawg.training-mining" => Some(Topic::TrainingMining),
        "jpt.rights" => Some(Topic::Rights),
        _ => None,
    }
}

fn decode(content: &[u8]) -> Result<Value, Unread> {
    let value = match Boxes::new(content).next().map(|first| (first.kind, first.body)) {
        Some((kind, body)) if kind == *b"json" => serde_json::from_slice(body).ok(),
        Some((kind, body)) if kind == *b"cbor" => {
            ciborium::de::from_reader_with_recursion_limit(body, DEEPEST).ok().map(as_json)
        }
        Some(_) => return Err(Unread::Unsupported("a rights assertion in neither CBOR nor JSON")),
        None => None,
    };
    value.ok_or(Unread::Damaged("rights assertion"))
}

/// Keeps the structure and the text, which is all that a statement of rights is judged by.
fn as_json(cbor: ciborium::Value) -> Value {
    match cbor {
        ciborium::Value::Text(text) => text.into(),
        ciborium::Value::Tag(_, tagged) => as_json(*tagged),
        ciborium::Value::Array(items) => items.into_iter().map(as_json).collect(),
        ciborium::Value::Map(entries) => {
            entries.into_iter().filter_map(|(key, value)| Some((key.into_text().ok()?, as_json(value)))).collect()
        }
        _ => Value::Null,
    }
}

impl<'a> Superbox<'a> {
    fn open(outer: IsoBox<'a>) -> Option<Self> {
        const HAS_LABEL: u8 = 2;
        let mut children = Boxes::new(outer.body);
        let description = children.next().filter(|first| outer.kind == *b"jumb" && first.kind == *b"jumd")?;
        let mut fields = Cursor(description.body);
        let (_type, [toggles]) = (fields.take(16)?, fields.array()?);
        let label = if toggles & HAS_LABEL == 0 { &[] } else { fields.text() };
        (description.missing == 0).then_some(Self { label, content: children.rest(), missing: outer.missing })
    }
}
