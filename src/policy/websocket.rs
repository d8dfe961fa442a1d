//! The opening handshake of a WebSocket (RFC 6455). It is a request like any other; the frames after it are not read.

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Version, header};

use super::{Findings, Reason, Refusal, SiteRules, headers};

/// Whether a request asks for a WebSocket, or a response grants one.
pub fn is_named(headers: &HeaderMap) -> bool {
    headers::list(headers, header::UPGRADE).any(|to| to.eq_ignore_ascii_case("websocket"))
}

/// Whether the request opens a WebSocket, if it may.
pub fn admit(head: &Parts, has_body: bool, rules: &SiteRules, findings: &mut Findings) -> Result<bool, Refusal> {
    if !is_named(&head.headers) {
        return Ok(false);
    }
    weigh(rules, findings)?;
    if head.method != Method::GET || head.version != Version::HTTP_11 || has_body {
        return Err(Refusal::new(Reason::BadRequest, "a WebSocket is opened by an HTTP/1.1 GET without a body"));
    }
    Ok(true)
}

/// The scraper's own services need no leave.
pub fn weigh(rules: &SiteRules, findings: &mut Findings) -> Result<(), Refusal> {
    let refusal = Refusal::new(Reason::Unsupported, "WebSocket frames escape every rule").setting("access.websockets");
    if rules.intercept { findings.weigh(rules.access.websockets, refusal) } else { Ok(()) }
}

/// Puts back the two headers that are removed at each hop. No other protocol is ever offered.
pub fn name(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}
