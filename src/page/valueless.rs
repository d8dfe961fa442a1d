//! Works round a fault in the tokenizer. After a tag that ends in `=>`, such as `<iframe src=>`, it reads on as if the
//! element held markup, though it holds plain text. It then takes quoted tags for real ones, and can lose later ones.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A page in which each such tag has a space for its last `=`, which means the same and moves nothing.
pub struct Mended<'a> {
    html: &'a [u8],
    /// Made only once a part that is asked for may need it, since most of a page is never tokenized.
    copy: Option<Vec<u8>>,
}

impl<'a> Mended<'a> {
    pub fn new(html: &'a str) -> Self {
        Self { html: html.as_bytes(), copy: None }
    }

    pub fn part(&mut self, range: Range<usize>) -> &[u8] {
        let (html, start) = (self.html, range.start);
        let ends_tag = |at: usize| html[start + at + 1..].trim_ascii_start().starts_with(b">");
        if memchr::memchr_iter(b'=', &html[range.clone()]).any(ends_tag) {
            &self.copy.get_or_insert_with(|| mend(html))[range]
        } else {
            &html[range]
        }
    }
}

fn mend(html: &[u8]) -> Vec<u8> {
    #[allow(clippy::unwrap_used, reason = "a fixed pattern")]
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let elements = "iframe|noembed|noframes|noscript|plaintext|script|style|textarea|title|xmp";
        let (name, value) = (r"[^_/>][^_/>=]*", r#"(?:"[^"]*"|'[^']*'|[^_>"'][^_>]*[_])"#);
        let tag = format!("(?i-u)<(?:{elements})[_/]+(?:{name}(?:[_/]|[_]*=[_]*{value})[_/]*)*{name}[_]*=[_]*>");
        // `_` stands for HTML's white space.
        Regex::new(&tag.replace('_', r" \t\n\f\r")).unwrap()
    });
    let mut mended = html.to_vec();
    // A search for the leftmost tag could read to the end of the page for each one that it finds.
    let ends = std::iter::successors(TAG.shortest_match(html), |end| TAG.shortest_match_at(html, *end));
    for equals in ends.filter_map(|end| memchr::memrchr(b'=', &html[..end])) {
        mended[equals] = b' ';
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::page;

    #[test]
    fn an_attribute_with_no_value_hides_no_tag_and_invents_none() {
        for element in ["iframe", "noembed", "noframes", "noscript", "SCRIPT", "style", "textarea", "title", "xmp"] {
            for attributes in [" a=", "/a = \n", " a='>'b=c=d e <f="] {
                for padding in [0, 2040 - element.len()] {
                    let opening = format!("{}<{element}{attributes}>", " ".repeat(padding));
                    let text = "<svg></svg><meta name=robots content=quoted><!--";
                    let page = page(&format!("{opening}{text}</{element}><meta name=robots content=noai>"));
                    assert!(page.meta("robots").eq(["noai"]) && page.unread.is_none(), "{}", opening.trim());
                }
            }
        }
    }

    /// This would take hours if the time grew with the square of the length.
    #[test]
    fn tags_that_begin_inside_each_other_are_mended_in_one_pass() {
        let [html, expected] = ["<xmp a='><xmp b=>' ", "<xmp a='><xmp b >' "].map(|piece| piece.repeat(100_000));
        assert!(mend(html.as_bytes()) == expected.as_bytes());
    }

    #[test]
    fn every_other_equals_sign_is_kept() {
        for html in ["<script src=a?b=>", "<script a= b=>", "<script a='b=>'>", "<script>a=>b", "<scripts a=>"] {
            assert_eq!(Mended::new(html).part(0..html.len()), html.as_bytes());
        }
    }
}
