//! The URLs in an HTML page, as they are written.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::LazyLock;

use lol_html::html_content::Element;
use lol_html::{Selector, Settings};

use super::{MOST_LINKS, Reference, css, loads, refresh};
use crate::page::html::close_empty_tags;
use crate::page::tokenizer::{self, attribute, on_element, on_text, selector};

#[derive(Default)]
pub struct Written {
    pub references: Vec<Reference>,
    /// The first `<base href>`, and how many references came before it.
    pub base: Option<(String, usize)>,
    pub cut: bool,
}

pub fn read(text: &str, is_xhtml: bool) -> Written {
    let mut page = Written::default();
    let fallback = page.scan(&if is_xhtml { close_empty_tags(text) } else { Cow::Borrowed(text) });
    // To the tokenizer `<noscript>` holds text. To a scraper that runs no script, it holds tags.
    if !fallback.is_empty() {
        page.scan(&fallback);
    }
    page
}

impl Written {
    /// Returns the markup that is meant for clients without scripts or frames.
    fn scan(&mut self, html: &str) -> String {
        static ALL: LazyLock<Selector> = LazyLock::new(|| selector("*"));
        static STYLE: LazyLock<Selector> = LazyLock::new(|| selector("style"));
        static FALLBACK: LazyLock<Selector> = LazyLock::new(|| selector("noscript, noframes, noembed"));

        let (style, mut fallback) = (RefCell::new(String::new()), String::new());
        let settings = on_element(Settings::new(), &ALL, |element| {
            self.add_styles(&style.take());
            self.open(element);
        });
        let settings = on_text(settings, &STYLE, |text| style.borrow_mut().push_str(text));
        let settings = on_text(settings, &FALLBACK, |text| fallback.push_str(text));
        let read = tokenizer::run(html, settings);
        self.add_styles(&style.take());
        self.cut |= read.is_err();
        fallback
    }

    fn open(&mut self, element: &Element<'_, '_>) {
        let get = |name: &str| attribute(element, name);
        let is = |name, value: &str| get(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
        // The `data-` attributes are where lazy loaders keep a source until it scrolls into view.
        let (names, embedded): (&[&str], bool) = match element.tag_name().as_str() {
            "a" | "area" => (&["href", "xlink:href"], false),
            "link" => (&["href", "imagesrcset"], get("rel").is_some_and(|rel| loads(&rel))),
            "img" | "source" => (&["src", "srcset", "data-src", "data-srcset"], true),
            "audio" | "embed" | "frame" | "iframe" | "script" | "track" => (&["src", "data-src"], true),
            "video" => (&["src", "poster"], true),
            "input" if is("type", "image") => (&["src"], true),
            "object" => (&["data"], true),
            "image" | "use" | "feimage" => (&["href", "xlink:href"], true),
            "body" | "table" | "td" | "th" | "tr" => (&["background"], true),
            "meta" if is("http-equiv", "refresh") => {
                return self.add(get("content").as_deref().and_then(refresh), false);
            }
            "base" if self.base.is_none() => return self.base = get("href").map(|href| (href, self.references.len())),
            _ => (&[], false),
        };
        for (name, value) in names.iter().filter_map(|name| Some((name, get(name)?))) {
            if name.ends_with("srcset") {
                self.add(candidates(&value), embedded);
            } else {
                self.add([value.as_str()], embedded);
            }
        }
        self.add_styles(&get("style").unwrap_or_default());
    }

    fn add_styles(&mut self, css: &str) {
        if !css.is_empty() {
            self.add(css::read(css).iter().map(|reference| reference.text.as_str()), true);
        }
    }

    fn add<'a>(&mut self, texts: impl IntoIterator<Item = &'a str>, embedded: bool) {
        for text in texts {
            if self.references.len() >= MOST_LINKS {
                self.cut = true;
                return;
            }
            self.references.push(Reference { text: text.to_owned(), embedded });
        }
    }
}

/// The URLs of a `srcset`. A URL ends at white space and may hold commas, so the list cannot just be split.
fn candidates(mut srcset: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let start = srcset.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == ',');
        let (url, rest) = start.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((start, ""));
        srcset = if url.ends_with(',') { rest } else { rest.split_once(',').map_or("", |(_, rest)| rest) };
        Some(url.trim_end_matches(',')).filter(|url| !url.is_empty())
    })
}
