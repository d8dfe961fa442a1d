//! How far into a page its facts may lie. A search of the bytes is many times quicker than the tokenizer, which it
//! spares the rest of the page. It errs only by reaching too far, as for a tag that is quoted in a comment.

use std::iter::once;
use std::mem::replace;
use std::ops::Range;

use regex::bytes::regex;

use super::inert;

/// Offsets just past the `<` of the last tags that may matter, or 0 if there is none.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// A `<meta>`, `<link>`, `<base>`, or a script that may hold data.
    pub facts: usize,
    /// Kept apart since only the first title counts, and icons at the foot of a page have titles too.
    pub title: usize,
    /// Whether any tag may have an `itemprop`.
    pub has_microdata: bool,
    /// The stretches on the way to the last fact that the tokenizer can do without.
    inert: Vec<Range<usize>>,
}

impl Reach {
    #[cfg(any(test, fuzzing))]
    pub const WHOLE: Self = Self { facts: usize::MAX, title: usize::MAX, has_microdata: true, inert: Vec::new() };

    pub fn of(html: &str) -> Self {
        let (html, mut reach) = (html.as_bytes(), Self::default());
        // A name has one spelling but for its case: character references do not count there. This few pieces, of
        // three bytes each, are all looked for at once, in one pass of vector instructions.
        for found in regex!("(?i-u)<me|<li|<ba|<sc|<ti|mpr").find_iter(html) {
            let (rest, past) = (&html[found.start()..], found.start() + 1);
            let is =
                |name: &str| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()));
            if is("<meta") || is("<link") || is("<base") || (is("<script") && !is_plain_script(rest)) {
                reach.facts = past;
            } else if is("<title") {
                reach.title = past;
            } else {
                reach.has_microdata |= is("mprop");
            }
        }
        Self { inert: inert::stretches(html, reach.facts), ..reach }
    }

    pub fn has_leaps(&self) -> bool {
        !self.inert.is_empty()
    }

    /// The parts to tokenize of a page of this `length`. `may_leap` is asked on coming to each inert stretch.
    pub fn parts(&self, length: usize, may_leap: impl Fn() -> bool) -> impl Iterator<Item = Range<usize>> {
        let (mut from, stretches) = (0, self.inert.iter().cloned().chain(once(length..length)));
        let parts =
            stretches.flat_map(move |inert| [(replace(&mut from, inert.end)..inert.start, false), (inert, true)]);
        parts.filter(move |(_, is_inert)| !(*is_inert && may_leap())).map(|(part, _)| part)
    }
}

/// Whether `html` starts with a tidy `<script>` tag whose type cannot be `…+json` or `…+xml`, even by a character
/// reference. The search ends at the next `<`, so all of them together take linear time.
fn is_plain_script(html: &[u8]) -> bool {
    let tidy = regex!(r#"(?i-u)^<script(?:[ \t\r\n]+[a-z-]+(?:="[^"<]*"|='[^'<]*'|=[\w/.-]+)?)*[ \t\r\n]*>"#);
    tidy.find(html).is_some_and(|tag| !regex!(r#"(?i-u)type=(?:"[^"]*|'[^']*)[+&]"#).is_match(tag.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_scripts_and_icons_do_not_extend_the_reach() {
        let html = "<p><LINK><svg><title></svg><script defer src='a?b&c+d' type=\"module\"></script><script>";
        assert_eq!(Reach::of(html), Reach { facts: 4, title: 15, ..Reach::default() });
    }

    #[test]
    fn a_script_that_might_hold_data_does() {
        for attributes in ["type=a/ld+json", "TYPE='a/ld&#43;json'", "a='>' type=\"a/b+xml\"", "type = 'x'", "a='"] {
            assert_eq!(Reach::of(&format!("<script {attributes}>")).facts, 1, "{attributes}");
        }
    }
}
