//! Works round a fault in the tokenizer. After a tag that ends in `=>`, such as `<iframe src=>`, it reads on as if the
//! element held markup, though it holds plain text. It then takes quoted tags for real ones, and can lose later ones.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A page in which each such tag has spaces for the `=` at its end, which means the same and moves nothing.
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
        let may_end_tag = |at: usize| {
            let rest = html[start + at + 1..].trim_ascii_start();
            rest.starts_with(b">") || (rest.starts_with(b"=") && html.len() - rest.len() >= range.end)
        };
        if memchr::memchr_iter(b'=', &html[range.clone()]).any(may_end_tag) {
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
    // What looks like such a tag inside a quoted value hides the real one until the next round. Rounds are few, since
    // only two tags with different ends, one in each kind of quotes, can run on past a `>`.
    while let Some(first) = TAG.shortest_match(&mended) {
        // A search for the leftmost tag could read to the end of the page for each one that it finds.
        let mut next = Some(first);
        while let Some(end) = next {
            // With only the last `=` gone, `a= =>` would be such a tag in its turn.
            let before = mended[..end - 1].iter_mut().rev();
            let ending = before.take_while(|byte| **byte == b'=' || byte.is_ascii_whitespace());
            ending.filter(|byte| **byte == b'=').for_each(|equals| *equals = b' ');
            next = TAG.shortest_match_at(&mended, end);
        }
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
            for attributes in [" a=", "/a = \n", " a='>'b=c=d e <f=", " a='<xmp b=>' c=", " a=<xmp b==", " <xmp= ="] {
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
    fn tags_that_begin_inside_each_other_are_mended_in_a_few_rounds() {
        for (start, piece, end) in [("", "<xmp a='><xmp b=>' ", "c=>"), ("<xmp a=<xmp ", "= ", ">")] {
            let html = format!("{start}{}{end}", piece.repeat(100_000));
            let mended = String::from_utf8(mend(html.as_bytes())).unwrap();
            assert!(mended.len() == html.len() && !mended.replace(' ', "").contains("=>"), "{piece}");
        }
    }

    #[test]
    fn every_other_equals_sign_is_kept() {
        for html in ["<script src=a?b=>", "<script a= b=>", "<script a='b=>'>", "<script>a=>b", "<scripts a=>"] {
            assert_eq!(Mended::new(html).part(0..html.len()), html.as_bytes());
        }
    }
}
