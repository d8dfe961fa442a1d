//! The W3C TDM Reservation Protocol: `/.well-known/tdmrep.json`, a header and a meta tag.
//!
//! It reserves all mining, so it binds `tdm`, `ai-train` and `ai-input`.

use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::{Reservation, Signal};
use crate::page::{self, Page, field};
use crate::purpose::Purpose::{AiInput, AiTrain, Tdm};
use crate::purpose::Purposes;
use crate::target::{self, Pattern, Target};
use crate::text::excerpt;

pub const PATH: &str = "/.well-known/tdmrep.json";
pub const BINDS: Purposes = Purposes::of(&[Tdm, AiTrain, AiInput]);

/// What one carrier says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    Unset,
    Open,
    Reserved(Reservation),
}

/// The outcome of carriers given in the order file, header, page: each one that is set replaces those before.
pub fn settle(statements: impl IntoIterator<Item = Statement>) -> Option<Reservation> {
    statements.into_iter().fold(None, |earlier, statement| match statement {
        Statement::Unset => earlier,
        Statement::Open => None,
        Statement::Reserved(reservation) => Some(reservation),
    })
}

/// A site's `tdmrep.json`.
#[derive(Debug, Default)]
pub struct File(Vec<(Pattern, Statement)>);

impl File {
    /// What is not a JSON array, an HTML page for instance, has no entries.
    pub fn read(bytes: &[u8]) -> Self {
        let entries: Vec<Value> = serde_json::from_str(&page::text(bytes, None)).unwrap_or_default();
        let entries = entries.iter().filter_map(|entry| {
            let location = entry.get("location")?.as_str().filter(|location| !location.is_empty())?;
            let value = match entry.get("tdm-reservation")? {
                Value::String(text) => text.clone(),
                Value::Bool(reserved) => u8::from(*reserved).to_string(),
                other => other.as_f64().map(|number| number.to_string()).unwrap_or_default(),
            };
            let carrier = format!("tdmrep.json location {},", excerpt(location));
            Some((Pattern::new(location), Statement::new(&carrier, [value], entry["tdm-policy"].as_str())))
        });
        Self(entries.collect())
    }

    /// The first entry that matches decides, not the longest.
    pub fn statement(&self, target: &Target) -> Statement {
        let entry = self.0.iter().find(|(location, _)| location.matches(target.path()));
        entry.map_or(Statement::Unset, |(_, statement)| statement.clone())
    }

    /// What the file alone reserves.
    pub fn reservation(&self, target: &Target) -> Option<Reservation> {
        settle([self.statement(target)])
    }
}

pub fn in_head(headers: &HeaderMap) -> Statement {
    static RESERVATION: HeaderName = HeaderName::from_static("tdm-reservation");
    if !headers.contains_key(&RESERVATION) {
        return Statement::Unset;
    }
    let policy = field::lines(headers, "tdm-policy").next();
    Statement::new("header", field::lines(headers, &RESERVATION), policy.as_deref())
}

pub fn in_page(page: &Page) -> Statement {
    Statement::new("meta", page.meta("tdm-reservation"), page.meta("tdm-policy").next())
}

impl Statement {
    /// Of repeated values, any `1` wins.
    fn new(carrier: &str, values: impl IntoIterator<Item: AsRef<str>>, policy: Option<&str>) -> Self {
        let mut statement = Self::Unset;
        for values in values {
            let has = |wanted| values.as_ref().split(',').any(|value| value.trim() == wanted);
            if has("1") {
                let policy = policy.map(|url| format!(" (terms at {})", target::masked(url))).unwrap_or_default();
                let evidence = format!("{carrier} tdm-reservation: 1{policy}");
                return Self::Reserved(Reservation { signal: Signal::Tdmrep, binds: BINDS, evidence });
            }
            if has("0") {
                statement = Self::Open;
            }
        }
        statement
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, headers, page, target};
    use crate::signal::bound;
    use crate::testing::seeded;

    const ALL: &str = r#"{"location": "/", "tdm-reservation": 1}"#;
    const FREE: &str = r#"{"location": "/free/", "tdm-reservation": 0}"#;

    #[test]
    fn the_first_matching_entry_decides() {
        for (json, path, reserved) in [
            (format!("[{ALL}, {FREE}]"), "/free/a", true),
            (format!("[{FREE}, {ALL}]"), "/free/a", false),
            (format!("\u{feff}[{FREE},\r\n{ALL}]"), "/Free/a", true),
            (format!("[7, {{\"location\": \"/\"}}, {ALL}]"), "/", true),
            (r#"[{"location": "/*.pdf$", "tdm-reservation": "1"}]"#.into(), "/a.pdf", true),
            (r#"[{"location": "/*.pdf$", "tdm-reservation": "1"}]"#.into(), "/a.html", false),
            (r#"[{"location": "/é", "tdm-reservation": true}]"#.into(), "/%c3%a9", true),
            (r#"[{"location": "/", "tdm-reservation": 2}]"#.into(), "/", false),
            (ALL.into(), "/", false),
            (format!("<html>[{ALL}]"), "/", false),
        ] {
            assert_eq!(File::read(json.as_bytes()).reservation(&target(path)).is_some(), reserved, "{json} on {path}");
        }
    }

    #[test]
    fn a_later_carrier_replaces_an_earlier_one() {
        for (file, header, meta, reserved) in [
            ("1", "0", "", false),
            ("", "0", "1", true),
            ("", "1", "0", false),
            ("", "yes", "", false),
            ("1", "yes", "", true),
            ("", "10", "true", false),
            ("", "0, 1", "", true),
            ("", "1\ntdm-reservation: 0", "", true),
        ] {
            let file = File::read(format!(r#"[{{"location": "/", "tdm-reservation": "{file}"}}]"#).as_bytes());
            let statements = [
                file.statement(&target("/")),
                in_head(&headers(&format!("tdm-reservation: {header}"))),
                in_page(&page(&format!("<meta name=tdm-reservation content='{meta}'>"))),
            ];
            assert_eq!(settle(statements.clone()).is_some(), reserved, "{statements:?}");
        }
    }

    #[test]
    fn the_evidence_names_the_entry_and_its_terms() {
        let file = File::read(br#"[{"location": "/p/", "tdm-reservation": 1, "tdm-policy": "https://a.test/t"}]"#);
        let evidence = file.reservation(&target("/p/1")).unwrap().evidence;
        assert_eq!(evidence, "tdmrep.json location /p/, tdm-reservation: 1 (terms at https://a.test/t)");
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_damaged_file_reserves_all_mining_or_nothing(
            bytes in damaged(r#"[{"location": "/*", "tdm-reservation": 1, "tdm-policy": "\u001b"}, []]"#),
        ) {
            let binds = bound(File::read(&bytes).reservation(&target("/a")));
            prop_assert!(binds.is_empty() || binds == "tdm, ai-train, ai-input");
        }
    }
}
