//! The right to send one request.

use std::sync::Arc;

use super::ceiling::Ceiling;
use super::lane::Lane;
use crate::policy::Refusal;
use crate::policy::pace::{Claim, Feedback, Sent};

/// The only way to reach an origin. It counts against the host's concurrency until it is dropped.
pub struct Permit {
    lane: Arc<Lane>,
    pub(super) ceiling: Option<Arc<Ceiling>>,
    claim: Box<Claim>,
    stage: Stage,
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
    pub(super) fn new(lane: Arc<Lane>, claim: &Claim) -> Self {
        Self { lane, ceiling: None, claim: claim.clone().into(), stage: Stage::Connecting }
    }

    /// The last step before the send, with the connection made. False if the request has to queue
    /// again, as when the site has asked for a pause since the permit was given.
    pub async fn confirm(&mut self) -> Result<bool, Refusal> {
        let Self { lane, claim, .. } = &*self;
        let has_turn = lane.with(|_, queue, _| queue.has_turn(claim.ticket));
        let remember = || async { if has_turn { lane.save().await } else { Ok(()) } };
        match &self.ceiling {
            Some(ceiling) => ceiling.sending.pass(remember).await?,
            None => remember().await?,
        }
        let stands = lane.with(|state, queue, now| queue.confirm(state, claim, now));
        if !stands {
            self.stage = Stage::Withdrawn;
        }
        Ok(stands)
    }

    /// From here on the request may reach the site at any moment.
    pub fn dispatched(&mut self) {
        self.stage = Stage::Dispatched;
    }

    /// The head has been written, or never will be: the gap to the next request starts now.
    pub fn sent(&mut self) {
        self.stage = self.lane.change(|state, queue, now| {
            let stage = match self.stage {
                Stage::Counted(_) => return self.stage,
                Stage::Connecting => Stage::Counted(state.knocked(now.steady)),
                Stage::Dispatched => Stage::Counted(state.sent(&self.claim, now)),
                Stage::Withdrawn => Stage::Withdrawn,
            };
            queue.end_turn(self.claim.ticket);
            stage
        });
    }

    /// How the site answered. That binds every client, and the next process.
    pub async fn heard(&mut self, feedback: Feedback) {
        self.sent();
        let Stage::Counted(sent) = self.stage else { return };
        let changed = self.lane.change(|state, queue, now| {
            if feedback.asks_for_pause() {
                // Whoever would now wait too long is refused at once.
                queue.waiters().for_each(|waiter| waiter.notify_one());
            }
            let before = *state;
            state.heard(&self.claim, sent, feedback, now.steady);
            *state != before
        });
        if changed && let Err(failure) = self.lane.save().await {
            tracing::warn!("the pace of {} will not outlive a restart: {}", self.lane.key, failure.evidence);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.sent();
        self.lane.change(|_, queue, _| queue.finished());
    }
}
