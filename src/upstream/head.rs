//! The wait for a response's head, and what it means when none comes.

use std::pin::Pin;
use std::time::Duration;

use http::Response;
use hyper::body::Incoming;
use tokio::time::{Instant, sleep_until};

use super::Errand;
use crate::pacer::Permit;
use crate::policy::pace::Feedback;
use crate::policy::{Reason, Refusal};
use crate::target::Origin;
use crate::text::{causes, span};

pub enum Failure {
    /// A kept connection turned out to be closed, and no response came.
    Stale(Refusal),
    Final(Refusal),
}

/// A scraper that gives up on a slow site has timed out as surely as we would have, and the pace has to hear of it.
pub struct Unanswered {
    pub permit: Option<Permit>,
    pub since: Instant,
    pub heed: bool,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        const SLOW: Duration = Duration::from_secs(1);
        let permit = self.permit.take().filter(|_| self.heed && self.since.elapsed() >= SLOW);
        if let Some((mut permit, runtime)) = permit.zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move { permit.heard(Feedback::TIMED_OUT).await });
        }
    }
}

/// Drives `response` until the deadline, which an upload may move, and tells a timed permit when the
/// request was `written`.
pub async fn await_head<R>(
    mut response: Pin<&mut impl Future<Output = R>>,
    mut written: Pin<&mut impl Future<Output = ()>>,
    permit: &mut Option<Permit>,
    deadline: impl Fn() -> Instant,
) -> Option<R> {
    let mut unsent = permit.as_mut();
    unsent.iter_mut().for_each(|permit| permit.dispatched());
    unsent.take_if(|permit| !permit.is_timed()).into_iter().for_each(Permit::sent);
    let outcome = loop {
        tokio::select! {
            biased;
            () = &mut written, if unsent.is_some() => unsent.take().into_iter().for_each(Permit::sent),
            response = &mut response => break Some(response),
            () = sleep_until(deadline()) => if deadline() <= Instant::now() { break None },
        }
    };
    unsent.into_iter().for_each(Permit::sent);
    outcome
}

impl Failure {
    pub fn of(outcome: Option<hyper::Result<Response<Incoming>>>, reused: bool, errand: &Errand) -> Self {
        let origin = errand.target.origin();
        match outcome {
            None => {
                let evidence = format!("no response from {origin} within {}", span(errand.head_within));
                Refusal::new(Reason::Timeout, evidence).setting("limits.response_head").into()
            }
            Some(Ok(_)) => Refusal::new(Reason::BadResponse, format!("{origin} switched protocols unasked")).into(),
            Some(Err(error)) if error.is_user() => {
                Refusal::new(Reason::BadRequest, format!("the request could not be passed on: {}", causes(&error)))
                    .into()
            }
            Some(Err(error)) if reused && !error.is_parse() => Self::Stale(bad_response(origin, &error)),
            Some(Err(error)) => bad_response(origin, &error).into(),
        }
    }
}

impl From<Refusal> for Failure {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        Self::Final(refusal)
    }
}

pub fn bad_response(origin: &Origin, error: &hyper::Error) -> Refusal {
    Refusal::new(Reason::BadResponse, format!("no valid response from {origin}: {}", causes(error)))
}
