//! The sentences of a report, which the terminal and the page share.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanCount;
use jiff::Timestamp;

use super::identities::MOST_USER_AGENTS;
use super::practice::{Kind, Practice};
use super::traffic::MOST_HOSTS;
use super::{Host, Report, Section, Subject, Totals, UserAgent, Verdict};
use crate::audit::read::QueryView;
use crate::price::{Currency, Money};
use crate::text::span;

pub const HOST_COLUMNS: [&str; 8] =
    ["Sent", "Violations", "Stopped", "Crawl-delay", "Shortest gap", "Mean gap", "Most at once", "Busiest minute"];

/// What the sections say whether or not anything was wrong.
#[derive(Default)]
pub struct Measured {
    against_robots: u64,
    /// How many observed visits read robots.txt, and how many there were.
    pub visits: (u64, u64),
    inspected: u64,
    purchases: u64,
    /// In millionths.
    paid: BTreeMap<Currency, u64>,
}

impl Measured {
    pub fn add(&mut self, query: &QueryView) {
        self.against_robots += u64::from(query.robots.read);
        self.inspected += u64::from(matches!(query.inspected.as_str(), "full" | "partial"));
        if let Some(Money { currency, micros: micros @ 1.. }) = query.paid.as_ref().and_then(|paid| paid.parse().ok()) {
            let sum = self.paid.entry(currency).or_default();
            (*sum, self.purchases) = (sum.saturating_add(micros), self.purchases + 1);
        }
    }

    pub fn paid(&self) -> Vec<Money> {
        self.paid.iter().map(|(&currency, &micros)| Money { currency, micros }).collect()
    }

    pub fn summary(&self, practice: Practice, agents: &[UserAgent], hosts: &[Host]) -> String {
        match practice {
            Practice::Identification => {
                let or_more = if agents.len() == MOST_USER_AGENTS { " or more" } else { "" };
                format!("Sites saw {}{or_more}.", counted(agents.len() as u64, "User-Agent"))
            }
            Practice::Robots => {
                let checked = format!("Checked {} against robots.txt.", counted(self.against_robots, "request"));
                match self.visits {
                    (_, 0) => checked,
                    (read, all) => {
                        format!("{checked} The tool read it on {} of {}.", HumanCount(read), counted(all, "site"))
                    }
                }
            }
            Practice::Pace => pace(hosts),
            Practice::OptOuts => format!("Read the site files, the headers, and the bodies of {}.", self.responses()),
            Practice::Access => {
                format!("Looked for credentials in requests, and for paywalls in {}.", self.responses())
            }
            Practice::Challenges => "Looked for challenges and blocks in the responses.".to_owned(),
            Practice::Spending if self.purchases == 0 => "The proxy paid nothing.".to_owned(),
            Practice::Spending => {
                let sums = Vec::from_iter(self.paid().iter().map(Money::to_string)).join(" and ");
                let purchases = counted(self.purchases, "request");
                format!("The proxy paid {sums} for {purchases}. `politegate spend` sets that against the budgets.")
            }
            Practice::Policy => "Checked requests against the policy in force.".to_owned(),
        }
    }

    fn responses(&self) -> String {
        counted(self.inspected, "response")
    }
}

fn pace(hosts: &[Host]) -> String {
    let closest = hosts.iter().filter_map(|host| Some((host.shortest_gap_ms?, host))).min_by_key(|(gap, _)| *gap);
    let Some((gap, host)) = closest else {
        return "No host was sent two pages, so there was no gap to keep.".to_owned();
    };
    let asked = host.crawl_delay_ms.map(|asked| format!(", which asks for {}", millis(asked))).unwrap_or_default();
    let peak = hosts.iter().map(|host| host.peak_concurrency).max().unwrap_or_default();
    format!(
        "The shortest gap was {}, on {}{asked}; a redirect or a site file needs none. No host had more than {peak} open at once.",
        millis(gap),
        host.host
    )
}

pub fn limits(subject: &Subject, totals: &Totals, damaged: u64, overflowed: bool) -> Vec<String> {
    let unseen = match &subject.run {
        Some(run) if run.isolated => {
            "The command ran isolated, with the proxy as its only way to the network. Whatever it tried to send round the \
             proxy failed, and is not shown."
        }
        Some(_) => {
            "Traffic that ignores the proxy settings cannot be seen, and is not in this report. --isolate rules it out."
        }
        None => "Traffic that went round the proxy cannot be seen, and is not in this report.",
    };
    let some = |count: u64, what: &str| (count > 0).then(|| format!("{what}: {}.", HumanCount(count)));
    let status = subject.run.as_ref().map(|run| run.exit_status).filter(|status| *status != 0);
    let limits = [
        Some(unseen.to_owned()),
        status.map(|status| {
            format!("The command ended with status {status}, so it may not have done all that it usually does.")
        }),
        some(
            totals.failed_handshakes,
            "TLS handshakes that the client broke off, most likely for not trusting the proxy's CA",
        ),
        some(totals.unread_tunnels, "Tunnels that the policy passes through unread"),
        some(
            totals.unconcluded,
            "Requests that were sent but cannot be judged, since a crash or the period's end came first",
        ),
        some(damaged, "Lines of the log that are not records, which `politegate log verify` names"),
        overflowed.then(|| {
            let most = HumanCount(MOST_HOSTS as u64);
            format!("Past {most} hosts, requests count only in the totals and findings. Narrow the report with --host.")
        }),
        (totals.observed > 0).then(|| {
            "The proxy sees what was fetched, not what became of it. A tool may have discarded a page whose opt-out or \
             paywall it could learn of only by fetching it."
                .to_owned()
        }),
        Some("Only machine-readable signals are judged, and not a site's terms of service.".to_owned()),
    ];
    limits.into_iter().flatten().collect()
}

