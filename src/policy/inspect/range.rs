//! How much of a resource a response holds (RFC 9110, section 15.3.7).

use http::{HeaderMap, HeaderValue, StatusCode, header};
use regex::bytes::regex;

use crate::page::{Kind, field};

/// Room for the head of the first of several ranges.
pub const FIRST_HEAD: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Range {
    Whole,
    /// A part that starts at the first byte.
    Front,
    Inside,
    Several,
}

impl Range {
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Self {
        if status != StatusCode::PARTIAL_CONTENT {
            return Self::Whole;
        }
        if field::media_type(field::content_type(headers)) == "multipart/byteranges" {
            return Self::Several;
        }
        let range = field::lines(headers, header::CONTENT_RANGE).next().unwrap_or_default().to_ascii_lowercase();
        let Some((last, total)) = range.trim().strip_prefix("bytes 0-").and_then(|rest| rest.split_once('/')) else {
            return Self::Inside;
        };
        let ends = last.parse::<u64>().is_ok_and(|last| last.checked_add(1) == total.parse().ok());
        if ends { Self::Whole } else { Self::Front }
    }
}

/// What a `multipart/byteranges` body holds ranges of.
pub fn first_kind(front: &[u8]) -> Option<Kind> {
    let line = regex!(r"(?im-u)^content-type:([^\r\n]*)").captures(front)?;
    Kind::declared(HeaderValue::from_bytes(line[1].trim_ascii()).ok().as_ref())
}
