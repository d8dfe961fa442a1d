//! Really Simple Licensing 1.0: an XML licence that robots.txt, a `Link` header or a page names or holds.
//!
//! A licence binds whichever of `tdm`, `ai-train`, `ai-input` and `search` it does not grant outright: those
//! that it prohibits or leaves out of its `permits`, and those for which it wants payment, a token or reports.

mod document;
mod named;
mod price;
mod terms;
mod xml;

pub use self::document::Document;
pub use self::named::{TooMany, named_in_head, named_in_page, named_in_robots};
pub use self::price::price;
pub use self::xml::Invalid;
use super::{Reservation, Signal, distinct};
use crate::page::Page;
use crate::purpose::Purpose::{AiInput, AiTrain, Search, Tdm};
use crate::purpose::Purposes;
use crate::target::Target;

pub const BINDS: Purposes = Purposes::of(&[Tdm, AiTrain, AiInput, Search]);

/// What led to a document, which is what its `<content url="">` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamedBy {
    /// robots.txt: the whole site, the widest scope.
    Site,
    /// A header or a page: that one URL, the narrowest scope.
    Response,
}

/// What the licences inside a page reserve. One that is invalid leaves the page unlicensed.
pub(super) fn in_page(page: &Page, target: &Target) -> Vec<Reservation> {
    let scripts = page.inline_licences().filter(|script| !script.is_empty());
    distinct(scripts.flat_map(|script| match Document::parse(script, "inline RSL licence") {
        Ok(document) => document.reservations(target, NamedBy::Response),
        Err(cause) => {
            vec![Reservation { signal: Signal::Rsl, binds: BINDS, evidence: format!("inline RSL licence: {cause}") }]
        }
    }))
}

#[cfg(test)]
mod tests {
    use crate::page::testing::{page, target};
    use crate::signal::bound;

    #[test]
    fn an_inline_licence_governs_its_page() {
        let licence = "<?xml version='1.0'?><rsl xmlns='https://rslstandard.org/rsl'><content url=''><license>\
            <prohibits type='usage'>ai-train</prohibits></license></content></rsl>";
        for (media_type, script, expected) in [
            ("application/rsl+xml", licence, "ai-train"),
            ("application/rsl+xml", &licence[..90], "tdm, ai-train, ai-input, search"),
            ("application/rsl+xml", "", ""),
            ("text/plain", licence, ""),
        ] {
            let page = page(&format!("<script type='{media_type}'>\n{script}\n</script>"));
            assert_eq!(bound(crate::signal::in_page(&page, "AcmeBot", &target("/a"))), expected, "{script}");
        }
    }
}
