//! Which lines are wanted.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use uuid::Uuid;

use crate::audit::files::{LogFile, day_of, start_of};
use crate::target::{Host, Target};

/// A line must meet every condition that is set. A list is met by any of its members.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    /// The first moment that is left out.
    pub until: Option<Timestamp>,
    pub instance: Option<String>,
    pub events: Vec<String>,
    /// Each with its subdomains.
    pub hosts: Vec<Host>,
    /// Text that the URL contains.
    pub url: Option<String>,
    pub clients: Vec<String>,
    pub decisions: Vec<String>,
    /// The record's own, or that of one of its findings.
    pub reasons: Vec<String>,
    pub id: Option<Uuid>,
}

/// A decision or a reason as a filter holds it. A misspelt one would find nothing, which looks like an answer.
pub fn code<T: DeserializeOwned>(text: &str) -> Result<String, serde::de::value::Error> {
    let code = text.trim().to_lowercase();
    T::deserialize(code.as_str().into_deserializer()).map(|_| code)
}

/// A [`Filter`] made ready for millions of lines.
pub(super) struct Sieve {
    filter: Filter,
    /// The URL as it was given, and as it would have been logged.
    urls: Vec<String>,
    /// A wanted line has some text from each of these lists. Looking is far quicker than parsing.
    clues: Vec<Vec<Finder<'static>>>,
}

/// What a filter looks at, in a line of any stream.
#[derive(Deserialize)]
struct Fields<'a> {
    time: Timestamp,
    #[serde(borrow)]
    event: Text<'a>,
    id: Option<Text<'a>>,
    url: Option<Text<'a>>,
    domain: Option<Text<'a>>,
    client: Option<Text<'a>>,
    decision: Option<Text<'a>>,
    reason: Option<Text<'a>>,
    findings: Option<Vec<Found<'a>>>,
}

#[derive(Deserialize)]
struct Found<'a> {
    #[serde(borrow)]
    reason: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only where it stands alone in a field.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Sieve {
    pub fn new(filter: Filter) -> Self {
        let logged = filter.url.as_ref().and_then(|url| url.parse::<Target>().ok()).map(|target| target.masked());
        let quoted = |words: &[String]| words.iter().map(|word| serde_json::json!(word).to_string()).collect();
        let clues: [Vec<String>; 6] = [
            filter.id.iter().map(Uuid::to_string).collect(),
            filter.hosts.iter().map(Host::to_string).collect(),
            quoted(&filter.reasons),
            quoted(&filter.clients),
            quoted(&filter.decisions),
            quoted(&filter.events),
        ];
        let finders = |clues: &Vec<String>| clues.iter().map(|clue| Finder::new(clue).into_owned()).collect();
        let clues = clues.iter().filter(|clues| !clues.is_empty()).map(finders).collect();
        Self { urls: filter.url.iter().cloned().chain(logged).collect(), clues, filter }
    }

    /// Whether `file` can hold a wanted line.
    pub fn covers(&self, file: &LogFile) -> bool {
        // An id says when its request arrived. The hour allows for a clock that was then set back.
        let arrived = self.filter.id.and_then(|id| Timestamp::from_second(id.get_timestamp()?.to_unix().0 as i64).ok());
        let since =
            self.filter.since.max(arrived.and_then(|time| time.checked_sub(SignedDuration::from_hours(1)).ok()));
        since.is_none_or(|since| day_of(since) <= file.day)
            && self.filter.until.is_none_or(|until| start_of(file.day) < until)
            && self.filter.instance.as_ref().is_none_or(|instance| *instance == file.instance)
    }

    /// Whether the first match is the only one: a request has exactly one `query` record.
    pub fn wants_one(&self) -> bool {
        self.filter.id.is_some() && self.filter.events == ["query"]
    }

    /// The time of a line that is wanted.
    pub fn sift(&self, line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
        if !self.clues.iter().all(|clues| clues.iter().any(|clue| clue.find(line).is_some())) {
            return Ok(None);
        }
        let (fields, filter): (Fields, _) = (serde_json::from_slice(line)?, &self.filter);
        let among = |wanted: &[String], value: Option<&Text>| {
            wanted.is_empty() || value.is_some_and(|value| wanted.iter().any(|wanted| *wanted == value.0))
        };
        let url = fields.url.as_ref().map(|url| &*url.0);
        let host = url.map(host_of).or(fields.domain.as_ref().map(|domain| &*domain.0)).unwrap_or_default();
        let is_under = |wanted: &Host| {
            host.strip_suffix(wanted.as_str()).is_some_and(|below| below.is_empty() || below.ends_with('.'))
        };
        let found = fields.findings.iter().flatten().map(|finding| &finding.reason);
        let wanted = filter.since.is_none_or(|since| since <= fields.time)
            && filter.until.is_none_or(|until| fields.time < until)
            && among(&filter.events, Some(&fields.event))
            && (filter.hosts.is_empty() || filter.hosts.iter().any(is_under))
            && (self.urls.is_empty() || url.is_some_and(|url| self.urls.iter().any(|part| url.contains(part))))
            && among(&filter.clients, fields.client.as_ref())
            && among(&filter.decisions, fields.decision.as_ref())
            && found.chain([&fields.reason]).any(|reason| among(&filter.reasons, reason.as_ref()))
            && filter.id.is_none_or(|id| fields.id.is_some_and(|text| text.0.parse() == Ok(id)));
        Ok(wanted.then_some(fields.time))
    }
}

