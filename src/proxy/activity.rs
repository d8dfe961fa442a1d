//! Tells a client's connection that is waiting for us from one that we are waiting for.
//!
//! This one watch ends them all: the idle connection, the head that never finishes, the stalled
//! handshake, and the client that stops reading while it holds one of a host's slots. An HTTP/2
//! connection can be lively while one response lies unread, so each of its streams is watched too.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use http_body::{Body, Frame, SizeHint};

use crate::audit::Outbox;

tokio::task_local! {
    /// That of the HTTP/2 stream which this task serves.
    static STREAM: Arc<Motion>;
}

/// Of a connection, or of one stream.
#[derive(Default)]
pub struct Motion {
    /// Exchanges that are waiting for the proxy or an origin.
    busy: AtomicUsize,
    moved: AtomicBool,
}

#[derive(Default)]
pub struct Activity {
    pub motion: Motion,
    /// Responses that have been asked for and not yet written in full.
    unanswered: AtomicUsize,
    /// Whether there has been a request since all that was written was flushed.
    unsettled: AtomicBool,
    /// Whether the client speaks HTTP/1.0, in which a body may end with the connection and have no other mark.
    pub is_http10: AtomicBool,
    /// Whether hyper has bytes that it has asked to write and not yet flushed.
    pub is_writing: AtomicBool,
    /// Whether the next write is the first of a response, and may let other connections go first.
    pub makes_way: AtomicBool,
    pub outbox: Arc<Outbox>,
}

impl Motion {
    /// Ends once it has stood still for `limit` through the client's fault.
    pub async fn stalled(&self, limit: Duration) {
        const LOOKS: u32 = 4;
        let mut still = 0;
        while still < LOOKS {
            tokio::time::sleep(limit / LOOKS).await;
            still = if self.moved.swap(false, Relaxed) || self.busy.load(Relaxed) > 0 { 0 } else { still + 1 };
        }
    }

    pub fn moved(&self) {
        self.moved.store(true, Relaxed);
    }
}

impl Activity {
    pub fn flushed(&self) {
        self.is_writing.store(false, Relaxed);
        if self.unanswered.load(Relaxed) == 0 {
            self.unsettled.store(false, Relaxed);
        }
    }

    /// Whether every request has had all of its response.
    pub fn is_settled(&self) -> bool {
        !self.unsettled.load(Relaxed)
    }
}

/// Runs HTTP/2's streams. One that stands still for this long is dropped, which resets it.
#[derive(Clone)]
pub struct Streams(pub Duration);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        // As its exchange does, it starts out busy.
        let (motion, limit) = (Arc::new(Motion { busy: 1.into(), ..Motion::default() }), self.0);
        tokio::spawn(async move {
            tokio::select! { biased; () = STREAM.scope(motion.clone(), stream) => {}, () = motion.stalled(limit) => {} }
        });
    }
}

/// One exchange, from its request until its response is dropped. It starts out busy.
pub struct Ongoing {
    answer: Arc<Answer>,
    busy: bool,
}

/// Lasts until the last piece of a response is written, which is later than its body's end if HTTP/2's window is shut.
struct Answer {
    activity: Arc<Activity>,
    stream: OnceLock<Arc<Motion>>,
    unwritten: AtomicUsize,
    written: AtomicWaker,
}

impl Ongoing {
    pub fn begin(activity: &Arc<Activity>) -> Self {
        activity.motion.busy.fetch_add(1, Relaxed);
        activity.unanswered.fetch_add(1, Relaxed);
        activity.unsettled.store(true, Relaxed);
        let (stream, unwritten, written) = Default::default();
        let answer = Answer { activity: activity.clone(), stream, unwritten, written };
        Self { answer: answer.into(), busy: true }
    }

    /// `is_recorded` says whether all of the body has come, and the log has been told so.
    pub fn watch<B>(mut self, body: B, is_recorded: fn(&B) -> bool) -> Watched<B> {
        STREAM.try_with(|stream| self.answer.stream.set(stream.clone())).ok();
        self.set_busy(false);
        Watched { body, is_recorded, ongoing: self }
    }

    fn set_busy(&mut self, busy: bool) {
        let was_busy = std::mem::replace(&mut self.busy, busy);
        for motion in std::iter::once(&self.answer.activity.motion).chain(self.answer.stream.get().map(Arc::as_ref)) {
            match (was_busy, busy) {
                (false, true) => drop(motion.busy.fetch_add(1, Relaxed)),
                (true, false) => drop(motion.busy.fetch_sub(1, Relaxed)),
                _ => {}
            }
            motion.moved();
        }
    }
}

