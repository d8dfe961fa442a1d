//! Things put into words for a refusal, a record or a terminal.

use std::borrow::Cow;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};

/// `text` with control and direction-changing characters spelled out, so that a terminal shows them
/// instead of obeying them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| {
        c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(hidden) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if hidden(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out.into()
}

/// The start of `text`, printable and short enough to stand as evidence in a refusal or a record.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 200;
    match (text.len() > LONGEST).then(|| text.char_indices().nth(LONGEST)).flatten() {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// `text` for a CSV cell. An apostrophe goes in front of what a spreadsheet would run as a formula.
pub fn cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    let starts_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if starts_formula { format!("'{text}").into() } else { text }
}

/// A length of time as a policy writes it: `250ms`, `1.5s`, `2m 30s`.
pub fn span(time: Duration) -> String {
    match time.as_millis() {
        0..1000 => format!("{}ms", time.as_millis()),
        1000..60_000 => format!("{}s", (time.as_secs_f64() * 100.0).round() / 100.0),
        _ => humantime::format_duration(Duration::from_secs(time.as_secs())).to_string(),
    }
}

/// A number of bytes as a policy writes it: `512KiB`, `8MiB`.
pub fn size(bytes: usize) -> String {
    let exact = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    exact.map_or(format!("{bytes}B"), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

/// An error and the errors behind it, in one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut texts: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    texts.dedup();
    excerpt(&texts.join(": "))
}

/// SHA-256 in lower-case hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&sha256_digits(bytes)).into()
}

pub fn sha256_digits(bytes: &[u8]) -> [u8; 64] {
    let mut digits = [0; 64];
    data_encoding::HEXLOWER.encode_mut(digest(&SHA256, bytes).as_ref(), &mut digits);
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_spelled_out() {
        assert_eq!(printable("a\x1b[2Jb\r\n\u{202e}é"), "a\\u{1b}[2Jb\\r\\n\\u{202e}é");
    }

    #[test]
    fn a_cell_is_never_a_formula() {
        for formula in ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "＝1"] {
            assert_eq!(cell(formula), format!("'{formula}"));
        }
        assert_eq!(["\t=1", "a=1", ""].map(cell), ["\\t=1", "a=1", ""]);
    }

    #[test]
    fn an_excerpt_is_cut_between_characters() {
        assert_eq!(excerpt(&"é".repeat(201)), "é".repeat(200) + "…");
        assert_eq!(excerpt("short"), "short");
    }
}
