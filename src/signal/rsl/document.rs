//! An RSL document, read into what it reserves for each scope.

use std::time::Duration;

use super::NamedBy;
use super::terms::{self, Licence};
use super::xml::{Element, Invalid};
use crate::page;
use crate::signal::{Reservation, Signal, distinct};
use crate::target::{Host, Pattern, Target};
use crate::text::excerpt;

const DEFAULT_DAYS: u32 = 30;

#[derive(Debug)]
pub struct Document {
    /// How long the document lets itself be cached.
    pub max_age: Duration,
    contents: Vec<Content>,
}

#[derive(Debug)]
struct Content {
    /// Set where `url` is absolute.
    host: Option<Host>,
    /// Empty for whatever named the document.
    pattern: Pattern,
    reservations: Vec<Reservation>,
}

impl Document {
    /// Reads the document that was fetched from `source`.
    pub fn read(bytes: &[u8], source: &Target) -> Result<Self, Invalid> {
        if page::looks_like_html(bytes) {
            return Err(Invalid::NotRsl);
        }
        Self::parse(&page::text(bytes, None), &format!("RSL licence {}", excerpt(&source.masked())))
    }

    pub(super) fn parse(xml: &str, source: &str) -> Result<Self, Invalid> {
        let root = Element::root(xml)?;
        let days = root.attribute("max-age").and_then(|days| days.parse().ok()).unwrap_or(DEFAULT_DAYS);
        let contents = root.children("content").map(|content| Content::new(content, source));
        let contents = contents.collect::<Result<Vec<_>, _>>()?;
        if contents.is_empty() {
            return Err(Invalid::Lacks("a <content>"));
        }
        Ok(Self { max_age: Duration::from_secs(u64::from(days) * 24 * 60 * 60), contents })
    }

    /// What the narrowest `<content>` that covers `target` reserves. Equally narrow ones add up.
    pub fn reservations(&self, target: &Target, named_by: NamedBy) -> Vec<Reservation> {
        let covering = self.contents.iter().filter(|content| {
            content.host.as_ref().is_none_or(|host| host == target.host()) && content.pattern.matches(target.path())
        });
        let narrowness = |content: &Content| match content.pattern.specificity() {
            0 if named_by == NamedBy::Response => usize::MAX,
            specificity => specificity,
        };
        let narrowest = covering.clone().map(narrowness).max();
        let deciding = covering.filter(|content| Some(narrowness(content)) == narrowest);
        distinct(deciding.flat_map(|content| &content.reservations).cloned())
    }
}

impl Content {
    fn new(element: &Element, source: &str) -> Result<Self, Invalid> {
        let url = element.attribute("url").ok_or(Invalid::Lacks("a `url` on a <content>"))?;
        let mut licences: Vec<_> = element.children("license").map(licence).collect();
        if licences.is_empty() {
            return Err(Invalid::Lacks("a <license> in a <content>"));
        }
        if let Some(server) = element.attribute("server").filter(|server| !server.is_empty()) {
            let token = format!("demands a token from {}", excerpt(server));
            for licence in &mut licences {
                licence.condition.get_or_insert_with(|| token.clone());
            }
        }
        let reservations = distinct(terms::withheld(&licences).into_iter().map(|(binds, reason)| Reservation {
            signal: Signal::Rsl,
            binds,
            evidence: format!("{source}, for \"{}\": {reason}", excerpt(url)),
        }));
        Ok(match url.parse::<Target>() {
            Ok(url) => {
                Self { host: Some(url.host().clone()), pattern: Pattern::new(url.written().as_str()), reservations }
            }
            Err(_) => Self { host: None, pattern: Pattern::new(url), reservations },
        })
    }
}

