//! From the end of an exchange to the HTTP response that tells the scraper.

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::ext::ReasonPhrase;
use uuid::Uuid;

use super::Client;
use super::held::Held;
use super::relay::Relay;
use super::splice::Socket;
use crate::audit::Query;
use crate::policy::headers::{self, PROXY_STATUS};
use crate::policy::{Reason, Refusal, websocket};
use crate::site::SiteFile;
use crate::target::Target;
use crate::text::printable;

const ID: HeaderName = HeaderName::from_static("politegate-id");
const SIGNAL: HeaderName = HeaderName::from_static("politegate-signal");
const REASON: HeaderName = HeaderName::from_static("politegate-reason");

/// How a client wants a response that the proxy makes.
#[derive(Clone, Copy, Default)]
pub struct Form {
    json: bool,
    head_only: bool,
}

impl Form {
    pub fn wanted_by(head: &Parts) -> Self {
        Self { json: headers::prefers_json(&head.headers), head_only: head.method == Method::HEAD }
    }
}

pub fn relay(response: Response<Held>, mut query: Query) -> Response<Relay> {
    let (mut head, download) = response.into_parts();
    // The version is the connection's business, and the origin's connection is not the scraper's.
    head.version = Default::default();
    head.headers.insert(ID, id_value(query.id));
    query.status = Some(head.status.as_u16());
    Response::from_parts(head, Relay::streamed(download, query))
}

/// The origin's 101, after which the connection is a WebSocket.
pub fn switch(mut response: Response<Held>, client: &Client, target: Target, mut query: Query) -> Response<Relay> {
    websocket::name(response.headers_mut());
    response.headers_mut().insert(ID, id_value(query.id));
    query.status = Some(response.status().as_u16());
    let socket = Socket { origin: hyper::upgrade::on(&mut response), client: client.clone(), target, query };
    response.map(|_| Relay::switching(socket))
}

/// The head of a redirect or an error whose body is withheld.
pub fn emptied(mut head: http::response::Parts, refusal: &Refusal, mut query: Query) -> Response<Relay> {
    query.refused(refusal);
    head.version = Default::default();
    headers::remove_where(&mut head.headers, |name| name.starts_with("content-") || name == "etag");
    head.headers.extend(fields([
        (REASON, Some(refusal.reason.to_string())),
        (SIGNAL, refusal.signal.map(|signal| signal.to_string())),
        (header::CACHE_CONTROL, Some("no-store".to_owned())),
    ]));
    finish(Response::from_parts(head, Bytes::new()), query, Form::default())
}

/// A scraper's own request for a site file, answered without troubling the site.
pub fn stored(file: &SiteFile, mut query: Query, form: Form) -> Response<Relay> {
    let copy = file.record.copy.as_ref();
    let mut response = Response::new(file.body.clone());
    // Redirects that lead nowhere were taken to mean that there is no file.
    let status = copy.and_then(|copy| StatusCode::from_u16(copy.status).ok()).filter(|status| !status.is_redirection());
    *response.status_mut() = status.unwrap_or(StatusCode::NOT_FOUND);
    let content_type = copy.and_then(|copy| copy.content_type.as_ref()?.parse().ok());
    response.headers_mut().extend(content_type.map(|value: HeaderValue| (header::CONTENT_TYPE, value)));
    query.evidence = Some("answered from the stored copy".to_owned());
    finish(response, query, form)
}

/// Records `refusal` and answers with it.
pub fn refuse(refusal: &Refusal, mut query: Query, form: Form) -> Response<Relay> {
    query.refused(refusal);
    self::refusal(refusal, query, form)
}

/// Answers with a refusal that has been recorded.
pub fn refusal(refusal: &Refusal, query: Query, form: Form) -> Response<Relay> {
    finish(explain(refusal, query.id, form), query, form)
}

