//! The verdict on an observed request, from the code that gives the real one. Nothing waits for it but the record.

use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::oneshot;

use super::Watch;
use super::tee::{Seen, Witness};
use crate::audit::events::Record;
use crate::audit::{Ended, Query};
use crate::policy::conduct::Arrival;
use crate::policy::inspect::Shown;
use crate::policy::mark::Mark;
use crate::policy::pace::{Asked, Moment};
use crate::policy::robots::Standing;
use crate::policy::{Findings, Handling, Policy, Reason, Refusal};
use crate::proxy::Proxy;
use crate::proxy::admit::{Admission, Case};
use crate::signal::rsl;
use crate::target::Target;
use crate::upstream::Tap;

/// Nothing slows an observed tool, so nothing else bounds how many of its requests wait for a silent site's files.
const MOST_OPEN: usize = 20_000;

pub(super) struct Trial {
    pub proxy: Arc<Proxy>,
    pub policy: Arc<Policy>,
    pub target: Target,
    /// The tool's own name, which the site's rules are read for.
    pub token: Arc<str>,
    pub watch: Watch,
    pub arrival: Arrival,
}

/// The headers and the body of a request that could hold a password.
type Form = (HeaderMap, Tap);

impl Trial {
    /// Takes over the writing of `query`'s record. The response is to be shown to the witness.
    pub fn begin(self, query: &mut Query, form: Option<Form>) -> Witness {
        let (proxy, (witness, seen)) = (self.proxy.clone(), oneshot::channel());
        let notes = Record { findings: Findings::lenient(), ..Record::clone(query) };
        proxy.tasks.spawn(proxy.observer.trials.track_future(self.hold(notes, form, seen, query.defer())));
        witness
    }

    fn case(&self) -> Case<'_> {
        Case { token: &self.token, ..Case::new(&self.policy, &self.target) }
    }

    async fn hold(
        self,
        mut notes: Record,
        form: Option<Form>,
        seen: oneshot::Receiver<(Box<Seen>, Moment)>,
        ended: oneshot::Receiver<Ended>,
    ) {
        let ((), shown) = tokio::join!(self.judge_request(&mut notes), self.read_response(seen));
        let Ok(ended) = ended.await else { return };
        notes.findings.record(self.watch.lock().pressed_on(&self.arrival));
        if let Some((headers, body)) = form {
            let access = self.case().rules.access;
            let objection = self.proxy.work(true, move || access.objection_to_body(&headers, &body.lock())).await;
            notes.findings.weigh_all(objection).ok();
        }
        for shown in shown.into_iter().flatten() {
            if let Err(failure) = self.judge_response(shown, &mut notes).await {
                unjudged(&failure, &mut notes);
            }
        }
        ended.conclude(notes);
    }

    async fn judge_request(&self, notes: &mut Record) {
        let mut asked = Asked::default();
        if self.arrival.is_page
            && let Err(failure) = self.consult_site(&mut asked, notes).await
        {
            unjudged(&failure, notes);
        }
        notes.findings.record(self.arrival.faults(&self.case().rules.pace, &asked));
    }

    async fn consult_site(&self, asked: &mut Asked, notes: &mut Record) -> Result<(), Refusal> {
        if self.proxy.open_trials() > MOST_OPEN {
            return Err(Refusal::new(Reason::Overloaded, "too many requests were waiting for site files"));
        }
        let Admission { robots, asked: in_robots } = self.proxy.consult_robots(self.case(), notes).await?;
        // That we could not read robots.txt says nothing of what the tool was told.
        match robots.as_ref().map(|robots| robots.standing()) {
            Some(Standing::Unreachable { .. }) => notes.robots.followed = None,
            _ => *asked = in_robots,
        }
        self.proxy.consult_opt_outs(self.case(), robots.as_ref(), notes).await
    }

    /// A challenge is noted at once, since the tool's next request is judged by it.
    async fn read_response(&self, seen: oneshot::Receiver<(Box<Seen>, Moment)>) -> Option<[Shown; 2]> {
        let (seen, ended_at) = seen.await.ok()?;
        let shown = self.proxy.work(seen.is_heavy(), move || seen.read()).await;
        let mut marks = shown.iter().flat_map(|shown| &shown.marks);
        if let Some(challenge) = marks.find_map(|mark| self.challenge(mark)) {
            self.watch.lock().challenged(&challenge.evidence, ended_at);
        }
        Some(shown)
    }

    async fn judge_response(&self, shown: Shown, notes: &mut Record) -> Result<(), Refusal> {
        let (case, Shown { mut marks, licences, inspected }) = (self.case(), shown);
        for mark in marks.extract_if(.., |mark| matches!(mark, Mark::Challenge(_))) {
            self.challenge(&mark).inspect(|challenge| notes.findings.advise(challenge));
        }
        if !self.arrival.is_page {
            return Ok(());
        }
        notes.inspected = inspected;
        case.weigh(&marks, notes)?;
        let licences = licences.as_deref().map_err(|too_many| *too_many);
        let licensed = self.proxy.read_licences(case, licences, rsl::NamedBy::Response, &mut notes.findings).await?;
        case.weigh(&licensed, notes)
    }

    fn challenge(&self, mark: &Mark) -> Option<Refusal> {
        let (handling, refusal) = mark.objection(self.case().rules, self.policy.purposes)?;
        (refusal.reason == Reason::Challenge && handling != Handling::Ignore).then_some(refusal)
    }
}

/// What befalls a fetch of our own is never held against the tool.
fn unjudged(failure: &Refusal, notes: &mut Record) {
    let reason = if notes.robots.read { Reason::SignalUnavailable } else { Reason::RobotsUnreachable };
    notes.findings.advise(&Refusal::new(reason, format!("the site's files could not be read ({failure})")));
}
