//! Cloudflare's `Content-Signal`, in robots.txt and as a header.
//!
//! `ai-train=no`, `ai-input=no` and `search=no` each bind the purpose of that name. A `yes` lifts nothing
//! that is said elsewhere, since Cloudflare sends one by default.

use http::{HeaderMap, HeaderName};
use regex::regex;

use super::by_path::{ByPath, addressed};
use super::{Reservation, Signal, distinct};
use crate::page::field;
use crate::purpose::Purpose::{AiInput, AiTrain, Search};
use crate::purpose::Purposes;
use crate::robots::File;
use crate::text::excerpt;

const FIELD: &str = "content-signal";
static HEADER: HeaderName = HeaderName::from_static(FIELD);

pub fn in_robots(file: &File, token: &str) -> ByPath {
    let mut lines = addressed(file, token, FIELD);
    if lines.is_empty() {
        // A line above every group can only be meant for all.
        lines.extend(file.preamble.iter().filter(|line| line.field == FIELD));
    }
    ByPath::new(Signal::ContentSignal, lines, binds)
}

pub fn in_head(headers: &HeaderMap) -> Vec<Reservation> {
    distinct(field::lines(headers, &HEADER).filter_map(|line| {
        let binds = Some(binds(&line)).filter(|binds| !binds.is_empty())?;
        let evidence = format!("header Content-Signal: {}", excerpt(&line));
        Some(Reservation { signal: Signal::ContentSignal, binds, evidence })
    }))
}

fn binds(statement: &str) -> Purposes {
    let statement = statement.to_ascii_lowercase();
    let pairs = regex!(r"(?-u)([\w-]+)\s*=\s*([\w-]+)").captures_iter(&statement).map(|pair| pair.extract().1);
    let denied = pairs.filter(|[_, value]| *value == "no");
    let purposes = denied.filter_map(|[key, _]| [AiTrain, AiInput, Search].into_iter().find(|one| one.name() == key));
    purposes.fold(Purposes::default(), |all, purpose| all | Purposes::of(&[purpose]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, header, headers, target};
    use crate::signal::bound;
    use crate::testing::seeded;

    #[test]
    fn only_no_denies() {
        for (value, expected) in [
            ("search=yes, ai-train=no", "ai-train"),
            ("search=yes,ai-train=no,use=reference", "ai-train"),
            ("AI-Input = No; search=no", "ai-input, search"),
            ("ai-train=no, ai-train=yes", "ai-train"),
            ("ai-train=yes, search=yes, ai-input=yes", ""),
            ("ai-train=n, train-ai=no, research=no, search=none", ""),
        ] {
            assert_eq!(bound(in_head(&headers(&format!("Content-Signal: {value}")))), expected, "{value}");
        }
    }

    #[test]
    fn a_line_binds_the_agents_listed_before_it() {
        for (text, expected) in [
            ("User-agent: *\n@\nAllow: /\n\nUser-agent: *\nDisallow: /x", "ai-train"),
            ("User-agent: *\n@\nAllow: /\nUser-agent: AcmeBot\nAllow: /", ""),
            ("User-agent: Other\n@\nUser-agent: *\nAllow: /", ""),
            ("@\nUser-agent: *\nAllow: /", "ai-train"),
            ("User-agent: *\n# @", ""),
            ("User-agent: *\n@\nContent-Signal: /open ai-train=yes", ""),
            ("User-agent: *\n@\nContent-Signal: /other ai-train=yes", "ai-train"),
            ("User-agent: *\nContent-Signal: ai-train=yes\n@", "ai-train"),
        ] {
            let file = File::read(text.replace('@', "Content-signal: ai-train=no").as_bytes());
            assert_eq!(bound(in_robots(&file, "AcmeBot").reservations(&target("/open/a"))), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn damage_never_undoes_an_earlier_no(rest in damaged("search=yes, ai-train = no,use=é")) {
            let head = header(FIELD, &[b"search=no,", &rest[..]].concat());
            prop_assert!(bound(in_head(&head)).ends_with("search"));
        }
    }
}
