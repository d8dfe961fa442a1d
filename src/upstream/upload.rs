//! A request's body on its way to the origin.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Upload(Option<(Incoming, Progress)>);

/// When an upload last moved. The wait for a response is counted from there.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Instant>>);

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self((!body.is_end_stream()).then(|| (body, Progress(Arc::new(Mutex::new(Instant::now()))))))
    }

    pub(super) fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|(_, progress)| progress.clone())
    }
}

impl Progress {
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
        let Some((body, progress)) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        *progress.0.lock() = Instant::now();
        // Trailers would be a way round the rules for headers.
        Poll::Ready(frame.filter(|frame| !frame.as_ref().is_ok_and(Frame::is_trailers)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
