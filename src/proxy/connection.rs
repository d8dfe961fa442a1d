//! Speaks HTTP to a client, on the proxy's port or inside a tunnel.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Version};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::activity::{Activity, Ongoing, Streams, Watched};
use super::aside::aside;
use super::relay::Relay;
use super::splice::Socket;
use super::wire::Wire;
use super::{Client, Proxy, respond};
use crate::audit::Outbox;
use crate::policy::request::{LARGEST_HEAD, claimed_in_line, head_too_large};
use crate::policy::{Reason, Refusal};
use crate::target::Origin;
use crate::upstream::Io;

/// Closing with input unread resets the connection, which can destroy a refusal on its way.
const LINGER: Duration = Duration::from_secs(1);

pub type Answer = Box<dyn Fn(Request<Incoming>) -> BoxFuture<'static, Response<Relay>> + Send>;

/// One client's connection.
#[derive(Clone)]
pub(super) struct Connection {
    pub proxy: Arc<Proxy>,
    pub client: Client,
    pub activity: Arc<Activity>,
}

impl Connection {
    /// Serves HTTP/1 until the connection ends or is taken over by a CONNECT. Gives back the stream and
    /// what was read ahead on it, unless it has failed or has been a WebSocket.
    pub async fn serve_http1<T: Io>(
        &self,
        io: T,
        ahead: Bytes,
        tunnel: Option<&Origin>,
        answer: Answer,
    ) -> Option<(T, Bytes)> {
        let mut connection = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_header_size(LARGEST_HEAD)
            .header_read_timeout(None)
            .serve_connection(TokioIo::new(Wire::new(io, ahead, &self.activity).for_http1()), self.service(answer));
        let stopping = pin!(self.proxy.stopping.cancelled());
        let served = tokio::select! {
            biased;
            served = self.drive(&mut connection), if !self.proxy.stopping.is_cancelled() => served,
            () = aside(stopping) => {
                Pin::new(&mut connection).graceful_shutdown();
                self.drive(&mut connection).await
            }
        };
        let parts = connection.into_parts();
        let mut wire = parts.io.into_inner();
        if served.as_ref().err().is_none_or(hyper::Error::is_parse) {
            wire.reset_on_close(false);
        }
        let socket = parts.service.socket.lock().take();
        match served {
            Ok(()) => {
                let ahead = [parts.read_buf, wire.ahead].concat();
                let Some(socket) = socket else { return Some((wire.io, ahead.into())) };
                Box::pin(self.carry(*socket, wire.io, &ahead)).await;
            }
            Err(error) if error.is_parse() => {
                let refusal = if error.is_parse_too_large() {
                    head_too_large()
                } else {
                    Refusal::new(Reason::BadRequest, format!("the request is not valid HTTP/1.1: {error}"))
                };
                // The request line is still there if the fault lay in the head's syntax.
                let url = claimed_in_line(&parts.read_buf, tunnel);
                let response = respond::refuse_raw(&refusal, self.proxy.begin_query(&self.client, "-", url));
                if wire.dropped_any && wire.io.write_all(&response).await.is_ok() {
                    Box::pin(close(wire.io)).await;
                }
            }
            Err(_) => {}
        }
        None
    }

    /// hyper calls a connection done when it has no more to read or say, even if it has not yet written all of that.
    async fn drive<T: Io>(&self, connection: &mut http1::Connection<TokioIo<Wire<T>>, Answerer>) -> hyper::Result<()> {
        let poll = |cx: &mut Context<'_>| match connection.poll_without_shutdown(cx) {
            Poll::Ready(Ok(())) if self.activity.is_writing.load(Relaxed) => Poll::Pending,
            polled => polled,
        };
        poll_fn(poll).await
    }

    pub async fn serve_http2(&self, io: impl Io, answer: Answer) {
        let mut builder = http2::Builder::new(Streams(self.proxy.policy().limits.silence));
        // Room above our own limit, so that a head past it gets our refusal and its record.
        builder.max_header_list_size(2 * LARGEST_HEAD as u32);
        let wire = Wire::new(io, Bytes::new(), &self.activity);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(wire), self.service(answer)));
        if self.proxy.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            // A client that is not reading never acknowledges the farewell, and need not be waited for.
            let idle = async {
                // The last response may have been handed to the connection and not yet written, so it takes two looks.
                let mut looks = 0;
                while looks < 2 {
                    tokio::time::sleep(LINGER / 20).await;
                    looks = if self.activity.is_settled() { looks + 1 } else { 0 };
                }
            };
            tokio::select! { biased; _ = connection => {}, () = idle => {} }
        }
    }

    pub async fn close(&self, io: impl Io) {
        Box::pin(self.proxy.stopping.run_until_cancelled(close(io))).await;
    }

    fn service(&self, answer: Answer) -> Answerer {
        Answerer { answer, activity: self.activity.clone(), socket: Arc::default() }
    }
}

/// Keeps a connection's [`Activity`] up to date as it answers.
struct Answerer {
    answer: Answer,
    activity: Arc<Activity>,
    /// What the connection is to carry after a 101.
    socket: Arc<Mutex<Option<Box<Socket>>>>,
}

impl Service<Request<Incoming>> for Answerer {
    type Response = Response<Watched<Relay>>;
    type Error = Infallible;
    type Future = Answering;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.activity.is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        let (ongoing, socket) = (Ongoing::begin(&self.activity), self.socket.clone());
        // While a response waits, hyper would read on past a request's body, and might answer what it found there.
        let makes_way = request.version() != Version::HTTP_2 && request.body().is_end_stream();
        self.activity.makes_way.store(makes_way, Relaxed);
        let outbox = makes_way.then(|| self.activity.outbox.clone());
        Answering { response: (self.answer)(request), ongoing: Some(ongoing), outbox, socket }
    }
}

struct Answering {
    response: BoxFuture<'static, Response<Relay>>,
    /// Until it has ended.
    ongoing: Option<Ongoing>,
    outbox: Option<Arc<Outbox>>,
    socket: Arc<Mutex<Option<Box<Socket>>>>,
}

impl Future for Answering {
    type Output = Result<Response<Watched<Relay>>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = ready!(self.response.as_mut().poll(cx));
        let Some(ongoing) = self.ongoing.take() else { return Poll::Pending };
        response.body_mut().record_by(self.outbox.take());
        if let Some(socket) = response.body_mut().take_socket() {
            *self.socket.lock() = Some(socket);
        }
        Poll::Ready(Ok(response.map(|body| ongoing.watch(body, Relay::is_recorded))))
    }
}

/// Makes a large future in its box, where `Box::pin` would make it on the stack and copy all its room across.
pub fn boxed<F: Future + Send + 'static>(make: impl FnOnce() -> F) -> BoxFuture<'static, F::Output> {
    Box::<F>::into_pin(Box::<MaybeUninit<F>>::write(Box::new_uninit(), make()))
}

pub async fn close(mut io: impl Io) {
    if io.shutdown().await.is_ok() {
        tokio::time::timeout(LINGER, tokio::io::copy(&mut io.take(1 << 20), &mut tokio::io::sink())).await.ok();
    }
}