/// The host in a logged URL, which is in its one spelling already unless the request could not be parsed.
pub fn host_of(url: &str) -> &str {
    let rest = url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')).map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(host, _)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = r#"{"v":1,"event":"query","time":"2027-01-05T10:00:00.000000Z",
        "id":"019b5468-3c1e-7a52-9d0f-5f1c2b7e8a41","client":"pri\"cing","url":"https://www.a.test:8443/b.test?token=***",
        "decision":"allow","reason":null,"findings":[{"reason":"from-a-later-release"}],"evidence":"pace","new":[1]}"#;

    #[test]
    fn each_condition_looks_at_its_own_field() {
        let hosts = |host: &str| Filter { hosts: vec![host.parse().unwrap()], ..Filter::default() };
        let url = |url: &str| Filter { url: Some(url.into()), ..Filter::default() };
        let reasons = |reason: &str| Filter { reasons: vec![reason.into()], ..Filter::default() };
        let time = "2027-01-05T10:00:00Z".parse().ok();
        for (filter, wanted) in [
            (Filter::default(), true),
            (Filter { since: time, ..Filter::default() }, true),
            (Filter { until: time, ..Filter::default() }, false),
            (hosts("A.test"), true),
            (hosts("w.a.test"), false),
            (hosts("b.test"), false),
            (url("/b.te"), true),
            (url("HTTPS://WWW.a.test:8443/b.test?token=hush"), true),
            (url("/c"), false),
            (reasons("from-a-later-release"), true),
            (reasons("pace"), false),
            (Filter { clients: vec!["other".into(), "pri\"cing".into()], ..Filter::default() }, true),
            (Filter { decisions: vec!["refuse".into()], ..hosts("a.test") }, false),
            (Filter { id: "019B5468-3C1E-7A52-9D0F-5F1C2B7E8A41".parse().ok(), ..Filter::default() }, true),
        ] {
            assert_eq!(Sieve::new(filter.clone()).sift(LINE.as_bytes()).unwrap().is_some(), wanted, "{filter:?}");
        }
    }

    #[test]
    fn the_host_is_found_in_whatever_was_logged() {
        for (url, host) in [
            ("https://[::1]/", "[::1]"),
            ("http://[::1]:80?q", "[::1]"),
            ("http://***@a.test/x@y", "a.test"),
            ("a.test:443", "a.test"),
            ("/?to=http://a.test/", ""),
        ] {
            assert_eq!(host_of(url), host);
        }
    }
}
