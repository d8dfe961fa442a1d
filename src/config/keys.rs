//! The shape of a policy file. The comments on its keys are the descriptions in `policy schema`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::clients::ClientKeys;
use super::content::{AccessKeys, RegistryKeys, SignalKeys};
use super::limits::LimitKeys;
use super::network::NetworkKeys;
use super::pace::PaceKeys;
use super::payments::{PaymentKeys, SigningKeys, SitePaymentKeys, SiteSigningKeys};
use super::retention::AuditKeys;
use super::scope::ScopeKeys;
use super::values::{Email, Note, Place, Prose, Site, Span, Token, Version, WebAddress};
use super::via::Via;
use crate::policy::Handling;
use crate::policy::payment::Broker;
use crate::policy::robots::Unreachable;
use crate::purpose::Purpose;

/// A Politegate policy. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `version: 1`")]
#[schemars(title = "Politegate policy")]
pub struct PolicyKeys {
    /// The version of this format: 1.
    pub version: Option<u32>,
    /// Whether the rules are applied.
    pub mode: Option<Mode>,
    /// Who sites are told is asking.
    pub identity: IdentityKeys,
    /// What the crawl is for.
    pub purposes: Option<Vec<Purpose>>,
    /// How robots.txt is followed.
    pub robots: RobotsKeys,
    /// What is done about each way in which a site can opt out.
    pub signals: SignalKeys,
    /// Opt-outs that are kept elsewhere than on the site.
    pub registries: RegistryKeys,
    /// What is done about content that is not public.
    pub access: AccessKeys,
    /// How fast each host is asked.
    pub pace: PaceKeys,
    /// What may be paid for pages. Without this, nothing is.
    pub payments: Option<PaymentKeys>,
    /// Which hosts and URLs the crawl keeps to, and how often it may return.
    pub scope: ScopeKeys,
    /// Hosts and paths that are never asked.
    pub block: Vec<BlockKeys>,
    /// Exceptions. The most specific match is laid over the keys above.
    pub sites: Vec<SiteKeys>,
    /// Who may use the proxy. The first match wins, and no match gets 407.
    #[serde(deserialize_with = "even_if_empty")]
    pub clients: Option<Vec<ClientKeys>>,
    /// How origins are reached.
    pub network: NetworkKeys,
    /// Time and size limits.
    pub limits: LimitKeys,
    /// The audit log.
    pub audit: AuditKeys,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Enforce,
    /// Let traffic pass unchanged, and log what enforcement would have done.
    Observe,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `contact: crawl@acme.example`")]
pub struct IdentityKeys {
    /// The product token, which robots.txt addresses.
    pub name: Option<Token>,
    /// Follows the name in the User-Agent.
    pub version: Option<Version>,
    /// Who runs the crawl. Shown at start-up and kept in the log with the policy.
    pub operator: Option<Prose>,
    /// Sent as From, and in the User-Agent.
    pub contact: Option<Email>,
    /// A page about the crawl, sent in the User-Agent.
    pub url: Option<WebAddress>,
    /// A few words for the User-Agent.
    pub note: Option<Note>,
    /// Whether the scraper's own User-Agent is dropped, or kept in front of ours.
    pub user_agent: Option<UserAgent>,
    /// Your grounds for using a well-known crawler's name.
    pub authorized: Option<Prose>,
    /// Signs every HTTPS request with Web Bot Auth.
    pub signing: Option<SigningKeys>,
    /// Why you crawl, for the bot page.
    pub about: Option<Prose>,
    /// A library's text on legal deposit, for the bot page.
    pub legal_deposit: Option<Prose>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UserAgent {
    Replace,
    Append,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `rules: enforce`")]
pub struct RobotsKeys {
    /// Allow and Disallow.
    pub rules: Option<Handling>,
    /// Crawl-delay.
    pub crawl_delay: Option<Handling>,
    /// How long a site file is used before it is revalidated.
    pub ttl: Option<Span>,
    /// What may be fetched while robots.txt cannot be read.
    pub unreachable: Option<Unreachable>,
    /// Your grounds for loosening any of this. Goes into the record of every request.
    pub because: Option<Prose>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an entry such as `{match: [example.com], reason: Terms forbid scraping}`")]
pub struct BlockKeys {
    /// Hosts, each with its subdomains. A path pattern may follow.
    #[serde(default, rename = "match")]
    pub places: Vec<Place>,
    /// A file with one such host a line.
    pub file: Option<PathBuf>,
    /// Why. Shown in the refusal.
    pub reason: Prose,
    /// Who decided.
    pub by: Option<Prose>,
    /// Block only a crawl that has one of these purposes.
    pub purposes: Option<Vec<Purpose>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an entry such as `{match: [partner.example], pace: {interval: 5s}}`")]
pub struct SiteKeys {
    /// Hosts, each with its subdomains.
    #[serde(rename = "match")]
    pub hosts: Vec<Site>,
    /// Your grounds for loosening anything. Goes into the record of every request.
    pub because: Option<Prose>,
    /// `false` relays traffic unread. It is still blocked, guarded and logged.
    pub intercept: Option<bool>,
    /// The parent proxy for these hosts, or `direct`.
    pub via: Option<Via>,
    /// Laid over the top-level `robots`, key by key.
    #[serde(default)]
    pub robots: RobotsKeys,
    /// Laid over the top-level `signals`, key by key.
    #[serde(default)]
    pub signals: SignalKeys,
    /// Laid over the top-level `access`, key by key.
    #[serde(default)]
    pub access: AccessKeys,
    /// Laid over the top-level `pace`, key by key.
    #[serde(default)]
    pub pace: PaceKeys,
    /// The price limit for these hosts.
    pub payments: Option<SitePaymentKeys>,
    /// Who sells these hosts' pages.
    pub broker: Option<Broker>,
    /// How requests to these hosts are signed.
    pub signing: Option<SiteSigningKeys>,
}

/// Taking out the last client must not open the proxy to all.
fn even_if_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<ClientKeys>>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}
