//! Talks to a parent proxy.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, header};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::loops::Loops;
use super::stream::Stream;
use crate::policy::parent::Parent;
use crate::policy::request::LARGEST_HEAD;
use crate::policy::{Reason, Refusal};
use crate::target::{Host, Origin};
use crate::text::causes;

/// Adds what a request for `host` needs for the parent's eyes. It must never go inside a tunnel.
pub fn introduce(parent: &Parent, loops: &Loops, host: &Host, headers: &mut HeaderMap) {
    headers.extend(parent.authorization.clone().map(|basic| (header::PROXY_AUTHORIZATION, basic)));
    loops.sign(host, headers);
}

/// Turns a connection to the parent into one to `origin`: at the `pinned` address, or wherever the parent finds it.
pub async fn tunnel(
    stream: Stream,
    parent: &Parent,
    origin: &Origin,
    pinned: Option<SocketAddr>,
    mut headers: HeaderMap,
) -> Result<Stream, Refusal> {
    let failed = |error: &dyn std::error::Error| {
        let evidence = format!("the parent proxy {} gave no tunnel to {origin}: {}", parent.origin, causes(error));
        Refusal::new(Reason::Connect, evidence).setting(parent.setting)
    };
    let authority = pinned.map_or_else(|| format!("{}:{}", origin.host, origin.port), |address| address.to_string());
    headers.insert(header::HOST, authority.parse().map_err(|error| failed(&error))?);
    let mut request = Request::connect(authority).body(Empty::<Bytes>::new()).map_err(|error| failed(&error))?;
    *request.headers_mut() = headers;

    let mut builder = http1::Builder::new();
    let handshake = builder.title_case_headers(true).max_header_size(LARGEST_HEAD).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|error| failed(&error))?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(|error| failed(&error))?;
    if !response.status().is_success() {
        return Err(parent.refusal(origin, response.status(), response.headers()));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(|error| failed(&error))?)))
}
