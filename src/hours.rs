//! A stretch of each day, such as 22:00-06:00.

use std::fmt;
use std::time::Duration;

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// It includes its start and not its end, and may run across midnight. Its methods take a clock's
/// reading as the time since that clock showed some midnight, such as the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    opens: Duration,
    length: Duration,
}

impl Window {
    /// Reads `22:00-06:00`, `2200-0600` or `2200 0600`. One that ends when it starts lasts all day.
    pub fn parse(text: &str) -> Option<Self> {
        let (opens, closes) = text.split_once(['-', '–']).or_else(|| text.trim().split_once(char::is_whitespace))?;
        let (opens, closes) = (time_of_day(opens.trim())?, time_of_day(closes.trim())?);
        Some(Self { opens, length: if opens < closes { closes - opens } else { closes + DAY - opens } })
    }

    pub fn length(self) -> Duration {
        self.length
    }

    pub fn covers(self, other: Self) -> bool {
        self.length == DAY || self.closes_in(other.opens) >= Some(other.length)
    }

    /// Numbers the latest opening, and says how long ago it was.
    pub fn last_opened(self, reading: Duration) -> (u64, Duration) {
        days(reading.saturating_add(DAY - self.opens))
    }

    /// Absent while it is closed.
    pub fn closes_in(self, reading: Duration) -> Option<Duration> {
        self.length.checked_sub(self.last_opened(reading).1).filter(|left| !left.is_zero())
    }

    /// Zero while it is open.
    pub fn opens_in(self, reading: Duration) -> Duration {
        let (_, ago) = self.last_opened(reading);
        if ago < self.length { Duration::ZERO } else { DAY - ago }
    }
}

/// The whole days in `time`, and the rest.
pub fn days(time: Duration) -> (u64, Duration) {
    (time.as_secs() / DAY.as_secs(), Duration::new(time.as_secs() % DAY.as_secs(), time.subsec_nanos()))
}

fn time_of_day(text: &str) -> Option<Duration> {
    let (hour, minute) = text.split_once(':').or_else(|| text.split_at_checked(text.len().checked_sub(2)?))?;
    match (hour.parse::<u64>().ok()?, minute.parse::<u64>().ok().filter(|_| minute.len() == 2)?) {
        (hour @ ..24, minute @ ..60) => Some(Duration::from_mins(hour * 60 + minute)),
        (24, 0) => Some(Duration::ZERO),
        _ => None,
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [opens, closes] = [self.opens, self.opens + self.length].map(|time| days(time).1.as_secs() / 60);
        write!(f, "{:02}:{:02}-{:02}:{:02}", opens / 60, opens % 60, closes / 60, closes % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_reads_the_same_however_it_is_written() {
        for text in ["22:00-06:00", "2200-0600", "2200 0600", "22:00 – 6:00", "2200-600"] {
            assert_eq!(Window::parse(text).unwrap().to_string(), "22:00-06:00", "{text}");
        }
        for text in ["", "22:00", "22-06", "25:00-06:00", "22:60-06:00", "22:0-06:00", "24:01-06:00", "2é0-0600"] {
            assert_eq!(Window::parse(text), None, "{text}");
        }
        assert_eq!(Window::parse("00:00-24:00").unwrap().length(), DAY);
    }

    #[test]
    fn a_window_runs_across_midnight() {
        let (night, hours) = (Window::parse("22:00-06:00").unwrap(), Duration::from_hours);
        assert_eq!([21, 22, 24, 29, 30].map(|hour| night.opens_in(hours(hour))), [1, 0, 0, 0, 16].map(hours));
        assert_eq!([22, 29, 30].map(|hour| night.closes_in(hours(hour))), [Some(hours(8)), Some(hours(1)), None]);
    }
}