impl Drop for Ongoing {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.activity.unanswered.fetch_sub(1, Relaxed);
    }
}

/// Counts as unwritten until the connection drops it.
pub struct Piece(Bytes, Arc<Answer>);

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
        // A slow reader can take longer than the limit over one piece.
        self.1.stream.get().inspect(|stream| stream.moved());
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.1.unwritten.fetch_sub(1, Relaxed);
        self.1.written.wake();
    }
}

/// A response body that is busy while it has nothing to give. One that fails has to fail again when it is asked again.
pub struct Watched<B> {
    body: B,
    is_recorded: fn(&B) -> bool,
    ongoing: Ongoing,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Piece;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Piece>, B::Error>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        self.ongoing.set_busy(poll.is_pending());
        let answer = &self.ongoing.answer;
        // A failure would overtake what came before it.
        if let Poll::Ready(Some(Err(_))) = poll {
            answer.written.register(cx.waker());
            if answer.unwritten.load(Relaxed) > 0 {
                return Poll::Pending;
            }
        }
        let stream = answer.stream.get();
        // The record now says `complete`, so the end waits for its reader like one that is in a socket's buffer.
        if let Some(stream) = stream.filter(|_| (self.is_recorded)(&self.body)) {
            stream.busy.fetch_add(1, Relaxed);
        }
        let piece = |data: Bytes| {
            answer.unwritten.fetch_add(1, Relaxed);
            // Any piece may turn out to wait with that end, and must not keep a held page's room meanwhile.
            Piece(if stream.is_some() { Bytes::copy_from_slice(&data) } else { data }, answer.clone())
        };
        poll.map_ok(|frame| frame.map_data(piece))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::{BodyExt, Full, StreamBody};
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    #[test]
    fn a_failure_waits_for_what_came_before_it_to_be_written() {
        let frames = stream::iter([Ok(Frame::data(Bytes::from("hi"))), Err(()), Err(())]);
        let mut body = Ongoing::begin(&Arc::default()).watch(StreamBody::new(frames), Body::is_end_stream);
        let piece = body.frame().now_or_never();
        assert!(body.frame().now_or_never().is_none());
        drop(piece);
        assert!(matches!(body.frame().now_or_never(), Some(Some(Err(())))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_stalls_only_while_the_client_is_the_one_to_move() {
        let (activity, limit) = (Arc::new(Activity::default()), Duration::from_secs(60));
        let waiting_for_the_pace = Ongoing::begin(&activity);
        assert!(timeout(limit * 10, activity.motion.stalled(limit)).await.is_err());

        let (_unread, since) = (waiting_for_the_pace.watch((), |()| false), Instant::now());
        activity.motion.stalled(limit).await;
        assert_eq!(since.elapsed().as_secs(), 75);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_dropped_once_its_own_response_lies_unread() {
        let (ongoing, limit, since) = (Ongoing::begin(&Arc::default()), Duration::from_secs(60), Instant::now());
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        hyper::rt::Executor::execute(&Streams(limit), async move {
            let _alive = alive;
            sleep(limit * 10).await;
            let frames = stream::repeat_with(|| Ok::<_, ()>(Frame::data(Bytes::from("0123456789"))));
            let mut body = ongoing.watch(StreamBody::new(frames), Body::is_end_stream);
            let mut piece = body.frame().await.unwrap().unwrap().into_data().ok().unwrap();
            for _ in 0..8 {
                sleep(limit / 2).await;
                piece.advance(1);
            }
            std::future::pending::<()>().await;
        });
        dropped.await.unwrap_err();
        assert_eq!(since.elapsed().as_secs(), 14 * 60 + 60);
    }

    #[tokio::test(start_paused = true)]
    async fn the_end_of_a_stream_waits_for_its_reader_and_keeps_nothing_else() {
        let (ongoing, limit) = (Ongoing::begin(&Arc::default()), Duration::from_secs(60));
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        let page: Arc<[u8]> = Arc::new(*b"page");
        let body = Full::new(Bytes::from_owner(page.clone()));
        hyper::rt::Executor::execute(&Streams(limit), async move {
            let mut body = ongoing.watch(body, Body::is_end_stream);
            let _unread = (alive, body.frame().await);
            std::future::pending::<()>().await;
        });
        assert!(timeout(limit * 10, dropped).await.is_err());
        assert_eq!(Arc::strong_count(&page), 1);
    }
}
