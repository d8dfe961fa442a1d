//! A response's body on its way to the scraper.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::held::Held;
use super::receipt::Receipted;
use super::splice::Socket;
use crate::audit::{Outbox, Query};
use crate::policy::{Refusal, headers};

/// hyper drops what it has buffered when a body fails. This gives it time to send that first.
const LAST_WORDS: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Relay {
    state: State,
    socket: Option<Box<Socket>>,
    outbox: Option<Arc<Outbox>>,
}

#[derive(Default)]
enum State {
    Whole(Bytes),
    /// The record is written when this state is left or dropped.
    Streaming(Box<(Held, Query)>),
    /// A body that was cut is never ended cleanly: the scraper has to be able to tell.
    Failing(Refusal, Pin<Box<Sleep>>),
    Receipted(Box<Receipted<Relay>>),
    #[default]
    Ended,
}

impl Relay {
    fn new(state: State) -> Self {
        Self { state, socket: None, outbox: None }
    }

    pub fn whole(body: Bytes) -> Self {
        Self::new(if body.is_empty() { State::Ended } else { State::Whole(body) })
    }

    pub fn streamed(download: Held, mut query: Query) -> Self {
        (query.bytes, query.complete) = (0, download.is_end_stream());
        Self::new(if query.complete { State::Ended } else { State::Streaming(Box::new((download, query))) })
    }

    /// No body, but a WebSocket after the head.
    pub fn switching(socket: Socket) -> Self {
        Self { socket: Some(socket.into()), ..Self::default() }
    }

    pub fn take_socket(&mut self) -> Option<Box<Socket>> {
        self.socket.take()
    }

    /// The record of a whole body is left in `outbox`, which the connection empties before it writes.
    pub fn record_by(&mut self, outbox: Option<Arc<Outbox>>) {
        self.outbox = outbox;
    }

    /// Runs `receipt` just before the last byte goes.
    pub fn receipted(self, receipt: BoxFuture<'static, ()>) -> Self {
        Self::new(State::Receipted(Receipted::new(self, receipt).into()))
    }

    /// Whether the record is closed and says that the body was complete. A receipt's last byte may be still to go.
    pub fn is_recorded(&self) -> bool {
        match &self.state {
            State::Receipted(receipted) => receipted.body.is_recorded(),
            state => matches!(state, State::Ended),
        }
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let (download, query) = match &mut self.state {
            State::Streaming(streaming) => &mut **streaming,
            State::Receipted(body) => return Pin::new(&mut **body).poll_frame(cx),
            State::Ended => return Poll::Ready(None),
            State::Whole(body) => {
                let frame = Frame::data(std::mem::take(body));
                self.state = State::Ended;
                return Poll::Ready(Some(Ok(frame)));
            }
            State::Failing(failure, delay) => {
                ready!(delay.as_mut().poll(cx));
                return Poll::Ready(Some(Err(failure.clone())));
            }
        };
        let mut frame = match ready!(Pin::new(&mut *download).poll_frame(cx)).transpose() {
            Ok(frame) => frame,
            Err(failure) => {
                query.cut_short(&failure);
                self.state = State::Failing(failure, Box::pin(sleep(LAST_WORDS)));
                return self.poll_frame(cx);
            }
        };
        query.bytes += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            headers::remove_forgeable(trailers);
        }
        if download.is_end_stream() {
            query.complete = true;
            if let (State::Streaming(ended), Some(outbox)) = (std::mem::take(&mut self.state), self.outbox.take()) {
                ended.1.end_in(outbox);
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match &self.state {
            State::Receipted(body) => body.is_end_stream(),
            state => matches!(state, State::Ended),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.state {
            State::Whole(body) => SizeHint::with_exact(body.len() as u64),
            State::Streaming(streaming) => streaming.0.size_hint(),
            State::Receipted(body) => body.size_hint(),
            State::Failing(..) => SizeHint::default(),
            State::Ended => SizeHint::with_exact(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future};
    use http_body_util::BodyExt;

    use super::*;

    #[test]
    fn a_body_is_recorded_while_its_last_byte_waits_for_the_receipt() {
        let mut relay = Relay::whole("page".into()).receipted(future::pending().boxed());
        assert!(!relay.is_recorded());
        assert!(relay.frame().now_or_never().is_some());
        assert!(relay.is_recorded() && !relay.is_end_stream());
    }
}
