//! A connection's bytes, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite};

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

pub type Stream = Box<dyn Io>;

/// Joining slices of this many bytes in all costs less than `writev`'s way through the kernel's file layer.
const SMALL: usize = 2048;

/// A lone slice goes by `send`, and so do a few small ones.
pub fn write_slices(
    io: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    match slices {
        [lone] => Pin::new(io).poll_write(cx, lone),
        _ if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL => {
            let mut joined = SmallVec::<[u8; SMALL]>::new();
            slices.iter().for_each(|slice| joined.extend_from_slice(slice));
            Pin::new(io).poll_write(cx, &joined)
        }
        _ => Pin::new(io).poll_write_vectored(cx, slices),
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn slices_are_written_in_order_whether_or_not_they_are_joined() {
        for length in [0, SMALL - 4, SMALL - 3] {
            let (body, mut written) = (vec![b'x'; length], Vec::new());
            let slices = [IoSlice::new(b"head"), IoSlice::new(&body)];
            let count = write_slices(&mut written, &mut Context::from_waker(Waker::noop()), &slices);
            assert!(matches!(count, Poll::Ready(Ok(count)) if count == 4 + length));
            assert_eq!(written, [b"head", &body[..]].concat());
        }
    }
}
