//! Bytes to text, in the encoding that a browser would choose.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use http::HeaderValue;
use lol_html::{Selector, Settings};
use regex::regex;

use super::field;
use super::reach::Reach;
use super::tokenizer::{self, attribute, on_element, selector};

/// How far in a document may declare its encoding. The HTML standard promises 1,024 bytes.
const PRESCAN: usize = 4096;

/// A byte-order mark decides; else the header; else the document's own declaration; else UTF-8.
pub fn text<'a>(bytes: &'a [u8], content_type: Option<&HeaderValue>) -> Cow<'a, str> {
    encoding(bytes, content_type).decode(bytes).0
}

/// The encoding of a body that has no byte-order mark.
pub(super) fn encoding(bytes: &[u8], content_type: Option<&HeaderValue>) -> &'static Encoding {
    let from_header = content_type.and_then(|value| named(field::parameter(&field::lossy(value), "charset")?));
    from_header.or_else(|| declared(bytes)).unwrap_or(UTF_8)
}

/// Labels that browsers refuse to decode count as unknown, so that the tags are still read.
fn named(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
}

fn declared(bytes: &[u8]) -> Option<&'static Encoding> {
    match bytes {
        [b'<', 0, _, 0, ..] => return Some(UTF_16LE),
        [0, b'<', 0, ..] => return Some(UTF_16BE),
        _ => {}
    }
    let (start, _) = UTF_8.decode_without_bom_handling(bytes.get(..PRESCAN).unwrap_or(bytes));
    let in_xml = || named(&regex!(r#"^<\?xml[^>]*encoding *= *["']([^"'>]+)"#).captures(&start)?[1]);
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    in_meta(&start).or_else(in_xml).map(Encoding::output_encoding)
}

fn in_meta(start: &str) -> Option<&'static Encoding> {
    static META: LazyLock<Selector> = LazyLock::new(|| selector("meta"));
    let (reach, found) = (Some(Reach::of(start).facts).filter(|reach| *reach > 0)?, Cell::new(None));
    let settings = on_element(Settings::new(), &META, |meta| {
        let pragma = || {
            attribute(meta, "http-equiv").filter(|name| name.eq_ignore_ascii_case("content-type"))?;
            named(field::parameter(&attribute(meta, "content")?, "charset")?)
        };
        found.set(found.get().or_else(|| named(&attribute(meta, "charset")?)).or_else(pragma));
    });
    tokenizer::run_until(start, settings, |done| done >= reach || found.get().is_some()).ok().and(found.get())
}

#[cfg(test)]
mod tests {
    use encoding_rs::{ISO_2022_JP, SHIFT_JIS, WINDOWS_1251};

    use super::*;

    #[test]
    fn the_encoding_is_chosen_as_a_browser_chooses_it() {
        for (encoding, header, document) in [
            (WINDOWS_1251, "text/html; charset=cp1251", "<meta charset=utf-8>я"),
            (WINDOWS_1251, "text/html; charset=nonsense", "<meta charset='windows-1251'>я"),
            (SHIFT_JIS, "text/html", "<META HTTP-EQUIV=Content-Type CONTENT='text/html; charset=sjis'>表"),
            (ISO_2022_JP, "text/html", "<meta charset=iso-2022-jp>次"),
            (WINDOWS_1251, "application/xml", "<?xml version='1.0' encoding='windows-1251'?>я"),
            (UTF_8, "text/html", "<!-- <meta charset=sjis> -->表"),
            (UTF_8, "text/html", "<meta charset=utf-16>表"),
            (UTF_8, "text/html; charset=iso-2022-kr", "<p>"),
        ] {
            assert_eq!(text(&encoding.encode(document).0, Some(&HeaderValue::from_static(header))), document);
        }
    }

    #[test]
    fn a_byte_order_mark_beats_the_header() {
        let header = HeaderValue::from_static("text/html; charset=latin1");
        let utf16: Vec<u8> = "\u{feff}<p>é".encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(text(&utf16, Some(&header)), "<p>é");
        assert_eq!(text("\u{feff}<p>é".as_bytes(), Some(&header)), "<p>é");
        assert_eq!(text(&utf16[2..], None), "<p>é");
    }
}
