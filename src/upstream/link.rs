//! One HTTP connection to an origin, of either version.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::Either;
use http::request::Parts;
use http::{HeaderValue, Request, Response, Uri, Version, header};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::gate::Gate;
use super::loops::Loops;
use super::{Upload, parent, write_slices};
use crate::audit::events::Ends;
use crate::policy::Refusal;
use crate::policy::parent::Parent;
use crate::policy::request::LARGEST_HEAD;
use crate::target::{Origin, Target};

const MOST_RESPONSE_HEADERS: usize = 500;

pub struct Link {
    sender: Sender,
    pub origin: Origin,
    /// As `Host` spells the origin.
    host: HeaderValue,
    pub ends: Ends,
    path: Path,
    pub gate: Arc<Gate>,
}

/// What lies between us and the origin.
#[derive(Clone)]
pub enum Path {
    Direct,
    Tunnelled(Arc<Parent>),
    /// The parent reads each request, and makes its own to the origin.
    Forwarded(Arc<Parent>, Arc<Loops>),
}

enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

impl Link {
    /// It is boxed because each request hands it on a dozen times.
    pub async fn over<T>(io: T, http2: bool, origin: &Origin, ends: Ends, path: Path) -> hyper::Result<Box<Self>>
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let gate = Arc::<Gate>::default();
        let io = TokioIo::new(Wire { io, gate: gate.clone(), unflushed: false });
        let sender = if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) = builder.max_header_list_size(LARGEST_HEAD as u32).handshake(io).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            // Browsers put up with untidy heads, so sites send them. They are passed on clean.
            let (sender, connection) = http1::Builder::new()
                .preserve_header_case(true)
                .title_case_headers(true)
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .ignore_invalid_headers_in_responses(true)
                .max_headers(MOST_RESPONSE_HEADERS)
                .max_header_size(LARGEST_HEAD)
                .handshake(io)
                .await?;
            tokio::spawn(connection.with_upgrades());
            Sender::Http1(sender)
        };
        Ok(Box::new(Self { sender, origin: origin.clone(), host: origin.host_header(), ends, path, gate }))
    }

    /// Another handle on the connection, if it can carry several requests at once.
    pub fn share(&self) -> Option<Box<Self>> {
        let Self { sender: Sender::Http2(sender), origin, host, ends, path, gate } = self else { return None };
        Some(Box::new(Self {
            sender: Sender::Http2(sender.clone()),
            origin: origin.clone(),
            host: host.clone(),
            ends: ends.clone(),
            path: path.clone(),
            gate: gate.clone(),
        }))
    }

    pub fn parent(&self) -> Option<&Arc<Parent>> {
        match &self.path {
            Path::Direct => None,
            Path::Tunnelled(parent) | Path::Forwarded(parent, _) => Some(parent),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    pub async fn ready(&mut self) -> hyper::Result<()> {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await,
            Sender::Http2(sender) => sender.ready().await,
        }
    }

    /// Names `target` in the way that this connection's version does.
    pub fn address(&self, mut head: Parts, target: &Target, body: Upload) -> Result<Request<Upload>, http::Error> {
        let (origin, path) = (target.origin(), target.written().clone());
        let absolute =
            |path| Uri::builder().scheme(origin.scheme()).authority(self.host.as_bytes()).path_and_query(path);
        if self.is_shared() {
            head.version = Version::HTTP_2;
            head.uri = absolute(path).build()?;
        } else {
            head.version = Version::HTTP_11;
            head.uri = match &self.path {
                Path::Forwarded(parent, loops) => {
                    parent::introduce(parent, loops, &origin.host, &mut head.headers);
                    absolute(path).build()?
                }
                Path::Direct | Path::Tunnelled(_) => path.into(),
            };
            head.headers.remove(header::TE);
            head.headers.insert(header::HOST, self.host.clone());
            if !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
                head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        Ok(Request::from_parts(head, body))
    }

    /// Hands `request` to the connection at once.
    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        match &mut self.sender {
            Sender::Http1(sender) => Either::Left(sender.send_request(request)),
            Sender::Http2(sender) => Either::Right(sender.send_request(request)),
        }
    }

    /// Fails if the response is a parent proxy's, and not the origin's.
    pub fn screen(&self, origin: &Origin, response: &Response<Incoming>) -> Result<(), Refusal> {
        match &self.path {
            Path::Forwarded(parent, _) => parent.screen(origin, response.status(), response.headers()),
            Path::Direct | Path::Tunnelled(_) => Ok(()),
        }
    }
}

/// Lies between hyper and the socket, to keep back a request that is not logged and to see when one really leaves.
struct Wire<T> {
    io: T,
    gate: Arc<Gate>,
    unflushed: bool,
}

impl<T: AsyncRead + Unpin> AsyncRead for Wire<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match ready!(Pin::new(&mut self.io).poll_read(cx, buf)) {
            // Many servers close without TLS's farewell. A length or chunks still show a body that was cut.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => Poll::Ready(read),
        }
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Wire<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.gate.pass().map_err(io::Error::other)?;
        self.unflushed = true;
        write_slices(&mut self.io, cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        if std::mem::take(&mut self.unflushed) {
            self.gate.written.notify_waiters();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
