//! What one robots.txt asks of one crawler.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use texting_robots::Robot;

use super::file::{File, Line};
use super::schedule::{Schedule, request_rate};
use super::sieve::Sieve;
use crate::target::Pattern;

/// Stands for `$`, which `texting_robots` would turn into a regular expression: slow, large and,
/// past a size, fatal to the whole file. No path in normal form holds this character.
const END: char = '|';

/// Up to this many rules need no index.
const FEW: usize = 100;

/// Longer delays are read as this one, which keeps arithmetic on them safe.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug)]
pub struct Rules {
    /// Gives the verdict wherever a `Disallow` matches. It sees only our group's rules, in normal form.
    robot: OnceLock<Option<Robot>>,
    /// Names the rule behind the verdict. In order of precedence.
    rules: Vec<Rule>,
    /// Of `rules`.
    sieve: Sieve,
    agents: Vec<Line>,
    delay: Option<CrawlDelay>,
    schedule: Option<Arc<Schedule>>,
}

#[derive(Debug)]
struct Rule {
    pattern: Pattern,
    allow: bool,
    line: Line,
    /// Index into [`Rules::agents`].
    agent: usize,
    /// Made when it is first needed. The same few rules decide most requests.
    citation: OnceLock<Arc<str>>,
}

/// From a `Crawl-delay`, or a `Request-rate` that holds all day.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrawlDelay {
    pub delay: Duration,
    pub line: Line,
}

pub struct Verdict<'a> {
    pub allowed: bool,
    /// The rule, and the `User-agent` line that makes it ours. Absent when no rule matches, which allows.
    pub rule: Option<&'a Arc<str>>,
}

impl Rules {
    pub fn new(file: &File, token: &str) -> Self {
        let sections = file.sections(token);
        let mut rules = Vec::new();
        for (agent, section) in sections.iter().enumerate() {
            // An empty value restricts nothing. Handed to the crate, it would open the whole site.
            let is_rule = |line: &&Line| matches!(&*line.field, "allow" | "disallow") && !line.value.is_empty();
            for line in section.lines.iter().filter(is_rule) {
                let allow = line.field == "allow";
                let rule = |pattern| Rule { pattern, allow, line: line.clone(), agent, citation: OnceLock::new() };
                rules.extend(spellings(Pattern::new(&line.value)).into_iter().map(rule));
            }
        }
        rules.sort_by_key(|rule| (std::cmp::Reverse(rule.pattern.specificity()), !rule.allow));

        // A delay binds the agents listed before it. One that stands before every group binds all.
        let ours =
            sections.iter().flat_map(|section| section.lines.iter().filter(|line| line.number > section.agent.number));
        let sieve = if rules.len() > FEW { Sieve::by_runs } else { Sieve::by_bytes };
        Self {
            // A long file is read off the thread that serves, which is the time to do this too.
            robot: if rules.len() > FEW { robot(&rules).into() } else { OnceLock::new() },
            sieve: sieve(rules.iter().map(|rule| &rule.pattern)),
            rules,
            agents: sections.iter().map(|section| section.agent.clone()).collect(),
            delay: longest_delay(ours.clone()).or_else(|| longest_delay(file.preamble.iter())),
            schedule: Schedule::read(ours).or_else(|| Schedule::read(file.preamble.iter())).map(Arc::new),
        }
    }

