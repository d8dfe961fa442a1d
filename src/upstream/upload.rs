//! A request's body on its way to the origin.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::policy::{Reason, Refusal};
use crate::text::{causes, span};

#[derive(Default)]
pub struct Upload {
    /// What has been read ahead.
    front: Bytes,
    rest: Option<Incoming>,
    /// Absent for an empty body.
    progress: Option<Progress>,
}

/// When an upload last moved. The wait for a response is counted from there.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Instant>>);

impl Upload {
    pub fn new(body: Incoming) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        Self { front: Bytes::new(), progress: rest.is_some().then(Progress::new), rest }
    }

    pub fn whole(body: Bytes) -> Self {
        Self { front: body, rest: None, progress: Some(Progress::new()) }
    }

    /// Reads ahead until the body ends or there are more than `most` bytes, and returns those.
    pub async fn read_ahead(&mut self, most: usize, silence: Duration) -> Result<Bytes, Refusal> {
        let mut front = Vec::from(std::mem::take(&mut self.front));
        while let Some(rest) = self.rest.as_mut().filter(|_| front.len() <= most) {
            let broken = |cause| Refusal::new(Reason::BadRequest, format!("the request's body broke off: {cause}"));
            match timeout(silence, rest.frame()).await.map_err(|_| broken(format!("silent for {}", span(silence))))? {
                Some(frame) => {
                    front.extend(frame.map_err(|error| broken(causes(&error)))?.into_data().unwrap_or_default())
                }
                None => self.rest = None,
            }
        }
        self.front = front.into();
        Ok(self.front.clone())
    }

    pub(super) fn progress(&self) -> Option<Progress> {
        self.progress.clone()
    }
}

impl Progress {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn last_moved(&self) -> Instant {
        *self.0.lock()
    }

    /// hyper drops a body once it has sent it.
    pub fn is_finished(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = match (std::mem::take(&mut self.front), &mut self.rest) {
            (front, _) if !front.is_empty() => Some(Ok(Frame::data(front))),
            (_, Some(rest)) => ready!(Pin::new(rest).poll_frame(cx)),
            (_, None) => None,
        };
        self.progress.iter().for_each(|progress| *progress.0.lock() = Instant::now());
        // Trailers would be a way round the rules for headers.
        Poll::Ready(frame.filter(|frame| !frame.as_ref().is_ok_and(Frame::is_trailers)))
    }

    fn is_end_stream(&self) -> bool {
        self.front.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map(|rest| SizeHint::with_exact(rest + self.front.len() as u64)).unwrap_or_default()
    }
}
