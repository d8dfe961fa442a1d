//! What a small page shows and loads, which tells a challenge from a page that writes about one.

use std::sync::LazyLock;

use lol_html::html_content::TextType;
use lol_html::{Selector, Settings, doc_text};

use super::Page;
use super::tokenizer::{self, attribute, on_element, selector};

#[derive(Debug, Default)]
pub struct Outline {
    /// Every `id` and class, as `tag#id` or `tag.class`.
    pub names: Vec<String>,
    /// The address of every script, image, frame and `<link>`, after the name of its tag.
    pub loads: Vec<(String, String)>,
    /// The inline scripts.
    pub code: String,
    /// The text that a reader sees.
    pub text: String,
    /// Whether a visitor has something to fill in.
    pub has_fields: bool,
}

impl Outline {
    /// Reads the page's opening, and every tag in it: worth doing only for a page that is suspect.
    pub fn of(page: &Page) -> Self {
        static ALL: LazyLock<Selector> = LazyLock::new(|| selector("*"));
        let (mut outline, mut code, mut text) = (Self::default(), String::new(), String::new());
        let settings = on_element(Settings::new(), &ALL, |element| {
            let get = |name| attribute(element, name);
            let mut tag = element.tag_name();
            tag.truncate(tag.floor_char_boundary(16));
            outline.names.extend(get("id").map(|id| format!("{tag}#{id}")));
            outline
                .names
                .extend(get("class").unwrap_or_default().split_whitespace().map(|class| format!("{tag}.{class}")));
            let is_button = |kind: String| ["hidden", "submit", "button"].contains(&kind.to_ascii_lowercase().as_str());
            outline.has_fields |= tag == "textarea" || (tag == "input" && !get("type").is_some_and(is_button));
            outline.loads.extend(get(if tag == "link" { "href" } else { "src" }).map(|address| (tag, address)));
        });
        let settings = settings.append_document_content_handler(doc_text!(|chunk| {
            match chunk.text_type() {
                TextType::ScriptData => code.push_str(chunk.as_str()),
                TextType::Data => text.extend([chunk.as_str(), if chunk.last_in_text_node() { " " } else { "" }]),
                _ => {}
            }
            Ok(())
        }));
        match tokenizer::run(&page.opening, settings) {
            Ok(()) => Self { code, text: tokenizer::shown(&text), ..outline },
            Err(_) => Self::default(),
        }
    }
}
