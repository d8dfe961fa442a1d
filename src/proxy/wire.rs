//! A client's byte stream, as hyper is given it.

use std::any::Any;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::activity::Activity;
use crate::upstream::write_slices;

pub struct Wire<T> {
    pub io: T,
    /// Bytes that were read ahead, and are read again first.
    pub ahead: Bytes,
    activity: Arc<Activity>,
    /// hyper answers an HTTP/1 request that it cannot parse by itself, with no reason and no id. That
    /// is all it ever writes unasked, so such writes can be dropped in favour of a refusal of ours.
    drop_unasked: bool,
    pub dropped_any: bool,
    /// Whether the connection will be reset when it is closed.
    resets: bool,
}

impl<T> Wire<T> {
    pub fn new(io: T, ahead: Bytes, activity: &Arc<Activity>) -> Self {
        Self { io, ahead, activity: activity.clone(), drop_unasked: false, dropped_any: false, resets: false }
    }

    pub fn for_http1(self) -> Self {
        Self { drop_unasked: true, ..self }
    }

    fn write_record(&self) {
        drop(self.activity.outbox.lock().take());
    }
}

impl<T: Any> Wire<T> {
    /// An HTTP/1.0 client would take a body that was cut for a whole one, unless its connection is reset. So that is
    /// how the connection ends, even with the process, until this is turned off. TLS has a farewell of its own.
    pub fn reset_on_close(&mut self, resets: bool) {
        if std::mem::replace(&mut self.resets, resets) != resets
            && let Some(stream) = (&self.io as &dyn Any).downcast_ref::<TcpStream>()
        {
            #[expect(deprecated, reason = "only a time above zero would block")]
            stream.set_linger(resets.then_some(Duration::ZERO)).ok();
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Wire<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        let count = self.ahead.len().min(buf.remaining());
        buf.put_slice(&self.ahead[..count]);
        self.ahead.advance(count);
        if self.ahead.is_empty() {
            self.ahead = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin + Any> AsyncWrite for Wire<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.drop_unasked && self.activity.is_settled() {
            self.dropped_any = true;
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        self.activity.is_writing.store(true, Relaxed);
        // The other connections that are ready go first. Then their records share one write to the log, and their
        // responses follow each other so closely that a scraper is woken once for them all.
        if self.activity.makes_way.swap(false, Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.write_record();
        if self.activity.is_http10.load(Relaxed) {
            self.reset_on_close(true);
        }
        let written = ready!(write_slices(&mut self.io, cx, bufs));
        self.activity.motion.moved();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_record();
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        self.activity.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
