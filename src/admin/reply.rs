//! The admin port's responses. Each tells a browser to trust nothing but the dashboard's own files.

use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::Full;
use serde::Serialize;

use crate::text::printable;

/// With Trusted Types required and none allowed, not even our own script can turn a string into markup.
const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

/// Why a request does not get what it asked for.
#[derive(Debug)]
pub struct Denial {
    pub status: StatusCode,
    pub why: String,
}

impl Reply {
    pub fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status: StatusCode::OK, content_type, body: body.into() }
    }

    pub fn text(body: impl Into<Bytes>) -> Self {
        Self::new("text/plain; charset=utf-8", body)
    }

    pub fn json(value: &impl Serialize) -> Result<Self, Denial> {
        Ok(Self::new("application/json", serde_json::to_vec(value)?))
    }

    pub fn into_response(self) -> Response<Full<Bytes>> {
        let always = [
            ("content-type", self.content_type),
            ("content-security-policy", CSP),
            ("x-content-type-options", "nosniff"),
            ("cross-origin-resource-policy", "same-origin"),
            ("referrer-policy", "no-referrer"),
            ("cache-control", "no-store"),
        ];
        let further = match self.status {
            StatusCode::UNAUTHORIZED => Some(("www-authenticate", r#"Basic realm="Politegate", charset="UTF-8""#)),
            StatusCode::METHOD_NOT_ALLOWED => Some(("allow", "GET, HEAD")),
            _ => None,
        };
        let mut response = Response::new(Full::new(self.body));
        *response.status_mut() = self.status;
        for (name, value) in always.into_iter().chain(further) {
            response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        }
        response
    }
}

impl Denial {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self { status, why: why.to_string() }
    }

    /// `why` may quote the request, and a terminal may show it.
    pub fn bad_request(why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, printable(&why.to_string()))
    }
}

/// A failure of ours.
impl<E: Into<anyhow::Error>> From<E> for Denial {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

impl From<Denial> for Reply {
    fn from(Denial { status, why }: Denial) -> Self {
        Self { status, ..Self::text(why + "\n") }
    }
}
