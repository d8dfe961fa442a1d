//! A response's body that can be read ahead for a verdict, and then comes out as it went in.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::observe::Tee;
use super::room::Room;
use crate::policy::{Reason, Refusal};
use crate::text::span;
use crate::upstream::Download;

/// For a body that does not give its length.
const FIRST_ROOM: usize = 64 << 10;

/// Bodies that wait for more room keep what they have, so they could wait for each other for ever.
const LONGEST_GROWTH: Duration = Duration::from_secs(5);

/// The connection takes a piece of any size at once, and the last piece makes the record `complete`.
const LARGEST_PIECE: usize = 128 << 10;

pub struct Held {
    front: Bytes,
    /// The trailers or the failure that came after the front.
    last: Option<Box<Result<Frame<Bytes>, Refusal>>>,
    pub download: Download,
    /// For an observed response, which is copied instead.
    pub tee: Option<Box<Tee>>,
}

/// The front of a body while it is being read ahead.
pub struct Holding {
    bytes: Vec<u8>,
    room: Room,
    since: Instant,
    patience: Duration,
}

impl Holding {
    pub fn new(room: Room, patience: Duration) -> Self {
        Self { bytes: Vec::new(), room, since: Instant::now(), patience }
    }

    async fn add(&mut self, data: &[u8], coming: Option<u64>, most: usize) -> Result<(), Refusal> {
        self.make_room(self.bytes.len() + data.len(), coming, most).await?;
        if self.bytes.len() + data.len() > most {
            self.bytes.reserve_exact(data.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    /// Makes room for `needed` bytes, and for what is known or likely to follow, up to `most`.
    async fn make_room(&mut self, needed: usize, coming: Option<u64>, most: usize) -> Result<(), Refusal> {
        if needed.min(most) <= self.room.bytes() {
            return Ok(());
        }
        let expected = coming.map_or(FIRST_ROOM.max(needed * 2), |coming| needed.saturating_add(coming as usize));
        let mut deadline = self.since + self.patience;
        if self.room.bytes() > 0 {
            deadline = deadline.min(Instant::now() + LONGEST_GROWTH);
        }
        timeout_at(deadline, self.room.grow_to(expected.min(most))).await.map_err(|_| {
            let refusal = Refusal::new(Reason::Overloaded, "too many bodies are being held for their verdicts");
            refusal.setting("limits.held").retry_after(LONGEST_GROWTH)
        })?;
        self.bytes.reserve_exact(expected.min(most).saturating_sub(self.bytes.len()));
        Ok(())
    }
}

impl AsRef<[u8]> for Holding {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Held {
    pub fn new(download: Download) -> Self {
        Self { front: Bytes::new(), last: None, download, tee: None }
    }

    /// The start of the body, if `enough` of it is here already. That takes no room, as it would lie here anyway.
    pub fn peek(&mut self, enough: usize) -> Option<&[u8]> {
        match self.download.frame().now_or_never()??.map(Frame::into_data) {
            Ok(Ok(data)) => self.front = data,
            Ok(Err(trailers)) => self.last = Some(Ok(trailers).into()),
            Err(failure) => self.last = Some(Err(failure).into()),
        }
        Some(&*self.front).filter(|front| front.len() >= enough)
    }

    /// Reads ahead until the body ends or `holding` has more than `most` bytes. Says why, if it stopped before either.
    pub async fn read_ahead(&mut self, holding: &mut Holding, most: usize) -> Result<Option<String>, Refusal> {
        if !self.front.is_empty() {
            let peeked = std::mem::take(&mut self.front);
            holding.add(&peeked, self.download.size_hint().exact(), most).await?;
        }
        while self.last.is_none() && !self.download.is_end_stream() && holding.bytes.len() <= most {
            let Ok(frame) = timeout_at(holding.since + holding.patience, self.download.frame()).await else {
                return Ok(Some(format!("the body had not ended after {} (limits.hold)", span(holding.patience))));
            };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => holding.add(&data, self.download.size_hint().exact(), most).await?,
                Some(Ok(Err(trailers))) => self.last = Some(Ok(trailers).into()),
                Some(Err(failure)) => self.last = Some(Err(failure).into()),
                None => {}
            }
        }
        Ok(self.last.as_ref().and_then(|last| Some(Result::as_ref(last).err()?.evidence.clone())))
    }

    /// Puts what was read ahead back in front. Its room is free again once the scraper has it.
    pub fn put_back(&mut self, holding: Holding) -> Bytes {
        self.front = Bytes::from_owner(holding);
        self.front.clone()
    }

    /// All that is held once the body has ended or more than `most` bytes have come, counting those held before.
    pub async fn hold_more(&mut self, mut holding: Holding, most: usize) -> Result<Bytes, Refusal> {
        if self.last.is_some() || self.download.is_end_stream() || self.front.len() > most {
            return Ok(self.front.clone());
        }
        holding.bytes = std::mem::take(&mut self.front).into();
        holding.make_room(holding.bytes.len(), self.download.size_hint().exact(), most).await?;
        self.read_ahead(&mut holding, most).await?;
        Ok(self.put_back(holding))
    }

    pub fn front(&self) -> Bytes {
        self.front.clone()
    }

    pub fn held(&self) -> usize {
        self.front.len()
    }
}

impl Body for Held {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        if !self.front.is_empty() {
            let piece = match self.front.len() {
                ..=LARGEST_PIECE => std::mem::take(&mut self.front),
                _ => self.front.split_to(LARGEST_PIECE),
            };
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        if let Some(last) = self.last.take() {
            return Poll::Ready(Some(*last));
        }
        let Self { download, tee, .. } = &mut *self;
        let frame = ready!(Pin::new(&mut *download).poll_frame(cx)).transpose()?;
        if let Some(tee) = tee {
            tee.copy(frame.as_ref().and_then(Frame::data_ref).map_or(&[], |data| data), download.is_end_stream());
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.front.is_empty() && self.last.is_none() && self.download.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.download.size_hint().exact().filter(|_| self.last.is_none());
        rest.map(|rest| SizeHint::with_exact(rest + self.front.len() as u64)).unwrap_or_default()
    }
}