    /// Judges a path in normal form.
    pub fn verdict(&self, path: &str) -> Verdict<'_> {
        if path == "/robots.txt" {
            return Verdict { allowed: true, rule: None };
        }
        let sieved = self.sieve.candidates(path);
        let candidates = sieved.iter().map(|&at| &self.rules[at]);
        let mut matching = candidates.clone().filter(|rule| rule.pattern.matches(path));
        let Some(rule) = matching.next() else {
            return Verdict { allowed: true, rule: None };
        };
        let cited =
            Some(rule.citation.get_or_init(|| format!("{} (under {})", rule.line, self.agents[rule.agent]).into()));
        if rule.allow && matching.all(|other| other.allow) {
            return Verdict { allowed: true, rule: cited };
        }
        // The crate tries every rule that it has, so it is quicker to hand it the few that are in question.
        let narrowed = (self.rules.len() > FEW && sieved.len() <= FEW).then(|| robot(candidates)).flatten();
        let allowed = narrowed.as_ref().or_else(|| self.robot()).map_or(rule.allow, |robot| allows(robot, path));
        Verdict { allowed, rule: cited }
    }

    fn robot(&self) -> Option<&Robot> {
        self.robot.get_or_init(|| robot(&self.rules)).as_ref()
    }

    pub fn crawl_delay(&self) -> Option<&CrawlDelay> {
        self.delay.as_ref()
    }

    pub fn schedule(&self) -> Option<&Arc<Schedule>> {
        self.schedule.as_ref()
    }
}

fn robot<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Option<Robot> {
    Robot::new("*", rules.into_iter().map(Rule::rewritten).collect::<String>().as_bytes()).ok()
}

fn allows(robot: &Robot, path: &str) -> bool {
    robot.allowed(&format!("{path}{END}"))
}

impl Rule {
    fn rewritten(&self) -> String {
        let field = if self.allow { "Allow" } else { "Disallow" };
        format!("{field}: {}\n", self.pattern.as_str().replace('$', END.encode_utf8(&mut [0; 4])))
    }
}

/// A URL inside a query is the same whether or not its `:` and `/` are escaped (RFC 9309, section 2.2.2).
fn spellings(pattern: Pattern) -> Vec<Pattern> {
    let mut all = Vec::new();
    if let Some((path, query)) = pattern.as_str().split_once('?') {
        let plain = query.replace("%3A", ":").replace("%2F", "/");
        let escaped = query.replace(':', "%3A").replace('/', "%2F");
        let others = [plain, escaped].into_iter().filter(|other| other != query);
        all.extend(others.map(|query| Pattern::new(format!("{path}?{query}"))));
    }
    all.push(pattern);
    all
}

fn longest_delay<'a>(lines: impl Iterator<Item = &'a Line>) -> Option<CrawlDelay> {
    let delays = lines.filter_map(|line| match &*line.field {
        "crawl-delay" => Some((seconds(&line.text())?, line)),
        "request-rate" => request_rate(&line.text()).filter(|(_, window)| window.is_none()).map(|(gap, _)| (gap, line)),
        _ => None,
    });
    delays.max_by_key(|(delay, _)| *delay).map(|(delay, line)| CrawlDelay { delay, line: line.clone() })
}

