//! A response's body on its way from the origin.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};

use super::link::Link;
use super::pool::Pool;
use super::upload::Upload;
use crate::pacer::Permit;
use crate::policy::{Reason, Refusal};
use crate::text::{causes, span};

/// Read only as fast as it is polled. Dropping it early stops the download.
pub struct Download {
    /// Absent once the body has ended.
    arriving: Option<(Incoming, Lease)>,
    /// A body that the proxy has put together in the origin's place.
    made: Bytes,
    /// Outlasts the body, so that the next request does not leave before this one's verdict.
    permit: Option<Permit>,
    silence: Duration,
    /// Runs only while we are waiting for the origin, never while the scraper keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

/// What a request holds until its response has ended.
pub(super) struct Lease {
    pub link: Box<Link>,
    pub pool: Arc<Pool>,
    pub upload: Upload,
}

impl Download {
    pub(super) fn new(body: Incoming, lease: Lease, permit: Option<Permit>, silence: Duration) -> Self {
        let is_empty = body.is_end_stream();
        let mut download = Self { arriving: Some((body, lease)), made: Bytes::new(), permit, silence, timer: None };
        if is_empty {
            download.end();
        }
        download
    }

    pub fn made(made: Bytes) -> Self {
        Self { arriving: None, made, permit: None, silence: Duration::ZERO, timer: None }
    }

    /// Stops counting against the host's concurrency, for a verdict that itself waits for a request to the host.
    pub fn make_way(&mut self) {
        self.permit = None;
    }

    fn end(&mut self) {
        let Some((_, lease)) = self.arriving.take() else { return };
        if !lease.link.is_shared() && lease.upload.is_end_stream() {
            lease.pool.put(lease.link);
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let this = self.get_mut();
        let Some((body, Lease { link, .. })) = &mut this.arriving else {
            let made = std::mem::take(&mut this.made);
            return Poll::Ready((!made.is_empty()).then(|| Ok(Frame::data(made))));
        };
        let origin = &link.origin;
        let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) else {
            ready!(this.timer.get_or_insert_with(|| Box::pin(sleep(this.silence))).as_mut().poll(cx));
            let evidence = format!("{origin} fell silent for {} in the middle of the body", span(this.silence));
            return Poll::Ready(Some(Err(Refusal::new(Reason::Timeout, evidence).setting("limits.silence"))));
        };
        this.timer = None;
        let frame = frame.transpose().map_err(|error| {
            Refusal::new(Reason::BadResponse, format!("the body from {origin} was truncated: {}", causes(&error)))
        })?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream() {
            this.end();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.arriving.is_none() && self.made.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        self.arriving.as_ref().map_or(SizeHint::with_exact(self.made.len() as u64), |(body, _)| body.size_hint())
    }
}
