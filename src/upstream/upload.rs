//! A request's body on its way to the origin.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::policy::{Reason, Refusal};
use crate::text::{causes, span};

/// A clone is a handle on the same body: one can be given to hyper, and another kept to see how far it has come.
#[derive(Clone, Default)]
pub struct Upload(Option<Arc<Mutex<State>>>);

struct State {
    /// What has been read ahead.
    front: Vec<u8>,
    rest: Option<Incoming>,
    moved: Option<Instant>,
    /// Whether the scraper had nothing more when it was last asked.
    starved: bool,
    /// With the length past which it takes no more.
    tap: Option<(Tap, usize)>,
}

/// A copy of what has been sent.
pub type Tap = Arc<Mutex<Vec<u8>>>;

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self((!body.is_end_stream()).then(|| {
            Arc::new(Mutex::new(State { front: Vec::new(), rest: Some(body), moved: None, starved: false, tap: None }))
        }))
    }

    pub fn whole(body: Bytes) -> Self {
        Self(Some(Arc::new(Mutex::new(State {
            front: body.into(),
            rest: None,
            moved: None,
            starved: false,
            tap: None,
        }))))
    }

    /// Reads ahead until the body ends or there are more than `most` bytes, and returns a copy of those.
    pub async fn read_ahead(&self, most: usize, silence: Duration) -> Result<Vec<u8>, Refusal> {
        let Some(state) = &self.0 else { return Ok(Vec::new()) };
        while state.lock().front.len() <= most {
            let next = timeout(silence, poll_fn(|cx| state.lock().poll_rest(cx))).await;
            let Some(data) = next.map_err(|_| silent_for(silence))? else { break };
            state.lock().front.extend_from_slice(&data.map_err(|error| broken(causes(&error)))?);
        }
        Ok(state.lock().front.clone())
    }

    /// Copies the body as it leaves, until there are more than `most` bytes. An empty one has nothing to copy.
    pub fn tap(&self, most: usize) -> Option<Tap> {
        Some(self.0.as_ref()?.lock().tap.insert((Tap::default(), most)).0.clone())
    }

    /// When a piece of it was last sent. The wait for a response is counted from there.
    pub(super) fn last_moved(&self) -> Option<Instant> {
        self.0.as_ref()?.lock().moved
    }

    /// Whether it is the scraper that is being waited for, and not the origin.
    pub(super) fn is_starved(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.lock().starved)
    }
}

pub(super) fn silent_for(time: Duration) -> Refusal {
    broken(format!("silent for {}", span(time)))
}

fn broken(cause: String) -> Refusal {
    Refusal::new(Reason::BadRequest, format!("the request's body broke off: {cause}"))
}

impl State {
    /// Trailers end the body unsent, since they would be a way round the rules for headers.
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Bytes>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let polled = Pin::new(rest).poll_frame(cx);
        self.starved = polled.is_pending();
        let data = ready!(polled).and_then(|frame| frame.map(|frame| frame.into_data().ok()).transpose());
        if data.is_none() {
            self.rest = None;
        }
        Poll::Ready(data)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(mut state) = self.0.as_ref().map(|state| state.lock()) else { return Poll::Ready(None) };
        let data = match std::mem::take(&mut state.front) {
            front if front.is_empty() => ready!(state.poll_rest(cx)),
            front => Some(Ok(front.into())),
        };
        state.moved = Some(Instant::now());
        if let (Some((tap, most)), Some(Ok(data))) = (&state.tap, &data)
            && tap.lock().len() <= *most
        {
            tap.lock().extend_from_slice(data);
        }
        Poll::Ready(data.map(|data| data.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.0.as_ref().map(|state| state.lock()).map_or(Some(0), |state| {
            Some(state.front.len() as u64 + state.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact())?)
        });
        left.map(SizeHint::with_exact).unwrap_or_default()
    }
}
