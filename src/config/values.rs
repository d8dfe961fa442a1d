//! The scalar values of a policy file. Each is checked as it is read, so that an error has its line.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use jiff::tz::TimeZone;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::hours::{DAY, Window};
use crate::policy::client::Digest;
use crate::policy::pace::Interval;
use crate::price::Money;
use crate::target::{Host, Origin, Pattern, Target};

/// A value that is written as one piece of text. The error says what would be right.
pub trait Scalar: Sized {
    const EXPECTED: &str;

    fn parse(text: &str) -> Result<Self, String>;

    fn not_this(text: &str) -> String {
        format!("`{text}` is not {}", Self::EXPECTED)
    }
}

macro_rules! scalars {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(ScalarVisitor(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "number"], "description": Self::EXPECTED})
            }
        }
    )*};
}

scalars!(
    Span,
    Size,
    Keep,
    Rate,
    Token,
    Version,
    Note,
    Email,
    WebAddress,
    Prose,
    Cidr,
    Place,
    Site,
    Seed,
    Amount,
    SecureOrigin,
    Variable,
    ClientName,
    PasswordHash
);

struct ScalarVisitor<T>(PhantomData<T>);

impl<T: Scalar> Visitor<'_> for ScalarVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::parse(text.trim()).map_err(E::custom)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl Scalar for Span {
    const EXPECTED: &str = "a length of time with its unit, such as 500ms, 2s, 5m, 24h or 30d";

    fn parse(text: &str) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);
        // To the parser `5M` is five months, which whoever wrote it is unlikely to have meant.
        let span = humantime::parse_duration(&text.to_lowercase()).ok().filter(|span| *span <= CENTURY);
        span.map(Self).ok_or_else(|| Self::not_this(text))
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub usize);

impl Scalar for Size {
    const EXPECTED: &str = "a size from 4KiB to 64GiB with its unit, such as 512KiB, 8MiB or 1GiB";

    fn parse(text: &str) -> Result<Self, String> {
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or_default());
        let unit = match unit.trim().to_ascii_lowercase().as_str() {
            "kib" | "kb" | "k" => 1 << 10,
            "mib" | "mb" | "m" => 1 << 20,
            "gib" | "gb" | "g" => 1 << 30,
            _ => 0,
        };
        let bytes = count.parse().ok().and_then(|count: u64| count.checked_mul(unit));
        let bytes = bytes.filter(|bytes| (4 << 10..=64 << 30).contains(bytes)).and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Self::not_this(text))
    }
}

/// How long records are kept. `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct Keep(pub Option<Duration>);

impl Scalar for Keep {
    const EXPECTED: &str = "a day or more, such as 90d, 6months or 3y, or `forever`";

    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self(None));
        }
        let span = Span::parse(text).ok().filter(|span| span.0 >= Duration::from_hours(24));
        span.map(|span| Self(Some(span.0))).ok_or_else(|| Self::not_this(text))
    }
}

/// A rate, as the gap that keeps to it.
#[derive(Clone, Copy, Debug)]
pub struct Rate(pub Duration);

impl Scalar for Rate {
    const EXPECTED: &str = "a rate above zero, such as 10/s, 100/m or 1/5s";

    fn parse(text: &str) -> Result<Self, String> {
        let gap = text.split_once('/').and_then(|(count, per)| {
            let per = Span::parse(per.trim()).or_else(|_| Span::parse(&format!("1{}", per.trim()))).ok()?;
            per.0.checked_div(count.trim().parse().ok()?)
        });
        gap.filter(|gap| !gap.is_zero()).map(Self).ok_or_else(|| Self::not_this(text))
    }
}

scalars!(Gaps, Factor, Percent, Between, Zone);

#[derive(Clone, Copy, Debug)]
pub struct Gaps(pub Interval);

impl Scalar for Gaps {
    const EXPECTED: &str = "a length of time with its unit, such as 2s, or a rising range, such as 2s..7s";

