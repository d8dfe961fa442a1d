//! What follows a CONNECT: TLS, which is intercepted, or plain HTTP. Anything else would be a way round every rule.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use scopeguard::{ScopeGuard, guard};
use time::OffsetDateTime;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::connection::{Answer, Connection, boxed};
use super::opening::Protocol;
use super::wire::Wire;
use crate::ca::Authority;
use crate::policy::{Reason, Refusal};
use crate::target::{Host, Origin};
use crate::text::{causes, excerpt};
use crate::upstream::{Io, Route, Trail};

pub struct Tunnel {
    pub origin: Origin,
    /// For a host that is not intercepted: the way there.
    pub unread: Option<Route>,
    pub trail: Option<Trail>,
}

impl Connection {
    pub async fn enter(&self, tunnel: Tunnel, mut stream: TcpStream, ahead: Bytes, authority: &Authority) {
        let Tunnel { mut origin, unread, trail: _trail } = tunnel;
        let mut ahead = Vec::from(ahead);
        // Browsers open tunnels in advance, and close them unused. That is not worth a record.
        let Some(Ok(protocol)) = self.proxy.stopping.run_until_cancelled(sniff(&mut stream, &mut ahead)).await else {
            return;
        };
        match (protocol, unread) {
            (Protocol::Tls, Some(route)) => Box::pin(self.pass_through(&origin, &route, stream, ahead)).await,
            (Protocol::Tls, None) => {
                let wire = Wire::new(stream, ahead.into(), &Arc::default());
                match self.proxy.stopping.run_until_cancelled(Box::pin(intercept(wire, &origin, authority))).await {
                    Some(Ok((tls, agreed))) => {
                        let http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
                        self.serve(tls, Bytes::new(), http2, origin, agreed).await;
                    }
                    Some(Err(error)) => self.turn_away(&origin, &broke_off(&error)),
                    None => {}
                }
            }
            (Protocol::Http, _) => {
                origin.tls = false;
                self.serve(stream, ahead.into(), false, origin, Ok(())).await;
            }
            (Protocol::Other, _) => {
                self.turn_away(&origin, &Refusal::new(Reason::Unsupported, "the tunnel carries neither TLS nor HTTP"));
            }
        }
    }

    async fn serve(&self, io: impl Io, ahead: Bytes, http2: bool, origin: Origin, agreed: Result<(), Refusal>) {
        let inside = Arc::new((self.clone(), origin.clone(), agreed));
        let answer: Answer = Box::new(move |request| {
            let waiting = guard((inside.clone(), request), |(inside, request)| {
                let (connection, origin, _) = &*inside;
                connection.proxy.note_abandoned(&connection.client, Some(origin), request);
            });
            boxed(|| async move {
                let (inside, request) = ScopeGuard::into_inner(waiting);
                let (connection, origin, agreed) = &*inside;
                connection.proxy.handle(&connection.client, Some(agreed.as_ref().map(|()| origin)), request).await
            })
        });
        if http2 {
            Box::pin(self.serve_http2(io, answer)).await;
        } else if let Some((io, _)) = Box::pin(self.serve_http1(io, ahead, Some(&origin), answer)).await {
            self.close(io).await;
        }
    }

    /// Logs a tunnel in which there is no HTTP to refuse.
    fn turn_away(&self, origin: &Origin, refusal: &Refusal) {
        self.proxy.begin_query(&self.client, "CONNECT", origin.to_string()).refused(refusal);
    }
}

/// Reads into `ahead` until the protocol shows.
async fn sniff(stream: &mut TcpStream, ahead: &mut Vec<u8>) -> io::Result<Protocol> {
    loop {
        if let Some(protocol) = Protocol::of(ahead) {
            return Ok(protocol);
        }
        ahead.reserve(2048);
        if stream.read_buf(ahead).await? == 0 {
            return if ahead.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(Protocol::Other) };
        }
    }
}

/// Completes TLS as the site. If the client names another host than its CONNECT did, it gets the
/// certificate that it expects, so that it can be told what is wrong.
///
/// The stream is large and boxed, or every future that it is handed down through would keep room for a copy.
async fn intercept<T: Io>(
    io: T,
    origin: &Origin,
    authority: &Authority,
) -> io::Result<(Box<TlsStream<T>>, Result<(), Refusal>)> {
    let hello = LazyConfigAcceptor::new(Default::default(), io).await?;
    let named: Option<Host> = hello.client_hello().server_name().and_then(|name| name.parse().ok());
    let leaf = authority.leaf(named.as_ref().unwrap_or(&origin.host), OffsetDateTime::now_utc());
    let tls = hello.into_stream(leaf.map_err(|error| io::Error::other(error.to_string()))?.tls.clone()).await?;
    Ok((
        tls.into(),
        named.filter(|named| *named != origin.host).map_or(Ok(()), |named| Err(other_name(origin, named.as_str()))),
    ))
}

pub fn other_name(origin: &Origin, name: &str) -> Refusal {
    Refusal::new(
        Reason::HostMismatch,
        format!("the tunnel leads to {origin}, but the TLS inside is for {}", excerpt(name)),
    )
}

fn broke_off(error: &io::Error) -> Refusal {
    let evidence = format!("the client broke off TLS ({}); most likely it does not trust ca.pem", causes(error));
    Refusal::new(Reason::Tls, evidence).setting("--certs")
}
