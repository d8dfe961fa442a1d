//! The one spelling of a host that rules, pacing, TLS and the log all use.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use super::TargetError;
use crate::text::excerpt;

/// A name in lower-case ASCII without a trailing dot, or an address in its standard form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host {
    /// As it stands in a URL, so an IPv6 address has its brackets.
    text: Arc<str>,
    ip: Option<IpAddr>,
    /// Where in `text` the registrable domain starts.
    domain: u8,
}

impl Host {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The address, if the host is written as one.
    pub fn ip(&self) -> Option<IpAddr> {
        self.ip
    }

    /// The host as a certificate names it: an IPv6 address loses its brackets.
    pub fn bare(&self) -> &str {
        self.text.trim_matches(['[', ']'])
    }

    /// Whether the text alone says that this is the local machine.
    pub fn is_loopback(&self) -> bool {
        self.ip.map_or_else(|| self.as_str() == "localhost", |ip| ip.is_loopback())
    }

    /// The host and then each name above it: `a.b.org`, `b.org`, `org`. An address has only itself.
    pub fn and_parents(&self) -> impl Iterator<Item = &str> {
        let named = self.ip.is_none();
        std::iter::successors(Some(self.as_str()), move |name| {
            Some(&name[name.bytes().position(|byte| named && byte == b'.')? + 1..])
        })
    }

    /// The registrable domain (`bbc.co.uk` for `news.bbc.co.uk`), or the host where there is none.
    pub fn domain(&self) -> &str {
        &self.text[self.domain.into()..]
    }

    /// The host without a leading `www.`, which nearly always names the same server.
    pub fn without_www(&self) -> &str {
        let shorter = self.text.strip_prefix("www.");
        shorter.filter(|rest| rest.len() >= self.domain().len()).unwrap_or(&self.text)
    }

    /// Whether this is `parent` or one of its subdomains.
    pub fn is_under(&self, parent: &Self) -> bool {
        self.and_parents().any(|name| name == parent.as_str())
    }

    /// Whether the name could be a public site's, unlike `intranet`, `db.internal` or `nas.home.arpa`.
    pub fn is_in_public_dns(&self) -> bool {
        let is_listed = psl::suffix(self.text.as_bytes()).is_some_and(|suffix| suffix.is_known());
        is_listed && self.text.contains('.') && !self.text.ends_with(".arpa")
    }

    /// Whether unrelated owners register names under this one, as under `co.uk` or `github.io`.
    pub fn is_public_suffix(&self) -> bool {
        let listed = |suffix: psl::Suffix| suffix.is_known() && suffix.as_bytes() == self.text.as_bytes();
        self.ip.is_none() && psl::suffix(self.text.as_bytes()).is_some_and(listed)
    }
}

impl FromStr for Host {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let host = if is_plainly_canonical(text) { Self::named(text) } else { Self::as_a_browser_reads(text) };
        host.ok_or_else(|| TargetError::Host(excerpt(text)))
    }
}

impl Host {
    fn as_a_browser_reads(text: &str) -> Option<Self> {
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Some(ip.into());
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(ip) => Some(IpAddr::V4(ip).into()),
            url::Host::Ipv6(ip) => Some(IpAddr::V6(ip).into()),
            url::Host::Domain(name) => Self::named(name.strip_suffix('.').unwrap_or(&name)),
        }
    }

    fn named(name: &str) -> Option<Self> {
        let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let is_label = |label: &[u8]| (1..=63).contains(&label.len()) && label.iter().all(in_name);
        if name.len() > 253 || !labels(name).all(is_label) {
            return None;
        }
        let domain = psl::domain(name.as_bytes()).map_or(0, |domain| name.len() - domain.as_bytes().len()) as u8;
        Some(Self { text: name.into(), ip: None, domain })
    }
}

/// Whether it takes no more than a look to see that `text` is no address, and that a browser would leave it as it is.
fn is_plainly_canonical(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        && labels(text).all(|label| !label.starts_with(b"xn--"))
        && labels(text).next_back().and_then(<[u8]>::first).is_some_and(u8::is_ascii_lowercase)
}

fn labels(name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.as_bytes().split(|byte| *byte == b'.')
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Self {
        // `::ffff:10.0.0.1` reaches 10.0.0.1, so it has to meet the same rules.
        let ip = ip.to_canonical();
        let text = match ip {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        Self { text: text.into(), ip: Some(ip), domain: 0 }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn host(text: &str) -> Host {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_host_is_one_host() {
        for (written, canonical) in [
            ("A.Test.", "a.test"),
            ("Bücher.example", "xn--bcher-kva.example"),
            ("a%2Etest", "a.test"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("127.0.0.1.", "127.0.0.1"),
            ("[::FFFF:10.0.0.1]", "10.0.0.1"),
            ("[0:0::1]", "[::1]"),
            ("::1", "[::1]"),
        ] {
            assert_eq!(host(written).as_str(), canonical, "{written}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in ["", ".", "a..test", "a.test..", "a b", "*.a.test", "1.2.3.4.5", &"a".repeat(64)] {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn the_short_way_reads_a_name_as_the_long_one_does(text in "(a|f|x|0|9|0x|-|--|xn--|_|A|:|\\.|\\.|\\.org){0,8}") {
            prop_assert_eq!(text.parse().ok(), Host::as_a_browser_reads(&text));
        }
    }

    #[test]
    fn a_name_has_parents_and_an_address_has_none() {
        assert_eq!(host("a.b.org").and_parents().collect::<Vec<_>>(), ["a.b.org", "b.org", "org"]);
        assert_eq!(host("10.0.0.1").and_parents().collect::<Vec<_>>(), ["10.0.0.1"]);
    }

    #[test]
    fn domains_follow_the_public_suffix_list() {
        assert_eq!(host("news.bbc.co.uk").domain(), "bbc.co.uk");
        assert_eq!(host("x.a.test").domain(), "a.test");
        assert_eq!(host("www.a.test").without_www(), "a.test");
        assert_eq!(host("www.co.uk").without_www(), "www.co.uk");
        assert!(host("co.uk").is_public_suffix() && host("github.io").is_public_suffix());
        assert!(!host("localhost").is_public_suffix() && !host("a.github.io").is_public_suffix());
    }
}
