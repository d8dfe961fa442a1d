//! Who may see the dashboard and the metrics.

use std::net::IpAddr;
use std::path::Path;

use anyhow::ensure;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};

use super::reply::Denial;
use crate::policy::basic;
use crate::policy::client::Digest;
use crate::target::Host;

/// Guesses are not slowed down, so a shorter token draws a warning.
const SOUND_LENGTH: usize = 16;

pub struct Guard {
    on_loopback: bool,
    token: Option<Token>,
}

/// Kept as a hash, so that comparing it gives away not even its length.
pub struct Token(Digest);

impl Token {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&std::fs::read_to_string(path)?)
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "the file is empty; make a token with `openssl rand -hex 32`");
        ensure!(!token.contains(char::is_control), "the file must hold the token alone, on one line");
        if token.len() < SOUND_LENGTH {
            tracing::warn!("the admin token is short enough to guess; make one with `openssl rand -hex 32`");
        }
        Ok(Self(Digest::of(token.as_bytes())))
    }

    /// As a bearer token, or as the password of any user, which a browser knows how to ask for.
    fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let shown = || {
            let value = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?;
            match value.split_once(' ')? {
                (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(Digest::of(token.trim().as_bytes())),
                _ => basic::decode(value).map(|(_, password)| Digest::of(&password)),
            }
        };
        shown() == Some(self.0)
    }
}

impl Guard {
    pub fn new(listening: IpAddr, token: Option<Token>) -> Self {
        let on_loopback = listening.to_canonical().is_loopback();
        if !on_loopback && token.is_none() {
            tracing::warn!(
                "without --admin-token-file, the admin port on {listening} serves only /healthz, /readyz and /ca.pem"
            );
        }
        Self { on_loopback, token }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let forbidden = |why| Err(Denial::new(StatusCode::FORBIDDEN, why));
        // A web page can point a name of its own at this machine, and then read whatever answers to that name.
        if self.on_loopback && !names_loopback(headers) {
            return forbidden("the Host header must be localhost or a loopback address");
        }
        // Another site cannot read an answer, but it could time a search. A link to the dashboard is harmless.
        let is = |name, values: &[&str]| headers.get(name).is_some_and(|value| values.iter().any(|it| value == it));
        if is("sec-fetch-site", &["cross-site", "same-site"]) && !is("sec-fetch-dest", &["document"]) {
            return forbidden("other sites may not use this port");
        }
        match &self.token {
            Some(token) if !token.is_shown_in(headers) => Err(Denial::new(
                StatusCode::UNAUTHORIZED,
                "give the token in --admin-token-file, as a bearer token or as the password of any user",
            )),
            None if !self.on_loopback => {
                forbidden("off loopback this needs a token; start with --admin-token-file FILE")
            }
            _ => Ok(()),
        }
    }
}

/// The port is not looked at, since a forwarded one differs.
fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.and_then(|authority| authority.host().parse::<Host>().ok()).is_some_and(|host| host.is_loopback())
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    const TOKEN: &str = "open:sesame-0123456789";

    fn status(listening: &str, token: Option<&str>, headers: &[(&'static str, &str)]) -> u16 {
        let guard = Guard::new(listening.parse().unwrap(), token.map(|text| Token::parse(text).unwrap()));
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        guard.admit(&headers).map_or_else(|denial| denial.status.as_u16(), |()| 200)
    }

    #[test]
    fn on_loopback_only_names_for_loopback_are_answered() {
        for host in ["localhost", "LOCALHOST:8000", "127.0.0.1:3129", "[::1]:3129"] {
            assert_eq!(status("127.0.0.1", None, &[("host", host)]), 200, "{host}");
        }
        for host in ["a.test:3129", "localhost.a.test", "127.0.0.1.a.test", "localhost@a.test", "192.0.2.1", ""] {
            assert_eq!(status("::1", None, &[("host", host)]), 403, "{host}");
        }
        assert_eq!(status("127.0.0.1", None, &[]), 403);
    }

    #[test]
    fn off_loopback_nothing_is_shown_without_the_token() {
        assert_eq!(status("0.0.0.0", None, &[("host", "localhost")]), 403);
        let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
        for (shown, expected) in [
            (format!("Bearer {TOKEN}"), 200),
            (format!("bearer  {TOKEN}"), 200),
            (basic(&format!(":{TOKEN}")), 200),
            (basic(&format!("anyone:{TOKEN}")), 200),
            (basic(TOKEN), 401),
            (format!("Bearer {TOKEN}0"), 401),
            ("Bearer ".to_owned(), 401),
            (TOKEN.to_owned(), 401),
        ] {
            let headers = [("host", "gate.test"), ("authorization", &shown)];
            assert_eq!(status("0.0.0.0", Some(TOKEN), &headers), expected, "{shown}");
        }
    }

    #[test]
    fn another_site_may_link_to_the_dashboard_and_no_more() {
        let from = |site, dest| {
            status("::1", None, &[("host", "localhost"), ("sec-fetch-site", site), ("sec-fetch-dest", dest)])
        };
        assert_eq!([from("same-origin", "empty"), from("cross-site", "document")], [200, 200]);
        assert_eq!([from("cross-site", "empty"), from("same-site", "image")], [403, 403]);
    }

    #[test]
    fn a_token_file_is_read_as_editors_save_it() {
        let headers = [("authorization", &*format!("Bearer {TOKEN}"))];
        assert_eq!(status("0.0.0.0", Some(&format!("\u{feff}{TOKEN} \r\n\r\n")), &headers), 200);
        assert!(["", "\u{feff}\r\n", "one\ntwo"].iter().all(|text| Token::parse(text).is_err()));
    }
}
