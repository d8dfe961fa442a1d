//! The cap on the scrapers' connections. One that is over it is told so, instead of being left to time out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, header};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::{Answer, Connection, close};
use super::respond;
use crate::disk;
use crate::policy::{Limits, Reason, Refusal, request};

/// How many connections are being turned away at one time. Further ones wait in the kernel.
const MOST_TURNED_AWAY: usize = 64;
/// How long one of them has to say what it wants.
const PATIENCE: Duration = Duration::from_secs(5);
/// For the log, the store, the admin port and idle connections to origins.
const MOST_FILES_SET_ASIDE: u64 = 3072;

pub struct Capacity {
    open: Arc<AtomicUsize>,
    turning_away: Arc<Semaphore>,
}

/// Counts a connection until it is dropped.
pub(super) struct Seat(Arc<AtomicUsize>);

/// Why there is no seat, and a turn at saying so.
pub(super) struct Full {
    refusal: Refusal,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Capacity {
    pub fn new() -> Self {
        Self { open: Arc::default(), turning_away: Semaphore::new(MOST_TURNED_AWAY).into() }
    }

    /// `limits.connections`, or as many as the process has files for.
    pub fn most(limits: &Limits) -> usize {
        disk::file_limit().map_or(usize::MAX, fitting).min(limits.connections)
    }

    pub fn open(&self) -> usize {
        self.open.load(Relaxed)
    }

    pub fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let most = Self::most(limits);
        if self.open() < most {
            return Ok(());
        }
        let cause = if most < limits.connections { ", which is all that its limit on open files allows" } else { "" };
        let refusal = Refusal::new(Reason::Overloaded, format!("the proxy is at its cap of {most} connections{cause}"));
        Err(refusal.setting("limits.connections").retry_after(PATIENCE))
    }

    /// Only the one task that accepts connections calls this.
    pub(super) async fn seat(&self, limits: &Limits) -> Result<Seat, Full> {
        if let Err(refusal) = self.check(limits) {
            return Err(Full { refusal, _turn: self.turning_away.clone().acquire_owned().await.ok() });
        }
        self.open.fetch_add(1, Relaxed);
        Ok(Seat(self.open.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Each connection may need a second file, for its origin.
fn fitting(files: u64) -> usize {
    usize::try_from((files - (files / 4).min(MOST_FILES_SET_ASIDE)) / 2).unwrap_or(usize::MAX)
}

impl Connection {
    /// Answers the first request with the refusal, and closes.
    pub async fn refuse(&self, stream: TcpStream, Full { refusal, _turn }: Full) {
        let Self { proxy, client, .. } = self.clone();
        let answer: Answer = Box::new(move |request| {
            let (head, _) = request.into_parts();
            let query = proxy.begin_query(&client, head.method.as_str(), request::claimed_url(&head, None));
            let mut response = respond::refuse(&refusal, query, respond::Form::wanted_by(&head));
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            std::future::ready(response).boxed()
        });
        let served = Box::pin(self.serve_http1(stream, Bytes::new(), None, answer));
        if let Ok(Some((stream, _))) = tokio::time::timeout(PATIENCE, served).await {
            close(stream).await;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn files_are_left_for_origins_and_for_the_proxy_itself() {
        assert_eq!([1024, 4096, 23_072].map(super::fitting), [384, 1536, 10_000]);
    }
}
