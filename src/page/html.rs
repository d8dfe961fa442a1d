//! The facts in an HTML page that verdicts rest on.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::LazyLock;

use http::HeaderValue;
use lol_html::html_content::{Element, EndTag};
use lol_html::{Selector, Settings};
use regex::regex;

use super::microdata::{self, AccessFlag};
use super::reach::Reach;
use super::tokenizer::{self, Unread, attribute, on_element, on_text, selector};
use super::{field, text};

/// More than any challenge page needs to show itself.
const OPENING: usize = 64 << 10;

/// Only real tags count, wherever they stand: not ones quoted in a comment, a script or the text.
/// No tag is dropped for being one too many, and the whole stays within a few times the page's size.
#[derive(Debug, Default)]
pub struct Page {
    /// Set if the facts stop short of the page's end, so that it must not be called inspected.
    pub unread: Option<Unread>,
    pub title: String,
    /// The first `<base href>`.
    pub base: Option<String>,
    pub access_flags: Vec<AccessFlag>,
    /// The start of the page's source, from which an [`Outline`](super::Outline) can be read.
    pub opening: String,
    metas: Rows<2>,
    links: Rows<3>,
    json_ld: Rows<1>,
    rsl: Rows<1>,
}

/// A `<link>`.
pub struct Link<'a> {
    pub rel: &'a str,
    pub media_type: &'a str,
    pub href: &'a str,
}

impl Page {
    /// Reads a body that is no longer compressed.
    pub fn read(bytes: &[u8], content_type: Option<&HeaderValue>) -> Self {
        Self::read_within(bytes, content_type, Reach::of)
    }

    /// The same without the prefilter, for the fuzzer to compare.
    #[cfg(fuzzing)]
    pub fn read_whole(bytes: &[u8], content_type: Option<&HeaderValue>) -> Self {
        Self::read_within(bytes, content_type, |_| Reach::WHOLE)
    }

    fn read_within(bytes: &[u8], content_type: Option<&HeaderValue>, reach: fn(&str) -> Reach) -> Self {
        let text = text(bytes, content_type);
        let is_xhtml = field::media_type(content_type) == "application/xhtml+xml";
        let html = if is_xhtml { close_empty_tags(&text) } else { Cow::Borrowed(&*text) };

        let reach = reach(&html);
        let (Reader { mut page, title, .. }, read) = match Reader::read(&html, &reach, true) {
            // End tags that were leapt over leave their elements open, so the limit may not be the page's fault.
            (_, Err(_)) if reach.has_leaps() => Reader::read(&html, &reach, false),
            outcome => outcome,
        };
        let flagged = if reach.has_microdata { microdata::read(&html, &mut page.access_flags) } else { Ok(()) };
        page.unread = read.and(flagged).err();
        page.title = tokenizer::shown(&title.unwrap_or_default());
        page.opening = html[..html.floor_char_boundary(OPENING)].to_owned();
        page
    }

    /// The `content` of each `<meta>` with this `name` or `property`, in any case.
    pub fn meta<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.metas.iter().filter(move |[found, _]| found.eq_ignore_ascii_case(name)).map(|[_, content]| content)
    }

    pub fn links(&self) -> impl Iterator<Item = Link<'_>> {
        self.links.iter().map(|[rel, media_type, href]| Link { rel, media_type, href })
    }

    /// The text of each `application/ld+json` script.
    pub fn json_ld(&self) -> impl Iterator<Item = &str> {
        self.json_ld.iter().map(|[script]| unwrapped(script))
    }

    /// The text of each `application/rsl+xml` script.
    pub fn inline_licences(&self) -> impl Iterator<Item = &str> {
        self.rsl.iter().map(|[script]| unwrapped(script))
    }
}

/// In XHTML `<script/>` is a whole element. To an HTML tokenizer it starts a script that swallows the page.
pub(super) fn close_empty_tags(xhtml: &str) -> Cow<'_, str> {
    let empty = regex!(r"<(script|style|title|textarea|iframe|noscript|noframes)(?:[ \t\r\n][^<>]*)?/>");
    empty.replace_all(xhtml, "$0</$1>")
}

/// A script without the CDATA or comment marks that keep it from XML parsers and old browsers.
fn unwrapped(script: &str) -> &str {
    let opener = regex!(r"(?-u)^\s*(?://|/\*)?\s*(?:<!\[CDATA\[|<!--)\s*(?:\*/)?").find(script);
    let closer = || regex!(r"(?-u)(?://|/\*)?\s*(?:\]\]>|-->)\s*(?:\*/)?\s*$").find(script);
    opener.and_then(|opener| script.get(opener.end()..closer()?.start())).unwrap_or(script).trim()
}

