//! Who a tool's own headers say that it is.

use std::sync::Arc;

use http::HeaderMap;
use http::header::{FROM, USER_AGENT};
use regex::regex;

use crate::policy::identity::{Identity, other_collector};
use crate::policy::{Reason, Refusal, headers};
use crate::text::excerpt;

/// The names in the User-Agent of a browser that a person is using.
const BROWSER_WORDS: &str = "AppleWebKit Brave Chrome Chromium CriOS Edg EdgA Edge EdgiOS Firefox FxiOS Gecko like Mobile \
    Mozilla MSIE Opera OPR Presto Safari SamsungBrowser Trident Ubuntu UCBrowser Version Vivaldi YaBrowser";

pub struct Persona {
    /// What robots.txt and meta tags would address it as.
    pub token: Arc<str>,
    pub faults: Vec<Refusal>,
}

impl Persona {
    /// `ours` may be a well-known crawler, if the policy gives grounds for that.
    pub fn of(request: &HeaderMap, ours: &Identity) -> Self {
        let agent = headers::text(request, USER_AGENT).unwrap_or_default();
        let (agent, quoted) = (agent.trim(), excerpt(agent.trim()));
        let has_address =
            regex!(r"(?i-u)https?://\w|www\.\w|\w(@|\s?[\[(]at[\])]\s?)[\w.-]+\.[a-z]{2}").is_match(agent);
        let (collector, own_name) = (other_collector(agent), own_name(agent));
        let as_browser = agent.starts_with("Mozilla/") && own_name.is_none();

        let mut faults = Vec::new();
        if !has_address && request.get(FROM).is_none_or(|from| from.is_empty()) {
            let evidence = match agent {
                "" => "there is no User-Agent and no From".to_owned(),
                _ => format!("\"{quoted}\" gives no URL or address, and there is no From"),
            };
            faults.push(Refusal::new(Reason::Unidentified, evidence));
        }
        let posing_as = match collector {
            Some(name) => Some(name).filter(|name| other_collector(ours.user_agent()) != Some(name)),
            None => (as_browser && !has_address).then_some("a browser"),
        };
        faults.extend(
            posing_as.map(|whom| Refusal::new(Reason::Impersonation, format!("poses as {whom}: \"{quoted}\""))),
        );

        // `Googlebot-Image` is addressed by its whole name, but a name in a comment beats a browser's.
        let fuller = own_name.filter(|name| collector.is_none() || other_collector(name).is_some());
        Self { token: fuller.or(collector).unwrap_or(if as_browser { "Mozilla" } else { "*" }).into(), faults }
    }
}

/// The first name that is not a browser's: a product, or one in a comment such as `(compatible; AcmeBot/1.0)`.
fn own_name(agent: &str) -> Option<&str> {
    let is_own = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !["http", "https"].contains(name)
            && !BROWSER_WORDS.split(' ').any(|word| word == *name)
    };
    regex!(r"\([^)]*\)?|[^\s(]+").find_iter(agent).find_map(|part| {
        let named = match part.as_str().strip_prefix('(') {
            Some(comment) => match comment.split_once("compatible;") {
                Some((_, named)) => named.trim_start(),
                None => regex!(r"(?i-u)\b[a-z][\w-]*(?:bot|crawler|spider|scraper)/").find(comment)?.as_str(),
            },
            None => part.as_str(),
        };
        named.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_')).next().filter(is_own)
    })
}
