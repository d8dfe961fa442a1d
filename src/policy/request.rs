//! What can be decided from a request's head alone.

use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Method, Uri, header};

use super::{Reason, Refusal, SiteRules, access, headers, websocket};
use crate::target::{Origin, Target, TargetError, masked};

pub const LARGEST_HEAD: usize = 64 * 1024;

/// What a request is for. Inside a tunnel, everything that names a host has to name the tunnel's,
/// or a rule on one site could be got round by way of another on the same server.
pub fn target(head: &Parts, tunnel: Option<&Origin>) -> Result<Target, Refusal> {
    let size: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if size > LARGEST_HEAD {
        return Err(head_too_large());
    }
    let mut hosts = head.headers.get_all(header::HOST).into_iter();
    // The usual spelling needs no parsing.
    let is_usual = |host: &[u8]| match tunnel {
        Some(tunnel) => tunnel.is_spelled(host),
        None => head.uri.authority().is_some_and(|authority| authority.as_str().as_bytes() == host),
    };
    let host = hosts.next().map(HeaderValue::as_bytes).filter(|host| !is_usual(host)).map(Authority::try_from);
    if hosts.next().is_some() || matches!(host, Some(Err(_))) {
        return Err(Refusal::new(Reason::BadRequest, "the request needs one valid Host header"));
    }
    let Some(tunnel) = tunnel else {
        if head.uri.scheme().is_none() {
            let hint = "this is a proxy: set it as the client's HTTP_PROXY, and ask it for absolute URLs";
            return Err(Refusal::new(Reason::BadRequest, hint));
        }
        return Ok(Target::from_uri(as_http(head).as_ref().unwrap_or(&head.uri))?);
    };
    let in_uri = head.uri.authority().filter(|authority| !is_usual(authority.as_str().as_bytes()));
    for authority in in_uri.into_iter().chain(host.iter().flatten()) {
        let named = Origin::new(tunnel.tls, authority)?;
        if named.host != tunnel.host || (authority.port().is_some() && named.port != tunnel.port) {
            let evidence = format!("the tunnel leads to {tunnel}, but the request inside is for {named}");
            return Err(Refusal::new(Reason::HostMismatch, evidence));
        }
    }
    Ok(Target::new(tunnel.clone(), head.uri.path_and_query())?)
}

/// Some clients ask a proxy for a WebSocket by its `ws://` URL.
fn as_http(head: &Parts) -> Option<Uri> {
    let scheme = match head.uri.scheme_str()? {
        "ws" => Scheme::HTTP,
        "wss" => Scheme::HTTPS,
        _ => return None,
    };
    let mut parts = head.uri.clone().into_parts();
    parts.scheme = Some(scheme);
    Uri::from_parts(parts).ok().filter(|_| websocket::is_named(&head.headers))
}

/// The URL for the record of a request whose target could not be made out.
pub fn claimed_url(head: &Parts, tunnel: Option<&Origin>) -> String {
    match tunnel.filter(|_| head.uri.authority().is_none()) {
        Some(tunnel) => masked(&format!("{tunnel}{}", head.uri)),
        None => masked(&head.uri.to_string()),
    }
}

/// The same for a request that is not valid HTTP, from the first line of what was `received`.
pub fn claimed_in_line(received: &[u8], tunnel: Option<&Origin>) -> String {
    let line = String::from_utf8_lossy(received.split(|byte| *byte == b'\n').next().unwrap_or_default());
    masked(&(tunnel.map(Origin::to_string).unwrap_or_default() + line.split(' ').nth(1).unwrap_or_default()))
}

pub fn head_too_large() -> Refusal {
    Refusal::new(Reason::BadRequest, format!("the request head is larger than {LARGEST_HEAD} bytes"))
}

/// Refuses requests whose traffic the rules could not follow.
pub fn supported(head: &Parts) -> Result<(), Refusal> {
    let why = match head.method {
        Method::CONNECT => "a tunnel inside a tunnel would escape every rule",
        Method::TRACE => "TRACE would echo our identity headers to the scraper",
        _ => return Ok(()),
    };
    Err(Refusal::new(Reason::Unsupported, why))
}

/// The head as it goes to `origin`, but for our identity.
pub fn forwarded(head: &Parts, origin: &Origin, rules: &SiteRules) -> Parts {
    let (mut onward, opens_socket) = (head.clone(), websocket::is_named(&head.headers));
    headers::forward_request(&mut onward.headers, origin, head.version);
    if opens_socket {
        websocket::name(&mut onward.headers);
    }
    access::move_userinfo(&mut onward);
    if rules.intercept {
        headers::narrow_codings(&mut onward.headers);
        rules.access.apply_to_cookies(&mut onward.headers);
    }
    onward
}

impl From<TargetError> for Refusal {
    fn from(error: TargetError) -> Self {
        Self::new(Reason::BadRequest, error.to_string())
    }
}
