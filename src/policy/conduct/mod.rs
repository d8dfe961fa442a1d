//! What enforcement would have put right in an observed tool: who it says it is, and how it paces itself.

mod persona;
#[cfg(test)]
mod tests;

use std::time::Duration;

use http::{HeaderMap, header};

pub use self::persona::Persona;
use super::pace::{Asked, Moment, Now, Settings};
use super::{Reason, Refusal, SITE_FILES, cool_down, headers};
use crate::target::Target;
use crate::text::span;

/// One tool's dealings with one host: a state machine that is told the time and never asks for it.
#[derive(Debug, Default)]
pub struct Conduct {
    last_page: Option<Moment>,
    last_site_files: [Option<Moment>; SITE_FILES.len()],
    open: u32,
    /// How many embedded URLs have been loaded since the last page.
    embedded: u32,
    /// Where the latest redirect led. Following it completes a page, and does not begin another.
    redirect: Option<Target>,
    /// When the host asked for a pause, and for how long.
    pause: Option<(Moment, Duration)>,
    challenge: Option<(Moment, String)>,
}

/// How things stood when a request came. What the site asks may be known only later.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    at: Now,
    pub is_page: bool,
    /// Since the last request that this one has to keep its distance from.
    gap: Option<Duration>,
    /// With this one.
    open: u32,
    pause: Option<(Moment, Duration)>,
}

impl Conduct {
    /// `subresources` is how many of the URLs that a page embeds may be loaded without a gap.
    pub fn arrive(&mut self, target: &Target, request: &HeaderMap, subresources: u32, at: Now) -> Arrival {
        self.open += 1;
        // A tool has to read these to learn the rules, so no rule but the interval binds a request for one.
        let site_file = SITE_FILES.iter().position(|path| *path == target.path());
        let last = match site_file {
            _ if self.redirect.take_if(|to| to == target).is_some() => None,
            Some(file) => self.last_site_files[file].replace(at.steady),
            None if self.embedded < subresources && is_embedded(request) => {
                self.embedded += 1;
                None
            }
            None => {
                self.embedded = 0;
                self.last_page.replace(at.steady)
            }
        };
        let gap = last.map(|last| at.steady.saturating_sub(last));
        Arrival { at, is_page: site_file.is_none(), gap, open: self.open, pause: self.pause }
    }

    pub fn answered(&mut self, redirect: Option<Target>, retry_after: Option<Duration>, now: Moment) {
        self.redirect = redirect.or(self.redirect.take());
        // A shorter pause never cuts a longer one short.
        let pauses = self.pause.into_iter().chain(retry_after.map(|length| (now, length)));
        self.pause = pauses.max_by_key(|(since, length)| since.saturating_add(*length));
    }

    pub fn finished(&mut self) {
        self.open = self.open.saturating_sub(1);
    }

    pub fn challenged(&mut self, evidence: &str, at: Moment) {
        if self.challenge.as_ref().is_none_or(|(since, _)| at.saturating_sub(*since) >= cool_down::SHORTEST) {
            self.challenge = Some((at, evidence.to_owned()));
        }
    }

    /// To be challenged is no fault. To go on asking is.
    pub fn pressed_on(&self, arrival: &Arrival) -> Option<Refusal> {
        let (since, evidence) = self.challenge.as_ref()?;
        let after = arrival.at.steady.checked_sub(*since).filter(|after| *after < cool_down::SHORTEST)?;
        Some(cool_down::challenged(format!("sent {} after the site had challenged the tool ({evidence})", span(after))))
    }
}

impl Arrival {
    pub fn faults(&self, settings: &Settings, asked: &Asked) -> impl Iterator<Item = Refusal> {
        let timed = asked.schedule.as_ref().and_then(|schedule| schedule.gap_at(self.at.wall));
        let gap = timed.map_or(asked.crawl_delay, |(gap, _)| gap.max(asked.crawl_delay));
        let (too_soon, too_many) = (self.too_soon(settings.interval.least, gap), self.too_many(settings.concurrency));
        [too_soon, too_many, self.within_pause(), self.out_of_hours(settings, asked)].into_iter().flatten()
    }

    fn too_soon(&self, interval: Duration, asked: Duration) -> Option<Refusal> {
        let (due, source) = match self.is_page && asked >= interval {
            true => (asked, "robots.txt asks for"),
            false => (interval, "the policy's interval is"),
        };
        let gap = self.gap.filter(|gap| *gap < less_jitter(due))?;
        Some(Refusal::new(Reason::Pace, format!("sent {} after the last request; {source} {}", span(gap), span(due))))
    }

    fn too_many(&self, most: u32) -> Option<Refusal> {
        let evidence = || format!("{} requests were open at once; the policy allows {most}", self.open);
        (self.open > most).then(|| Refusal::new(Reason::Pace, evidence()))
    }

    fn within_pause(&self) -> Option<Refusal> {
        let (since, length) = self.pause?;
        let waited = Some(self.at.steady.saturating_sub(since)).filter(|waited| *waited < less_jitter(length))?;
        let evidence = format!("sent {} after the site had asked for a pause of {}", span(waited), span(length));
        Some(Refusal::new(Reason::RetryAfterIgnored, evidence))
    }

    fn out_of_hours(&self, settings: &Settings, asked: &Asked) -> Option<Refusal> {
        let theirs = asked.schedule.as_ref().filter(|schedule| !schedule.opens_in(self.at.wall).is_zero());
        let ours =
            settings.hours.as_ref().filter(|hours| !hours.closed_for(self.at.wall, |_| Duration::ZERO).is_zero());
        let evidence = match theirs {
            Some(schedule) => format!("the Visit-time of robots.txt is {}", schedule.visit_times()),
            None => format!("the policy's hours are {}", ours?),
        };
        Some(Refusal::new(Reason::OutsideHours, evidence))
    }
}

/// A browser asks for an image or a script before we have read the page that names it, so its headers have to do.
fn is_embedded(request: &HeaderMap) -> bool {
    request.contains_key(header::REFERER) && !headers::list(request, header::ACCEPT).any(|kind| kind == "text/html")
}

/// A request that needs a handshake reaches us late, which makes a well-kept gap after it look short.
fn less_jitter(gap: Duration) -> Duration {
    gap - (gap / 5).min(Duration::from_millis(250))
}
