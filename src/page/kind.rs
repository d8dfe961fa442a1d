//! What sort of thing a body is, which decides whether it is held and what reads it.

use http::HeaderValue;
use regex::regex;

use super::{field, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// HTML or XHTML.
    Html,
    /// Any other text: plain, JSON, XML, CSV, a script.
    Text,
    /// A file that can carry signals: JPEG, PNG, WebP, AVIF, PDF or EPUB.
    Media,
    /// Messages that may never end, and so must not be held.
    Stream,
    Other,
}

impl Kind {
    /// How many decoded bytes [`Kind::sniff`] looks at.
    pub const SNIFFED: usize = 512;

    /// What the header alone says, or `None` if it takes the first bytes to tell.
    pub fn declared(content_type: Option<&HeaderValue>) -> Option<Self> {
        let media_type = field::media_type(content_type);
        Some(match media_type.split_once('/')? {
            ("text", "html") | ("application", "xhtml+xml") => Self::Html,
            ("text", "event-stream") | ("multipart", "x-mixed-replace") | (_, "stream+json") => Self::Stream,
            (_, subtype) if subtype.starts_with("grpc") => Self::Stream,
            ("image", "jpeg" | "png" | "webp" | "avif") | ("application", "pdf" | "x-pdf" | "epub+zip") => Self::Media,
            // A browser shows XHTML under this type too.
            (_, "xml") => return None,
            ("text", _) | ("application", "json" | "x-ndjson" | "ndjson" | "jsonl" | "javascript" | "x-javascript") => {
                Self::Text
            }
            (_, subtype) if subtype.ends_with("+json") || subtype.ends_with("+xml") => Self::Text,
            ("audio" | "video" | "font", _) => Self::Other,
            _ => return None,
        })
    }

    /// Whether [`Kind::sniff`] would find [`Kind::Media`], which is far quicker to tell.
    pub fn is_media(start: &[u8]) -> bool {
        let start = start.get(..Self::SNIFFED).unwrap_or(start);
        let has = |at: usize, mark: &[u8]| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
        has(0, b"\xff\xd8\xff")
            || has(0, b"\x89PNG\r\n\x1a\n")
            || has(0, b"%PDF-")
            || (has(0, b"RIFF") && has(8, b"WEBP"))
            || (has(4, b"ftyp") && (8..40).step_by(4).any(|at| has(at, b"avif") || has(at, b"avis")))
            || (has(0, b"PK\x03\x04") && memchr::memmem::find(start, b"application/epub+zip").is_some())
    }

    /// What a body is, from its first [`Kind::SNIFFED`] decoded bytes, or from all of a shorter one.
    pub fn sniff(start: &[u8]) -> Self {
        if Self::is_media(start) {
            return Self::Media;
        }
        let start = text(start.get(..Self::SNIFFED).unwrap_or(start), None);
        // White space may fill all that was looked at, and only reading on shows that no page follows.
        let is_blank = start.len() >= Self::SNIFFED && start.trim_start().is_empty();
        if is_blank || start.trim_start().starts_with("<!--") || opens_as_html(&start) {
            return Self::Html;
        }
        let is_binary = |c: char| c.is_ascii_control() && !matches!(c, '\t' | '\n' | '\x0c' | '\r' | '\x1b');
        if start.is_empty() || start.contains(is_binary) { Self::Other } else { Self::Text }
    }
}

/// Whether a file is an HTML page, as many sites send in place of a file that they do not have.
pub fn looks_like_html(bytes: &[u8]) -> bool {
    opens_as_html(&text(bytes, None))
}

/// Whether the first thing after any XML declaration and comments is an HTML tag.
fn opens_as_html(text: &str) -> bool {
    let preamble = regex!(r"^(?:[ \t\r\n\x0c]+|<\?xml[^>]*>|<!--(?s:.*?)-->)*").find(text);
    let tag = regex!(
        r"(?ix-u)^<(?:!doctype\s+html|html|head|body|meta|link|title|script|style|iframe|h[1-6]|div|span|font|table
            |center|pre|main|a|b|br|p)[\s/>]"
    );
    tag.is_match(&text[preamble.map_or(0, |preamble| preamble.end())..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::damaged;
    use crate::testing::seeded;

    #[test]
    fn the_header_answers_unless_it_is_missing_or_generic() {
        for (kind, types) in [
            (Some(Kind::Html), &["TEXT/HTML; charset=utf-8", "application/xhtml+xml", "text/html;;"][..]),
            (Some(Kind::Text), &["text/plain", "text/csv", "application/json", "application/ld+json", "image/svg+xml"]),
            (Some(Kind::Media), &["image/jpeg", "image/avif", "application/pdf", "application/epub+zip"]),
            (Some(Kind::Stream), &["text/event-stream", "application/grpc+json"]),
            (Some(Kind::Other), &["video/mp4", "font/woff2"]),
            (
                None,
                &[
                    "",
                    "html",
                    "*/*",
                    "unknown/unknown",
                    "binary/octet-stream",
                    "image/jpg",
                    "application/jpg",
                    "text/xml",
                ],
            ),
        ] {
            for media_type in types {
                assert_eq!(Kind::declared(Some(&HeaderValue::from_static(media_type))), kind, "{media_type}");
            }
        }
        assert_eq!(Kind::declared(None), None);
    }

    #[test]
    fn the_first_bytes_tell_the_rest() {
        for (start, kind) in [
            (&b"\xef\xbb\xbf\r\n <!DOCTYPE HTML>"[..], Kind::Html),
            (b"\xff\xfe<\0p\0>\0", Kind::Html),
            (b"<!-- a comment that goes on", Kind::Html),
            (&[b'\n'; 600], Kind::Html),
            (b"<?xml version='1.0'?><html xmlns='http://www.w3.org/1999/xhtml'>", Kind::Html),
            (b"<?xml version='1.0'?><urlset>", Kind::Text),
            (b"{\"html\": \"<html>\"}", Kind::Text),
            (b"\xff\xd8\xff\xe0", Kind::Media),
            (b"\x89PNG\r\n\x1a\n", Kind::Media),
            (b"RIFF\0\0\0\0WEBPVP8 ", Kind::Media),
            (b"\0\0\0\x18ftypmif1\0\0\0\0avif", Kind::Media),
            (b"%PDF-1.7", Kind::Media),
            (b"PK\x03\x04\0\0mimetypeapplication/epub+zip", Kind::Media),
            (b"PK\x03\x04\0\0readme", Kind::Other),
            (b"RIFF\0\0\0\0WAVE", Kind::Other),
            (b"\0\0\0\x18ftypisom", Kind::Other),
            (b"", Kind::Other),
        ] {
            assert_eq!(Kind::sniff(start), kind, "{}", start.escape_ascii());
        }
    }

    #[test]
    fn an_error_page_is_told_from_a_site_file() {
        for page in ["<h1>oops</h1>", "\n<!-- x -->\n<!doctype html><html>", "<br />\n<b>Warning</b>"] {
            assert!(looks_like_html(page.as_bytes()), "{page}");
        }
        for file in ["", "# <html>\nUser-agent: *", "<!-- ours --><rsl><!-- x --><a>", "<article-list/>", "[]"] {
            assert!(!looks_like_html(file.as_bytes()), "{file}");
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn what_looks_like_html_is_sniffed_as_html(bytes in damaged("\u{feff} <?xml?><!-- é --><html lang=en>")) {
            prop_assert!(Kind::sniff(&bytes) == Kind::Html || !looks_like_html(&bytes));
        }
    }
}
