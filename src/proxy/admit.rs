//! All that is decided before a page is fetched.

use std::sync::Arc;

use futures_util::future::join_all;
use http::Method;

use super::Proxy;
use crate::audit::events::Record;
use crate::policy::mark::{self, Mark};
use crate::policy::pace::Asked;
use crate::policy::{Findings, Handling, Policy, Reason, Refusal, SiteRules, optout, robots};
use crate::signal::rsl::{self, TooMany};
use crate::signal::{Reservation, Signal};
use crate::site::{Enquiry, ROBOTS_PATH, Robots};
use crate::target::Target;
use crate::upstream::NamedBy;

/// What the rules before the fetch make of a URL that they allow.
#[derive(Default)]
pub(super) struct Admission {
    pub robots: Option<Robots>,
    pub asked: Asked,
}

/// One URL, and the policies that apply to it.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    /// What everything is fetched under.
    pub policy: &'a Arc<Policy>,
    /// What gives the verdict. It is another only for `check`.
    pub judge: &'a Arc<Policy>,
    /// The crawler that the site's rules are read for: the judge's, or an observed tool's own.
    pub token: &'a Arc<str>,
    pub target: &'a Target,
    /// The judge's, for the target's host.
    pub rules: &'a SiteRules,
}

impl<'a> Case<'a> {
    pub fn new(policy: &'a Arc<Policy>, target: &'a Target) -> Self {
        Self { policy, judge: policy, token: &policy.identity.name, target, rules: policy.rules_for(target.host()) }
    }

    /// Those that the target is fetched under.
    pub fn own_rules(&self) -> &'a SiteRules {
        if Arc::ptr_eq(self.policy, self.judge) { self.rules } else { self.policy.rules_for(self.target.host()) }
    }

    pub fn enquiry(&self, robots: Option<&'a Robots>) -> Enquiry<'a> {
        let Self { policy, token, target, .. } = *self;
        Enquiry { policy, token, target, home: robots.and_then(Robots::home), ttl: self.own_rules().robots.ttl }
    }

    pub fn matters(&self, signal: Signal) -> bool {
        self.rules.signals.matters(signal, self.judge.purposes)
    }

    pub fn weigh(&self, marks: &[Mark], record: &mut Record) -> Result<(), Refusal> {
        if marks.is_empty() {
            return Ok(());
        }
        record.personal_data.extend(mark::personal_data(marks));
        mark::weigh(marks, self.rules, self.judge.purposes, &mut record.findings)
    }

    /// The marks in what a source of opt-outs has answered. One that is unavailable is weighed as its signal is.
    pub fn marks(
        &self,
        answer: Result<impl IntoIterator<Item = Reservation>, Refusal>,
        findings: &mut Findings,
    ) -> Result<Vec<Mark>, Refusal> {
        match answer {
            Ok(reservations) => Ok(reservations.into_iter().map(Mark::OptOut).collect()),
            Err(refusal) => {
                let handling = refusal.signal.map_or(Handling::Enforce, |signal| self.rules.signals[signal]);
                findings.weigh(handling, refusal).map(|()| Vec::new())
            }
        }
    }
}

impl Proxy {
    /// The rules that need nothing from the site.
    pub(super) fn screen(&self, case: Case<'_>, record: &mut Record) -> Result<(), Refusal> {
        let Case { judge, target, .. } = case;
        record.because.clone_from(&case.rules.because);
        judge.blocks.check(target, judge.purposes)?;
        case.scope().map_or(Ok(()), |scope| scope.check_host(target.host()))
    }

    /// Links and earlier deliveries, the guard, then the site's files, then what is remembered of its responses.
    pub(super) async fn admit(
        &self,
        case: Case<'_>,
        method: &Method,
        record: &mut Record,
    ) -> Result<Admission, Refusal> {
        let Case { judge, target, rules, .. } = case;
        self.consult_past(case).await?;
        self.upstream.dialler.vet_unresolved(judge, target.origin(), NamedBy::Scraper)?;
        if !rules.intercept {
            return Ok(Admission::default());
        }
        let admission = self.consult_robots(case, record).await;
        // A site that has challenged us may be why its robots.txt could not be read.
        if !admission.as_ref().is_err_and(|refusal| refusal.reason == Reason::Challenge) {
            self.upstream.verdicts.check_cool_down(rules, target.host()).await?;
        }
        let admission = admission?;
        if target.path() != ROBOTS_PATH {
            self.consult_opt_outs(case, admission.robots.as_ref(), record).await?;
            if matches!(*method, Method::GET | Method::HEAD) {
                self.recall(case, record).await?;
            }
        }
        Ok(admission)
    }

