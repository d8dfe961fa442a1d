//! RSL licences.

use super::Reply;

pub const ALL: &str = r#"<permits type="usage">all</permits>"#;
pub const NO_TRAINING: &str = r#"<prohibits type="usage">ai-train</prohibits>"#;

/// With these terms for each path.
pub fn document(contents: &[(&str, &str)]) -> String {
    let content = |(url, terms): &(&str, &str)| format!(r#"<content url="{url}"><license>{terms}</license></content>"#);
    format!(r#"<rsl xmlns="https://rslstandard.org/rsl">{}</rsl>"#, contents.iter().map(content).collect::<String>())
}

/// With these terms for the whole site.
pub fn reply(terms: &str) -> Reply {
    Reply::typed("application/rsl+xml", document(&[("/", terms)]))
}
