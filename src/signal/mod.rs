//! The ways in which a site reserves its content: one file per signal, each a pure function from
//! facts to [`Reservation`]s. Signals only report. `policy::optout` weighs them against the purposes.

pub mod ai_txt;
mod by_path;
mod c2pa;
mod content_signal;
mod content_usage;
pub mod do_not_train;
pub mod embedded;
mod iptc;
mod jpeg_trust;
pub mod llms_txt;
mod robots_tag;
pub mod rsl;
pub mod tdm_ai;
pub mod tdmrep;
mod tdmrep_document;

use std::fmt;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::by_path::ByPath;
use crate::page::Page;
use crate::purpose::Purpose::{AiInput, AiTrain, Search, Tdm};
use crate::purpose::Purposes;
use crate::robots;
use crate::target::Target;

macro_rules! signals {
    ($($signal:ident $name:literal $can_bind:expr,)*) => {
        /// A signal, named as its key in the policy's `signals`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[expect(clippy::enum_variant_names, reason = "Content-Signal is its name")]
        pub enum Signal {
            $(#[serde(rename = $name)] $signal,)*
        }

        impl Signal {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$signal),*];

            /// The most that it can reserve.
            pub fn can_bind(self) -> Purposes {
                match self { $(Self::$signal => $can_bind,)* }
            }

            pub fn key(self) -> &'static str {
                match self { $(Self::$signal => concat!("signals.", $name),)* }
            }

            /// All that governs an opt-out by this signal.
            pub fn settings(self) -> &'static str {
                match self { $(Self::$signal => concat!("purposes (or --purpose), signals.", $name),)* }
            }
        }
    };
}

signals! {
    XRobotsTag "x-robots-tag" Purposes::ALL,
    MetaRobots "meta-robots" Purposes::ALL,
    Tdmrep "tdmrep" tdmrep::BINDS,
    AiTxt "ai-txt" ai_txt::BINDS,
    ContentSignal "content-signal" Purposes::of(&[AiTrain, AiInput, Search]),
    ContentUsage "content-usage" Purposes::of(&[Tdm, AiTrain, AiInput, Search]),
    Rsl "rsl" rsl::BINDS,
    C2pa "c2pa" Purposes::of(&[Tdm, AiTrain, AiInput]),
    Iptc "iptc" Purposes::of(&[Tdm, AiTrain, AiInput, Search]),
    JpegTrust "jpeg-trust" Purposes::ALL,
    DoNotTrain "do-not-train" do_not_train::BINDS,
    TdmAi "tdm-ai" Purposes::of(&[Tdm, AiTrain, AiInput, Search]),
}

/// A site's statement that its content is not for some purposes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub signal: Signal,
    /// Empty for a statement that is worth recording but forbids nothing.
    pub binds: Purposes,
    /// What the site said and where, in one printable line: `header X-Robots-Tag: noai`.
    pub evidence: String,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a response's headers reserve from the crawler called `token`.
pub fn in_head(headers: &HeaderMap, token: &str) -> Vec<Reservation> {
    let mut found = robots_tag::in_head(headers, token);
    found.extend(tdmrep::settle([tdmrep::in_head(headers)]));
    found.extend(content_usage::in_head(headers));
    found.extend(content_signal::in_head(headers));
    found
}

/// What the page at `target` reserves from the crawler called `token`.
pub fn in_page(page: &Page, token: &str, target: &Target) -> Vec<Reservation> {
    let mut found = robots_tag::in_page(page, token);
    found.extend(tdmrep::settle([tdmrep::in_page(page)]));
    found.extend(rsl::in_page(page, target));
    found
}

/// What the `Content-Usage` and `Content-Signal` lines of one robots.txt reserve from one crawler.
#[derive(Debug, Default)]
pub struct InRobots([ByPath; 2]);

impl InRobots {
    pub fn new(file: &robots::File, token: &str) -> Self {
        Self([content_usage::in_robots(file, token), content_signal::in_robots(file, token)])
    }

    pub fn reservations(&self, target: &Target) -> Vec<Reservation> {
        distinct(self.0.iter().flat_map(|lines| lines.reservations(target)))
    }
}

/// Drops each statement that adds nothing to its signal's earlier ones, so that repeats cannot swell a record.
fn distinct(reservations: impl IntoIterator<Item = Reservation>) -> Vec<Reservation> {
    let mut kept: Vec<Reservation> = Vec::new();
    for new in reservations {
        let earlier = kept.iter().filter(|old| old.signal == new.signal).map(|old| old.binds).reduce(|a, b| a | b);
        if earlier.is_none_or(|earlier| earlier | new.binds != earlier) {
            kept.push(new);
        }
    }
    kept
}

/// All that `reservations` bind, as a test's table writes it: `ai-train, search`.
#[cfg(test)]
fn bound(reservations: impl IntoIterator<Item = Reservation>) -> String {
    let quotable = |found: &Reservation| assert!(crate::page::testing::is_quotable(&found.evidence), "{found:?}");
    reservations.into_iter().inspect(quotable).fold(Purposes::default(), |all, found| all | found.binds).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::{headers, page, target};

    fn quoted(reservations: Vec<Reservation>) -> Vec<String> {
        reservations.iter().map(|found| format!("{} | {}", found.signal, found.evidence)).collect()
    }

    #[test]
    fn every_carrier_is_read_and_quoted() {
        let head =
            headers("X-Robots-Tag: noai\ntdm-reservation: 1\nContent-Usage: search=n\nContent-Signal: search=no");
        let html = page("<meta name=robots content=noai><meta name=tdm-reservation content=1>");
        let file = robots::File::read(b"User-agent: *\nContent-Usage: search=n\nContent-Signal: search=no");
        let in_robots = InRobots::new(&file, "AcmeBot").reservations(&target("/"));
        assert_eq!(
            quoted([in_head(&head, "AcmeBot"), in_page(&html, "AcmeBot", &target("/")), in_robots].concat()),
            [
                "x-robots-tag | header X-Robots-Tag: noai",
                "tdmrep | header tdm-reservation: 1",
                "content-usage | header Content-Usage: search=n",
                "content-signal | header Content-Signal: search=no",
                "meta-robots | meta robots: noai",
                "tdmrep | meta tdm-reservation: 1",
                "content-usage | robots.txt line 2: Content-usage: search=n",
                "content-signal | robots.txt line 3: Content-signal: search=no",
            ]
        );
    }

    #[test]
    fn a_repeated_statement_is_reported_once() {
        let html = page(&"<meta name=robots content=noai><meta name=robots content=noindex>".repeat(100));
        assert_eq!(in_page(&html, "AcmeBot", &target("/")).len(), 2);
    }
}
