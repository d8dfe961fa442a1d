//! From `query` records to a [`Report`].

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use uuid::Uuid;

use super::identities::{Identities, Settled, Suspect};
use super::practice::{self, Broken, IDENTITY_CHANGED, Kind, Practice, ROBOTS_IGNORED, ROBOTS_UNREAD};
use super::traffic::Traffic;
use super::words::{self, Measured};
use super::{Example, Finding, Report, Section, Subject, Totals, Verdict};
use crate::audit::read::{QueryView, host_of};
use crate::policy::SITE_FILES;
use crate::text::{excerpt, printable};

const MOST_EXAMPLES: usize = 5;
const MOST_POLICIES: usize = 100;

#[derive(Default)]
pub struct Gatherer {
    totals: Totals,
    /// Pages that show something of a tool: they were sent, or enforcement ruled on them.
    judged: u64,
    period: Option<[i64; 2]>,
    purposes: BTreeSet<String>,
    policies: BTreeSet<String>,
    findings: BTreeMap<Kind, BTreeMap<String, Finding>>,
    violations: [u64; Practice::ALL.len()],
    traffic: Traffic,
    identities: Identities,
    measured: Measured,
    /// The ids that have a `send` and as yet no `query`.
    open: HashSet<String>,
}

/// A record, and what is read out of it more than once. Times are Unix milliseconds.
pub(super) struct Request<'a> {
    pub query: &'a QueryView,
    pub host: &'a str,
    pub path: &'a str,
    pub is_page: bool,
    arrived: i64,
    pub sent: Option<i64>,
    pub ended: i64,
}

impl Gatherer {
    /// What is to be added, in the order of the log.
    pub const EVENTS: [&str; 2] = ["send", "query"];

    pub fn add(&mut self, query: &QueryView) {
        if query.event == "send" {
            self.open.insert(query.id.clone());
            return;
        }
        self.open.remove(&query.id);
        let (request, totals) = (Request::of(query), &mut self.totals);
        match (query.method.as_str(), query.reason.as_deref()) {
            _ if query.initiator == "proxy" => return totals.proxy_requests += 1,
            ("CONNECT", Some("tls")) => return totals.failed_handshakes += 1,
            ("CONNECT", _) if request.sent.is_some() => totals.unread_tunnels += 1,
            _ if !request.is_page => {}
            _ => self.judged += u64::from(request.sent.is_some() || (request.was_stopped() && !request.is_observed())),
        }
        totals.requests += 1;
        totals.observed += u64::from(request.is_observed());
        totals.sent += u64::from(request.sent.is_some());
        totals.stopped += u64::from(request.was_stopped());
        let [first, last] = self.period.unwrap_or([request.arrived; 2]);
        self.period = Some([first.min(request.arrived), last.max(request.arrived)]);
        if !query.policy.is_empty() && !self.policies.contains(&query.policy) && self.policies.len() < MOST_POLICIES {
            self.policies.insert(excerpt(&query.policy));
            self.purposes.extend(query.purposes.iter().map(|purpose| excerpt(purpose)));
        }

        let broken = self.judge(&request);
        let violates = broken.contains(&true);
        self.totals.violations += u64::from(violates);
        self.violations.iter_mut().zip(broken).for_each(|(count, broken)| *count += u64::from(broken));
        self.measured.add(query);
        self.traffic.add(&request, broken);
        if request.sent.is_some() && query.method != "CONNECT" {
            self.identities.count_agent(query.user_agent.as_deref().unwrap_or_default());
            if request.is_observed() {
                self.identities.follow(&request, broken);
            }
        }
    }

