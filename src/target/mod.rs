//! The URL of a request, parsed once. What is matched, paced, dialled and logged is this one value.

mod host;
mod list;
mod mask;
mod path;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::HeaderValue;
use http::uri::{Authority, PathAndQuery, Uri};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use self::host::Host;
pub use self::list::listed;
pub use self::mask::{names_password, secrets as without_secrets};
pub use self::path::Pattern;
use crate::text::excerpt;

const LONGEST_URL: usize = 16 * 1024;

/// An `http` or `https` URL without its user name, password and fragment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    origin: Origin,
    written: PathAndQuery,
    /// Absent if that is how it was written, as most are.
    normal: Option<Arc<str>>,
}

/// A scheme, host and port: what a robots.txt governs, and what a connection leads to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("`{0}` is not a host name or an IP address")]
    Host(String),
    #[error("`{0}` is not a port from 1 to 65535")]
    Port(String),
    #[error("`{0}` is not an absolute http:// or https:// URL")]
    NotHttp(String),
    #[error("the URL is longer than {LONGEST_URL} bytes")]
    TooLong,
}

impl Target {
    pub fn new(origin: Origin, written: Option<&PathAndQuery>) -> Result<Self, TargetError> {
        let written = match written.filter(|written| written.as_str() != "/") {
            Some(written) if written.as_str().len() > LONGEST_URL => return Err(TargetError::TooLong),
            Some(written) if written.as_str().starts_with('/') => written.clone(),
            // An empty path is sent as `/` (RFC 9110, section 7.7).
            Some(written) => {
                let query = written.query().ok_or_else(|| TargetError::NotHttp(excerpt(written.as_str())))?;
                format!("/?{query}").parse().map_err(|_| TargetError::TooLong)?
            }
            None => PathAndQuery::from_static("/"),
        };
        let normal = (!path::is_plainly_normal(written.as_str())).then(|| path::normalise(written.as_str()).into());
        Ok(Self { origin, normal, written })
    }

    /// The target of a request in absolute form, with its path and query kept byte for byte.
    pub fn from_uri(uri: &Uri) -> Result<Self, TargetError> {
        match (uri.scheme_str(), uri.authority()) {
            (Some(scheme @ ("http" | "https")), Some(authority)) => {
                Self::new(Origin::new(scheme == "https", authority)?, uri.path_and_query())
            }
            _ => Err(TargetError::NotHttp(excerpt(&mask::secrets(&uri.to_string())))),
        }
    }

    /// A URL from a command line, where people leave out the scheme.
    pub fn typed(text: &str) -> Result<Self, TargetError> {
        if text.contains("://") { text.parse() } else { format!("https://{text}").parse() }
    }

    /// Where `reference` leads from here, resolved as a browser would.
    pub fn join(&self, reference: &str) -> Result<Self, TargetError> {
        let base = url::Url::parse(&self.to_string()).ok();
        Self::resolve(base.as_ref(), reference)
    }

    fn resolve(base: Option<&url::Url>, reference: &str) -> Result<Self, TargetError> {
        if reference.len() > LONGEST_URL {
            return Err(TargetError::TooLong);
        }
        let invalid = || TargetError::NotHttp(excerpt(&mask::secrets(reference)));
        let url = url::Url::options().base_url(base).parse(reference).map_err(|_| invalid())?;
        Self::from_uri(&url.as_str().parse().map_err(|_| invalid())?)
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn host(&self) -> &Host {
        &self.origin.host
    }

    /// The path and query as the scraper wrote them, which is how they are sent.
    pub fn written(&self) -> &PathAndQuery {
        &self.written
    }

    /// The path and query in the normal form that a [`Pattern`] is matched against.
    pub fn path(&self) -> &str {
        self.normal.as_deref().unwrap_or(self.written.as_str())
    }

    /// What follows the last dot in the name of its file.
    pub fn extension(&self) -> Option<&str> {
        Some(self.path().split('?').next()?.rsplit('/').next()?.rsplit_once('.')?.1)
    }

    /// The URL as it may be logged or shown, with the values of secret parameters masked.
    pub fn masked(&self) -> String {
        self.origin.spell(|[host, colon, port]| {
            [self.origin.scheme(), "://", host, colon, port, &mask::secrets(self.written.as_str())].concat()
        })
    }
}

/// `text`, which was meant as a URL but may be none, as it may be logged or shown.
pub fn masked(text: &str) -> String {
    excerpt(&mask::secrets(text))
}

/// Reads a URL as a person or a page writes it.
impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        Self::resolve(None, text)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.written)
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_uri(&String::deserialize(deserializer)?.parse().map_err(de::Error::custom)?)
            .map_err(de::Error::custom)
    }
}

impl Origin {
    /// An authority without a port has its scheme's.
    pub fn new(tls: bool, authority: &Authority) -> Result<Self, TargetError> {
        // `Authority::port` reads an impossible port as none, which would send the request to port 80.
        let (text, host) = (authority.as_str(), authority.host());
        let host_and_port = &text[text.bytes().rposition(|byte| byte == b'@').map_or(0, |at| at + 1)..];
        let port = match host_and_port.strip_prefix(host).unwrap_or(host_and_port) {
            "" | ":" => default_port(tls),
            rest => {
                let digits = rest.strip_prefix(':').unwrap_or(rest);
                let port = digits.parse().ok().filter(|port| *port != 0 && rest != digits && !digits.starts_with('+'));
                port.ok_or_else(|| TargetError::Port(excerpt(digits)))?
            }
        };
        Ok(Self { tls, host: host.parse()?, port })
    }

