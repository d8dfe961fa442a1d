//! The boxes of ISO 14496-12, of which both HEIF and JUMBF are made.

use super::cursor::Cursor;

#[derive(Clone, Copy)]
pub struct IsoBox<'a> {
    pub kind: [u8; 4],
    pub body: &'a [u8],
    /// How many bytes the body falls short of its declared length.
    pub missing: u64,
}

/// A run of boxes. It ends early at a header that is cut off or makes no sense.
pub struct Boxes<'a> {
    rest: &'a [u8],
    short: bool,
}

impl<'a> Boxes<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, short: false }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Whether the boxes so far were whole and nothing follows them.
    pub fn ended_well(&self) -> bool {
        self.rest.is_empty() && !self.short
    }
}

impl<'a> Iterator for Boxes<'a> {
    type Item = IsoBox<'a>;

    fn next(&mut self) -> Option<IsoBox<'a>> {
        let mut cursor = Cursor(self.rest);
        let (length, kind) = (cursor.number(4)?, cursor.array()?);
        let length = match length {
            0 => cursor.0.len() as u64,
            1 => cursor.number(8)?.checked_sub(16)?,
            _ => length.checked_sub(8)?,
        };
        let body = cursor.take_up_to(length);
        let missing = length - body.len() as u64;
        *self = Self { rest: cursor.0, short: missing > 0 };
        Some(IsoBox { kind, body, missing })
    }
}
