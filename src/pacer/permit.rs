//! The right to send one request.

use std::sync::Arc;

use super::ceiling::{Ceiling, Standby};
use super::lane::Lane;
use crate::policy::Refusal;
use crate::policy::pace::{Claim, Feedback, Sent};
use crate::store::fleet::Link;

/// The only way to reach an origin. It counts against the host's concurrency until it is dropped.
pub struct Permit {
    lane: Arc<Lane>,
    pub(super) ceiling: Option<Arc<Ceiling>>,
    claim: Arc<Claim>,
    stage: Stage,
    /// In a fleet: the session that it was given in, its interest in the domain's lane, and then its permit there.
    link: Option<Arc<Link>>,
    pub(super) standby: Option<Box<Standby>>,
    in_domain: Option<Box<Permit>>,
}

#[derive(Clone, Copy)]
enum Stage {
    Connecting,
    /// The request may reach the site at any moment.
    Dispatched,
    /// The pace knows of the request, or of the attempt to connect.
    Counted(Sent),
    Withdrawn,
}

impl Permit {
    pub(super) fn new(lane: Arc<Lane>, claim: &Claim, link: Option<Arc<Link>>) -> Self {
        let (claim, stage) = (claim.clone().into(), Stage::Connecting);
        Self { lane, ceiling: None, claim, stage, link, standby: None, in_domain: None }
    }

    /// The last step before the send, with the connection made. False if the request has to queue
    /// again, as when the site has asked for a pause since the permit was given.
    pub async fn confirm(&mut self) -> Result<bool, Refusal> {
        let Self { lane, claim, .. } = &*self;
        let has_turn = lane.has_turn(claim.ticket);
        let remember = || async { if has_turn { lane.save().await } else { Ok(()) } };
        match &self.ceiling {
            Some(ceiling) => ceiling.sending.pass(remember).await?,
            None => remember().await?,
        }
        if let Some(standby) = self.standby.take() {
            self.in_domain = Some(Box::pin(standby.pass()).await?.into());
        }
        self.link.iter().try_for_each(|link| link.check())?;
        let stands = self.lane.with(|pace, now| pace.queue.confirm(&pace.state, &self.claim, now));
        if !stands {
            self.stage = Stage::Withdrawn;
        }
        Ok(stands)
    }

    /// From here on the request may reach the site at any moment.
    pub fn dispatched(&mut self) {
        self.stage = Stage::Dispatched;
        self.in_domain.iter_mut().for_each(|permit| permit.dispatched());
    }

    /// Whether a gap runs from the moment at which this request is written. If so, nothing may put that moment off.
    pub fn is_timed(&self) -> bool {
        self.claim.settings.domain_gap.is_some() || self.lane.has_turn(self.claim.ticket)
    }

    /// The head has been written, or never will be, or its moment does not matter. Any gap starts now.
    pub fn sent(&mut self) {
        if matches!(self.stage, Stage::Counted(_)) {
            return;
        }
        self.in_domain.iter_mut().for_each(|permit| permit.sent());
        let claim = &self.claim;
        self.stage = self.lane.change(|pace, now| {
            let stage = match self.stage {
                Stage::Connecting => {
                    Stage::Counted(pace.record(claim, false, move |state, _| state.knocked(now.steady)))
                }
                Stage::Dispatched => {
                    Stage::Counted(pace.record(claim, false, move |state, claim| state.sent(claim, now)))
                }
                stage => stage,
            };
            if let Some(share) = pace.share.as_mut().filter(|_| pace.queue.has_turn(claim.ticket)) {
                share.sent(claim.settings.interval.least, now.steady);
            }
            pace.queue.end_turn(claim.ticket);
            stage
        });
    }

    /// How the site answered. That binds every client, and the next process.
    pub async fn heard(&mut self, feedback: Feedback) {
        self.sent();
        let Stage::Counted(sent) = self.stage else { return };
        let changed = self.lane.change(|pace, now| {
            if feedback.asks_for_pause() {
                // Whoever would now wait too long is refused at once.
                pace.wake_all();
            }
            let before = pace.state;
            pace.record(&self.claim, feedback.asks_for_pause(), move |state, claim| {
                state.heard(claim, sent, feedback, now.steady);
            });
            pace.state != before
        });
        if changed && let Err(failure) = self.lane.save().await {
            tracing::warn!("the pace of {} will not outlive a restart: {}", self.lane.key, failure.evidence);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let desk = self.lane.desk.clone();
        let _together = desk.as_ref().map(|desk| desk.together());
        self.sent();
        (self.standby, self.in_domain) = (None, None);
        self.lane.change_untimed(|pace| pace.queue.finished());
    }
}
