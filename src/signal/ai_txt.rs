//! Spawning's `/ai.txt`: robots.txt syntax, about use in training sets. It binds `ai-train`.

use std::cmp::Reverse;

use super::{Reservation, Signal};
use crate::page::looks_like_html;
use crate::purpose::{Purpose, Purposes};
use crate::robots::{self, Line};
use crate::target::{Pattern, Target};

pub const PATH: &str = "/ai.txt";
pub const BINDS: Purposes = Purposes::of(&[Purpose::AiTrain]);

/// The rules that address one crawler, in order of precedence: the longest first, and `Allow` on a tie.
#[derive(Debug, Default)]
pub struct File(Vec<(Pattern, Line)>);

impl File {
    /// An HTML page has no rules.
    pub fn read(bytes: &[u8], token: &str) -> Self {
        if looks_like_html(bytes) {
            return Self::default();
        }
        let file = robots::File::read(bytes);
        let lines = file.sections(token).into_iter().flat_map(|section| section.lines);
        let rules = lines.filter(|line| matches!(&*line.field, "allow" | "disallow") && !line.value.is_empty());
        let mut rules: Vec<_> = rules.map(|line| (Pattern::new(&line.value), line.clone())).collect();
        rules.sort_by_key(|(pattern, line)| (Reverse(pattern.specificity()), line.field != "allow"));
        Self(rules)
    }

    pub fn reservation(&self, target: &Target) -> Option<Reservation> {
        let (_, line) = self.0.iter().find(|(pattern, _)| covers(pattern, target.path()))?;
        let reserved = || Reservation { signal: Signal::AiTxt, binds: BINDS, evidence: format!("ai.txt {line}") };
        (line.field == "disallow").then(reserved)
    }
}

/// `*.js` names a type of file. As a robots.txt pattern it would also cover `.json`.
fn covers(pattern: &Pattern, path: &str) -> bool {
    let ending = pattern.as_str().strip_prefix('*');
    let Some(ending) = ending.filter(|ending| ending.starts_with('.') && !ending.contains(['*', '$', '/', '?'])) else {
        return pattern.matches(path);
    };
    let path = path.split('?').next().unwrap_or_default();
    path.get(path.len().saturating_sub(ending.len())..).is_some_and(|end| end.eq_ignore_ascii_case(ending))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, target};
    use crate::signal::bound;
    use crate::testing::seeded;

    fn denies(text: &str, path: &str) -> bool {
        File::read(text.as_bytes(), "AcmeBot").reservation(&target(path)).is_some()
    }

    #[test]
    fn a_rule_for_a_type_of_file_goes_by_the_end_of_the_path() {
        for (lines, path, denied) in [
            ("Disallow: *.png\nAllow: /", "/a/b.png", true),
            ("Disallow: *.png\nAllow: /", "/post", false),
            ("Allow: *.jpg\nDisallow: /", "/a.jpg", false),
            ("Allow: *.jpg\nDisallow: /", "/post", true),
            ("Disallow: *\nDisallow: /", "/post", true),
            ("Disallow: *.png", "/B.PNG?w=2", true),
            ("Disallow: *.png", "/view?file=b.png", false),
            ("Disallow: *.js", "/a.json", false),
            ("Disallow: *.xml\nAllow: *.xml", "/a.xml", false),
            ("Disallow: /art/", "/art/1", true),
            ("Disallow:", "/", false),
        ] {
            assert_eq!(denies(&format!("User-agent: *\n{lines}"), path), denied, "{lines} on {path}");
        }
    }

    #[test]
    fn the_file_must_address_us() {
        assert!(denies("\u{feff}User-agent: */\r\nDisallow: /", "/a"));
        assert!(!denies("User-agent: Other\nDisallow: /", "/a"));
        assert!(!denies("<!doctype html><pre>\nUser-agent: *\nDisallow: /\n</pre>", "/a"));
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_damaged_file_binds_training_or_nothing(bytes in damaged("User-agent: *\nDisallow: *.é\nDisallow: /*$")) {
            let binds = bound(File::read(&bytes, "AcmeBot").reservation(&target("/é")));
            prop_assert!(binds.is_empty() || binds == "ai-train");
        }
    }
}
