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
use crate::target::Origin;
use crate::text::{causes, span};

/// Read only as fast as it is polled. Dropping it early stops the download.
pub struct Download {
    body: Incoming,
    /// Absent once the body has ended.
    lease: Option<Lease>,
    /// Outlasts the body, so that the next request does not leave before this one's verdict.
    permit: Option<Permit>,
    silence: Duration,
    /// Runs only while we are waiting for the origin, never while the scraper keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

/// What a request holds until its response has ended.
pub(super) struct Lease {
    pub origin: Origin,
    pub link: Link,
    pub pool: Arc<Pool>,
    pub upload: Upload,
}

impl Download {
    pub(super) fn new(body: Incoming, lease: Lease, permit: Option<Permit>, silence: Duration) -> Self {
        let mut download = Self { body, lease: Some(lease), permit, silence, timer: None };
        if download.body.is_end_stream() {
            download.end();
        }
        download
    }

    /// Stops counting against the host's concurrency, for a verdict that itself waits for a request to the host.
    pub fn make_way(&mut self) {
        self.permit = None;
    }

    fn end(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        if !lease.link.is_shared() && lease.upload.is_end_stream() {
            lease.pool.put(&lease.origin, lease.link);
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let this = self.get_mut();
        let Some(Lease { origin, .. }) = &this.lease else {
            return Poll::Ready(None);
        };
        let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) else {
            ready!(this.timer.get_or_insert_with(|| Box::pin(sleep(this.silence))).as_mut().poll(cx));
            let evidence = format!("{origin} fell silent for {} in the middle of the body", span(this.silence));
            return Poll::Ready(Some(Err(Refusal::new(Reason::Timeout, evidence).setting("limits.silence"))));
        };
        this.timer = None;
        let frame = frame.transpose().map_err(|error| {
            Refusal::new(Reason::BadResponse, format!("the body from {origin} was truncated: {}", causes(&error)))
        })?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || this.body.is_end_stream() {
            this.end();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.lease.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
