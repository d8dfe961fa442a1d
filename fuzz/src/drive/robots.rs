//! A path on the first line, then a robots.txt.

use std::time::Duration;

use super::{check_evidence, check_reservations, check_target};
use crate::hours::{DAY, Window};
use crate::input::{TOKEN, cut, url};
use crate::robots::{File, Line, Rules};
use crate::signal::{InRobots, ai_txt, rsl};
use crate::sitemap;
use crate::target::Pattern;

pub fn drive(input: &[u8]) {
    let (path, text) = cut(input, "\n");
    let target = url("/").join(&String::from_utf8_lossy(path)).unwrap_or_else(|_| url("/"));
    let mut file = File::read(text);
    check_reservations(InRobots::new(&file, TOKEN).reservations(&target));
    check_reservations(ai_txt::File::read(text, TOKEN).reservation(&target));
    rsl::named_in_robots(&file, TOKEN, target.origin()).iter().flatten().for_each(check_target);
    sitemap::announced(&url("/robots.txt"), text).iter().for_each(check_target);

    let rules = Rules::new(&file, TOKEN);
    check_pace(&rules);
    let (allowed, cited) = judge(&rules, target.path());
    cited.iter().for_each(|cited| check_evidence(cited));
    let says_allow = |cited: &String| cited.split(": ").nth(1) == Some("Allow");
    assert_eq!(allowed, cited.as_ref().is_none_or(says_allow), "{cited:?} did not decide");
    if let Some(expected) = by_every_rule(&file, target.path()) {
        assert_eq!(allowed, expected, "{cited:?}");
    }

    // Enough rules that match nothing bring the index into play. That is slow, so only a rule's match earns it.
    if cited.is_some() && !target.path().starts_with("/~~") {
        let padding = Line { number: usize::MAX, field: "disallow".into(), value: b"/~~padding"[..].into() };
        file.groups.iter_mut().take(4).for_each(|group| group.lines.extend(vec![padding.clone(); 101]));
        assert_eq!(judge(&Rules::new(&file, TOKEN), target.path()), (allowed, cited), "the index changed the verdict");
    }
}

fn judge(rules: &Rules, path: &str) -> (bool, Option<String>) {
    let verdict = rules.verdict(path);
    (verdict.allowed, verdict.rule.map(|cited| cited.to_string()))
}

/// RFC 9309, section 2.2.2, for files whose rules have one spelling each.
fn by_every_rule(file: &File, path: &str) -> Option<bool> {
    let lines = file.sections(TOKEN).into_iter().flat_map(|section| section.lines);
    let lines: Vec<_> =
        lines.filter(|line| matches!(&*line.field, "allow" | "disallow") && !line.value.is_empty()).collect();
    let rules = lines.iter().map(|line| (Pattern::new(&line.value), line.field == "allow"));
    let best = rules.filter(|(rule, _)| rule.matches(path)).map(|(rule, allow)| (rule.specificity(), allow)).max();
    let has_query = lines.iter().any(|line| line.value.contains(&b'?'));
    (!has_query).then(|| path == "/robots.txt" || best.is_none_or(|(_, allow)| allow))
}

fn check_pace(rules: &Rules) {
    if let Some(asked) = rules.crawl_delay() {
        assert!(asked.delay <= 365 * DAY);
        check_evidence(&asked.line.to_string());
    }
    let Some(schedule) = rules.schedule() else { return };
    let now = Duration::from_secs(1_800_000_000);
    let wait = schedule.opens_in(now);
    assert!(wait < DAY && schedule.opens_in(now + wait).is_zero(), "{schedule:?}");
    assert!(schedule.gap_at(now).is_none_or(|(gap, lasts)| gap <= 365 * DAY && lasts <= DAY), "{schedule:?}");
    for window in &schedule.visits {
        assert_eq!(Window::parse(&window.to_string()), Some(*window));
    }
}
