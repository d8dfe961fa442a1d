//! The price in a licence that came as the body of a 402.

use super::xml::Element;

/// The first `<amount>`, as `CURRENCY NUMBER`.
pub fn price(xml: &str) -> Option<String> {
    let root = Element::root(xml).ok()?;
    let licences = root.children("content").flat_map(|content| content.children("license"));
    let amount = licences.flat_map(|it| it.children("payment")).flat_map(|it| it.children("amount")).next()?;
    Some(format!("{} {}", amount.attribute("currency")?, amount.text.trim()))
}
