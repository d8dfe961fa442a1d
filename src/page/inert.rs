//! The stretches of a page that the tokenizer may leap over, since they have no fact and hide none.
//!
//! A stretch starts and ends after a `>` that is in no quoted value, where no tag is open. The tokenizer is then in
//! markup, a comment, or plain text such as a script's. Only a *landmark* moves it from one to another, and a stretch
//! has none. That takes the repair in [`valueless`](super::valueless), without which ordinary tags move it too.
//!
//! A leap does change which elements are open, but that ends no title or script in HTML. In SVG and MathML it may, and
//! ordinary tags can end those as well. So any of that before the last fact must be a simple [`icon`].

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr_iter, memrchr};
use regex::bytes::{Regex, regex};

/// A shorter stretch is tokenized about as quickly as it is found.
const SHORTEST: usize = 256;

/// The inert stretches, in order, before the last landmark that starts in the first `reach` bytes.
pub fn stretches(html: &[u8], reach: usize) -> Vec<Range<usize>> {
    let (mut stretches, mut quotes, mut passed) = (Vec::new(), Quotes::default(), 0);
    for at in memchr_iter(b'<', &html[..reach]) {
        let length = match start_of(&html[at + 1..]) {
            _ if at < passed => continue,
            Start::Ordinary => continue,
            Start::Landmark => 1,
            Start::Foreign if let Some(length) = icon(&html[at..]) => length,
            Start::Foreign => return Vec::new(),
        };
        if at - passed >= SHORTEST {
            stretches.extend(within(html, passed..at, &mut quotes));
        }
        passed = at + length;
    }
    stretches
}

enum Start {
    Ordinary,
    /// A comment, a tag with a fact, or either end of an element that holds plain text.
    Landmark,
    Foreign,
}

/// What a `<` starts if `rest` follows it. Three letters tell the few names that matter from nearly all others.
fn start_of(rest: &[u8]) -> Start {
    let name = rest.strip_prefix(b"/").unwrap_or(rest);
    let Some(letters) = name.first_chunk::<3>() else { return Start::Ordinary };
    match &letters.map(|letter| letter.to_ascii_lowercase()) {
        b"svg" | b"mat" if regex!(r"(?i-u)^(?:svg|math)[\s/>]").is_match(rest) => Start::Foreign,
        b"!--" | b"met" | b"lin" | b"bas" => Start::Landmark,
        b"ifr" | b"noe" | b"nof" | b"nos" | b"pla" | b"scr" | b"sty" | b"tex" | b"tit" | b"xmp" => Start::Landmark,
        _ => Start::Ordinary,
    }
}

/// The length of the `<svg>` element that `html` starts with, if it has only shapes and labels, with every value
/// quoted. No search passes the next `<svg`, so all of them together take linear time.
fn icon(html: &[u8]) -> Option<usize> {
    #[allow(clippy::unwrap_used, reason = "a fixed pattern")]
    static ICON: LazyLock<Regex> = LazyLock::new(|| {
        let shape =
            "circle|clipPath|defs|ellipse|g|line|linearGradient|mask|path|polygon|polyline|rect|stop|symbol|use";
        let rest = r#"(?:[ \t\r\n]+[\w:-]+(?:="[^"<]*"|='[^'<]*')?)*[ \t\r\n]*"#;
        let label = format!("<title{rest}>[^<]*</title>|<desc{rest}>[^<]*</desc>");
        Regex::new(&format!("(?-u)^<svg{rest}>(?:[^<]|</?(?:{shape}){rest}/?>|{label})*</svg>")).unwrap()
    });
    ICON.shortest_match(html)
}

/// The stretch in the `gap` between two landmarks. It starts no earlier than the last end of a comment there.
fn within(html: &[u8], gap: Range<usize>, quotes: &mut Quotes) -> Option<Range<usize>> {
    let comment_end = regex!("--!?>").find_iter(&html[gap.clone()]).last();
    let from = gap.start + comment_end.map_or(0, |end| end.start());
    let mut ends = memchr_iter(b'>', &html[from..gap.end]).map(|at| from + at + 1);
    let start = ends.find(|end| quotes.are_closed(html, *end))?;
    let end = ends.next_back().filter(|end| quotes.are_closed(html, *end))?;
    Some(start..end)
}

/// The quote that opens a value follows a `=`. So if the last quote of each kind does not, no value is open.
#[derive(Default)]
struct Quotes {
    searched: usize,
    may_be_open: [bool; 2],
}

impl Quotes {
    /// Whether the first `length` bytes are sure not to end inside a quoted value. `length` never goes down.
    fn are_closed(&mut self, html: &[u8], length: usize) -> bool {
        for (quote, may_be_open) in b"\"'".iter().zip(&mut self.may_be_open) {
            if let Some(at) = memrchr(*quote, &html[self.searched..length]) {
                *may_be_open = html[..self.searched + at].trim_ascii_end().ends_with(b"=");
            }
        }
        self.searched = length;
        self.may_be_open == [false; 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the paragraphs that each `@` stands for are leapt over, if `html` is followed by a tag.
    fn leapt(html: &str) -> usize {
        let html = html.replace('@', &"<p class='a'><a href=\"b\">c</a>".repeat(10)) + "<meta>";
        stretches(html.as_bytes(), html.len()).into_iter().map(|stretch| html[stretch].matches("</a>").count()).sum()
    }

    #[test]
    fn ordinary_markup_is_leapt_over_between_comments_scripts_and_icons() {
        let icon = "<svg viewBox='0 0 9 9'><title id='t'>Menu</title><g><path d=\"M0 0\"/></g></svg>";
        assert_eq!(leapt(&format!("<title></title>@<!-- a -->@<script>b</script>@{icon}<mat-card>@")), 40);
    }

    #[test]
    fn a_leap_ends_in_no_value_and_passes_no_end_of_a_comment() {
        for html in ["@<a title='<b>", "<!--@-->", "<!--@--!>"] {
            assert_eq!(leapt(html), 0, "{html}");
        }
    }

    #[test]
    fn nothing_is_leapt_over_in_a_page_with_other_foreign_content() {
        for foreign in ["<math></math>", "<svg>", "<svg><foreignObject></svg>", "<svg a='></svg>", "<svg><!--</svg>-->"]
        {
            assert_eq!(leapt(&format!("@<link>{foreign}@")), 0, "{foreign}");
        }
    }
}
