//! `audit.retention`: how long each stream of the log is kept.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Keep;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// As `1y` is read.
const YEAR: Duration = Duration::from_secs(31_557_600);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `retention: {queries: 5y}`")]
pub struct AuditKeys {
    /// How long each stream is kept.
    retention: RetentionKeys,
}

macro_rules! streams {
    ($($(#[$about:meta])* $stream:ident: $default:expr,)*) => {
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, expecting = "streams and times, such as `queries: 5y`")]
        struct RetentionKeys {
            $($(#[$about])* $stream: Option<Keep>,)*
        }

        impl AuditKeys {
            pub fn retention(&self) -> Retention {
                let streams = [$((stringify!($stream), self.retention.$stream.map_or($default, |keep| keep.0)),)*];
                Retention(streams.into_iter().map(|(stream, keep)| (stream.to_owned(), keep)).collect())
            }

            /// The streams that the file sets a time for.
            pub fn named(&self) -> Vec<String> {
                [$(self.retention.$stream.as_ref().map(|_| stringify!($stream).to_owned()),)*].into_iter().flatten().collect()
            }
        }
    };
}

streams! {
    /// Every request, and the site files that they cite. Under 3y draws a warning.
    queries: Some(YEAR * 3),
    /// What was quoted, offered and charged.
    payments: Some(YEAR * 7),
    /// Fetches of site files.
    robots: Some(DAY * 90),
    /// Opt-outs that were met.
    optouts: Some(YEAR),
    /// Crawl-delays that were applied.
    overrides: Some(DAY * 90),
    /// Where personal data was found.
    pii: Some(YEAR),
    /// Changes to the block list.
    blocks: None,
    /// Each policy that was in force.
    policy: None,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention(BTreeMap<String, Option<Duration>>);

impl Default for Retention {
    fn default() -> Self {
        AuditKeys::default().retention()
    }
}

impl Retention {
    /// `None` is for ever.
    pub fn of(&self, stream: &str) -> Option<Duration> {
        self.0.get(stream).copied().flatten()
    }

    /// A default never cuts short what was in force `before`. Only the `named` streams can be kept for less.
    pub fn after(mut self, before: &Self, named: &[String]) -> Self {
        for (stream, keep) in self.0.iter_mut().filter(|(stream, _)| !named.contains(stream)) {
            *keep = keep.zip(before.of(stream)).map(|(now, before)| now.max(before));
        }
        self
    }

    pub fn warning(&self) -> Option<String> {
        let days = self.of("queries").filter(|keep| *keep < DAY * 365 * 3)?.as_secs() / DAY.as_secs();
        Some(format!(
            "audit.retention.queries is under 3 years ({days}d): a complaint may come after the records that answer it are gone"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(keys: &str) -> Result<Retention, String> {
        let keys = serde_yaml::from_str::<AuditKeys>(&format!("retention: {{{keys}}}"));
        keys.map(|keys| keys.retention()).map_err(|error| error.to_string())
    }

    #[test]
    fn streams_are_set_one_by_one() {
        let retention = read("robots: Forever, policy: 10y").unwrap();
        assert_eq!(["robots", "policy", "pii"].map(|stream| retention.of(stream)), [None, Some(YEAR * 10), Some(YEAR)]);
        assert_eq!(read("queries: 3y").unwrap(), Retention::default());
    }

    #[test]
    fn queries_kept_under_three_years_draw_a_warning() {
        let warns = |keep| read(&format!("queries: {keep}")).unwrap().warning().is_some();
        assert_eq!(["1094d", "1095d", "36months", "forever"].map(warns), [true, false, false, false]);
    }

    #[test]
    fn months_are_not_taken_for_minutes() {
        assert!(read("queries: 36M").unwrap_err().contains("6months"));
        assert!(read("queries: 0d").is_err() && read("querys: 3y").is_err());
    }
}
