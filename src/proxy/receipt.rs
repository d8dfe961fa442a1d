//! A body whose last byte waits until its delivery is on disk. So a scraper that has the whole is never ahead of
//! the record, and one that leaves half-way may ask again.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame, SizeHint};

pub struct Receipted<B> {
    pub body: B,
    /// Absent once it has run.
    receipt: Option<BoxFuture<'static, ()>>,
    ended: bool,
    last: Option<Frame<Bytes>>,
}

impl<B> Receipted<B> {
    pub fn new(body: B, receipt: BoxFuture<'static, ()>) -> Self {
        Self { body, receipt: Some(receipt), ended: false, last: None }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Receipted<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            self.ended = frame.is_none() || self.body.is_end_stream();
            match frame.map(Frame::into_data) {
                Some(Ok(mut data)) if !self.ended || data.len() > 1 => {
                    self.last = self.ended.then(|| Frame::data(data.split_off(data.len() - 1)));
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                last => (self.ended, self.last) = (true, last.map(|last| last.map_or_else(|it| it, Frame::data))),
            }
        }
        if let Some(receipt) = &mut self.receipt {
            ready!(receipt.as_mut().poll(cx));
            self.receipt = None;
        }
        Poll::Ready(self.last.take().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.receipt.is_none() && self.last.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.last.as_ref().and_then(Frame::data_ref) {
            Some(last) => SizeHint::with_exact(last.len() as u64),
            None => self.body.size_hint(),
        }
    }
}
