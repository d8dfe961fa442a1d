//! What a site's robots.txt, or the lack of one, means for a request.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pace::{Asked, Moment};
use super::{Action, Findings, Handling, Reason, Refusal};
use crate::robots::Rules;
use crate::target::Target;
use crate::text::span;

/// The page-to-page gap while robots.txt cannot be read.
const CONSERVATIVE_DELAY: Duration = Duration::from_secs(10);

/// A longer Crawl-delay is obeyed too, but may really mean "stay away", which a person should judge.
pub const REVIEW_ABOVE: Duration = Duration::from_secs(60);

/// RFC 9309, section 2.4.
const LONGEST_TTL: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub rules: Handling,
    pub crawl_delay: Handling,
    pub ttl: Duration,
    pub unreachable: Unreachable,
}

/// What may be fetched while robots.txt cannot be read. In rising order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Unreachable {
    /// Only `/`, once in 10 s.
    RootOnly,
    /// Nothing, as RFC 9309 has it.
    Refuse,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rules: Handling::Enforce,
            crawl_delay: Handling::Enforce,
            ttl: LONGEST_TTL,
            unreachable: Unreachable::RootOnly,
        }
    }
}

/// What is known of an origin's robots.txt.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    /// A site that has no file has empty rules and no hash.
    Read {
        rules: &'a Rules,
        hash: Option<&'a str>,
    },
    Unreachable {
        cause: &'a str,
        retry_in: Duration,
    },
}

/// The `robots` field of a query's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consulted {
    pub read: bool,
    /// Absent where robots.txt has no say: for site files, and requests that ended before it was due.
    pub followed: Option<bool>,
    pub rule: Option<Arc<str>>,
    pub rules_hash: Option<String>,
    /// The gap between pages that the file asks for, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crawl_delay: Option<f64>,
}

/// Judges `target`, and notes in `consulted` what was read and whether it was followed.
pub fn judge(
    target: &Target,
    standing: Standing,
    settings: &Settings,
    consulted: &mut Consulted,
    findings: &mut Findings,
) -> Result<(), Refusal> {
    let origin = target.origin();
    let objection = match standing {
        Standing::Read { rules, hash } => {
            let verdict = rules.verdict(target.path());
            let rule = verdict.rule.cloned();
            let evidence = rule.as_ref().filter(|_| !verdict.allowed).map(|rule| format!("{origin}/robots.txt {rule}"));
            let crawl_delay = rules.crawl_delay().map(|asked| asked.delay.as_secs_f64());
            *consulted =
                Consulted { read: true, followed: None, rule, rules_hash: hash.map(str::to_owned), crawl_delay };
            evidence.map(|evidence| Refusal::new(Reason::RobotsDisallow, evidence).setting("robots.rules"))
        }
        Standing::Unreachable { .. } if settings.unreachable == Unreachable::RootOnly && target.path() == "/" => None,
        Standing::Unreachable { cause, retry_in } => Some(unreachable(target, cause, retry_in, settings)),
    };
    let is_allowed = objection.is_none();
    let verdict = objection.map_or(Ok(()), |objection| findings.weigh(settings.rules, objection));
    consulted.followed = Some(is_allowed || verdict.is_err());
    verdict
}

pub fn unreachable(target: &Target, cause: &str, retry_in: Duration, settings: &Settings) -> Refusal {
    let (origin, open) =
        (target.origin(), if settings.unreachable == Unreachable::RootOnly { "only /" } else { "nothing" });
    let evidence = format!("{origin}/robots.txt could not be read ({cause}), and until it can, {open} is fetched");
    Refusal::new(Reason::RobotsUnreachable, evidence).setting("robots.unreachable").retry_after(retry_in)
}

/// What the site asks of the pace, whether or not the policy keeps to it.
fn asked_pace(standing: Standing) -> Asked {
    match standing {
        Standing::Read { rules, .. } => Asked {
            crawl_delay: rules.crawl_delay().map(|asked| asked.delay).unwrap_or_default(),
            schedule: rules.schedule().cloned(),
        },
        Standing::Unreachable { .. } => Asked { crawl_delay: CONSERVATIVE_DELAY, schedule: None },
    }
}

/// What is kept to. What is only recorded becomes a finding where it would have mattered at the time `wall`.
pub fn kept_pace(
    standing: Standing,
    settings: &Settings,
    interval: Duration,
    wall: impl FnOnce() -> Moment,
    findings: &mut Findings,
) -> Asked {
    let asked = asked_pace(standing);
    match settings.crawl_delay {
        Handling::Enforce => return asked,
        Handling::Ignore => return Asked::default(),
        // An observed request is judged by the gap that it really kept.
        Handling::Record if findings.is_lenient() => return asked,
        Handling::Record => {}
    }
    let wall = wall();
    let timed = asked.schedule.as_ref().and_then(|schedule| schedule.gap_at(wall));
    let gap = timed.map_or(asked.crawl_delay, |(gap, _)| gap.max(asked.crawl_delay));
    if gap > interval {
        let evidence =
            format!("robots.txt calls for {} between pages, and the interval is {}", span(gap), span(interval));
        findings.add(&Refusal::new(Reason::Pace, evidence), Action::Record);
    }
    if let Some(schedule) = asked.schedule.filter(|schedule| !schedule.opens_in(wall).is_zero()) {
        let evidence = format!("the Visit-time of robots.txt is {}", schedule.visit_times());
        findings.add(&Refusal::new(Reason::OutsideHours, evidence), Action::Record);
    }
    Asked::default()
}
