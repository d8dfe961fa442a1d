//! A pace, and a wait for it, in words.

use std::time::Duration;

use super::{Asked, Cause, Claim, Forecast, Settings};
use crate::policy::{Reason, Refusal};
use crate::robots::Schedule;
use crate::text::span;

impl Forecast {
    /// Why a request for `host` waits.
    pub fn why(&self, host: &str, claim: &Claim) -> String {
        let Claim { settings, asked, .. } = claim;
        let schedule = asked.schedule.as_deref();
        let why = match self.cause {
            Cause::Concurrency => format!("{host} has {} requests open already", settings.concurrency),
            Cause::Interval => format!("{host} is asked once in {}", settings.interval),
            Cause::CrawlDelay => {
                let delay = span(asked.crawl_delay);
                format!("robots.txt calls for a Crawl-delay of {delay} on {host}, by that name or as a Request-rate")
            }
            Cause::RequestRate => {
                format!("robots.txt on {host} calls for {}", listed(schedule.into_iter().flat_map(rates)))
            }
            Cause::Throttle => format!("{host} is slow to answer, and is given {}", listed(settings.throttle)),
            Cause::BackOff => format!("{host} is asked less often since it answered 429 or 503, or kept failing"),
            Cause::Pause => format!("{host} is given {}", listed(settings.pause)),
            Cause::RateLimit => format!("the RateLimit headers of {host} allow no more requests for now"),
            Cause::RetryAfter => format!("{host} asked for a pause with Retry-After"),
            Cause::VisitTime | Cause::Hours => format!("{host} is asked {}", listed(times(settings, asked))),
            Cause::Daily => format!("{host} has had its {} until 00:00 UTC", listed(settings.daily)),
        };
        if self.ahead == 0 { why } else { format!("{why}, with {} ahead in the queue", self.ahead) }
    }

    /// For a wait that would pass `max_wait`.
    pub fn refusal(&self, host: &str, claim: &Claim) -> Refusal {
        let (reason, setting) = match self.cause {
            Cause::Concurrency => (Reason::Pace, "pace.max_wait, pace.concurrency"),
            Cause::Interval => (Reason::Pace, "pace.max_wait, pace.interval"),
            Cause::CrawlDelay | Cause::RequestRate => (Reason::Pace, "pace.max_wait, robots.crawl_delay"),
            Cause::Throttle => (Reason::Pace, "pace.max_wait, pace.auto_throttle"),
            Cause::Pause => (Reason::Pace, "pace.max_wait, pace.pause"),
            Cause::BackOff | Cause::RateLimit | Cause::RetryAfter => (Reason::Pace, "pace.max_wait"),
            Cause::VisitTime => (Reason::OutsideHours, "robots.crawl_delay"),
            Cause::Hours => (Reason::OutsideHours, "pace.hours"),
            Cause::Daily => (Reason::DailyLimit, "pace.daily"),
        };
        let evidence = format!("{}, so the wait would pass {}", self.why(host, claim), span(claim.settings.max_wait));
        Refusal::new(reason, evidence).setting(setting).retry_after(self.wait.max(Duration::from_secs(1)))
    }
}

impl Settings {
    /// The limits besides the least gap and the concurrency.
    pub fn further_limits(&self, asked: &Asked) -> Vec<String> {
        let random = (self.interval.least < self.interval.most).then(|| format!("a random gap of {}", self.interval));
        let own = [
            random,
            self.throttle.map(|throttle| throttle.to_string()),
            self.pause.map(|pause| pause.to_string()),
            self.daily.map(|daily| daily.to_string()),
        ];
        let rates = asked.schedule.as_deref().into_iter().flat_map(rates);
        own.into_iter().flatten().chain(times(self, asked)).chain(rates).collect()
    }
}

fn times(settings: &Settings, asked: &Asked) -> impl Iterator<Item = String> {
    let hours = settings.hours.as_ref().map(|hours| match hours.latest_start() {
        Duration::ZERO => format!("only in the hours {hours}"),
        late => format!("only in the hours {hours} (starting up to {} late)", span(late)),
    });
    let visits = asked.schedule.as_ref().filter(|schedule| !schedule.visits.is_empty());
    hours
        .into_iter()
        .chain(visits.map(|schedule| format!("only in the Visit-time of its robots.txt, {}", schedule.visit_times())))
}

fn rates(schedule: &Schedule) -> impl Iterator<Item = String> {
    schedule.rates.iter().map(|(window, gap)| format!("a Request-rate of one page in {} in {window} UTC", span(*gap)))
}

fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" and ")
}
