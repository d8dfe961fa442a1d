//! Undoes `Content-Encoding`, up to a limit on what comes out.

use std::borrow::Cow;
use std::io::{self, Read};

use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use crate::text::excerpt;

/// Each layer costs a decoder's memory, and no honest server stacks more.
const MOST_LAYERS: usize = 3;

/// The codings of a body, in the order in which the server applied them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Codings(Vec<Coding>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the body is in a coding that cannot be read: Content-Encoding: {0}")]
pub struct UnknownCoding(String);

/// As much of a body as could be decoded.
pub struct Decoded<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub end: End,
}

#[derive(Debug, PartialEq, Eq)]
pub enum End {
    Whole,
    /// There is more than the limit.
    Limit,
    /// The compressed data is cut off or corrupt.
    Damaged(String),
}

impl Coding {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            "br" => Some(Self::Brotli),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    fn undo(self, bytes: &[u8], limit: usize) -> Decoded<'static> {
        // Enough for most pages, which would otherwise be copied again and again as they grow.
        let mut out = Vec::with_capacity(bytes.len().saturating_mul(5).min(limit + 1));
        let read = self.decoder(bytes).and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut out));
        let end = match read {
            _ if out.len() > limit => End::Limit,
            Ok(_) => End::Whole,
            Err(error) => End::Damaged(error.to_string()),
        };
        out.truncate(limit);
        Decoded { bytes: out.into(), end }
    }

    fn decoder<'a>(self, bytes: &'a [u8]) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match (self, bytes) {
            (Self::Gzip, _) => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
            // `deflate` means a zlib stream, but servers also send it bare and clients read both.
            (Self::Deflate, [method, flags, ..])
                if method & 15 == 8 && u16::from_be_bytes([*method, *flags]) % 31 == 0 =>
            {
                Box::new(flate2::bufread::ZlibDecoder::new(bytes))
            }
            (Self::Deflate, _) => Box::new(flate2::bufread::DeflateDecoder::new(bytes)),
            // This start announces a window of up to 1 GiB, which HTTP's Brotli does not have (RFC 9841).
            (Self::Brotli, [0x11, ..]) => return Err(io::Error::other("large-window Brotli")),
            (Self::Brotli, _) => Box::new(brotli_decompressor::Decompressor::new(bytes, 8192)),
            (Self::Zstd, _) => {
                let mut decoder = zstd::Decoder::with_buffer(bytes)?;
                decoder.window_log_max(23)?; // 8 MiB, the most that HTTP allows (RFC 9659)
                Box::new(decoder)
            }
        })
    }
}

impl Codings {
    pub fn of(headers: &HeaderMap) -> Result<Self, UnknownCoding> {
        let mut codings = Vec::new();
        for value in headers.get_all(CONTENT_ENCODING) {
            let value = String::from_utf8_lossy(value.as_bytes());
            let names = value.split(',').map(str::trim);
            for name in names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity")) {
                let coding = Coding::named(name).filter(|_| codings.len() < MOST_LAYERS);
                codings.push(coding.ok_or_else(|| UnknownCoding(excerpt(&value)))?);
            }
        }
        Ok(Self(codings))
    }

    /// At most `limit` bytes of the content, however far `body` would inflate.
    pub fn decode<'a>(&self, body: &'a [u8], limit: usize) -> Decoded<'a> {
        if self.0.is_empty() || body.is_empty() {
            let end = if body.len() > limit { End::Limit } else { End::Whole };
            return Decoded { bytes: body[..body.len().min(limit)].into(), end };
        }
        let outermost = Decoded { bytes: body.into(), end: End::Whole };
        self.0.iter().rev().fold(outermost, |outer, coding| {
            let inner = coding.undo(&outer.bytes, limit);
            Decoded { end: if outer.end == End::Whole { inner.end } else { outer.end }, bytes: inner.bytes }
        })
    }
}

impl From<Coding> for Codings {
    fn from(coding: Coding) -> Self {
        Self(vec![coding])
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn drain(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn codings(value: &str) -> Result<Codings, UnknownCoding> {
        Codings::of(&HeaderMap::from_iter([(CONTENT_ENCODING, value.parse().unwrap())]))
    }

    /// `content` (of up to 64 KiB) in every coding, with the header that announces it.
    fn encoded(content: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
        let gzip = |bytes| drain(GzEncoder::new(bytes, Compression::fast()));
        let zstd = zstd::encode_all(content, 1).unwrap();
        let (front, back) = content.split_at(content.len() / 2);
        // One stored meta-block, then an empty last one (RFC 7932, section 9.2).
        let header = ((content.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
        vec![
            ("identity", content.to_vec()),
            ("GZIP", gzip(content)),
            ("x-gzip", [gzip(front), gzip(back)].concat()),
            ("deflate", drain(ZlibEncoder::new(content, Compression::fast()))),
            ("deflate", drain(DeflateEncoder::new(content, Compression::fast()))),
            ("br", [&header[..3], content, &[3]].concat()),
            ("zstd, gzip", gzip(&zstd)),
            ("zstd", zstd.clone()),
        ]
    }

    #[test]
    fn every_coding_is_read_up_to_the_limit() {
        let content = b"User-agent: *\n".repeat(100);
        for (name, body) in encoded(&content) {
            let whole = codings(name).unwrap().decode(&body, content.len());
            assert_eq!((&*whole.bytes, whole.end), (&content[..], End::Whole), "{name}");
            let cut = codings(name).unwrap().decode(&body, 500);
            assert_eq!((&*cut.bytes, cut.end), (&content[..500], End::Limit), "{name}");
        }
    }

    #[test]
    fn a_cut_stream_is_not_whole() {
        for (name, body) in encoded(&b"User-agent: *\n".repeat(100)).into_iter().skip(1) {
            let end = codings(name).unwrap().decode(&body[..body.len() - 3], 9999).end;
            assert!(matches!(end, End::Damaged(_)), "{name}: {end:?}");
        }
    }

    #[test]
    fn an_unknown_coding_is_named() {
        assert_eq!(codings("compress"), Err(UnknownCoding("compress".into())));
        assert!(codings("gzip, gzip, gzip, gzip").is_err());
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn corrupt_input_stays_within_the_limit(content in "[ab]{1,900}", at: prop::sample::Index, byte: u8) {
            for (name, mut body) in encoded(content.as_bytes()) {
                *at.get_mut(&mut body) = byte;
                prop_assert!(codings(name).unwrap().decode(&body, 300).bytes.len() <= 300);
            }
        }
    }
}
