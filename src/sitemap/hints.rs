//! What a sitemap says of a page besides its URL.

use regex::regex;
use serde::Serialize;

/// A value that the protocol does not allow counts as absent.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Hints {
    /// A W3C Datetime, as precise as the site made it.
    pub lastmod: Option<String>,
    pub changefreq: Option<&'static str>,
    pub priority: Option<f64>,
}

impl Hints {
    /// Takes in the text of one of an entry's elements.
    pub(super) fn note(&mut self, element: &str, text: &str) {
        const FREQUENCIES: [&str; 7] = ["always", "hourly", "daily", "weekly", "monthly", "yearly", "never"];
        match element {
            "lastmod" | "updated" => self.lastmod = date(text).or(self.lastmod.take()),
            "pubdate" | "published" | "dc:date" => self.lastmod = self.lastmod.take().or_else(|| date(text)),
            "changefreq" => self.changefreq = FREQUENCIES.into_iter().find(|name| text.eq_ignore_ascii_case(name)),
            "priority" => self.priority = text.parse().ok().filter(|priority| (0.0..=1.0).contains(priority)),
            _ => {}
        }
    }
}

/// RSS writes dates as e-mail does.
fn date(text: &str) -> Option<String> {
    let w3c = regex!(r"(?-u)^\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d:?\d\d)?)?)?)?$");
    if w3c.is_match(text) {
        return Some(text.replace(' ', "T"));
    }
    let parser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    parser.parse_timestamp(text).ok().map(|time| time.to_string())
}