fn seconds(text: &str) -> Option<Duration> {
    // Rust would also read `inf` and `NaN`. Sites also write `10s` and `1,5`.
    let number = text.trim_end_matches(char::is_alphabetic).trim_end().replace(',', ".");
    let unit = text[text.trim_end_matches(char::is_alphabetic).len()..].to_ascii_lowercase();
    let seconds = number.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0)?;
    let delay = Duration::try_from_secs_f64(seconds).unwrap_or(LONGEST_DELAY).min(LONGEST_DELAY);
    matches!(unit.as_str(), "" | "s" | "sec" | "secs" | "second" | "seconds").then_some(delay)
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use proptest::prelude::*;

    use super::*;
    use crate::target::Target;
    use crate::testing::{public_data, seeded};

    impl Rules {
        fn crate_allows(&self, path: &str) -> Option<bool> {
            Some(allows(self.robot()?, path))
        }
    }

    fn rules(text: &str) -> Rules {
        Rules::new(&File::read(text.as_bytes()), "PoliteBot")
    }

    fn allowed(rules: &Rules, path: &str) -> bool {
        let target = Target::from_uri(&format!("http://a.test{path}").parse().unwrap()).unwrap();
        rules.verdict(target.path()).allowed
    }

    #[test]
    fn rules_are_weighed_as_the_rfc_says() {
        for (lines, path, expected) in [
            ("Disallow: /shop\nAllow: /shop/pub", "/shop/pub/1", true),
            ("Disallow: /shop\nAllow: /shop/pub", "/shopping", false),
            ("Disallow: /a\nAllow: /a", "/a", true),
            ("Disallow:\nDisallow: /", "/a", false),
            ("Disallow: /", "/robots.txt", true),
            ("Disallow: /*.csv$", "/a.csv", false),
            ("Disallow: /*.csv$", "/a.csv?v=2", true),
            ("Disallow: /*/p=*$", "/x/p=1", false),
            ("Disallow: /é", "/%c3%a9", false),
            ("Disallow: /~me", "/%7Eme", false),
            ("Disallow: /p", "/a/../p", false),
            ("Disallow: /a%24", "/a$", false),
            ("Disallow: /a?{x}='", "/a?%7Bx%7D=%27", false),
            ("Disallow: /go?to=https%3A%2F%2Fb.test", "/go?to=https://b.test", false),
            ("Disallow: /go?to=https://b.test", "/go?to=https%3a%2f%2fb.test", false),
        ] {
            assert_eq!(allowed(&rules(&format!("User-agent: *\n{lines}")), path), expected, "{lines:?} on {path}");
        }
    }

    #[test]
    fn only_a_rule_ends_a_list_of_agents() {
        let shared = rules("User-agent: PoliteBot\nCrawl-delay: 5\nUser-agent: Other\nDisallow: /");
        let cited = shared.verdict("/a").rule.unwrap().to_string();
        assert_eq!(cited, "line 4: Disallow: / (under line 1: User-agent: PoliteBot)");
        assert!(!allowed(&rules("User-agent: Polite\nAllow: /\nUser-agent: *\nDisallow: /"), "/a"));
        assert!(allowed(&rules("Disallow: /"), "/a"), "a rule outside every group binds nobody");
    }

    #[test]
    fn a_rule_that_is_not_utf8_matches_its_bytes() {
        let rules = Rules::new(&File::read(b"User-agent: *\nDisallow: /caf\xe9"), "PoliteBot");
        assert!(!allowed(&rules, "/caf%E9"));
    }

    #[test]
    fn a_rule_too_large_for_a_regex_still_binds() {
        let rules = rules(&format!("User-agent: *\nDisallow: /{}$\nDisallow: /x", "a*".repeat(2000)));
        assert!(!allowed(&rules, &format!("/{}", "a".repeat(2000))) && !allowed(&rules, "/x"));
    }

    #[test]
    fn a_delay_is_ours_only_if_we_are_listed_before_it() {
        let delay = |text| rules(text).crawl_delay().map(|asked| asked.delay.as_secs());
        assert_eq!(delay("User-agent: PoliteBot\nCrawl-delay: 5\nUser-agent: Other\nDisallow: /"), Some(5));
        assert_eq!(delay("User-agent: Other\nCrawl-delay: 5\nUser-agent: PoliteBot\nDisallow: /x"), None);
        assert_eq!(delay("User-agent: *\nCrawl-delay: 9\nCrawl-delay: 2"), Some(9));
        assert_eq!(delay("Crawl-delay: 3\nUser-agent: *\nDisallow: /x"), Some(3));
    }

    #[test]
    fn an_absurd_delay_is_ignored_or_saturates() {
        let longest = Some(LONGEST_DELAY.as_secs_f64());
        for (value, seconds) in [
            ("inf", None),
            ("nan", None),
            ("-5", None),
            ("[5]", None),
            ("5 parsecs", None),
            ("1e300", longest),
            ("1e999", longest),
            ("86400", Some(86400.0)),
            (".5", Some(0.5)),
            ("1,5", Some(1.5)),
            ("10s", Some(10.0)),
        ] {
            let rules = rules(&format!("User-agent: *\nCrawl-delay: {value}"));
            assert_eq!(rules.crawl_delay().map(|asked| asked.delay.as_secs_f64()), seconds, "{value}");
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn the_rule_that_is_cited_is_the_one_that_decided(
            lines in prop::collection::vec("(Allow|Disallow): (/|\\*|a|b|%61|é|\\?|\\$|\\||:){0,6}", 0..6),
            path in "/(/|a|b|%62|é|\\?|\\$|\\*|\\||:){0,6}",
        ) {
            let rules = rules(&format!("User-agent: *\n{}", lines.join("\n")));
            let target = Target::from_uri(&format!("http://a.test{path}").parse().unwrap()).unwrap();
            let cited = rules.verdict(target.path()).rule.is_none_or(|cited| cited.contains(": Allow: "));
            prop_assert_eq!(rules.crate_allows(target.path()), Some(cited));
        }

        #[test]
        fn the_sieve_changes_no_verdict_and_no_citation(
            lines in prop::collection::vec("(Allow|Disallow): [/*](/a/|abab|bb|a|\\*|é|\\$){0,4}", 0..12),
            path in "/(/a/|abab|bb|a|é|\\$){0,6}",
        ) {
            let mut rules = rules(&format!("User-agent: *\n{}", lines.join("\n")));
            let target = Target::from_uri(&format!("http://a.test{path}").parse().unwrap()).unwrap();
            let judge = |rules: &Rules| {
                let Verdict { allowed, rule } = rules.verdict(target.path());
                (allowed, rule.map(|cited| cited.to_string()))
            };
            let by_bytes = judge(&rules);
            rules.sieve = Sieve::by_runs(rules.rules.iter().map(|rule| &rule.pattern));
            let by_runs = judge(&rules);
            rules.sieve = Sieve::Bytes(vec![0; rules.rules.len()].into());
            prop_assert_eq!([by_bytes, by_runs], [judge(&rules), judge(&rules)]);
        }

        #[test]
        fn any_bytes_can_be_read(prefix in "(User-agent: \\*\n(Disallow|Crawl-delay):)?", noise: Vec<u8>) {
            let rules = Rules::new(&File::read(&[prefix.as_bytes(), &noise].concat()), "PoliteBot");
            prop_assert!(rules.robot().is_some() && allowed(&rules, "/robots.txt"));
        }
    }

    #[test]
    #[ignore = "reads the public test data"]
    fn googles_standard_cases_hold() {
        // The suite is older than RFC 9309, which normalises escapes before it compares.
        let predate_the_rfc = ["#1.1", "#2.1", "#3.0"].map(|case| format!("correctness/non-ascii-paths{case}"));
        let cases = std::fs::read_to_string(public_data("robots-cases.jsonl")).unwrap();
        let cases = cases.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let standard: Vec<_> = cases.filter(|case| case["type"] == "STANDARD").collect();
        assert!(standard.len() > 100);
        for case in standard {
            let field = |name| case[name].as_str().unwrap();
            let file = File::read(&BASE64_STANDARD.decode(field("robots_b64")).unwrap());
            let target: Target = field("url").parse().unwrap();
            let expected = (field("expected") == "ALLOWED") != predate_the_rfc.iter().any(|id| id == field("id"));
            let rules = Rules::new(&file, field("useragent"));
            assert_eq!(rules.verdict(target.path()).allowed, expected, "{}", field("id"));
        }
    }

    #[test]
    #[ignore = "reads the public test data"]
    fn real_files_parse_and_bind() {
        let (mut files, mut refusals) = (0, 0);
        for entry in std::fs::read_dir(public_data("robots-real")).unwrap() {
            let path = entry.unwrap().path();
            let rules = Rules::new(&File::read(&std::fs::read(&path).unwrap()), "PoliteBot");
            for rule in rules.rules.iter().filter(|rule| rule.pattern.as_str().starts_with('/')).take(50) {
                let probe = rule.pattern.as_str().replace(['*', '$'], "");
                let deciding = rules.rules.iter().find(|rule| rule.pattern.matches(&probe)).unwrap();
                assert_eq!(rules.crate_allows(&probe), Some(deciding.allow), "{path:?} on {probe}");
                assert_eq!(
                    rules.verdict(&probe).allowed,
                    deciding.allow || probe == "/robots.txt",
                    "{path:?} on {probe}"
                );
                refusals += usize::from(!deciding.allow);
            }
            assert!(rules.robot().is_some(), "{path:?}");
            files += 1;
        }
        assert!(files == 201 && refusals > 1000, "{files} files, {refusals} refusals");
    }
}