#[derive(Default)]
struct Reader {
    page: Page,
    title: Option<String>,
    /// Shared with the handler of that element's end tag.
    inside: Rc<Cell<Option<Inside>>>,
}

/// An element whose text is kept.
#[derive(Clone, Copy)]
enum Inside {
    Title,
    JsonLd,
    Rsl,
}

impl Reader {
    fn read(html: &str, reach: &Reach, leaps: bool) -> (Self, Result<(), Unread>) {
        // Selecting by tag name alone lets the tokenizer skip the attributes of every other tag.
        static TAGS: LazyLock<Selector> = LazyLock::new(|| selector("meta, link, base, script, title"));
        static SCRIPT: LazyLock<Selector> = LazyLock::new(|| selector("script"));
        static TITLE: LazyLock<Selector> = LazyLock::new(|| selector("title"));

        let reader = RefCell::new(Self::default());
        let settings = on_element(Settings::new(), &TAGS, |element| reader.borrow_mut().open(element));
        let settings = on_text(settings, &SCRIPT, |text| reader.borrow_mut().script_text(text));
        let settings = on_text(settings, &TITLE, |text| reader.borrow_mut().title_text(text));
        let parts = reach.parts(html.len(), || leaps && reader.borrow().may_leap());
        let read = tokenizer::run_over(html, parts, settings, |done| reader.borrow().has_all(reach, done));
        (reader.into_inner(), read)
    }

    /// Whether nothing after the first `done` bytes can add a fact.
    fn has_all(&self, reach: &Reach, done: usize) -> bool {
        done >= reach.facts && (self.title.is_some() || done >= reach.title) && self.inside.get().is_none()
    }

    /// Not while text is being kept, nor before the title: that could yet be found in SVG, where the end of any open
    /// element ends it.
    fn may_leap(&self) -> bool {
        self.title.is_some() && self.inside.get().is_none()
    }

    fn open(&mut self, element: &mut Element<'_, '_>) {
        let get = |name| attribute(element, name);
        let media_type = || field::essence(&get("type").unwrap_or_default());
        self.inside.set(None);
        match element.tag_name().as_str() {
            "meta" => {
                let Some(content) = get("content") else { return };
                for name in get("name").into_iter().chain(get("property")) {
                    self.page.metas.push([&name, &content]);
                }
            }
            "link" => {
                let Some((rel, href)) = get("rel").zip(get("href")) else { return };
                self.page.links.push([&rel, &media_type(), &href]);
            }
            "base" if self.page.base.is_none() => self.page.base = get("href"),
            "title" if self.title.is_none() => {
                self.title = Some(String::new());
                self.enter(Inside::Title, element);
            }
            "script" => {
                let (inside, scripts) = match media_type().as_str() {
                    "application/ld+json" => (Inside::JsonLd, &mut self.page.json_ld),
                    "application/rsl+xml" => (Inside::Rsl, &mut self.page.rsl),
                    _ => return,
                };
                scripts.push([""]);
                self.enter(inside, element);
            }
            _ => {}
        }
    }

    fn enter(&mut self, inside: Inside, element: &mut Element<'_, '_>) {
        self.inside = Rc::new(Cell::new(Some(inside)));
        let Some(on_end) = element.end_tag_handlers() else { return };
        let inside = self.inside.clone();
        on_end.push(Box::new(move |_: &mut EndTag<'_>| {
            inside.set(None);
            Ok(())
        }));
    }

    fn script_text(&mut self, text: &str) {
        match self.inside.get() {
            Some(Inside::JsonLd) => self.page.json_ld.extend_last(text),
            Some(Inside::Rsl) => self.page.rsl.extend_last(text),
            Some(Inside::Title) | None => {}
        }
    }

    fn title_text(&mut self, text: &str) {
        if let Some(Inside::Title) = self.inside.get() {
            self.title.get_or_insert_default().push_str(text);
        }
    }
}

/// Rows of `N` strings in one buffer, since a string apiece would make tiny tags cost many times their size.
#[derive(Debug, Default)]
struct Rows<const N: usize> {
    text: String,
    ends: Vec<[usize; N]>,
}

impl<const N: usize> Rows<N> {
    fn push(&mut self, row: [&str; N]) {
        self.ends.push(row.map(|cell| {
            self.text.push_str(cell);
            self.text.len()
        }));
    }

    fn extend_last(&mut self, more: &str) {
        if let Some(end) = self.ends.as_flattened_mut().last_mut() {
            self.text.push_str(more);
            *end = self.text.len();
        }
    }

