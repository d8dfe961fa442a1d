//! The `pace` keys, and how they are laid over the settings that hold so far.

use std::fmt;
use std::marker::PhantomData;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::Mistake;
use super::sites::Laid;
use super::values::{Between, Factor, Gaps, Percent, Prose, Rate, Span, Zone};
use crate::policy::pace::{By, Daily, Hours, Pause, Settings, Throttle};
use crate::text::span;

const USUAL_THROTTLE: Throttle = Throttle { factor: 5.0, most: Duration::from_secs(30) };
const MOST_SUBRESOURCES: u32 = 1000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `interval: 2s`")]
pub struct PaceKeys {
    /// What shares one pace.
    by: Option<By>,
    /// The least time between two requests, or a range to draw it from. Under 1s only in a `sites` entry.
    interval: Option<Gaps>,
    /// The most requests open at once.
    concurrency: Option<NonZeroU32>,
    /// The highest rate for all of a domain's hosts together.
    pub domain_ceiling: Option<Rate>,
    /// A request that would wait longer is refused.
    max_wait: Option<Span>,
    /// For browsers: how many of the URLs that a page embeds may be loaded without a gap. Needs `because`.
    subresources: Option<u32>,
    /// Widens the gap as the site's answers get slower.
    auto_throttle: Option<OrOff<ThrottleKeys>>,
    /// A longer gap after every so many requests.
    pause: Option<OrOff<PauseKeys>>,
    /// The most requests in a day of UTC.
    daily: Option<OrOff<DailyKeys>>,
    /// The only hours in which requests are sent.
    hours: Option<OrOff<HoursKeys>>,
    /// Your grounds for `subresources`. Goes into the record of every request.
    pub because: Option<Prose>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ThrottleKeys {
    /// The gap is this many times the latency. 5 by default.
    factor: Option<Factor>,
    /// The longest gap that this leads to. 30s by default.
    max: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PauseKeys {
    /// The number of requests between pauses.
    every: Option<NonZeroU32>,
    /// What a pause adds to the gap.
    #[serde(rename = "for")]
    length: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DailyKeys {
    /// The limit as a count.
    requests: Option<NonZeroU64>,
    /// The site's page loads on an average day.
    page_loads: Option<NonZeroU64>,
    /// The limit as a share of `page_loads`.
    share: Option<Percent>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HoursKeys {
    /// By the clocks of `zone`. It may run across midnight.
    between: Option<Between>,
    /// UTC by default.
    zone: Option<Zone>,
    /// Each day, each host is started up to this much late. A minute by default.
    random_start: Option<Span>,
}

/// `prefix` leads to the mapping that holds `pace`.
pub fn lay(keys: &PaceKeys, prefix: &str, settings: &mut Settings) -> Result<Laid, Mistake> {
    let wrong = |key: &'static str| move |problem: String| Mistake::at(format!("{prefix}pace.{key}"), problem);
    let mut laid = Laid::default();
    laid.set("pace.by", &mut settings.by, keys.by, |new, old| new != old && *old != By::Host);
    let interval = keys.interval.map(|gaps| gaps.0);
    laid.set("pace.interval", &mut settings.interval, interval, |new, old| {
        new.least < old.least || new.most < old.most
    });
    laid.set("pace.concurrency", &mut settings.concurrency, keys.concurrency.map(u32::from), u32::gt);
    laid.set("pace.domain_ceiling", &mut settings.domain_gap, keys.domain_ceiling.map(|rate| Some(rate.0)), Option::lt);
    laid.set("pace.max_wait", &mut settings.max_wait, keys.max_wait.map(|wait| wait.0), |_, _| false);
    laid.set("pace.subresources", &mut settings.subresources, keys.subresources, u32::gt);
    if settings.subresources > MOST_SUBRESOURCES {
        return Err(wrong("subresources")(format!("a page can earn {MOST_SUBRESOURCES} at most")));
    }

    let throttle = OrOff::read(&keys.auto_throttle, |keys| keys.over(settings)).map_err(wrong("auto_throttle"))?;
    laid.set("pace.auto_throttle", &mut settings.throttle, throttle, |new, old| {
        looser(new, old, |new, old| new.factor < old.factor || new.most < old.most)
    });
    let pause = OrOff::read(&keys.pause, |keys| keys.over(settings.pause)).map_err(wrong("pause"))?;
    laid.set("pace.pause", &mut settings.pause, pause, |new, old| {
        looser(new, old, |new, old| new.every > old.every || new.length < old.length)
    });
    let daily = OrOff::read(&keys.daily, |keys| keys.over(settings.daily)).map_err(wrong("daily"))?;
    laid.set("pace.daily", &mut settings.daily, daily, |new, old| {
        looser(new, old, |new, old| new.requests() > old.requests())
    });
    let hours = OrOff::read(&keys.hours, |keys| keys.over(settings.hours.as_ref())).map_err(wrong("hours"))?;
    laid.set("pace.hours", &mut settings.hours, hours, |new, old| {
        looser(new, old, |new, old| new.zone != old.zone || !old.window.covers(new.window))
    });
    Ok(laid)
}

/// Turning a limit off loosens it, and turning one on does not.
fn looser<T>(new: &Option<T>, old: &Option<T>, is_looser: fn(&T, &T) -> bool) -> bool {
    old.as_ref().is_some_and(|old| new.as_ref().is_none_or(|new| is_looser(new, old)))
}

impl ThrottleKeys {
    fn over(&self, settings: &Settings) -> Result<Throttle, String> {
        let base = settings.throttle.unwrap_or(USUAL_THROTTLE);
        let most = self.max.map_or(base.most, |max| max.0);
        if most <= settings.interval.least {
            return Err(format!("with a `max` of {} it could never widen the interval; raise `max`", span(most)));
        }
        Ok(Throttle { factor: self.factor.map_or(base.factor, |factor| factor.0), most })
    }
}

impl PauseKeys {
    fn over(&self, base: Option<Pause>) -> Result<Pause, String> {
        let every = self.every.map(u32::from).or(base.map(|base| base.every));
        let length = self.length.map(|length| length.0).or(base.map(|base| base.length));
        let pause = every.zip(length.filter(|length| !length.is_zero())).map(|(every, length)| Pause { every, length });
        pause.ok_or_else(|| "it needs `every`, and a `for` above zero, such as {every: 10, for: 5s}".to_owned())
    }
}

impl DailyKeys {
    fn over(&self, base: Option<Daily>) -> Result<Daily, String> {
        let (page_loads, percent) = (self.page_loads.map(u64::from), self.share.map(|share| share.0));
        let daily = match (self.requests, page_loads, percent, base) {
            (Some(requests), None, None, _) => Daily::Requests(requests.get()),
            (None, Some(page_loads), Some(percent), _) => Daily::Share { page_loads, percent },
            (None, _, _, Some(Daily::Share { page_loads: loads, percent: share })) => {
                Daily::Share { page_loads: page_loads.unwrap_or(loads), percent: percent.unwrap_or(share) }
            }
            _ => return Err("write either {requests: 2000} or {page_loads: 200000, share: 1%}".to_owned()),
        };
        if daily.requests() == 0 {
            return Err(format!("that makes {daily}; raise `share`, or use `block`"));
        }
        Ok(daily)
    }
}

impl HoursKeys {
    fn over(&self, base: Option<&Hours>) -> Result<Hours, String> {
        let window = self.between.map(|between| between.0).or(base.map(|base| base.window));
        let zone = self.zone.as_ref().map(|zone| &zone.0).or(base.map(|base| &base.zone));
        let hours = Hours {
            window: window.ok_or("it needs `between`, such as {between: \"22:00-06:00\", zone: Europe/London}")?,
            zone: zone.cloned().unwrap_or(TimeZone::UTC),
            random_start: self.random_start.map(|late| late.0).or(base.and_then(|base| base.random_start)),
        };
        if hours.latest_start() >= hours.window.length() {
            return Err(format!(
                "a start up to {} late could miss {hours}; shorten `random_start`",
                span(hours.latest_start())
            ));
        }
        Ok(hours)
    }
}

/// A method's keys, or `off`, by which a `sites` entry drops a method that it would inherit.
#[derive(JsonSchema)]
#[schemars(rename = "{T}OrOff", rename_all = "lowercase")]
enum OrOff<T> {
    Off,
    #[schemars(untagged)]
    On(T),
}

impl<T> OrOff<T> {
    /// The value to lay over an optional setting, if there is one.
    fn read<S>(keys: &Option<Self>, on: impl FnOnce(&T) -> Result<S, String>) -> Result<Option<Option<S>>, String> {
        Ok(match keys {
            None => None,
            Some(Self::Off) => Some(None),
            Some(Self::On(keys)) => Some(Some(on(keys)?)),
        })
    }
}

/// serde's untagged enums would lose the line and the key of a mistake.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrOff<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OrOffVisitor(PhantomData))
    }
}

struct OrOffVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for OrOffVisitor<T> {
    type Value = OrOff<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("keys and values in braces, or `off`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OrOff<T>, E> {
        if text == "off" { Ok(OrOff::Off) } else { Err(E::invalid_value(Unexpected::Str(text), &self)) }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<OrOff<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(OrOff::On)
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{Flags, build};
    use crate::policy::pace::Asked;

    const ALL: &str = "pace: {by: domain, interval: 2s..7s, auto_throttle: {factor: 1.5}, pause: {every: 10, for: 5s}, \
                       daily: {page_loads: 10000, share: 0.57%}, hours: {between: 22:00-06:00, zone: Europe/London}}\n";

    /// The limits for `a.test`, or the mistake.
    fn limits(yaml: &str) -> Result<Vec<String>, String> {
        let loaded = build(yaml.to_owned(), "policy.yaml", &Flags::default(), &mut crate::config::Files::beside(None))
            .map_err(|mistake| mistake.to_string())?;
        Ok(loaded.policy.rules_for(&"a.test".parse().unwrap()).pace.further_limits(&Asked::default()))
    }

    #[test]
    fn methods_combine_and_an_entry_changes_them_key_by_key() {
        let entry = "sites: [{match: [a.test], because: Agreed, pace: \
                     {auto_throttle: {max: 9s}, pause: off, daily: {page_loads: 20000}, hours: {zone: Asia/Tokyo}}}]";
        let expected = [
            "a random gap of 2s to 7s",
            "a gap of 1.5 times the latency, up to 9s",
            "114 requests a day (0.57% of 20000 page loads)",
            "only in the hours 22:00-06:00 Asia/Tokyo (starting up to 1m late)",
        ];
        assert_eq!(limits(&format!("{ALL}{entry}")).unwrap(), expected);
    }

    #[test]
    fn only_what_loosens_needs_grounds() {
        for (key, looser, stricter) in [
            ("by", "host", "domain"),
            ("interval", "2s..3s", "7s"),
            ("subresources", "1", "0"),
            ("auto_throttle", "{factor: 1}", "{max: 1m}"),
            ("pause", "{every: 11}", "{for: 6s}"),
            ("daily", "{requests: 58}", "{requests: 57}"),
            ("hours", "{between: 21:00-02:00}", "{between: 01:00-06:00}"),
            ("hours", "off", "{random_start: 1h}"),
        ] {
            let with = |value| limits(&format!("{ALL}sites: [{{match: [a.test], pace: {{{key}: {value}}}}}]"));
            assert!(with(looser).unwrap_err().starts_with(&format!("sites[0].pace.{key}: this loosens")), "{looser}");
            assert_eq!(with(stricter).err(), None);
        }
        assert!(limits("pace: {subresources: 30, because: We render pages}").is_ok());
    }

    #[test]
    fn a_mistake_says_what_would_be_right() {
        for (keys, expected) in [
            ("interval: 7s..2s", "interval: `7s..2s` is not a length of time with its unit, such as 2s, or a rising"),
            ("interval: 500ms..2s", "interval: under 1s is accepted only in a `sites` entry"),
            ("subresources: 30", "subresources: this loosens a rule; give your grounds in pace with `because"),
            ("subresources: 1001", "subresources: a page can earn 1000 at most"),
            ("auto_throttle: {factor: .nan}", "auto_throttle.factor: `.nan` is not a number above zero"),
            ("auto_throttle: {max: 1s}", "auto_throttle: with a `max` of 1s it could never widen the interval"),
            ("auto_throttle: true", "auto_throttle: invalid type: boolean `true`, expected keys and values in braces"),
            ("pause: {every: 10}", "pause: it needs `every`, and a `for`"),
            ("pause: {evry: 10}", "pause: unknown key `evry`; did you mean `every`?"),
            ("daily: {requests: 5, share: 1%}", "daily: write either {requests: 2000} or"),
            ("daily: {page_loads: 50, share: 1%}", "daily: that makes 0 requests a day"),
            ("daily: {page_loads: 50, share: 0.01}", "daily.share: `0.01` is not a share"),
            ("hours: {zone: UTC}", "hours: it needs `between`"),
            ("hours: {between: 09:00-09:00}", "hours.between: `09:00-09:00` is not two different times"),
            ("hours: {between: 01:00-02:00, zone: London}", "hours.zone: `London` is not the IANA name"),
            ("hours: {between: 01:00-02:00, random_start: 1h}", "hours: a start up to 1h late could miss"),
        ] {
            let error = limits(&format!("pace: {{{keys}}}")).unwrap_err();
            assert!(error.contains(&format!("pace.{expected}")), "{keys} gave {error}");
        }
    }
}