    /// The file at a fixed `path` of this origin, such as `/robots.txt`, which is in normal form.
    pub fn file(&self, path: &'static str) -> Target {
        debug_assert!(path::is_plainly_normal(path));
        Target { origin: self.clone(), written: PathAndQuery::from_static(path), normal: None }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// The value of a `Host` header for this origin.
    pub fn authority(&self) -> String {
        self.spell(|pieces| pieces.concat())
    }

    pub fn host_header(&self) -> HeaderValue {
        HeaderValue::try_from(self.authority()).expect("a host and a port are printable ASCII")
    }

    /// Whether `text` is the [authority](Self::authority), byte for byte.
    pub fn is_spelled(&self, text: &[u8]) -> bool {
        let rest = self.spell(|pieces| pieces.iter().try_fold(text, |rest, piece| rest.strip_prefix(piece.as_bytes())));
        rest.is_some_and(<[u8]>::is_empty)
    }

    fn spell<T>(&self, with: impl FnOnce([&str; 3]) -> T) -> T {
        let (host, mut digits) = (self.host.as_str(), itoa::Buffer::new());
        with(if self.port == default_port(self.tls) { [host, "", ""] } else { [host, ":", digits.format(self.port)] })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority())
    }
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_origin_knows_its_own_spelling_and_no_other() {
        let spellings = ["a.test", "a.test:80", "a.test:8080", "a.test:80801", "A.test", "a.test.org", "a.tes", ""];
        for (url, own) in [("http://a.test/", "a.test"), ("https://a.test:80/", "a.test:80")] {
            let origin = url.parse::<Target>().unwrap().origin;
            assert_eq!(Vec::from_iter(spellings.into_iter().filter(|it| origin.is_spelled(it.as_bytes()))), [own]);
            assert_eq!(origin.host_header(), own);
        }
    }
    use crate::testing::seeded;

    fn requested(uri: &str) -> Result<Target, TargetError> {
        Target::from_uri(&uri.parse().unwrap())
    }

    #[test]
    fn the_origin_is_canonical_and_the_path_is_kept() {
        for (written, canonical) in [
            ("HTTP://A.Test.:80/x/../%7Ey?Q=|", "http://a.test/x/../%7Ey?Q=|"),
            ("https://user:pw@a.test:8443", "https://a.test:8443/"),
            ("https://a.test:/", "https://a.test/"),
            ("http://a.test?x=1", "http://a.test/?x=1"),
            ("http://[::1]:81/", "http://[::1]:81/"),
        ] {
            assert_eq!(requested(written).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn what_cannot_be_dialled_is_refused_with_its_cause() {
        assert_eq!(requested("http://a.test:99999/"), Err(TargetError::Port("99999".into())));
        assert_eq!(requested("http://a.test:0/"), Err(TargetError::Port("0".into())));
        assert_eq!(requested("http://a..test/"), Err(TargetError::Host("a..test".into())));
        assert_eq!(requested("ftp://a.test/"), Err(TargetError::NotHttp("ftp://a.test/".into())));
        assert_eq!(requested(&format!("http://a.test/{}", "a".repeat(LONGEST_URL))), Err(TargetError::TooLong));
    }

    #[test]
    fn references_resolve_as_in_a_browser() {
        let base = requested("https://a.test/x/y?z").unwrap();
        assert_eq!(base.join("../é f#top").unwrap().to_string(), "https://a.test/%C3%A9%20f");
        assert_eq!(base.join("//B.test").unwrap().to_string(), "https://b.test/");
        assert!(base.join("mailto:a@a.test").is_err());
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn no_spelling_changes_what_rules_see(
            name in "[a-w]{1,8}\\.test",
            segments in prop::collection::vec("[a-z~_-]{1,4}", 1..4),
            escapes: u32,
            detour in "(/\\.|/x/\\.\\.|/x/%2E%2e){0,3}",
            port in "(:|:443|:0443)?",
            dot in "\\.?",
        ) {
            let path = format!("/{}", segments.join("/"));
            let escape = |(at, c): (usize, char)| match escapes >> at & 1 {
                1 if c != '/' => format!("%{:02x}", c as u8),
                _ => c.to_string(),
            };
            let disguised: String = path.char_indices().map(escape).collect();
            let plain = requested(&format!("https://{name}{path}")).unwrap();
            let odd = requested(&format!("https://{}{dot}{port}{detour}{disguised}", name.to_uppercase())).unwrap();
            prop_assert_eq!((odd.origin(), odd.path()), (plain.origin(), plain.path()));
        }

        #[test]
        fn whatever_parses_prints_as_itself(text in "https?://[a-cA0-9x.:@%\\[\\]-]{0,12}[ -~é]{0,12}") {
            let from_wire = text.parse().ok().and_then(|uri| Target::from_uri(&uri).ok());
            for target in from_wire.into_iter().chain(text.parse()) {
                prop_assert_eq!(requested(&target.to_string()), Ok(target));
            }
        }
    }
}