    pub(super) async fn consult_robots(&self, case: Case<'_>, record: &mut Record) -> Result<Admission, Refusal> {
        let Case { judge, target, rules, .. } = case;
        let for_signals = [Signal::ContentSignal, Signal::ContentUsage, Signal::Rsl].map(|signal| case.matters(signal));
        if rules.robots.rules.max(rules.robots.crawl_delay) == Handling::Ignore && !for_signals.contains(&true) {
            record.robots.followed = Some(false);
            return Ok(Admission::default());
        }
        let robots = self.sites.robots(case.policy, target.origin(), case.token).await?;
        robots::judge(target, robots.standing(), &rules.robots, &mut record.robots, &mut record.findings)?;
        let (interval, wall) = (rules.pace.interval.least, || self.clock.read().wall);
        let mut kept =
            |robots: &Robots| robots::kept_pace(robots.standing(), &rules.robots, interval, wall, &mut record.findings);
        let mut asked = kept(&robots);
        if judge.gateway_name != judge.identity.name && !judge.mode.observes() {
            let of_gateway = kept(&self.sites.robots(case.policy, target.origin(), &judge.gateway_name).await?);
            asked.crawl_delay = asked.crawl_delay.max(of_gateway.crawl_delay);
            asked.schedule = of_gateway.schedule.or(asked.schedule);
        }
        if Arc::ptr_eq(judge, case.policy) && !judge.mode.observes() {
            robots.log_delay(&self.audit, target.host(), asked.crawl_delay.max(interval));
        }
        Ok(Admission { robots: Some(robots), asked })
    }

    /// From the cheapest source to the dearest, so that nothing is fetched for a URL that is already refused.
    pub(super) async fn consult_opt_outs(
        &self,
        case: Case<'_>,
        robots: Option<&Robots>,
        record: &mut Record,
    ) -> Result<(), Refusal> {
        let in_robots = robots.into_iter().flat_map(|robots| robots.reservations(case.target));
        case.weigh(&in_robots.map(Mark::OptOut).collect::<Vec<_>>(), record)?;

        let enquiry = case.enquiry(robots);
        if case.matters(Signal::Tdmrep) {
            case.weigh(self.sites.tdmrep(enquiry).await?.map(Mark::OptOut).as_slice(), record)?;
        }
        if case.matters(Signal::AiTxt) {
            case.weigh(self.sites.ai_txt(enquiry).await?.map(Mark::OptOut).as_slice(), record)?;
        }
        if let Some(licences) = robots.map(Robots::licences).filter(|named| !named.is_ok_and(<[_]>::is_empty)) {
            let licensed =
                Box::pin(self.read_licences(case, licences, rsl::NamedBy::Site, &mut record.findings)).await?;
            case.weigh(&licensed, record)?;
        }
        if let Some(registry) = case.judge.registries.do_not_train.as_ref().filter(|_| case.matters(Signal::DoNotTrain))
        {
            let answer = Box::pin(self.sites.do_not_train(case.policy, registry, case.target)).await;
            case.weigh(&case.marks(answer, &mut record.findings)?, record)?;
        }
        Ok(())
    }

    pub(super) async fn read_licences(
        &self,
        case: Case<'_>,
        licences: Result<&[Target], TooMany>,
        named_by: rsl::NamedBy,
        findings: &mut Findings,
    ) -> Result<Vec<Mark>, Refusal> {
        let answers = match licences {
            _ if !case.matters(Signal::Rsl) => Vec::new(),
            Ok(urls) => join_all(urls.iter().map(|url| self.sites.licence(url, named_by, case.enquiry(None)))).await,
            Err(too_many) => vec![Err(optout::unavailable(Signal::Rsl, too_many, case.rules.robots.ttl))],
        };
        let mut marks = Vec::new();
        for answer in answers {
            marks.extend(case.marks(answer, findings)?);
        }
        Ok(marks)
    }

    /// Refuses a URL that was withheld and would be again.
    async fn recall(&self, case: Case<'_>, record: &mut Record) -> Result<(), Refusal> {
        let Case { judge, target, rules, .. } = case;
        let recalled = self.upstream.verdicts.recall(target, case.token, rules.robots.ttl).await?;
        let Some((seen, mut marks)) = recalled else { return Ok(()) };
        marks.retain(|mark| mark.lasts(&judge.limits));
        if !mark::stop(&marks, rules, judge.purposes) {
            return Ok(());
        }
        let dated = |refusal: Refusal| Refusal {
            evidence: format!("{} (remembered from {seen:.0})", refusal.evidence),
            ..refusal
        };
        case.weigh(&marks, record).map_err(dated)
    }
}
