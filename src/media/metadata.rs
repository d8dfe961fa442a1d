//! What the readers find in a file, and the limits that they share.

use crate::page::decode::{Coding, Codings, End};

/// Bytes that may be decompressed or pieced together for one file.
const MOST_UNPACKED: usize = 16 << 20;
/// Starting a decoder takes time too, so even an empty result costs this much.
const LEAST_COST: usize = 1024;
const MOST_PROPERTIES: usize = 32;

/// The parts of a file's metadata that bear on mining.
#[derive(Debug, Default)]
pub struct Metadata {
    /// From the active C2PA manifest.
    pub assertions: Vec<Assertion>,
    /// From XMP or an EPUB's package document, without repeats.
    pub properties: Vec<(Property, String)>,
    /// Why there may be more than this.
    pub unread: Option<Unread>,
    pub(super) has_store: bool,
    unpacked: usize,
}

#[derive(Debug)]
pub struct Assertion {
    pub topic: Topic,
    pub label: String,
    /// CBOR is given as the equivalent JSON. Null if it could not be read.
    pub content: serde_json::Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    TrainingMining,
    Rights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    DataMining,
    TdmReservation,
    TdmPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("the {0} is cut off")]
    CutOff(&'static str),
    #[error("the {0} is damaged")]
    Damaged(&'static str),
    #[error("the {0} is encrypted")]
    Encrypted(&'static str),
    #[error("the file has {0}, which cannot be read")]
    Unsupported(&'static str),
    #[error("the file has more than {0}")]
    Limit(&'static str),
}

impl Metadata {
    const TOO_MUCH: Unread = Unread::Limit("16 MiB of packed metadata");

    pub fn values(&self, wanted: Property) -> impl Iterator<Item = &str> {
        self.properties.iter().filter(move |(property, _)| *property == wanted).map(|(_, value)| value.as_str())
    }

    pub fn assertions_on(&self, topic: Topic) -> impl Iterator<Item = &Assertion> {
        self.assertions.iter().filter(move |assertion| assertion.topic == topic)
    }

    pub(super) fn add(&mut self, property: Property, value: &str) {
        let value = value.trim();
        if value.is_empty() || self.values(property).any(|known| known == value) {
            return;
        }
        if self.properties.len() == MOST_PROPERTIES {
            return self.note(Unread::Limit("32 rights properties"));
        }
        self.properties.push((property, value.into()));
    }

    /// Keeps the first fault, so that reading can go on past it.
    pub(super) fn note(&mut self, fault: Unread) {
        self.unread.get_or_insert(fault);
    }

    /// Takes `bytes` from the allowance for unpacking.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Unread> {
        self.unpacked = self.unpacked.saturating_add(bytes.max(LEAST_COST));
        if self.unpacked > MOST_UNPACKED { Err(Self::TOO_MUCH) } else { Ok(()) }
    }

    /// As much of `packed` as can be decompressed. If that is not all, the cause is noted.
    pub(super) fn inflate(&mut self, coding: Coding, packed: &[u8]) -> Vec<u8> {
        self.inflate_front(coding, packed, usize::MAX)
    }

    /// The same, but only the first `wanted` bytes.
    pub(super) fn inflate_front(&mut self, coding: Coding, packed: &[u8], wanted: usize) -> Vec<u8> {
        let left = MOST_UNPACKED.saturating_sub(self.unpacked);
        if left == 0 {
            self.note(Self::TOO_MUCH);
            return Vec::new();
        }
        let decoded = Codings::from(coding).decode(packed, wanted.min(left));
        self.unpacked += decoded.bytes.len().max(LEAST_COST);
        match decoded.end {
            End::Limit if wanted > left => self.note(Self::TOO_MUCH),
            End::Damaged(_) => self.note(Unread::Damaged("compressed metadata")),
            End::Limit | End::Whole => {}
        }
        decoded.bytes.into_owned()
    }
}
