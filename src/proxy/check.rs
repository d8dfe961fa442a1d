//! The verdict on a URL without fetching it, from the code that gives the real one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Proxy;
use crate::audit::events::{Decision, Record};
use crate::policy::{Findings, Policy, Reason};
use crate::target::Target;

/// A line of `check --json`.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub url: String,
    pub decision: Decision,
    pub reason: Option<Reason>,
    /// For an allowed URL, the rule that allows it.
    pub evidence: Option<String>,
    pub setting: Option<String>,
    pub findings: Findings,
    pub because: Option<Arc<str>>,
    pub pace: Option<Pace>,
}

/// In seconds.
#[derive(Serialize, Deserialize)]
pub struct Pace {
    /// From one page to the next: the larger of the interval and the Crawl-delay.
    pub gap: f64,
    pub crawl_delay: Option<f64>,
    pub concurrency: u32,
}

impl Proxy {
    pub async fn check(&self, judge: &Arc<Policy>, url: String) -> Checked {
        let mut record = Record::new(self.audit.instance.clone(), judge, "GET", url);
        let admitted = async {
            // People write hosts without a scheme.
            let target: Target = if record.url.contains("://") {
                record.url.parse()
            } else {
                format!("https://{}", record.url).parse()
            }?;
            let admission = self.admit(judge, &target, &mut record).await?;
            Ok((judge.rules_for(target.host()), admission, target))
        };
        let pace = match admitted.await {
            Ok((rules, admission, target)) => {
                let source = format!("{}/robots.txt", target.origin());
                record.evidence = Some(match (&record.robots.rule, &record.robots.rules_hash) {
                    (Some(rule), _) => format!("{source} {rule}"),
                    (None, Some(_)) => format!("no rule of {source} matches"),
                    (None, None) if record.robots.read => format!("there is no {source}"),
                    (None, None) => format!("{source} was not read"),
                });
                rules.intercept.then(|| Pace {
                    gap: admission.crawl_delay.max(rules.pace.interval).as_secs_f64(),
                    crawl_delay: Some(admission.crawl_delay.as_secs_f64()).filter(|delay| *delay > 0.0),
                    concurrency: rules.pace.concurrency,
                })
            }
            Err(refusal) => {
                record.refused(&refusal);
                None
            }
        };
        let Record { url, decision, reason, evidence, setting, findings, because, .. } = record;
        Checked { url, decision, reason, evidence, setting: setting.map(str::to_owned), findings, because, pace }
    }
}
