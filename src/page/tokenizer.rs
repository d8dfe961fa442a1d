//! Runs the HTML tokenizer over a text, within a bound on memory.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use lol_html::errors::RewritingError;
use lol_html::html_content::Element;
use lol_html::{ElementContentHandlers, HtmlRewriter, MemorySettings, Selector, Settings};

use super::valueless::Mended;

/// For the tag being read and the stack of open elements.
const MOST_MEMORY: usize = 32 << 20;
/// The tokenizer does not count a tag's attributes against its limit, so their separators are counted here.
/// A `data:` URL as large as a whole page stays under this.
const MOST_SEPARATORS: usize = 200_000;
/// Small, so that a run ends soon after it has read enough.
const CHUNK: usize = 2 << 10;

/// Why a page was not read to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("the page nests its elements too deeply to be read")]
    TooDeep,
    #[error("the page has a tag too large to be read")]
    TagTooLarge,
    #[error("the page cannot be read: {0}")]
    Failed(String),
}

pub fn run(html: &str, settings: Settings<'_, '_>) -> Result<(), Unread> {
    run_until(html, settings, |_| false)
}

/// Stops once `is_enough`, which is told how many bytes the handlers are done with.
pub fn run_until(html: &str, settings: Settings<'_, '_>, is_enough: impl Fn(usize) -> bool) -> Result<(), Unread> {
    run_over(html, std::iter::once(0..html.len()), settings, is_enough)
}

/// The same for only these `parts`, each of which is taken once the one before has been read. What lies between them
/// counts as done.
pub fn run_over(
    html: &str,
    parts: impl Iterator<Item = Range<usize>>,
    settings: Settings<'_, '_>,
    is_enough: impl Fn(usize) -> bool,
) -> Result<(), Unread> {
    // Strict mode gives up on markup such as a `<style>` inside a `<select>`, which would hide all that follows.
    let memory = MemorySettings::new().with_max_allowed_memory_usage(MOST_MEMORY);
    let settings = settings.with_strict(false).with_memory_settings(memory);
    let done = Cell::new(0);
    let mut tokenizer = HtmlRewriter::new(settings, |passed: &[u8]| done.set(done.get() + passed.len()));
    let (mut mended, mut separators, mut fed) = (Mended::new(html), 0, 0);
    for chunk in parts.flat_map(|part| part.clone().step_by(CHUNK).map(move |start| start..part.end.min(start + CHUNK)))
    {
        let before = done.get() + chunk.start - fed;
        if is_enough(before) {
            return Ok(());
        }
        done.set(before);
        fed = chunk.end;
        let chunk = mended.part(chunk);
        tokenizer.write(chunk)?;
        let separates = |byte: &&u8| byte.is_ascii_whitespace() || b"/\"'".contains(byte);
        separators = if done.get() > before { 0 } else { separators + chunk.iter().filter(separates).count() };
        if separators > MOST_SEPARATORS {
            return Err(Unread::TagTooLarge);
        }
    }
    Ok(tokenizer.end()?)
}

/// Parses a selector that is written in the source.
pub fn selector(text: &'static str) -> Selector {
    text.parse().expect("a valid selector")
}

/// `settings` with a function to call for each element that `selector` matches.
pub fn on_element<'h, 's>(
    settings: Settings<'h, 's>,
    selector: &'s Selector,
    mut handle: impl FnMut(&mut Element<'_, '_>) + 'h,
) -> Settings<'h, 's> {
    let handlers = ElementContentHandlers::default().element(move |element: &mut Element<'_, '_>| {
        handle(element);
        Ok(())
    });
    settings.append_element_content_handler((Cow::Borrowed(selector), handlers))
}

/// `settings` with a function to call for each piece of the raw text inside what `selector` matches.
pub fn on_text<'h, 's>(
    settings: Settings<'h, 's>,
    selector: &'s Selector,
    mut handle: impl FnMut(&str) + 'h,
) -> Settings<'h, 's> {
    let handlers = ElementContentHandlers::default().text(move |text: &mut lol_html::html_content::TextChunk<'_>| {
        handle(text.as_str());
        Ok(())
    });
    settings.append_element_content_handler((Cow::Borrowed(selector), handlers))
}

/// An attribute's value, trimmed and with its character references decoded.
pub fn attribute(element: &Element<'_, '_>, name: &str) -> Option<String> {
    Some(htmlize::unescape_attribute(element.get_attribute(name)?).trim().to_owned())
}

/// Raw text as it is shown: character references decoded, and white space collapsed.
pub fn shown(raw: &str) -> String {
    let mut shown = String::new();
    for word in htmlize::unescape(raw).split_whitespace() {
        shown.extend([if shown.is_empty() { "" } else { " " }, word]);
    }
    shown
}

impl From<RewritingError> for Unread {
    fn from(error: RewritingError) -> Self {
        match error {
            RewritingError::MemoryLimitExceeded(_) => Self::TooDeep,
            other => Self::Failed(other.to_string()),
        }
    }
}