    fn parse(text: &str) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        match (Span::parse(least.trim()), Span::parse(most.trim())) {
            (Ok(Span(least)), Ok(Span(most))) if least <= most => Ok(Self(Interval { least, most })),
            _ => Err(Self::not_this(text)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Factor(pub f64);

impl Scalar for Factor {
    const EXPECTED: &str = "a number above zero, such as 5 or 1.5";

    fn parse(text: &str) -> Result<Self, String> {
        let factor = text.parse::<f64>().ok().filter(|factor| factor.is_finite() && *factor > 0.0);
        factor.map(Self).ok_or_else(|| Self::not_this(text))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Percent(pub f64);

impl Scalar for Percent {
    const EXPECTED: &str = "a share above 0% and up to 100%, such as 1% or 0.5%";

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.strip_suffix('%').and_then(|number| Factor::parse(number.trim()).ok());
        number.filter(|number| number.0 <= 100.0).map(|number| Self(number.0)).ok_or_else(|| Self::not_this(text))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Between(pub Window);

impl Scalar for Between {
    const EXPECTED: &str = "two different times of day, such as 22:00-06:00";

    fn parse(text: &str) -> Result<Self, String> {
        // 09:00-09:00 could mean always or never.
        let window = Window::parse(text).filter(|window| window.length() < DAY || text == "00:00-24:00");
        window.map(Self).ok_or_else(|| Self::not_this(text))
    }
}

#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

impl Scalar for Zone {
    const EXPECTED: &str = "the IANA name of a time zone, such as Europe/London or UTC";

    fn parse(text: &str) -> Result<Self, String> {
        TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(|| Self::not_this(text))
    }
}

/// Text types that differ only in what they accept.
macro_rules! text {
    ($name:ident, $expected:literal, $accepts:expr) => {
        #[derive(Clone, Debug)]
        pub struct $name(pub String);

        impl Scalar for $name {
            const EXPECTED: &str = $expected;

            fn parse(text: &str) -> Result<Self, String> {
                let accepts: fn(&str) -> bool = $accepts;
                if !text.is_empty() && accepts(text) { Ok(Self(text.to_owned())) } else { Err(Self::not_this(text)) }
            }
        }
    };
}

text!(Token, "a product token: a letter, then letters, digits, - or _, such as AcmeBot", |text| {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && made_of(text, "-_")
});
text!(Version, "a version such as 1.0", |text| made_of(text, ".-_+"));
text!(Note, "one line of ASCII text, which is all that a User-Agent can carry", |text| {
    text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
});
text!(Email, "an e-mail address such as crawl@acme.example", |text| {
    let mailbox = text.split_once('@').filter(|(name, _)| !name.is_empty() && made_of(name, ".!#$%&'*+/=?^_`{|}~-"));
    mailbox.is_some_and(|(_, host)| made_of(host, ".-") && host.parse::<Host>().is_ok())
});
text!(WebAddress, "a URL such as https://acme.example/bot", |text| {
    text.bytes().all(|byte| byte.is_ascii_graphic()) && text.contains("://") && text.parse::<Target>().is_ok()
});
text!(ClientName, "a name of up to 64 letters, digits, dots, - or _, such as pricing", |text| {
    text.len() <= 64 && made_of(text, ".-_")
});
text!(Variable, "the name of an environment variable, such as TOLLBIT_API_KEY", |text| made_of(text, "_"));
text!(Prose, "a few words of explanation", |text| !matches!(text, "~" | "null"));

fn made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub struct PasswordHash(pub Digest);

impl Scalar for PasswordHash {
    const EXPECTED: &str = "a SHA-256 in 64 hexadecimal digits, as `politegate client add` prints it";

    fn parse(text: &str) -> Result<Self, String> {
        // What is there instead may be the password itself.
        let digest = hex::FromHex::from_hex(text).map_err(|_| format!("this is not {}", Self::EXPECTED))?;
        Ok(Self(Digest(digest)))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cidr(pub IpNet);

impl Scalar for Cidr {
    const EXPECTED: &str = "an address, or a range such as 10.20.0.0/16";

    fn parse(text: &str) -> Result<Self, String> {
        let net = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        net.map(Self).map_err(|_| Self::not_this(text))
    }
}

/// A host with its subdomains and perhaps a path pattern, written plainly or pasted as a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub host: Host,
    pub path: Option<Pattern>,
}

impl Scalar for Place {
    const EXPECTED: &str = "a host, with a path pattern if need be, such as example.com or example.com/private/";

    fn parse(text: &str) -> Result<Self, String> {
        let rest = text.split('#').next().unwrap_or_default();
        let rest = rest
            .split_once("//")
            .filter(|(scheme, _)| scheme.is_empty() || scheme.ends_with(':'))
            .map_or(rest, |(_, rest)| rest);
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let name = authority.trim_start_matches("*.").trim_start_matches('.');
        let without_port = || name.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok())?.0.parse().ok();
        let host = name.parse().ok().or_else(without_port).filter(|_| !path.contains(char::is_whitespace));
        let host: Host = host.ok_or_else(|| Self::not_this(text))?;
        if host.ip().is_some()
            && !rest.contains(['?', '*'])
            && rest.len() == text.len()
            && text.parse::<IpNet>().is_ok()
        {
            return Err(format!("`{text}` is a range of addresses, and only single hosts can be listed"));
        }
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        Ok(Self { host, path: (!matches!(path.as_str(), "/" | "/*")).then(|| Pattern::new(path)) })
    }
}

/// A host with its subdomains.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site(pub Host);

impl Scalar for Site {
    const EXPECTED: &str = "a host such as partner.example";

    fn parse(text: &str) -> Result<Self, String> {
        match Place::parse(text).map_err(|_| Self::not_this(text))? {
            Place { host, path: None } => Ok(Self(host)),
            Place { host, .. } => Err(format!("`{text}` has a path, but this applies to whole hosts; write {host}")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Amount(pub Money);

impl Scalar for Amount {
    const EXPECTED: &str = "a currency code and a number with at most six decimals, such as USD 0.01";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| Self::not_this(text))
    }
}

#[derive(Clone, Debug)]
pub struct SecureOrigin(pub Origin);

impl Scalar for SecureOrigin {
    const EXPECTED: &str = "an HTTPS URL with no path, such as https://acme.example";

    fn parse(text: &str) -> Result<Self, String> {
        let url = text.parse::<Target>().ok().filter(|url| url.origin().tls && url.path() == "/");
        url.map(|url| Self(url.origin().clone())).ok_or_else(|| Self::not_this(text))
    }
}

/// Where a crawl starts. A bare host stands for its front page, over either scheme.
#[derive(Clone, Debug)]
pub struct Seed(pub Target);

impl Scalar for Seed {
    const EXPECTED: &str = "a URL such as https://example.org/, or a host such as example.org";

    fn parse(text: &str) -> Result<Self, String> {
        let is_bare = !text.contains("://");
        let url = if is_bare { format!("http://{text}").parse() } else { text.parse::<Target>() };
        // A spreadsheet's heading would pass for a host, and its second column for a path.
        let is_word = |host: &Host| host.ip().is_none() && !host.is_loopback() && !host.as_str().contains('.');
        let is_seed = |url: &Target| !(text.contains(char::is_whitespace) || is_bare && is_word(url.host()));
        url.ok().filter(is_seed).map(Self).ok_or_else(|| Self::not_this(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_the_same_however_it_was_pasted() {
        let clean = Place::parse("example.com").unwrap();
        for text in
            ["Example.COM.", "https://example.com/", "HTTP://example.com:8080", "*.example.com", "example.com/#top"]
        {
            assert_eq!(Place::parse(text).unwrap(), clean, "{text}");
        }
        assert_eq!(Place::parse("https://a.test/%7Eme/*.pdf$").unwrap().path, Some(Pattern::new("/~me/*.pdf$")));
        assert_eq!(Place::parse("[::1]:80").unwrap().host.as_str(), "[::1]");
        for text in ["", "a b.test", "a.test/x b.test", "a.test,b.test", "/private", "me@a.test", "10.0.0.0/8"] {
            assert!(Place::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_and_rates_need_their_units() {
        assert_eq!(Span::parse("1.5s").unwrap().0, Duration::from_millis(1500));
        assert_eq!(Span::parse("5M").unwrap().0, Duration::from_secs(300));
        assert_eq!(Rate::parse("10/s").unwrap().0, Duration::from_millis(100));
        assert_eq!(Rate::parse("2 / 5s").unwrap().0, Duration::from_millis(2500));
        assert!(["2", "-1s", "1000y"].iter().all(|text| Span::parse(text).is_err()));
        assert!(["10", "0/s", "1/0s"].iter().all(|text| Rate::parse(text).is_err()));
    }
}
