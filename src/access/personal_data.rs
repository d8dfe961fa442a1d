//! Which kinds of personal data a text holds. The values never leave this file.
//!
//! Each search is one pass that looks a bounded way around each candidate, so the time is linear.

use std::fmt;

use regex::{Match, regex};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Email,
    Phone,
    PaymentCard,
    Iban,
}

/// The kinds found in `text`, which may be HTML, each once.
pub fn kinds(text: &str) -> Vec<Kind> {
    // `&#64;` is how pages hide an address, and `&nbsp;` how they keep a number on one line.
    let text = htmlize::unescape(text).replace(['\u{a0}', '\u{202f}'], " ");
    let found = [
        (Kind::Email, has_email(&text)),
        (Kind::Phone, has_phone(&text)),
        (Kind::PaymentCard, has_card(&text)),
        (Kind::Iban, has_iban(&text)),
    ];
    found.into_iter().filter_map(|(kind, found)| found.then_some(kind)).collect()
}

fn has_email(text: &str) -> bool {
    regex!(r"(?-u)[\w.%+-]*\w@(?:[A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]+").find_iter(text).any(|found| {
        let (before, _) = around(text, found);
        let Some((user, domain)) = found.as_str().split_once('@') else { return false };
        let domain = domain.to_ascii_lowercase();
        let is_domain = domain.ends_with(".test")
            || domain.ends_with(".example")
            || psl::suffix(domain.as_bytes()).is_some_and(|suffix| suffix.is_known());
        // Part of a URL, a handle on a social network, or the hint in a form's field.
        let is_other = regex!(r#"(?:[/@]|//[^/ "'<>]*:|placeholder=["']?)$"#).is_match(before);
        // Some endings of files are top-level domains too: `clip@2x.mov`, `tool@1.2.zip`.
        let is_file = regex!(r"^(?:[0-9.]+x|v?[0-9]+\.[0-9]+)\.").is_match(&domain);
        is_domain && !is_other && !is_file && user != "git"
    })
}

/// A number counts if it is labelled as a phone's, or written as only phone numbers are.
fn has_phone(text: &str) -> bool {
    regex!(r"[+(]{0,2}[0-9](?:[ .()/-]{0,3}[0-9]){6,}").find_iter(text).any(|found| {
        let (number, (before, after)) = (found.as_str(), around(text, found));
        let digits = number.bytes().filter(u8::is_ascii_digit).count();
        let is_date = regex!(r"^(?:[0-9]{4}[./-][0-9]{2}[./-][0-9]{2}|[0-9]{2}[./-][0-9]{2}[./-][0-9]{4})(?: |$)");
        if digits > 15 || after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '%') || is_date.is_match(number)
        {
            return false;
        }
        let label = regex!(r#"(?i-u)(?:\b|_)(?:tel|telephone|telefon|phone|fax)(?:[ _]?(?:number|no))?["'.: ]+$"#);
        let international = regex!(r"^\(?\+(?:1[ .(-]*[2-9](?:[ .()-]*[0-9]){9}$|[2-9])");
        let north_american = regex!(r"^(?:1[ -])?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}-)[2-9][0-9]{2}-[0-9]{4}$");
        // Signed decimals and the bounds of integers are written with a plus too.
        let is_quantity =
            digits < if number.contains([' ', '-']) { 10 } else { 11 } || number.matches('.').count() == 1;
        let is_joined = before.ends_with(|c: char| c.is_ascii_alphanumeric() || "-_/.#+)]".contains(c));
        label.is_match(before)
            || (!is_joined && !is_quantity && (international.is_match(number) || north_american.is_match(number)))
    })
}

/// One long number in ten passes the Luhn check, so what stands around it must not make it something else.
fn has_card(text: &str) -> bool {
    let written = regex!(r"(?-u)\b(?:\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{14,19})\b");
    written.find_iter(text).any(|found| {
        let digits: Vec<u8> = found.as_str().bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0').collect();
        if !is_issued(&digits) || !passes_luhn(&digits) {
            return false;
        }
        let (before, after) = around(text, found);
        let is_labelled = regex!(r#"(?i-u)(?:card|\bcc|\bpan)[ _-]?(?:number|num|no)?["'.:= ]+$"#).is_match(before);
        let is_id = regex!(r#"(?i-u)(?:(?:id|ids|order|ref|sku|tracking|imei|time|stamp)(?:[ _]?(?:number|no))?["'.:#\[ ]+|=["']?|":\s?|[/_.#+-]|\d )$"#);
        let goes_on = regex!(r"(?-u)^(?:[/_-]|\.\w| \d{4}\b)");
        is_labelled || !(is_id.is_match(before) || goes_on.is_match(after))
    })
}

/// Whether a card network gives out numbers that start so and are this long.
fn is_issued(digits: &[u8]) -> bool {
    let prefix = digits.iter().take(4).fold(0, |prefix, digit| prefix * 10 + u16::from(*digit));
    matches!(
        (prefix, digits.len()),
        (4000..=4999, 16) // Visa
            | (5100..=5599 | 2221..=2720, 16) // Mastercard
            | (3400..=3499 | 3700..=3799, 15) // American Express
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14) // Diners Club
            | (3528..=3589, 16) // JCB
            | (6011 | 6440..=6599, 16) // Discover
            | (6200..=6299, 16..=19) // UnionPay
    )
}

fn passes_luhn(digits: &[u8]) -> bool {
    let weighed = digits.iter().rev().zip([1, 2].into_iter().cycle()).map(|(digit, weight)| u32::from(*digit) * weight);
    weighed.map(|product| product / 10 + product % 10).sum::<u32>() % 10 == 0
}

/// Where an IBAN ends is not plain when words follow it, so each end that its groups allow is tried.
fn has_iban(text: &str) -> bool {
    const LONGEST_WRITTEN: usize = 42;
    regex!(r"(?-u)\b[A-Z]{2}\d{2}").find_iter(text).any(|start| {
        let mut compact = String::new();
        for c in text[start.start()..].chars().chain(['.']).take(LONGEST_WRITTEN + 1) {
            if c.is_ascii_alphanumeric() {
                compact.push(c);
            } else if compact.len() >= 15 && compact.parse::<iban::Iban>().is_ok() {
                return true;
            } else if c != ' ' {
                break;
            }
        }
        false
    })
}

/// The few characters before and after a match.
fn around<'a>(text: &'a str, found: Match<'_>) -> (&'a str, &'a str) {
    const NEAR: usize = 48;
    let (start, end) =
        (text.floor_char_boundary(found.start().saturating_sub(NEAR)), text.floor_char_boundary(found.end() + NEAR));
    (&text[start..found.start()], &text[found.end()..end])
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::damaged;
    use crate::testing::seeded;

    const ALL: &str = "é ann@a.test, +44 20 7946 0958, 4111 1111 1111 1111, GB82 WEST 1234 5698 7654 32 é";

    #[test]
    fn each_kind_is_found_as_people_write_it() {
        for (kind, texts) in [
            (
                Kind::Email,
                &["Write to Ann.Lee+x@Example.co.uk.", "<a href=mailto:a@example.org>", "a&#64;b.example"][..],
            ),
            (Kind::Phone, &["+44 (0)20 7946 0958", "\"+14155550123\"", "(415) 555-0123", "Call 415-555-0123."]),
            (Kind::Phone, &["<a href=tel:5550123>", "Tel.: 030/1234567", "+33&nbsp;1&nbsp;99&nbsp;00&nbsp;12&nbsp;34"]),
            (Kind::PaymentCard, &["4111 1111 1111 1111 12/30", "<td>5555-5555-5555-4444</td>", "3782 822463 10005"]),
            (
                Kind::PaymentCard,
                &["Ann,4111111111111111,x", "{\"card_number\":4111111111111111}", "Paid by 4111111111111111."],
            ),
            (
                Kind::Iban,
                &["DE89370400440532013000", "IBAN GB82 WEST 1234 5698 7654 32 BIC X", "BE68 5390 0754 7034 EUR"],
            ),
        ] {
            for text in texts {
                assert_eq!(kinds(text), [kind], "{text}");
            }
        }
        assert_eq!(
            kinds(ALL).iter().map(Kind::to_string).collect::<Vec<_>>(),
            ["email", "phone", "payment-card", "iban"]
        );
    }

    #[test]
    fn ordinary_markup_raises_no_alarm() {
        for text in [
            "<img src=logo@2x.png srcset='a@1.5x.webp'> clip@2x.mov icon@dark.svg",
            "npm i left-pad@1.3.0 @scope/pkg@latest //cdn.test/vue@3.4.21/vue.js @media print",
            "https://key@errors.example.com/1 https://u:p@example.com git@example.com:a/b @ann@social.example",
            "<input placeholder=\"you@example.com\">",
            "2026-12-25T07:11:38+01:00 1766646698000 20261225071138 phone 2026-12-25",
            "$1,234,567.89 +12.3456789012 +1 234 567 x+2147483647 = +4294967296 +1766646698000",
            "ISBN 978-3-16-148410-0, 192.168.100.200, v10.200.3000, SKU-415-555-0123, hotel 12345678",
            "<path d='M415-555-0123 4111 1111 1111 1111 2 3z'/><polygon points='4111 1111 1111 1111 2000 3000'/>",
            "<a data-x=\"4111111111111111\" href=/p/4111111111111111> 0.4111111111111111 Order #4111111111111111",
            "{\"user_id\": \"4111111111111111\", \"n\": 4111111111111111}",
            "4111 1111 1111 1112, 1234 5678 9012 3452, 2019 2020 2021 2022",
            "DE89370400440532013001 XDE89370400440532013000 DE8937040044053201300012 DE5137040044053201300",
        ] {
            assert_eq!(kinds(text), [], "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn damaged_text_hides_nothing_that_follows(noise in damaged(ALL)) {
            let text = format!("{}\n{ALL}", String::from_utf8_lossy(&noise));
            prop_assert_eq!(kinds(&text).len(), 4);
        }
    }
}
