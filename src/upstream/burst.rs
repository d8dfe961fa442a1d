//! A read buffer that exists only while data is pouring in.
//!
//! rustls asks for a few kilobytes at a time, which would be a system call each. A buffer that stayed would be
//! most of the memory of thousands of idle connections.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::write_slices;

const SIZE: usize = 64 << 10;

pub struct Burst<T> {
    io: T,
    buffer: Vec<u8>,
    /// How much of it has been handed on.
    taken: usize,
}

impl<T> Burst<T> {
    pub fn new(io: T) -> Self {
        Self { io, buffer: Vec::new(), taken: 0 }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Burst<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { io, buffer, taken } = self.get_mut();
        if buffer.capacity() == 0 {
            ready!(Pin::new(io).poll_read(cx, buf))?;
            if buf.remaining() == 0 {
                buffer.reserve_exact(SIZE);
            }
            return Poll::Ready(Ok(()));
        }
        if *taken == buffer.len() {
            buffer.clear();
            *taken = 0;
            let filled = pin!(io.read_buf(buffer)).poll(cx)?;
            if filled.is_pending() {
                *buffer = Vec::new();
                return Poll::Pending;
            }
        }
        let count = buf.remaining().min(buffer.len() - *taken);
        buf.put_slice(&buffer[*taken..][..count]);
        *taken += count;
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Burst<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        write_slices(&mut self.io, cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn bursts_come_through_whole_and_leave_no_buffer_behind() {
        let (mut origin, ours) = tokio::io::duplex(4 * SIZE);
        let (mut ours, mut piece) = (Burst::new(ours), [0; 4096]);
        for length in [1, 4096, 4097, 3 * SIZE + 5, 7] {
            let (sent, mut received) = ((0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>(), Vec::new());
            origin.write_all(&sent).await.unwrap();
            while let Some(count) = ours.read(&mut piece).now_or_never() {
                received.extend_from_slice(&piece[..count.unwrap()]);
            }
            assert_eq!((received, ours.buffer.capacity()), (sent, 0));
        }
    }
}
