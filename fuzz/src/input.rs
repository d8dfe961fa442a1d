//! From the fuzzer's bytes to what a parser takes. Every form is text, so that a seed or a finding can be read.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::policy::request::LARGEST_HEAD;
use crate::target::Target;

/// The crawler for which everything is read.
pub const TOKEN: &str = "PoliteBot";

pub fn url(path: &str) -> Target {
    format!("https://www.example.com{path}").parse().unwrap()
}

/// What is before the first `mark`, and what is after it.
pub fn cut<'a>(input: &'a [u8], mark: &str) -> (&'a [u8], &'a [u8]) {
    match memchr::memmem::find(input, mark.as_bytes()) {
        Some(at) => (&input[..at], &input[at + mark.len()..]),
        None => (input, &[]),
    }
}

/// A first line, `name: value` lines, an empty line and a body.
pub struct Message<'a> {
    pub start: &'a [u8],
    pub headers: HeaderMap,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Leaves out what hyper would not let through.
    pub fn of(input: &'a [u8]) -> Self {
        const MOST_HEADERS: usize = 1000;
        let (head, body) = cut(input, "\n\n");
        let (start, fields) = cut(&head[..head.len().min(LARGEST_HEAD)], "\n");
        let headers = fields.split(|byte| *byte == b'\n').take(MOST_HEADERS).filter_map(|line| {
            let (name, value) = cut(line, ":");
            HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value.trim_ascii()).ok())
        });
        Self { start, headers: headers.collect(), body }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_bytes(self.start).unwrap_or_default()
    }

    pub fn content_type(&self) -> Option<&HeaderValue> {
        self.headers.get(http::header::CONTENT_TYPE)
    }
}
