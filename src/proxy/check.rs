//! The verdict on a URL with no scraper waiting for it, from the code that gives the real one.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Uri, header};
use serde::{Deserialize, Serialize};

use super::Proxy;
use super::admit::Case;
use super::exchange::Answer;
use crate::audit::Query;
use crate::audit::events::{Decision, Record};
use crate::hosting::{self, Provider};
use crate::policy::inspect::Inspected;
use crate::policy::pace::Kind;
use crate::policy::{Findings, Policy, Reason, Refusal};
use crate::price::Quote;
use crate::signal::Signal;
use crate::signal::llms_txt::Guide;
use crate::target::Target;
use crate::upstream::Upload;

/// A line of `check --json`.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub url: String,
    pub decision: Decision,
    pub reason: Option<Reason>,
    pub signal: Option<Signal>,
    /// For an allowed URL, the rule that allows it.
    pub evidence: Option<String>,
    pub setting: Option<String>,
    pub findings: Findings,
    pub because: Option<Arc<str>>,
    pub pace: Option<Pace>,
    pub llms_txt: Option<Guide>,
    /// Empty if it is unknown, and absent if the site has not answered for its robots.txt.
    pub hosting: Option<Vec<Provider>>,
    pub quote: Option<Quote>,
    pub warning: Option<String>,
    /// Present if the URL itself was fetched.
    pub response: Option<Fetched>,
}

#[derive(Serialize, Deserialize)]
pub struct Fetched {
    pub status: u16,
    pub content_type: Option<String>,
    pub inspected: Inspected,
}

/// In seconds.
#[derive(Serialize, Deserialize)]
pub struct Pace {
    /// From one page to the next: the larger of the interval and the Crawl-delay.
    pub gap: f64,
    pub crawl_delay: Option<f64>,
    pub concurrency: u32,
    /// The other methods in force, in words.
    pub limits: Vec<String>,
}

impl Proxy {
    /// Goes by the site's files, and by the response too if told to `fetch` it. A `guest` policy judges in place of ours.
    pub async fn check(&self, guest: Option<&Arc<Policy>>, url: String, fetch: bool) -> Checked {
        let policy = &self.policy();
        let judge = guest.unwrap_or(policy);
        // People write hosts without a scheme.
        let whole = if url.contains("://") { url.clone() } else { format!("https://{url}") };
        let mut record = Record::new(self.audit.instance.clone(), judge, "GET", url.clone());
        let (mut pace, mut llms_txt, mut hosting) = (None, None, None);
        let checking = async {
            let target: Target = whole.parse()?;
            let case = Case { policy, ..Case::new(judge, &target) };
            let admitted = self.check_files(case, &whole, &mut record).await;
            if record.robots.read && !admitted.as_ref().is_err_and(|refusal| refusal.reason != Reason::OptOut) {
                let robots = self.sites.robots(case.policy, target.origin(), &judge.identity.name).await.ok();
                llms_txt = self.sites.llms_txt(case.enquiry(robots.as_ref())).await;
            }
            hosting = self.sites.hosting(target.origin()).await?;
            pace = admitted?;
            if fetch {
                self.check_response(case, &mut record).await?;
            }
            Ok(())
        };
        if let Err(refusal) = checking.await {
            record.refused(&refusal);
        }
        let Record { decision, reason, evidence, setting, findings, because, content_type, inspected, quote, .. } =
            record;
        let response = record.origin_status.map(|status| Fetched { status, content_type, inspected });
        let signal = findings.iter().next().filter(|_| reason.is_some()).and_then(|decisive| decisive.signal);
        let setting = setting.map(str::to_owned);
        let warning = hosting.as_ref().and_then(|it| hosting::warning(it, judge.purposes, judge.signing.is_some()));
        Checked {
            url,
            decision,
            reason,
            signal,
            evidence,
            setting,
            findings,
            because,
            pace,
            llms_txt,
            hosting,
            quote,
            warning,
            response,
        }
    }

    async fn check_files(&self, case: Case<'_>, written: &str, record: &mut Record) -> Result<Option<Pace>, Refusal> {
        let rules = case.rules;
        self.screen(case, record)?;
        if let Some(uri) = written.parse::<Uri>().ok().filter(|_| rules.intercept) {
            let (mut head, ()) = Request::new(()).into_parts();
            head.uri = uri;
            rules.access.judge_head(&head, &mut record.findings)?;
        }
        let admission = self.admit(case, &Method::GET, record).await?;
        let source = format!("{}/robots.txt", case.target.origin());
        record.evidence = Some(match (&record.robots.rule, &record.robots.rules_hash) {
            (Some(rule), _) => format!("{source} {rule}"),
            (None, Some(_)) => format!("no rule of {source} matches"),
            (None, None) if record.robots.read => format!("there is no {source}"),
            (None, None) => format!("{source} was not read"),
        });
        Ok(rules.intercept.then(|| Pace {
            gap: admission.asked.crawl_delay.max(rules.pace.interval.least).as_secs_f64(),
            crawl_delay: Some(admission.asked.crawl_delay.as_secs_f64()).filter(|delay| *delay > 0.0),
            concurrency: rules.pace.concurrency,
            limits: rules.pace.further_limits(&admission.asked),
        }))
    }

    /// Asks for the URL as a scraper would, logged as a request of the proxy's own, and reads only what a verdict needs.
    async fn check_response(&self, case: Case<'_>, record: &mut Record) -> Result<(), Refusal> {
        let mut query = Query::begin(&self.audit, case.judge, "GET", case.target.masked());
        let (mut head, ()) = Request::new(()).into_parts();
        head.headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate, br, zstd"));
        let fetching = async {
            // Another policy may have other purposes, but this proxy's block list, robots.txt and cool-downs stand.
            if !Arc::ptr_eq(case.judge, case.policy) {
                let own = Case::new(case.policy, case.target);
                if own.rules.intercept != case.rules.intercept {
                    let evidence = "the running proxy has another setting for this host, and only it can fetch";
                    return Err(Refusal::new(Reason::Unsupported, evidence).setting("sites.intercept, --passthrough"));
                }
                let mut aside = query.clone();
                self.screen(own, &mut aside)?;
                self.consult_past(own).await?;
                self.consult_robots(own, &mut aside).await?;
            }
            match self
                .exchange(case, self.upstream.pacer.ticket(Kind::Page), &head, Upload::default(), &mut query)
                .await?
            {
                Answer::Emptied(emptied) => Err(emptied.1),
                Answer::Origin(_) | Answer::StoredRobots(_) => Ok(()),
            }
        };
        let verdict = fetching.await;
        *record = Record { evidence: record.evidence.take(), ..query.clone() };
        match &verdict {
            Ok(()) => query.evidence = Some("read for `check --fetch`, as far as its verdict needed".to_owned()),
            Err(refusal) => query.refused(refusal),
        }
        verdict
    }
}
