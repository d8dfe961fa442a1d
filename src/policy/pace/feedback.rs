//! What a response says about the pace: its status, `Retry-After`, and the RateLimit headers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, StatusCode};
use sfv::{Dictionary, Item, ItemSerializer, List, ListEntry, Parser};

use super::Moment;

/// A reset past this many seconds is a Unix time and not a delay: 2001, or 31 years.
const EPOCH_FROM: f64 = 1e9;

const QUOTA_PREFIXES: [&str; 3] = ["ratelimit", "x-ratelimit", "x-rate-limit"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feedback {
    pub(super) health: Health,
    pub(super) retry_after: Option<Duration>,
    /// How many more requests the site allows, and within how long.
    pub(super) quota: Option<(u64, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Served,
    /// The site is well, and said no.
    Declined,
    /// That may be one broken page. Only a run of them says something about the site.
    Failed,
    Overloaded,
}

impl Feedback {
    pub const TIMED_OUT: Self = Self { health: Health::Failed, retry_after: None, quota: None };

    pub fn of(status: StatusCode, headers: &HeaderMap, wall: Moment) -> Self {
        let health = match status.as_u16() {
            429 | 503 => Health::Overloaded,
            500.. => Health::Failed,
            400.. => Health::Declined,
            _ => Health::Served,
        };
        // Few responses say more than that.
        let tells = |name: &str| name == "retry-after" || QUOTA_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if !headers.keys().map(HeaderName::as_str).any(tells) {
            return Self { health, retry_after: None, quota: None };
        }
        // Dates are measured from the response's own, so that the site's clock need not agree with ours.
        let now = field(headers, "date").and_then(date).unwrap_or(wall);
        let retry_after = field(headers, "retry-after")
            .filter(|_| !status.is_success())
            .and_then(|value| seconds(value).map(saturating).or_else(|| date(value)?.checked_sub(now)));
        // A cache repeats what was true for someone else, some time ago.
        let is_cached = field(headers, "age").and_then(seconds).is_some_and(|age| age > 0.0);
        let quota = if is_cached || retry_after.is_some() { None } else { tightest_quota(headers, now) };
        Self { health, retry_after, quota }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub fn asks_for_pause(&self) -> bool {
        self.retry_after.is_some() || self.quota.is_some_and(|(left, _)| left == 0)
    }
}

fn tightest_quota(headers: &HeaderMap, now: Moment) -> Option<(u64, Duration)> {
    let in_fields = QUOTA_PREFIXES.into_iter().filter_map(|prefix| {
        let left = field(headers, &format!("{prefix}-remaining")).and_then(seconds)?;
        Some((left as u64, reset(field(headers, &format!("{prefix}-reset"))?, now)?))
    });
    let quotas = in_list(headers).into_iter().chain(in_dictionary(headers)).chain(in_fields);
    quotas.min_by_key(|(left, renewed_in)| (*left, Reverse(*renewed_in)))
}

/// `RateLimit: "bots";r=4;t=20`. Without `t`, the window of that name in `RateLimit-Policy` serves.
fn in_list(headers: &HeaderMap) -> Vec<(u64, Duration)> {
    let items = |name| -> Vec<Item> {
        let list: List = Parser::new(&joined(headers, name)).parse().unwrap_or_default();
        list.into_iter().filter_map(|entry| if let ListEntry::Item(item) = entry { Some(item) } else { None }).collect()
    };
    let parameter = |item: &Item, key: &str| count(item.params.get(key)?);
    let name = |item: &Item| ItemSerializer::new(&item.bare_item).finish();
    // Reversed, so that the first of a name stands.
    let windows: HashMap<_, _> =
        items("ratelimit-policy").iter().rev().map(|policy| (name(policy), parameter(policy, "w"))).collect();
    let quota = |limit: &Item| {
        let window = || *windows.get(&name(limit))?;
        Some((parameter(limit, "r")?, Duration::from_secs(parameter(limit, "t").or_else(window)?)))
    };
    items("ratelimit").iter().filter_map(quota).collect()
}

/// `RateLimit: limit=60, remaining=4, reset=20`, from an earlier draft.
fn in_dictionary(headers: &HeaderMap) -> Option<(u64, Duration)> {
    let members: Dictionary = Parser::new(&joined(headers, "ratelimit")).parse().ok()?;
    let member = |key: &str| if let ListEntry::Item(item) = members.get(key)? { count(&item.bare_item) } else { None };
    Some((member("remaining")?, Duration::from_secs(member("reset")?)))
}

/// Sites write a delay, a Unix time in seconds or milliseconds, or a date.
fn reset(value: &str, now: Moment) -> Option<Duration> {
    match seconds(value) {
        Some(delay) if delay < EPOCH_FROM => Some(saturating(delay)),
        Some(time) => saturating(if time < EPOCH_FROM * 1000.0 { time } else { time / 1000.0 }).checked_sub(now),
        None => date(value)?.checked_sub(now),
    }
}

fn field<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn joined(headers: &HeaderMap, name: &str) -> Vec<u8> {
    headers.get_all(name).iter().map(|value| value.as_bytes()).collect::<Vec<_>>().join(&b","[..])
}

fn count(item: &sfv::BareItem) -> Option<u64> {
    i64::from(item.as_integer()?).try_into().ok()
}

/// Plain decimals only. Rust would also read `inf` and `-1`.
fn seconds(value: &str) -> Option<f64> {
    value.parse().ok().filter(|_| value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

fn saturating(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

fn date(value: &str) -> Option<Moment> {
    httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The site's clock says 1798794000, and ours is decades off.
    fn heard(status: u16, lines: &str) -> Feedback {
        let lines =
            lines.lines().chain(["date: Fri, 01 Jan 2027 09:00:00 GMT"]).map(|line| line.split_once(": ").unwrap());
        let headers = lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Feedback::of(status.try_into().unwrap(), &headers, Duration::ZERO)
    }

    #[test]
    fn retry_after_is_read_in_both_forms() {
        for (value, seconds) in [
            ("3", Some(3)),
            ("99999999999999999999999", Some(u64::MAX)),
            ("Fri, 01 Jan 2027 09:00:30 GMT", Some(30)),
            ("Friday, 01-Jan-27 09:01:00 GMT", Some(60)),
            ("Fri Jan  1 09:02:00 2027", Some(120)),
            ("Fri, 01 Jan 2027 08:00:00 GMT", None),
            ("-3", None),
            ("inf", None),
            ("soon", None),
        ] {
            let read = heard(503, &format!("retry-after: {value}")).retry_after;
            assert_eq!(read.map(|wait| wait.as_secs()), seconds, "{value}");
        }
        let heeded = [200, 302, 403, 429, 500].map(|status| heard(status, "retry-after: 3").retry_after.is_some());
        assert_eq!(heeded, [false, true, true, true, true]);
    }

    #[test]
    fn each_of_thousands_of_quotas_finds_the_first_policy_of_its_name() {
        let list = |item: fn(u64) -> String| (1..=2000).map(item).collect::<Vec<_>>().join(",");
        let (limits, policies) = (list(|n| format!("p{n};r={}", 2000 - n)), list(|n| format!("p{n};w={n}")));
        let lines = format!("ratelimit: {limits}\nratelimit-policy: {policies},p2000;w=1");
        assert_eq!(heard(200, &lines).quota, Some((0, Duration::from_secs(2000))));
    }

    #[test]
    fn a_quota_is_read_in_every_form_that_sites_send() {
        for (lines, expected) in [
            ("ratelimit: \"bots\";r=4;t=20", Some((4, 20))),
            ("ratelimit: \"day\";r=900;t=8000, \"burst\";r=2;t=1", Some((2, 1))),
            ("ratelimit: \"burst\";r=0;t=1\nratelimit: \"day\";r=0;t=8000", Some((0, 8000))),
            ("ratelimit: \"b\";r=0\nratelimit-policy: \"a\";q=9;w=5, \"b\";q=60;w=60", Some((0, 60))),
            ("ratelimit: limit=60, remaining=4, reset=20", Some((4, 20))),
            ("RateLimit-Remaining: 4\nRateLimit-Reset: 20", Some((4, 20))),
            ("X-RateLimit-Remaining: 4.0\nX-RateLimit-Reset: 1798794020", Some((4, 20))),
            ("X-Rate-Limit-Remaining: 0\nX-Rate-Limit-Reset: 1798794020000", Some((0, 20))),
            ("X-RateLimit-Remaining: 0\nX-RateLimit-Reset: Fri, 01 Jan 2027 09:00:20 GMT", Some((0, 20))),
            ("X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1798793000", None),
            ("X-RateLimit-Remaining: -1\nX-RateLimit-Reset: 20", None),
            ("X-RateLimit-Remaining: 0", None),
            ("ratelimit: \"bots\";r=-1;t=20", None),
            ("ratelimit: \"bots;r=0;t=20", None),
            ("ratelimit: \"bots\";r=0;t=20\nage: 7", None),
            ("ratelimit: \"bots\";r=0;t=20\nretry-after: 7", None),
        ] {
            assert_eq!(heard(429, lines).quota.map(|(left, time)| (left, time.as_secs())), expected, "{lines}");
        }
    }
}
