//! Takes fields off the front of a slice. `None` means that it ended too soon.

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    /// `length` bytes, or all that are left.
    pub fn take_up_to(&mut self, length: u64) -> &'a [u8] {
        self.take(length).unwrap_or_else(|| std::mem::take(&mut self.0))
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.try_into().ok()
    }

    /// A big-endian number of `width` bytes.
    pub fn number(&mut self, width: u8) -> Option<u64> {
        Some(self.take(width.into())?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Text up to a NUL, which is dropped, or up to the end.
    pub fn text(&mut self) -> &'a [u8] {
        let text = self.take_up_to(memchr::memchr(0, self.0).unwrap_or(self.0.len()) as u64);
        self.take_up_to(1);
        text
    }
}
