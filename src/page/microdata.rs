//! `isAccessibleForFree` in microdata, with the item that it describes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use lol_html::html_content::{Element, EndTag};
use lol_html::{Selector, Settings};
use regex::regex;

use super::tokenizer::{self, Unread, attribute, on_element, on_text, selector};

/// Lists whose items are never closed nest this way, so the limit is far above any real depth.
const DEEPEST: usize = 10_000;
/// Longer than any type or truth value. A flag is cheap to write, so what each one keeps must be small.
const LONGEST: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessFlag {
    pub value: String,
    /// The `itemtype` of the nearest item. Empty if there is none.
    pub item_type: String,
    /// Whether that item is something that the page lists or refers to, and so neither the page's own
    /// subject nor a part of it.
    pub is_aside: bool,
}

/// Adds the page's flags to `flags`. This pass reads the attributes of every tag, so few pages get it.
pub fn read(html: &str, flags: &mut Vec<AccessFlag>) -> Result<(), Unread> {
    static ITEMS: LazyLock<Selector> = LazyLock::new(|| selector("[itemscope], [itemprop]"));
    static PROPERTIES: LazyLock<Selector> = LazyLock::new(|| selector("[itemprop]"));
    // A character reference could spell the property's name, but not the attribute's.
    if !regex!(r#"(?i-u:itemprop\s*=\s*)(?:"[^"]*|'[^']*|[^ >"']*)(?i-u:isaccessibleforfree|&)"#).is_match(html) {
        return Ok(());
    }
    let reader = Rc::new(RefCell::new(Reader::default()));
    let settings = on_element(Settings::new(), &ITEMS, |element| open(&reader, element));
    let settings = on_text(settings, &PROPERTIES, |text| reader.borrow_mut().text(text));
    let read = tokenizer::run(html, settings);
    let reader = reader.take();
    flags.extend(reader.flags);
    if reader.too_deep { Err(Unread::TooDeep) } else { read }
}

#[derive(Default)]
struct Reader {
    /// The items that are open, each as a flag that lacks its value.
    items: Vec<AccessFlag>,
    flags: Vec<AccessFlag>,
    /// The last flag's value is its element's text.
    wants_text: bool,
    too_deep: bool,
}

fn open(shared: &Rc<RefCell<Reader>>, element: &mut Element<'_, '_>) {
    let mut reader = shared.borrow_mut();
    let get = |name| attribute(element, name).map(|value| short(&value).to_owned());
    let properties = attribute(element, "itemprop").unwrap_or_default();
    let mut names = properties.split_whitespace().filter_map(|name| name.rsplit('/').next());
    reader.wants_text = false;

    if names.clone().any(|name| name.eq_ignore_ascii_case("isAccessibleForFree")) {
        let value = get("content").or_else(|| get("href")).or_else(|| get("value"));
        reader.wants_text = value.is_none() && element.can_have_content();
        let item = reader.items.last().cloned().unwrap_or_default();
        reader.flags.push(AccessFlag { value: value.unwrap_or_default(), ..item });
    } else if element.has_attribute("itemscope") {
        let belongs =
            properties.is_empty() || names.any(|name| ["mainEntity", "mainEntityOfPage", "hasPart"].contains(&name));
        let is_aside = reader.items.last().is_some_and(|outer| {
            !belongs
                || outer.is_aside
                || ["ItemList", "CollectionPage"].iter().any(|list| outer.item_type.ends_with(list))
        });
        let item = AccessFlag { value: String::new(), item_type: get("itemtype").unwrap_or_default(), is_aside };
        let depth = reader.items.len();
        reader.too_deep |= depth == DEEPEST;
        let Some(on_end) = element.end_tag_handlers().filter(|_| depth < DEEPEST) else { return };
        let shared = Rc::clone(shared);
        on_end.push(Box::new(move |_: &mut EndTag<'_>| {
            shared.borrow_mut().items.truncate(depth);
            Ok(())
        }));
        reader.items.push(item);
    }
}

impl Reader {
    fn text(&mut self, text: &str) {
        let Some(flag) = self.flags.last_mut().filter(|_| self.wants_text) else { return };
        flag.value.push_str(short(text.trim()));
        // A run of text may come in pieces, and an empty one ends it.
        self.wants_text = flag.value.len() < LONGEST && (flag.value.is_empty() || !text.is_empty());
    }
}

fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::page;

    const FLAG: &str = "<meta itemprop=isAccessibleForFree content=false>";

    #[test]
    fn a_flag_belongs_to_the_nearest_open_item() {
        for (html, item_type, is_aside) in [
            ("@", "", false),
            ("<div itemscope itemtype=A><p itemprop=author itemscope itemtype=B></p>@</div>", "A", false),
            ("<div itemscope itemtype=A><ul><li itemscope itemtype=B><li itemscope></ul>@", "A", false),
            ("<div itemscope itemtype=A><meta itemscope itemtype=B>@", "A", false),
            ("<div itemscope itemtype=A><p itemprop=hasPart itemscope itemtype=B>@", "B", false),
            ("<div itemscope itemtype=A><p itemprop=citation itemscope><i itemscope itemtype=B>@", "B", true),
            ("<ul itemscope itemtype=https://schema.org/ItemList><li itemscope itemtype=B>@", "B", true),
        ] {
            let expected = AccessFlag { value: "false".into(), item_type: item_type.into(), is_aside };
            assert_eq!(page(&html.replace('@', FLAG)).access_flags, [expected], "{html}");
        }
    }

    #[test]
    fn a_value_is_an_attribute_or_the_text() {
        for html in [
            "<link ITEMPROP = 'name isAccessibleFor&#70;ree' href=False>",
            "<p itemprop=articleBody><span itemprop=\"isAccessibleForFree\"> False </span> and more</p>",
        ] {
            assert_eq!(page(html).access_flags[0].value, "False", "{html}");
        }
    }

    #[test]
    fn items_nested_past_the_limit_leave_the_page_unread() {
        assert_eq!(page(&("<i itemscope>".repeat(DEEPEST + 1) + FLAG)).unread, Some(Unread::TooDeep));
    }
}
