//! `Request-rate` and `Visit-time`. Neither is in RFC 9309. Their times of day are in UTC.

use std::cmp::Reverse;
use std::time::Duration;

use super::file::Line;
use super::rules::LONGEST_DELAY;
use crate::hours::{DAY, Window};

/// Of each kind. Every request is weighed against all of them.
const MOST_WINDOWS: usize = 24;

/// What a robots.txt asks that depends on the time of day.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Pages are wanted only within these, if there are any.
    pub visits: Vec<Window>,
    /// The gap between pages within each window, longest first.
    pub rates: Vec<(Window, Duration)>,
}

impl Schedule {
    pub(super) fn read<'a>(lines: impl Iterator<Item = &'a Line>) -> Option<Self> {
        let mut schedule = Self::default();
        for line in lines {
            match &*line.field {
                "visit-time" => schedule.visits.extend(line.text().split(',').filter_map(window)),
                "request-rate" => {
                    schedule.rates.extend(request_rate(&line.text()).and_then(|(gap, window)| Some((window?, gap))));
                }
                _ => {}
            }
        }
        schedule.rates.sort_by_key(|(_, gap)| Reverse(*gap));
        schedule.rates.truncate(MOST_WINDOWS);
        schedule.visits.truncate(MOST_WINDOWS);
        Some(schedule).filter(|schedule| *schedule != Self::default())
    }

    /// Zero while pages are wanted. `wall` is the time since the Unix epoch.
    pub fn opens_in(&self, wall: Duration) -> Duration {
        self.visits.iter().map(|visit| visit.opens_in(wall)).min().unwrap_or_default()
    }

    /// The longest gap that is asked for at `wall`, and for how much longer it is.
    pub fn gap_at(&self, wall: Duration) -> Option<(Duration, Duration)> {
        self.rates.iter().find_map(|(window, gap)| Some((*gap, window.closes_in(wall)?)))
    }

    pub fn visit_times(&self) -> String {
        format!("{} UTC", self.visits.iter().map(Window::to_string).collect::<Vec<_>>().join(", "))
    }
}

/// Reads `3/1m` or `3/1m 0900-1700` as the gap between pages, and its window unless that is all day.
/// A rate whose window cannot be read is kept all day.
pub(super) fn request_rate(text: &str) -> Option<(Duration, Option<Window>)> {
    let (pages, rest) = text.split_once('/')?;
    let (period, rest) = split_where(rest, |c| !c.is_ascii_digit() && c != '.');
    let (unit, rest) = split_where(rest, |c| !c.is_ascii_alphabetic());
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" if period.is_empty() => return None,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => DAY.as_secs_f64(),
        _ => return None,
    };
    let period = if period.is_empty() { 1.0 } else { period.parse().ok()? };
    let pages = pages.trim().parse::<u32>().ok().filter(|pages| *pages > 0)?;
    let gap = Duration::try_from_secs_f64(period * unit / f64::from(pages)).unwrap_or(LONGEST_DELAY);
    Some((gap.min(LONGEST_DELAY), window(rest).filter(|window| window.length() < DAY)))
}

fn split_where(text: &str, ends: fn(char) -> bool) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

fn window(text: &str) -> Option<Window> {
    Window::parse(text.to_ascii_uppercase().trim_end().trim_end_matches("UTC").trim_end_matches("GMT"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::robots::{File, Rules};

    fn rules(lines: &str) -> Rules {
        Rules::new(&File::read(format!("User-agent: *\n{lines}").as_bytes()), "PoliteBot")
    }

    #[test]
    fn a_request_rate_is_a_crawl_delay_and_the_longest_counts() {
        for (lines, millis) in [
            ("Request-rate: 1/10   # one page in ten seconds", Some(10_000)),
            ("Request-rate: 5/1", Some(200)),
            ("REQUEST-RATE: 3 / 1M", Some(20_000)),
            ("Request-rate: 24/day", Some(3_600_000)),
            ("Request-rate: 1/2\nCrawl-delay: 3", Some(3000)),
            ("Request-rate: 1/4\nCrawl-delay: 3", Some(4000)),
            ("Request-rate: 1/4 0000-2400", Some(4000)),
            ("Request-rate: 1/4s at night", Some(4000)),
            ("Request-rate: 1/99999999999999999999999d", Some(LONGEST_DELAY.as_millis())),
            ("Request-rate: 1/4 0900-1700", None),
            ("Request-rate: 0/1\nRequest-rate: -1/5\nRequest-rate: 1/\nRequest-rate: 1/inf\nRequest-rate: 7", None),
        ] {
            assert_eq!(rules(lines).crawl_delay().map(|asked| asked.delay.as_millis()), millis, "{lines}");
        }
    }

    #[test]
    fn times_of_day_are_read_for_our_group_only() {
        let ours = rules(
            "Visit-time: 0400-0845 GMT\nVisit-time: 2300 0100\nVisit-time: soon\n\
             Request-rate: 1/5 0000-1200\nRequest-rate: 1/1m 0600-0700",
        );
        let (schedule, hours) = (ours.schedule().unwrap(), Duration::from_hours);
        assert_eq!(schedule.visit_times(), "04:00-08:45, 23:00-01:00 UTC");
        assert_eq!([0, 1, 4, 9].map(|hour| schedule.opens_in(hours(hour))), [0, 3, 0, 14].map(hours));
        let gaps = [5, 6, 12].map(|hour| schedule.gap_at(hours(hour)).map(|(gap, _)| gap.as_secs()));
        assert_eq!(gaps, [Some(5), Some(60), None]);
        assert_eq!(rules("Allow: /\nUser-agent: Other\nVisit-time: 0400-0845").schedule(), None);
    }
}