fn licence(element: &Element) -> Licence {
    let mut licence = Licence::default();
    for term in &element.children {
        let words = term.text.split_whitespace().collect::<Vec<_>>().join(" ");
        let condition = match (term.name.as_str(), term.attribute("type").unwrap_or_default()) {
            ("permits", "usage" | "") => {
                licence.permits.get_or_insert_default().extend([" ", &words]);
                continue;
            }
            ("prohibits", "usage" | "") => {
                licence.prohibits.extend([" ", &words]);
                continue;
            }
            ("payment", kind @ ("free" | "attribution")) => {
                licence.wants_attribution |= kind == "attribution";
                continue;
            }
            ("payment", kind) => {
                let price = term
                    .children("amount")
                    .flat_map(|amount| [amount.attribute("currency").unwrap_or_default(), amount.text.trim()]);
                let details: Vec<_> = [kind].into_iter().chain(price).filter(|part| !part.is_empty()).collect();
                format!(
                    "demands payment {}",
                    if details.is_empty() { String::new() } else { format!("({})", details.join(" ")) }
                )
            }
            ("reporting", _) => "demands reports of use".into(),
            (verb @ ("permits" | "prohibits"), kind @ ("user" | "geo")) if !words.is_empty() => {
                format!("{verb} {kind} {words}, which a proxy cannot vouch for")
            }
            _ => continue,
        };
        licence.condition.get_or_insert_with(|| excerpt(condition.trim_end()));
    }
    licence
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, is_quotable, target};
    use crate::signal::bound;
    use crate::testing::seeded;

    const ALL: &str = "tdm, ai-train, ai-input, search";
    const PAID: &str = "<?xml version='1.0'?><r:rsl xmlns:r='https://rslstandard.org/rsl' max-age='2'>\
        <r:content url='/'><r:license><r:permits type='usage'><![CDATA[ai]]>&#45;train</r:permits>\
        <r:payment type='crawl'><r:amount currency='USD'>0.02</r:amount></r:payment></r:license></r:content></r:rsl>";

    fn read(contents: &str) -> Result<Document, Invalid> {
        Document::parse(&format!("<rsl xmlns='https://rslstandard.org/rsl'>{contents}</rsl>"), "licence")
    }

    #[test]
    fn what_is_not_granted_outright_is_reserved() {
        for (terms, expected) in [
            ("", ""),
            ("<permits type='usage'>search</permits>", "tdm, ai-train, ai-input"),
            ("<permits type='usage'>all</permits><prohibits type='usage'>ai-train</prohibits>", "ai-train"),
            ("<permits type='usage'>ai-train</permits><payment type='crawl'/>", ALL),
            ("<permits type='usage'>ai-all,search</permits><payment type='free'/>", "tdm"),
            ("<prohibits type='usage'>ai-index\nai-trainer</prohibits>", "ai-input"),
            ("<payment type='attribution'/><legal type='warranty'>ownership</legal>", ""),
            ("<reporting/>", ALL),
            ("<permits type='user'>education</permits>", ALL),
            ("<prohibits type='geo'>EU</prohibits>", ALL),
            ("<prohibits xmlns='urn:other' type='usage'>all</prohibits><!-- <reporting/> -->", ""),
            ("<payment type='purchase'/></license><license><permits type='usage'>ai-all</permits>", "tdm, search"),
            ("<prohibits type='usage'>search</prohibits></license><license>", "search"),
        ] {
            let document = read(&format!("<content url='/'><license>{terms}</license></content>")).unwrap();
            assert_eq!(bound(document.reservations(&target("/a"), NamedBy::Site)), expected, "{terms}");
        }
    }

    #[test]
    fn the_evidence_says_what_is_demanded() {
        let said = |document: &Document| -> Vec<_> {
            let reservations = document.reservations(&target("/a"), NamedBy::Site);
            reservations.iter().map(|found| format!("{:?} {}", found.binds, found.evidence)).collect()
        };
        let paid = Document::read(format!("\u{feff}{PAID}").as_bytes(), &target("/l")).unwrap();
        assert_eq!(paid.max_age, Duration::from_secs(2 * 86_400));
        assert_eq!(
            said(&paid),
            [
                r#"[ai-train] RSL licence https://a.test/l, for "/": demands payment (crawl USD 0.02)"#,
                r#"[tdm, ai-input, search] RSL licence https://a.test/l, for "/": permits only ai-train"#,
            ]
        );
        let token = read("<content url='/' server='https://b.test'><license/></content>").unwrap();
        assert_eq!(said(&token), [format!(r#"[{ALL}] licence, for "/": demands a token from https://b.test"#)]);
        let credit = read("<content url='/'><license><payment type='attribution'/></license></content>").unwrap();
        assert_eq!(said(&credit), [r#"[] licence, for "/": asks for attribution"#]);
    }

    #[test]
    fn the_narrowest_scope_decides() {
        for (closed, open, named_by, expected) in [
            ("/", "/a/", NamedBy::Site, ""),
            ("/a/*.pdf$", "/a/", NamedBy::Site, ALL),
            ("/a/", "/a/", NamedBy::Site, ALL),
            ("/b/", "/c/", NamedBy::Site, ""),
            ("", "/a/", NamedBy::Site, ""),
            ("", "/a/", NamedBy::Response, ALL),
            ("https://a.test/a/*", "/", NamedBy::Site, ALL),
            ("https://b.test/a/*", "/", NamedBy::Site, ""),
        ] {
            let contents = format!(
                "<content url='{open}'><license/></content>\
                 <content url='{closed}'><license><reporting/></license></content>"
            );
            let reservations = read(&contents).unwrap().reservations(&target("/a/b.pdf"), named_by);
            assert_eq!(bound(reservations), expected, "{closed} beside {open}");
        }
    }

    #[test]
    fn an_invalid_document_names_its_fault() {
        let fault = |xml: &str| Document::parse(xml, "").unwrap_err();
        for xml in ["", "Not found", "<!DOCTYPE html><html><p>", "<rsl><content url='/'><license/></content></rsl>"] {
            assert_eq!(fault(xml), Invalid::NotRsl, "{xml}");
        }
        assert_eq!(fault("<!DOCTYPE rsl [<!ENTITY a 'b'>]><rsl/>"), Invalid::Entities);
        assert_eq!(fault(&" ".repeat(600_000)), Invalid::TooLarge);
        assert_eq!(read(&"<a>".repeat(100)).unwrap_err(), Invalid::TooLarge);
        for contents in ["", "<content><license/></content>", "<content url='/'/>"] {
            assert!(matches!(read(contents), Err(Invalid::Lacks(_))), "{contents}");
        }
        for contents in ["<content>", "&secret;", "<content url=/a/>"] {
            assert!(matches!(read(contents), Err(Invalid::Xml(_))), "{contents}");
        }
    }

    #[test]
    fn a_document_that_is_cut_off_is_never_read_as_a_licence() {
        assert!((0..PAID.len()).all(|end| Document::parse(&PAID[..end], "").is_err()));
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_damaged_document_gives_a_verdict_or_a_cause(bytes in damaged(PAID)) {
            match Document::read(&bytes, &target("/l")) {
                Ok(document) => {
                    prop_assert!(!bound(document.reservations(&target("/"), NamedBy::Site)).contains("archive"));
                }
                Err(cause) => prop_assert!(is_quotable(&cause.to_string())),
            }
        }
    }
}