    fn iter(&self) -> impl Iterator<Item = [&str; N]> {
        let mut start = 0;
        self.ends.iter().map(move |ends| ends.map(|end| &self.text[std::mem::replace(&mut start, end)..end]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, page};
    use crate::testing::seeded;

    const TAG: &str = "<meta name=robots content=noai>";
    const WHOLE: &str = "<!doctype html><title> A &amp;\n é </title><base href=/b/><base href=/c/>\
        <LINK REL=license TYPE='Application/RSL+XML; v=1' HREF='l?a&amp;b&copy=1'><svg><title>icon</title></svg>\
        <script>code</script><script type='application/ld+json'>/*<![CDATA[*/ {\"a\": \"<b>\"} /*]]>*/</script>\
        <p itemscope><meta itemprop=isAccessibleForFree content=false><script type=application/rsl+xml><rsl/></script>";

    fn has_tag(page: &Page) -> bool {
        page.meta("robots").eq(["noai"])
    }

    #[test]
    fn every_kind_of_fact_is_read() {
        let page = page(WHOLE);
        let links: Vec<_> = page.links().map(|link| (link.rel, link.media_type, link.href)).collect();
        assert_eq!((page.title.as_str(), page.base.as_deref(), &page.unread), ("A & é", Some("/b/"), &None));
        assert_eq!(links, [("license", "application/rsl+xml", "l?a&b&copy=1")]);
        assert!(page.json_ld().eq([r#"{"a": "<b>"}"#]) && page.inline_licences().eq(["<rsl/>"]));
        assert_eq!(page.access_flags.len(), 1);
    }

    #[test]
    fn a_tag_counts_however_and_wherever_it_is_written() {
        for html in [
            "<META CONTENT=' noai ' NAME=\"ROBOTS\"/>",
            "<meta\nname='r&#111;bots' content='&#x6e;oai' content=all>",
            "<meta property=robots data-x='>' content=noai>",
            &format!("</body></html>{TAG}"),
            &format!("<select><style></style></select><svg><g></svg><!-->{TAG}"),
        ] {
            assert!(has_tag(&page(html)), "{html}");
        }
    }

    #[test]
    fn a_quoted_tag_is_not_a_tag() {
        for around in ["<!-- @ -->", "<script>'@'</script>", "<textarea>@</textarea>", "<title>@", "<a title='@'>"] {
            assert!(!has_tag(&page(&around.replace('@', TAG))), "{around}");
        }
        assert!(!has_tag(&page("&lt;meta name=robots content=noai&gt;")));
    }

    #[test]
    fn text_after_a_script_is_no_part_of_it() {
        assert!(page("<svg><title><script type=application/ld+json>{}</script>text").json_ld().eq(["{}"]));
    }

    #[test]
    fn an_empty_script_hides_nothing_in_xhtml() {
        let html = format!("<title/><script src='a.js' />{TAG}");
        assert!(has_tag(&Page::read(html.as_bytes(), Some(&HeaderValue::from_static("application/xhtml+xml")))));
        assert!(!has_tag(&page(&html)), "in HTML the rest is the title");
    }

    #[test]
    fn tags_are_found_in_encodings_that_are_not_ascii() {
        let utf16: Vec<u8> = format!("\u{feff}{TAG}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(has_tag(&Page::read(&utf16, None)));
        // In ISO-2022-JP the bytes of this character are `<!`, which would swallow the tag.
        let japanese = format!("<meta charset=iso-2022-jp>次{TAG}");
        assert!(has_tag(&Page::read(&encoding_rs::ISO_2022_JP.encode(&japanese).0, None)));
    }

    #[test]
    fn padding_hides_nothing() {
        let image = format!("<link rel=icon href='data:,{}'>", "A".repeat(1 << 20));
        for padding in ["<meta name=a content=b>".repeat(10_000), "<p>".repeat(20_000), image] {
            let page = page(&(padding + TAG));
            assert!(has_tag(&page) && page.unread.is_none());
        }
    }

    #[test]
    fn a_page_that_outgrows_the_tokenizer_says_so_and_keeps_what_was_read() {
        for (rest, cause) in [
            ("<b>".repeat(600_000) + "<link>", Unread::TooDeep),
            (format!("<meta {}>", "a ".repeat(300_000)), Unread::TagTooLarge),
        ] {
            let page = page(&format!("{TAG}{rest}"));
            assert!(has_tag(&page));
            assert_eq!(page.unread, Some(cause));
        }
    }

    #[test]
    fn leaping_never_makes_a_page_outgrow_the_tokenizer() {
        let shallow = format!("<!---->{}<!---->{}", "<b>".repeat(80), "</b>".repeat(80)).repeat(3600);
        for body in [shallow, format!("</ --><p>{}", " ".repeat(210_000))] {
            let page = page(&format!("<title>a</title>{body}{TAG}"));
            assert!(has_tag(&page) && page.unread.is_none());
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn damage_never_undoes_an_earlier_tag(rest in damaged(WHOLE), xhtml: bool) {
            let content_type = HeaderValue::from_static(if xhtml { "application/xhtml+xml" } else { "text/html" });
            let page = Page::read(&[TAG.as_bytes(), &rest].concat(), Some(&content_type));
            prop_assert!(has_tag(&page) && page.unread.is_none());
            let kept: usize = page.json_ld().chain(page.inline_licences()).map(str::len).sum();
            prop_assert!(kept + page.title.len() < page.opening.len());
        }
    }

    /// Tags that matter, ways to disguise or to quote them, and padding that moves them across the tokenizer's chunks.
    fn soup() -> impl Strategy<Value = String> {
        let script = "<(script|SCRIPT)([ \n/\x0c](defer|a=b|a='>'|a=\"'\"|a='type=\"'|a=b'|=)){0,2}[ \n/]?\
            (type|TYPE)(=|=|=| = )(@|'@'|\"@\")/?>";
        let types = ["application/ld+json", "Application/RSL+xml", "application/ld&#43;json", "module"];
        let piece = prop_oneof![
            3 => (script, prop::sample::select(types.to_vec())).prop_map(|(tag, name)| tag.replace('@', name)),
            2 => "<(meta|MeTa|link|LINK|base)[ \n/]name=a content=b rel=c href=d( e='|>|>|/>)",
            1 => "<(p|li|me) (itemprop|ItemPROP|mpr)=isAccessibleForFree content=false>",
            6 => "</?(script|title|TITLE|svg|math|style|textarea|select|p)/?>|<!--|-->|<!\\[CDATA\\[|\\]\\]>|['\"<>é\0]",
            4 => (0..3000_usize, "[x é]").prop_map(|(length, filler)| filler.repeat(length)),
            2 => (2000..2050_usize).prop_map(|length| "x".repeat(length)),
        ];
        prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
    }

    /// Long runs of ordinary markup, among everything that could put one, or a tag after it, into another state.
    fn article() -> impl Strategy<Value = String> {
        let ordinary = "<p>|</div>|<div a=\"b\">|<i a='>' b>|<a b=c'>|x>|--";
        let piece = prop_oneof![
            8 => (ordinary, 1..120_usize).prop_map(|(one, times)| one.repeat(times)),
            4 => "<(meta|link) name=a rel=b href=c content=(d>|\"|')|<base href=e>|<script type=application/ld\\+json>",
            4 => "</?(iframe|noembed|noframes|noscript|SCRIPT|script|style|textarea|title|xmp)( a=| a='<xmp b=>' c=|/)?>",
            4 => "<!--|--!?>",
            4 => "<!-->|<[!?/]|<!\\[CDATA\\[|\\]\\]>|<a b ?= ?['\"]|['\"=<>]|['\"]>",
            2 => "<svg( a='>?'| a=')?>(<g>|<path d=\"'\"/>|<(title|desc)>a</(title|desc)>|-->|\"|<!--){0,3}</svg>",
            1 => "<plaintext>|</?(svg|math|desc|mi)>",
        ];
        prop::collection::vec(piece, 0..16).prop_map(|pieces| pieces.concat())
    }

    fn facts(html: &str, content_type: &'static str, reach: fn(&str) -> Reach) -> String {
        let page = Page::read_within(html.as_bytes(), Some(&HeaderValue::from_static(content_type)), reach);
        format!("{:?}", Page { opening: String::new(), ..page })
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn stopping_early_misses_nothing_that_the_full_parse_finds(html in soup(), xhtml: bool) {
            let content_type = if xhtml { "application/xhtml+xml; charset=utf-8" } else { "text/html; charset=utf-8" };
            prop_assert_eq!(facts(&html, content_type, Reach::of), facts(&html, content_type, |_| Reach::WHOLE));
        }

        #[test]
        fn leaping_misses_nothing_that_the_full_parse_finds(title in "(<title>a</title>){0,4}", body in article()) {
            let (html, content_type) = (format!("{title}{body}{TAG}<svg><title>b</div>c"), "text/html; charset=utf-8");
            prop_assert_eq!(facts(&html, content_type, Reach::of), facts(&html, content_type, |_| Reach::WHOLE));
        }
    }
}
