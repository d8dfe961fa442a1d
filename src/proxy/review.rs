//! The verdict on a response, which comes before the scraper sees its status line: first the head, then the body.

use std::sync::Arc;

use futures_util::FutureExt;
use http::response::Parts;
use http::{Method, StatusCode};
use http_body::Body;

use super::Proxy;
use super::admit::Case;
use super::held::{Held, Holding};
use crate::audit::events::Record;
use crate::disk::unblock;
use crate::policy::inspect::{self, Inspection, Plan, Shown, Sniff};
use crate::policy::mark::{self, Mark};
use crate::policy::{Handling, Refusal};
use crate::signal::rsl;

/// Most pages of this size are read in less time than it takes to hand them to another thread, and the worst
/// keep other requests waiting for a few milliseconds.
pub(super) const LIGHT: usize = 128 << 10;

impl Proxy {
    pub(super) async fn review(
        &self,
        case: Case<'_>,
        method: &Method,
        head: &Parts,
        body: &mut Held,
        record: &mut Record,
    ) -> Result<(), Refusal> {
        let mut marks = Vec::new();
        let gathering = async {
            self.gather(case, inspect::head(case.token, case.target, head), body, &mut marks, record).await?;
            // An error is read whatever its head says, since only its body may show that it is a challenge.
            if !body.is_end_stream() && (!head.status.is_success() || !stops(case, &marks)) {
                let shown = self.inspect(case, head, body).await?;
                (record.inspected, record.bytes) = (shown.inspected, body.held() as u64);
                self.gather(case, shown, body, &mut marks, record).await?;
            }
            Ok(())
        };
        let gathered = gathering.await;
        marks.sort_by_key(|mark| !matches!(mark, Mark::Challenge(_)));
        let verdict = case.weigh(&marks, record).and(gathered);
        let is_the_resource =
            matches!(head.status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) && method == Method::GET;
        if !marks.is_empty() {
            Box::pin(self.learn(case, marks, is_the_resource)).await;
        }
        verdict
    }

    /// Adds what was `shown` to `marks` and, unless that settles it, what the licences that it names reserve.
    async fn gather(
        &self,
        case: Case<'_>,
        mut shown: Shown,
        body: &mut Held,
        marks: &mut Vec<Mark>,
        record: &mut Record,
    ) -> Result<(), Refusal> {
        marks.append(&mut shown.marks);
        let licences = shown.licences.as_deref().map_err(|too_many| *too_many);
        if licences.is_ok_and(<[_]>::is_empty) || stops(case, marks) {
            return Ok(());
        }
        let mut reading = Box::pin(self.read_licences(case, licences, rsl::NamedBy::Response, &mut record.findings));
        marks.extend(match reading.as_mut().now_or_never() {
            Some(known) => known?,
            None => {
                body.download.make_way();
                reading.await?
            }
        });
        Ok(())
    }

    /// Holds as much of the body as its kind calls for, and reads that.
    async fn inspect(&self, case: Case<'_>, head: &Parts, body: &mut Held) -> Result<Shown, Refusal> {
        let inspection = Inspection::new(case.judge.clone(), case.token.clone(), case.target.clone(), head);
        let plan = inspection.plan().or_else(|Sniff(enough)| {
            let front = if inspection.is_encoded() { None } else { body.peek(enough) };
            front.map(|front| inspection.plan_from(front)).ok_or(Sniff(enough))
        });
        match plan {
            Ok(Plan::Skip(mark)) => Ok(Shown::unread(mark)),
            plan => Box::pin(self.hold_and_read(case, inspection.into(), plan, body)).await,
        }
    }

    async fn hold_and_read(
        &self,
        case: Case<'_>,
        inspection: Arc<Inspection>,
        plan: Result<Plan, Sniff>,
        body: &mut Held,
    ) -> Result<Shown, Refusal> {
        let begin = || Holding::new(self.rooms.read().room(case.target.host().domain()), case.policy.limits.hold);
        let (plan, holding) = match plan {
            Ok(plan) => (plan, None),
            Err(Sniff(enough)) => {
                let (sniffer, mut holding) = (inspection.clone(), begin());
                body.read_ahead(&mut holding, enough - 1).await?;
                self.work(inspection.is_encoded(), move || (sniffer.plan_from(holding.as_ref()), Some(holding))).await
            }
        };
        let (kind, most, mut holding) = match plan {
            Plan::Read(kind, most) => (kind, most, holding.unwrap_or_else(begin)),
            Plan::Skip(mark) => {
                holding.map(|holding| body.put_back(holding));
                return Ok(Shown::unread(mark));
            }
        };
        let interrupted = body.read_ahead(&mut holding, most).await?;
        let held = body.put_back(holding);
        match interrupted.is_none().then(|| inspection.read_if_light(LIGHT, kind, most, &held)).flatten() {
            Some(shown) => Ok(shown),
            None => Ok(self.work(true, move || inspection.read(kind, most, &held, interrupted)).await),
        }
    }

    /// Heavy work goes to other threads, no more at once than there are cores, which also bounds what it decodes.
    pub(super) async fn work<T: Send + 'static>(&self, is_heavy: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
        if !is_heavy {
            return work();
        }
        let turn = self.workers.clone().acquire_owned().await;
        unblock(move || (work(), turn).0).await
    }

    /// Makes sure that the site does not have to show us the same again.
    async fn learn(&self, case: Case<'_>, mut marks: Vec<Mark>, is_the_resource: bool) {
        let (Case { policy, judge, token, target, .. }, verdicts) = (case, &self.upstream.verdicts);
        if let Some(Mark::Challenge(evidence)) = marks.first() {
            if policy.rules_for(target.host()).access.challenges == Handling::Enforce {
                verdicts.cool_down(target.host(), evidence.clone()).await;
            }
            return;
        }
        marks.retain(|mark| mark.lasts(&judge.limits));
        if is_the_resource && stops(case, &marks) {
            verdicts.remember(target, token, marks, case.rules.robots.ttl).await;
        }
    }
}

fn stops(case: Case<'_>, marks: &[Mark]) -> bool {
    mark::stop(marks, case.rules, case.judge.purposes)
}
