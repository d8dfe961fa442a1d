//! The rules for hosts in general, and the `sites` entries that are laid over them.

use std::sync::Arc;
use std::time::Duration;

use super::Mistake;
use super::keys::{PolicyKeys, RobotsKeys, SiteKeys};
use super::pace::lay as lay_pace;
use super::values::{Prose, Site};
use crate::policy::{Handling, HostMap, SiteRules, pace, robots};

pub fn general(keys: &PolicyKeys) -> Result<SiteRules, Mistake> {
    let PolicyKeys { robots, signals, access, pace, .. } = keys;
    let mut rules = SiteRules::default();
    let stops_refusing = |new: &Handling, old: &Handling| new < old && *old == Handling::Enforce;
    for (place, laid, because) in [
        ("robots", lay_robots(robots, &mut rules.robots), &robots.because),
        ("signals", signals.lay(&mut rules.signals), &signals.because),
        ("access", access.lay(&mut rules.access, stops_refusing), &access.because),
    ] {
        justify(&mut rules, "", laid, place, because.as_ref())?;
    }
    lay_pace(pace, "", Arc::make_mut(&mut rules.pace))?;
    let loosened = (rules.pace.subresources > 0).then_some("pace.subresources");
    justify(&mut rules, "", Laid { loosened, first_set: None }, "pace", pace.because.as_ref())?;
    rules.payment.max_price = keys.payments.as_ref().map(|payments| payments.max_price.0);
    if rules.pace.interval.least < pace::FLOOR {
        let problem = "under 1s is accepted only in a `sites` entry, with `because` to say who agreed to it";
        return Err(Mistake::at("pace.interval", problem));
    }
    Ok(rules)
}

pub fn exceptions(
    entries: &[SiteKeys],
    passthrough: &[Site],
    general: &SiteRules,
) -> Result<HostMap<Arc<SiteRules>>, Mistake> {
    let mut sites = HostMap::default();
    for (index, entry) in entries.iter().enumerate() {
        let key = format!("sites[{index}]");
        if entry.hosts.is_empty() {
            return Err(Mistake::at(format!("{key}.match"), "the entry matches nothing; name at least one host"));
        }
        let rules = Arc::new(exception(entry, &key, general)?);
        for (at, site) in entry.hosts.iter().enumerate() {
            let key = format!("{key}.match[{at}]");
            one_owner(site, &key)?;
            if sites.insert(&site.0, rules.clone()).is_some_and(|earlier| !Arc::ptr_eq(&earlier, &rules)) {
                return Err(Mistake::at(key, format!("{} is in an earlier entry too; merge the two", site.0)));
            }
        }
    }
    for site in passthrough {
        one_owner(site, "--passthrough")?;
        let because = Some("--passthrough: the scraper's own service".into());
        sites.insert(&site.0, Arc::new(SiteRules { because, intercept: false, ..general.clone() }));
    }
    Ok(sites)
}

fn one_owner(Site(host): &Site, key: &str) -> Result<(), Mistake> {
    if host.is_public_suffix() {
        let problem =
            format!("{host} is a public suffix, shared by unrelated owners; name a host such as example.{host}");
        return Err(Mistake::at(key, problem));
    }
    Ok(())
}

fn exception(entry: &SiteKeys, key: &str, general: &SiteRules) -> Result<SiteRules, Mistake> {
    let mut rules = SiteRules { intercept: entry.intercept.unwrap_or(true), ..general.clone() };
    let laid = [
        lay_robots(&entry.robots, &mut rules.robots),
        entry.signals.lay(&mut rules.signals),
        entry.access.lay(&mut rules.access, PartialOrd::lt),
        lay_pace(&entry.pace, &format!("{key}."), Arc::make_mut(&mut rules.pace))?,
        super::payments::lay(entry, &mut rules),
    ];
    if !rules.intercept
        && let Some(unused) = laid.iter().find_map(|laid| laid.first_set)
    {
        let problem = "has no effect with `intercept: false`, which relays traffic unread; remove one of the two";
        return Err(Mistake::at(format!("{key}.{unused}"), problem));
    }
    if rules.pace.interval.least < pace::FLOOR && entry.pace.domain_ceiling.is_none() {
        Arc::make_mut(&mut rules.pace).domain_gap = None;
    }
    let loosened = laid.iter().find_map(|laid| laid.loosened).or((!rules.intercept).then_some("intercept"));
    let because =
        [&entry.because, &entry.robots.because, &entry.signals.because, &entry.access.because, &entry.pace.because];
    let because: Vec<_> = because.into_iter().flatten().map(|Prose(grounds)| grounds.as_str()).collect();
    let because = (!because.is_empty()).then(|| Prose(because.join("; ")));
    justify(&mut rules, &format!("{key}."), Laid { loosened, first_set: None }, "this entry", because.as_ref())?;
    Ok(rules)
}

/// Whatever is loosened needs its grounds, which then go into the record of each request.
fn justify(
    rules: &mut SiteRules,
    prefix: &str,
    laid: Laid,
    place: &str,
    because: Option<&Prose>,
) -> Result<(), Mistake> {
    match (because, laid.loosened) {
        (Some(Prose(grounds)), _) => {
            let earlier = rules.because.iter().map(|earlier| &**earlier);
            rules.because = Some(earlier.chain([&**grounds]).collect::<Vec<_>>().join("; ").into());
        }
        (None, Some(key)) => {
            let problem = format!("this loosens a rule; give your grounds in {place} with `because: \"…\"`");
            return Err(Mistake::at(format!("{prefix}{key}"), problem));
        }
        (None, None) => {}
    }
    Ok(())
}

/// What came of laying some keys over settings.
#[derive(Default)]
pub struct Laid {
    first_set: Option<&'static str>,
    /// The first key that made its setting less strict.
    loosened: Option<&'static str>,
}

impl Laid {
    pub fn set<T>(&mut self, key: &'static str, setting: &mut T, value: Option<T>, looser: fn(&T, &T) -> bool) {
        let Some(value) = value else { return };
        self.first_set.get_or_insert(key);
        if looser(&value, setting) {
            self.loosened.get_or_insert(key);
        }
        *setting = value;
    }
}

fn lay_robots(keys: &RobotsKeys, settings: &mut robots::Settings) -> Laid {
    let mut laid = Laid::default();
    laid.set("robots.rules", &mut settings.rules, keys.rules, PartialOrd::lt);
    laid.set("robots.crawl_delay", &mut settings.crawl_delay, keys.crawl_delay, PartialOrd::lt);
    laid.set("robots.ttl", &mut settings.ttl, keys.ttl.map(|ttl| ttl.0), Duration::gt);
    laid.set("robots.unreachable", &mut settings.unreachable, keys.unreachable, PartialOrd::lt);
    laid
}
