//! Reasons to make no more offers, whatever the budgets have left.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Item, failed};
use crate::policy::{Reason, Refusal};

/// After this many paid responses were withheld, nothing more is bought from a domain.
const MOST_WITHHELD: usize = 3;
const PAUSE: SignedDuration = SignedDuration::from_hours(1);

/// Something that happened when a page was bought.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub cause: Cause,
    pub since: Timestamp,
    pub domain: String,
    /// The [`Item::key`].
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The response was paid for and could not be passed on.
    Withheld,
    /// The site does not sell to this crawler.
    Forbidden,
    /// The site's price for the URL was faulty.
    BadPrice,
    /// Our account could not be charged, which bears on every domain.
    Billing,
}

impl Stop {
    pub fn new(cause: Cause, item: &Item, since: Timestamp) -> Self {
        Self { cause, since, domain: item.domain.clone(), key: item.key.clone() }
    }

    /// Whether any of `stops` bears on `item`.
    pub(super) fn check(stops: &[Self], item: &Item, now: Timestamp) -> Result<(), Refusal> {
        let withheld = stops.iter().filter(|stop| stop.cause == Cause::Withheld && stop.domain == item.domain).count();
        let off = |why: String| Refusal::new(Reason::PaymentOff, why).setting("payments");
        for Self { cause, since, domain, key } in stops {
            let is_recent = now.duration_since(*since) < PAUSE;
            let refusal = match cause {
                Cause::Withheld if *key == item.key => off("it was bought before, and had to be withheld".into()),
                Cause::Withheld if *domain == item.domain && withheld >= MOST_WITHHELD => {
                    off(format!("{withheld} paid responses from {domain} had to be withheld"))
                }
                Cause::Forbidden if *domain == item.domain => failed(format!("{domain} does not sell to this crawler")),
                Cause::BadPrice if *key == item.key && is_recent => failed("its price was faulty within the last hour"),
                Cause::Billing if is_recent => {
                    failed(format!("{domain} reported within the last hour that our account cannot be charged"))
                }
                _ => continue,
            };
            let evidence = format!("{}; `politegate forget {domain}` lifts this stop", refusal.evidence);
            return Err(Refusal { evidence, ..refusal });
        }
        Ok(())
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_reach_and_its_length() {
        let item = |url: &str| Item::new(Default::default(), String::new(), &url.parse().unwrap());
        let asked = ["https://a.test/%30", "https://www.a.test/other", "https://b.test/0"].map(item);
        for (cause, count, minutes, stopped) in [
            (Cause::Withheld, 2, 100_000, [true, false, false]),
            (Cause::Withheld, 3, 100_000, [true, true, false]),
            (Cause::Forbidden, 1, 100_000, [true, true, false]),
            (Cause::BadPrice, 1, 59, [true, false, false]),
            (Cause::BadPrice, 1, 60, [false; 3]),
            (Cause::Billing, 1, 59, [true; 3]),
            (Cause::Billing, 1, 60, [false; 3]),
        ] {
            let stop = |page| Stop::new(cause, &item(&format!("https://a.test/{page}")), Timestamp::UNIX_EPOCH);
            let (stops, now) =
                ((0..count).map(stop).collect::<Vec<_>>(), Timestamp::from_second(minutes * 60).unwrap());
            assert_eq!(asked.each_ref().map(|item| Stop::check(&stops, item, now).is_err()), stopped, "{cause:?}");
        }
    }
}