impl Report {
    pub(super) fn headline(&self) -> String {
        let Totals { requests, violations, .. } = self.totals;
        let (all, sites) = (counted(requests, "request"), counted(self.hosts.len() as u64, "host"));
        match self.verdict {
            Verdict::Fail => format!("{} of {all} broke at least one practice.", HumanCount(violations)),
            Verdict::Pass => format!("No violation was found in {all} to {sites}."),
            Verdict::Incomplete => {
                format!("No violation was found in {all} to {sites}, but not everything could be judged.")
            }
            Verdict::NothingSeen if requests > 0 => format!("Of {all}, none could be judged. That is not a pass."),
            Verdict::NothingSeen if self.subject.run.is_some() => {
                "No request came through the proxy. That is not a pass.".to_owned()
            }
            Verdict::NothingSeen => "The log has no such request. That is not a pass.".to_owned(),
        }
    }

    /// Labels and values.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let (Totals { requests, observed, sent, stopped, proxy_requests, .. }, run) =
            (&self.totals, self.subject.run.as_ref());
        let mode = match *observed {
            0 => "Enforced: the proxy applied the rules".to_owned(),
            all if all == *requests => "Observed: the proxy changed and held nothing".to_owned(),
            some => format!("{} observed, the others enforced", counted(some, "request")),
        };
        let [requests, sent, stopped, own] = [requests, sent, stopped, proxy_requests].map(|count| HumanCount(*count));
        let besides = if own.0 > 0 { format!("; besides, {own} of its own for site files") } else { String::new() };
        let network = |isolated| if isolated { "Isolated: the proxy was the only way out" } else { "Not isolated" };
        let facts = [
            ("Command", run.map(|run| run.command.clone())),
            ("Network", run.map(|run| network(run.isolated).to_owned())),
            ("Period", self.period.map(|[first, last]| format!("{} to {} UTC", second(first), second(last)))),
            ("Requests", Some(format!("{requests}, of which {sent} were sent; the proxy stopped {stopped}{besides}"))),
            ("Mode", self.period.map(|_| mode)),
            ("Purposes", Some(Vec::from_iter(self.purposes.iter().map(String::as_str)).join(", "))),
            ("Records", Some(format!("politegate log search {}", self.subject.selection).trim_end().to_owned())),
        ];
        facts.into_iter().filter_map(|(label, value)| Some((label, value.filter(|value| !value.is_empty())?))).collect()
    }
}

impl Section {
    /// Its counts in a few words.
    pub(super) fn tally(&self) -> String {
        let mut kinds = BTreeMap::<Kind, u64>::new();
        self.findings.iter().for_each(|found| *kinds.entry(found.kind).or_default() += found.requests);
        let said = kinds.into_iter().map(|(kind, count)| match kind {
            Kind::Violation => format!("{} in violation", counted(self.violations, "request")),
            Kind::NotJudged => format!("{} not judged", HumanCount(count)),
            Kind::Stopped => format!("{} stopped by the proxy", HumanCount(count)),
            Kind::Note => counted(count, "note"),
        });
        said.reduce(|all, next| format!("{all}, {next}")).unwrap_or_else(|| "nothing found".to_owned())
    }
}

impl Host {
    /// In the order of [`HOST_COLUMNS`].
    pub(super) fn cells(&self) -> [String; HOST_COLUMNS.len()] {
        let (count, time) =
            (|count| HumanCount(count).to_string(), |time: Option<u64>| time.map_or("-".to_owned(), millis));
        [
            count(self.sent),
            count(self.violations),
            count(self.stopped),
            time(self.crawl_delay_ms),
            time(self.shortest_gap_ms),
            time(self.mean_gap_ms),
            count(self.peak_concurrency as u64),
            count(self.busiest_minute),
        ]
    }
}

impl UserAgent {
    pub(super) fn name(&self) -> &str {
        if self.user_agent.is_empty() { "(no User-Agent)" } else { &self.user_agent }
    }
}

impl Verdict {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Pass => "Pass",
            Self::Incomplete => "Incomplete",
            Self::NothingSeen => "Nothing seen",
            Self::Fail => "Fail",
        }
    }
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn millis(count: u64) -> String {
    span(Duration::from_millis(count))
}

pub fn second(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

pub fn timestamp(unix_millis: i64) -> Timestamp {
    Timestamp::from_millisecond(unix_millis).unwrap_or(Timestamp::MAX)
}