/// Records `refusal` and spells out the answer, for a connection that hyper has given up on.
pub fn refuse_raw(refusal: &Refusal, mut query: Query) -> Vec<u8> {
    query.refused(refusal);
    let (head, body) = seal(explain(refusal, query.id, Form::default()), query).into_parts();
    let mut bytes =
        format!("HTTP/1.1 {} {}\r\nConnection: close\r\n", head.status.as_u16(), refusal.reason).into_bytes();
    for (name, value) in &head.headers {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [&bytes[..], b"\r\n", &body].concat()
}

fn finish(response: Response<Bytes>, query: Query, form: Form) -> Response<Relay> {
    seal(response, query).map(|body| Relay::whole(if form.head_only { Bytes::new() } else { body }))
}

/// Writes the record, so that it is there when the scraper reads its id.
fn seal(mut response: Response<Bytes>, mut query: Query) -> Response<Bytes> {
    let length = response.body().len();
    response.headers_mut().extend([(ID, id_value(query.id)), (header::CONTENT_LENGTH, length.into())]);
    query.status = Some(response.status().as_u16());
    query.complete = query.origin_status.is_none() && query.reason.is_none_or(|reason| !reason.is_failure());
    response
}

fn explain(refusal: &Refusal, id: Uuid, form: Form) -> Response<Bytes> {
    let Refusal { reason, evidence, setting, signal, .. } = refusal;
    let retry_after = refusal.retry_after.map(|wait| (wait.as_secs_f64().round() as u64).max(1));
    let (content_type, body) = if form.json {
        let problem = serde_json::json!({
            "title": reason, "status": reason.status().as_u16(), "detail": evidence,
            "reason": reason, "signal": signal, "setting": setting, "retry_after": retry_after, "id": id,
        });
        ("application/problem+json", format!("{problem}\n"))
    } else {
        let setting = setting.map(|setting| format!("Setting: {setting}\n")).unwrap_or_default();
        let retry = retry_after.map(|seconds| format!("Try again in {seconds} s\n")).unwrap_or_default();
        (
            "text/plain; charset=utf-8",
            format!("Politegate: {reason}\n{}\n{setting}{retry}Log record: {id}\n", printable(evidence)),
        )
    };

    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = reason.status();
    response.headers_mut().extend(refusal.kept.iter().cloned());
    if let Ok(phrase) = ReasonPhrase::try_from(reason.to_string()) {
        response.extensions_mut().insert(phrase);
    }
    response.headers_mut().extend(fields([
        (REASON, Some(reason.to_string())),
        (SIGNAL, signal.map(|signal| signal.to_string())),
        (PROXY_STATUS, Some(proxy_status(refusal))),
        (header::CONTENT_TYPE, Some(content_type.to_owned())),
        (header::X_CONTENT_TYPE_OPTIONS, Some("nosniff".to_owned())),
        (header::CACHE_CONTROL, Some("no-store".to_owned())),
        (header::RETRY_AFTER, retry_after.map(|seconds| seconds.to_string())),
        (header::PROXY_AUTHENTICATE, (*reason == Reason::ProxyAuth).then(|| "Basic realm=\"politegate\"".to_owned())),
    ]));
    response
}

fn fields<const N: usize>(all: [(HeaderName, Option<String>); N]) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    all.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::try_from(value?).ok()?)))
}

/// RFC 9209.
fn proxy_status(refusal: &Refusal) -> String {
    let error = match refusal.reason {
        Reason::BadRequest | Reason::HostMismatch | Reason::Pace | Reason::DailyLimit | Reason::OutsideHours => {
            "http_request_error"
        }
        Reason::PrivateAddress => "destination_ip_prohibited",
        Reason::Dns => "dns_error",
        Reason::Connect => "connection_refused",
        Reason::Tls => "tls_protocol_error",
        Reason::BadResponse => "http_protocol_error",
        Reason::Loop => "proxy_loop_detected",
        Reason::Timeout => "http_response_timeout",
        Reason::AuditUnavailable | Reason::StoreUnavailable => "proxy_internal_error",
        Reason::Overloaded => "connection_limit_reached",
        _ => "http_request_denied",
    };
    // A structured string is printable ASCII, with two characters escaped.
    let ascii = refusal.evidence.replace(|c: char| c != ' ' && !c.is_ascii_graphic(), "?");
    format!("politegate; error={error}; details=\"{}\"", ascii.replace('\\', "\\\\").replace('"', "\\\""))
}

fn id_value(id: Uuid) -> HeaderValue {
    HeaderValue::from_str(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
        .unwrap_or(HeaderValue::from_static(""))
}
