//! Public data only: the policy's `access`, and what it makes of a request that tries to log in.

use http::request::Parts;
use http::{HeaderMap, HeaderValue, header};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Findings, Handling, Reason, Refusal, basic};
use crate::access::credentials;
use crate::page::decode::{Codings, End};

/// How much of a request's body is held and searched for a password.
pub const LARGEST_FORM: usize = 1 << 20;

/// `refuse` is [`Handling::Enforce`] here, and `allow` is [`Handling::Ignore`].
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub paywalls: Handling,
    pub credentials: Handling,
    pub challenges: Handling,
    pub personal_data: Handling,
    pub uninspected: Handling,
    pub websockets: Handling,
    pub cookies: Cookies,
}

/// In rising order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cookies {
    /// Leave them alone.
    Pass,
    /// Remove Cookie from requests, and Set-Cookie from responses.
    Strip,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            paywalls: Handling::Enforce,
            credentials: Handling::Enforce,
            challenges: Handling::Enforce,
            personal_data: Handling::Ignore,
            uninspected: Handling::Record,
            websockets: Handling::Enforce,
            cookies: Cookies::Pass,
        }
    }
}

impl Settings {
    pub fn judge_head(&self, head: &Parts, findings: &mut Findings) -> Result<(), Refusal> {
        let found = credentials::in_head(&head.uri, &head.headers);
        found.map_or(Ok(()), |evidence| findings.weigh(self.credentials, logs_in(evidence)))
    }

    /// Whether a request's body has to be seen before it is sent.
    pub fn reads_body(&self, headers: &HeaderMap) -> bool {
        self.credentials != Handling::Ignore && credentials::reads(headers.get(header::CONTENT_TYPE))
    }

    /// `front` is all of the body, or more than [`LARGEST_FORM`] of it.
    pub fn objection_to_body(&self, headers: &HeaderMap, front: &[u8]) -> Option<(Handling, Refusal)> {
        let decoded = Codings::of(headers).map(|codings| codings.decode(front, LARGEST_FORM)).ok();
        let form = decoded.as_ref().map_or(&[][..], |decoded| &decoded.bytes);
        if let Some(evidence) = credentials::in_body(headers.get(header::CONTENT_TYPE), form) {
            return Some((self.credentials, logs_in(evidence)));
        }
        if decoded.is_some_and(|decoded| decoded.end == End::Whole) {
            return None;
        }
        let evidence = "the request's body is over 1 MiB or cannot be decoded, so a password in it could be missed";
        Some((self.uninspected, Refusal::new(Reason::Uninspected, evidence).setting("access.uninspected")))
    }

    /// For a request's headers or a response's.
    pub fn apply_to_cookies(&self, headers: &mut HeaderMap) {
        if self.cookies == Cookies::Strip {
            headers.remove(header::COOKIE);
            headers.remove(header::SET_COOKIE);
        }
    }
}

fn logs_in(evidence: &str) -> Refusal {
    let evidence = format!("{evidence}, and only public data is collected unless a `sites` entry gives the approval");
    Refusal::new(Reason::Credentials, evidence).setting("access.credentials")
}

/// HTTP has no place for a URL's user name and password, so where they are approved they go as a client sends them.
pub fn move_userinfo(head: &mut Parts) {
    let Some((userinfo, _)) = head.uri.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return;
    };
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    if let Ok(basic) = HeaderValue::try_from(basic::from_url(user, password)) {
        head.headers.entry(header::AUTHORIZATION).or_insert(basic);
    }
}