    /// Counts each of the request's findings once, and says which practices it broke.
    fn judge(&mut self, request: &Request) -> Broken {
        let query = request.query;
        let mut found: Vec<_> = query.findings.iter().map(|it| (Kind::of(it), &*it.reason, &*it.evidence)).collect();
        if query.robots.followed == Some(false) && !found.iter().any(|(_, reason, _)| reason.starts_with("robots-")) {
            found.push((Kind::NotJudged, ROBOTS_IGNORED, "robots.rules is ignore"));
        }
        // What never left needs no verdict.
        found.retain(|(kind, ..)| *kind != Kind::NotJudged || request.sent.is_some());
        found.sort_by_key(|(kind, reason, _)| (*kind, *reason));

        let mut broken = Broken::default();
        for same in found.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1)) {
            let (kind, reason, _) = same[0];
            broken[practice::explain(reason, kind).0 as usize] |= kind == Kind::Violation;
            let evidence = || same.iter().map(|(.., evidence)| *evidence).collect::<Vec<_>>().join(". Also: ");
            self.finding(kind, reason).count(request.host, request.time(), || request.example(&evidence()));
        }
        broken
    }

    fn finding(&mut self, kind: Kind, reason: &str) -> &mut Finding {
        self.findings.entry(kind).or_default().entry(reason.to_owned()).or_insert_with(|| {
            let description = excerpt(practice::explain(reason, kind).1);
            Finding { kind, reason: excerpt(reason), description, requests: 0, examples: Vec::new() }
        })
    }

    /// Adds the findings that only all the records together show.
    fn convict(&mut self, suspects: impl Iterator<Item = (Kind, &'static str, Suspect)>) {
        let mut convicted = HashSet::new();
        for (kind, reason, Suspect { example, host, broken }) in suspects {
            if kind == Kind::Violation {
                let practice = practice::explain(reason, kind).0 as usize;
                self.violations[practice] += u64::from(!broken[practice]);
                if !broken.contains(&true) && convicted.insert(example.id.clone()) {
                    self.totals.violations += 1;
                    self.traffic.reconsider(&host, example.time.as_millisecond());
                }
            }
            self.finding(kind, reason).count(&host, example.time, || example);
        }
    }

    /// `damaged` counts the lines of the log that were not records.
    pub fn finish(mut self, subject: Subject, damaged: u64, now: Timestamp) -> Report {
        let overflowed = self.identities.overflowed || self.traffic.left_out > 0;
        let Settled { user_agents, renamed, unread, visits } = std::mem::take(&mut self.identities).settle();
        self.measured.visits = ((visits - unread.len()) as u64, visits as u64);
        let kind = if subject.is_excerpt { Kind::NotJudged } else { Kind::Violation };
        let renamed = renamed.into_iter().map(|first| (Kind::Violation, IDENTITY_CHANGED, first));
        self.convict(renamed.chain(unread.into_iter().map(|first| (kind, ROBOTS_UNREAD, first))));
        self.totals.unconcluded = self.open.len() as u64;
        let Self { totals, judged, period, purposes, policies, findings, violations, traffic, measured, .. } = self;
        let hosts = traffic.finish();

        let mut findings: Vec<_> = findings.into_values().flat_map(BTreeMap::into_values).collect();
        let least = if judged == 0 { Verdict::NothingSeen } else { Verdict::Pass };
        let sections = Practice::ALL.map(|practice| {
            let belongs = |found: &mut Finding| practice::explain(&found.reason, found.kind).0 == practice;
            let findings: Vec<_> = findings.extract_if(.., belongs).collect();
            let verdict = findings.iter().map(Finding::verdict).fold(least, Verdict::max);
            let summary = measured.summary(practice, &user_agents, &hosts);
            Section { practice, verdict, violations: violations[practice as usize], summary, findings }
        });
        let has_gaps = totals.failed_handshakes + totals.unread_tunnels + totals.unconcluded + damaged > 0;
        let verdict = sections.iter().map(|section| section.verdict).chain(has_gaps.then_some(Verdict::Incomplete));
        Report {
            v: 1,
            verdict: verdict.fold(least, Verdict::max),
            generated: now,
            period: period.map(|ends| ends.map(words::timestamp)),
            limits: words::limits(&subject, &totals, damaged, overflowed),
            sections: sections.into(),
            paid: measured.paid(),
            subject,
            totals,
            purposes,
            policies,
            user_agents,
            hosts,
        }
    }
}

impl Finding {
    /// Keeps the earliest examples, but lets a new host take the place of one that is shown twice.
    fn count(&mut self, host: &str, time: Timestamp, example: impl FnOnce() -> Example) {
        self.requests += 1;
        if self.examples.len() == MOST_EXAMPLES {
            let shown: [_; MOST_EXAMPLES] = std::array::from_fn(|at| host_of(&self.examples[at].url));
            let replaced = match shown.iter().rposition(|shown| *shown == host) {
                Some(latest) => Some(latest).filter(|latest| self.examples[*latest].time > time),
                None => (1..MOST_EXAMPLES).rfind(|at| shown[..*at].contains(&shown[*at])),
            };
            let Some(replaced) = replaced else { return };
            self.examples.remove(replaced);
        }
        self.examples.insert(self.examples.partition_point(|earlier| earlier.time <= time), example());
    }

    fn verdict(&self) -> Verdict {
        match self.kind {
            Kind::Violation => Verdict::Fail,
            Kind::NotJudged => Verdict::Incomplete,
            Kind::Stopped | Kind::Note => Verdict::Pass,
        }
    }
}

impl<'a> Request<'a> {
    fn of(query: &'a QueryView) -> Self {
        let millis = |count: u64| i64::from(u32::try_from(count).unwrap_or(u32::MAX));
        // An observed request is logged only once it has been judged, but its id says when it came.
        let born = query.id.parse::<Uuid>().ok().and_then(|id| Some(id.get_timestamp()?.to_unix()));
        let born = born.map(|(seconds, nanos)| seconds as i64 * 1000 + i64::from(nanos / 1_000_000));
        let arrived = born.unwrap_or(query.time.as_millisecond() - millis(query.duration_ms));
        let path = query.url.match_indices('/').nth(2).map_or("", |(at, _)| &query.url[at..]);
        Self {
            query,
            host: host_of(&query.url),
            path,
            is_page: !SITE_FILES.contains(&path),
            arrived,
            sent: query.source_ip.is_some().then_some(arrived + millis(query.wait_ms)),
            ended: arrived + millis(query.duration_ms),
        }
    }

    fn is_observed(&self) -> bool {
        self.query.mode == "observe"
    }

    pub fn was_stopped(&self) -> bool {
        matches!(self.query.decision.as_str(), "refuse" | "withhold")
    }

    pub fn time(&self) -> Timestamp {
        words::timestamp(self.sent.unwrap_or(self.arrived))
    }

    pub fn example(&self, evidence: &str) -> Example {
        let QueryView { id, method, url, because, .. } = self.query;
        Example {
            id: excerpt(id),
            time: self.time(),
            method: excerpt(method),
            url: excerpt(url),
            evidence: printable(evidence).into_owned(),
            because: because.as_deref().map(excerpt),
        }
    }
}
