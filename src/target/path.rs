//! One normal form for paths and for the patterns that match them.
//!
//! The form is for comparing only: a request is forwarded with the bytes that the scraper wrote.

use memchr::memmem;

/// The normal form of a path with its query: escapes made uniform and dot segments resolved.
pub fn normalise(path_and_query: &str) -> String {
    let text = escape(path_and_query.as_bytes());
    let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    if !path.contains("/.") {
        return text;
    }
    let mut kept = Vec::new();
    let mut segments = path.split('/').skip(1).peekable();
    while let Some(segment) = segments.next() {
        if segment == ".." {
            kept.pop();
        }
        if segment != "." && segment != ".." {
            kept.push(segment);
        } else if segments.peek().is_none() {
            kept.push("");
        }
    }
    format!("/{}{query}", kept.join("/"))
}

/// Whether it takes no more than a look to see that [`normalise`] would change nothing.
pub fn is_plainly_normal(path_and_query: &str) -> bool {
    let bytes = path_and_query.as_bytes();
    let is_dot_segment = |after: &[u8]| !after.first().is_some_and(u8::is_ascii_alphanumeric);
    bytes.iter().enumerate().all(|(at, &byte)| match byte {
        b'/' => !bytes[at + 1..].strip_prefix(b".").is_some_and(is_dot_segment),
        _ => is_unreserved(byte) || is_delimiter(byte),
    })
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b'/' | b'?' | b':' | b'@' | b'!' | b'&' | b'(' | b')' | b'+' | b',' | b';' | b'=')
}

/// Unreserved characters are decoded, delimiters stay as written, and all else becomes `%XX`.
/// That includes `*` and `$`, which leaves them free to be a pattern's operators.
fn escape(mut bytes: &[u8]) -> String {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    let mut out = String::with_capacity(bytes.len());
    while let [first, rest @ ..] = bytes {
        let (byte, was_escaped) = match (first, rest.first_chunk().and_then(unhex)) {
            (b'%', Some(byte)) => (byte, true),
            _ => (*first, false),
        };
        bytes = if was_escaped { &rest[2..] } else { rest };
        if is_unreserved(byte) || (!was_escaped && is_delimiter(byte)) {
            out.push(byte.into());
        } else {
            out.extend(['%', HEX[usize::from(byte >> 4)].into(), HEX[usize::from(byte & 15)].into()]);
        }
    }
    out
}

fn unhex(digits: &[u8; 2]) -> Option<u8> {
    let mut byte = [0];
    hex::decode_to_slice(digits, &mut byte).ok().map(|()| byte[0])
}

/// A path pattern as robots.txt writes it: a prefix, where `*` is any run and a final `$` is the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Box<str>);

impl Pattern {
    pub fn new(written: impl AsRef<[u8]>) -> Self {
        let written = written.as_ref();
        let open = written.strip_suffix(b"$");
        let pieces = open.unwrap_or(written).split(|byte| *byte == b'*').map(|piece| {
            // `/*%` is how sites keep crawlers off every escaped URL, so a last `%` stays the start of an escape.
            match piece.strip_suffix(b"%") {
                Some(piece) if open.is_none() => escape(piece) + "%",
                _ => escape(piece),
            }
        });
        let end = if open.is_some() { "$" } else { "" };
        Self((pieces.collect::<Vec<_>>().join("*") + end).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Of two patterns that match, the one with the higher figure wins (RFC 9309, section 2.2.2).
    pub fn specificity(&self) -> usize {
        self.0.len()
    }

    /// Whether the pattern covers `path`, which is in [normal form](normalise). Takes linear time.
    pub fn matches(&self, path: &str) -> bool {
        // Most patterns are ruled out within their first bytes.
        let (pattern, path) = (self.0.as_bytes(), path.as_bytes());
        let common = pattern.iter().zip(path).take_while(|(ours, its)| ours == its).count();
        let (pattern, mut rest) = (&pattern[common..], &path[common..]);
        match pattern {
            [] => return true,
            [b'$'] => return rest.is_empty(),
            [b'*', ..] => {}
            _ => return false,
        }
        let open = pattern.strip_suffix(b"$");
        let mut pieces = open.unwrap_or(pattern)[1..].split(|byte| *byte == b'*');
        if open.is_some() {
            let Some(before) = pieces.next_back().and_then(|last| rest.strip_suffix(last)) else {
                return false;
            };
            rest = before;
        }
        pieces.all(|piece| {
            let found = memmem::find(rest, piece);
            found.inspect(|at| rest = &rest[at + piece.len()..]).is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn paths_have_one_normal_form() {
        for (written, normal) in [
            ("/%7Ea/%62az", "/~a/baz"),
            ("/é/%c3%a9", "/%C3%A9/%C3%A9"),
            ("/a%2fb/c", "/a%2Fb/c"),
            ("/x/../y", "/y"),
            ("/x/%2e%2E/y/./z/..", "/y/"),
            ("/../../a", "/a"),
            ("/a/.hidden?p=/../q", "/a/.hidden?p=/../q"),
            ("/%zz|*$'", "/%25zz%7C%2A%24%27"),
        ] {
            assert_eq!(normalise(written), normal, "{written}");
        }
    }

    #[test]
    fn patterns_match_as_in_robots_txt() {
        for (pattern, path, matches) in [
            ("/shop", "/shopping", true),
            ("/shop", "/Shop", false),
            ("/*/p=*$", "/x/p=1", true),
            ("/*.csv$", "/a.csv", true),
            ("/*.csv$", "/a.csv?v=2", false),
            ("/a$", "/a/", false),
            ("/a*a$", "/a", false),
            ("*.pdf", "/x/y.pdf", true),
            ("/~a", "/%7Ea", true),
            ("/a%2A", "/a*", true),
            ("/a%2A", "/ab", false),
            ("/a$b", "/a$b", true),
            ("/a/b", "/a%2Fb", false),
            ("/*%", "/caf%C3%A9", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(&normalise(path)), matches, "{pattern} on {path}");
        }
    }

    /// The definition of matching, which takes exponential time.
    fn matches_by_definition(pattern: &[u8], path: &[u8]) -> bool {
        match pattern {
            [] => true,
            [b'$'] => path.is_empty(),
            [b'*', rest @ ..] => (0..=path.len()).any(|at| matches_by_definition(rest, &path[at..])),
            [byte, rest @ ..] => path.first() == Some(byte) && matches_by_definition(rest, &path[1..]),
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn the_normal_form_is_stable_and_has_no_dot_segment(path in "(/|\\.|%2e|%2F|%|%4|1|é|\\?|\\*|a){0,14}") {
            let normal = normalise(&format!("/{path}"));
            prop_assert_eq!(normalise(&normal), normal.as_str());
            let mut segments = normal.split('?').next().unwrap().split('/');
            prop_assert!(normal.is_ascii() && segments.all(|segment| segment != "." && segment != ".."));
        }

        #[test]
        fn what_is_plainly_normal_is_its_own_normal_form(path in "/(/|\\.|%2e|\\?|a|[!-~]){0,8}") {
            prop_assert!(!is_plainly_normal(&path) || normalise(&path) == path);
        }

        #[test]
        fn matching_follows_its_definition(pattern in "[/ab*]{0,7}\\$?", path in "/[/ab]{0,8}") {
            let expected = matches_by_definition(pattern.as_bytes(), path.as_bytes());
            prop_assert_eq!(Pattern::new(&pattern).matches(&path), expected);
        }
    }
}
