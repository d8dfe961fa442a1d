//! The lines of the log. Field names are a public interface: add to them, and never change one.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::access::personal_data;
use crate::policy::inspect::Inspected;
use crate::policy::payment::{Item, Outcome};
use crate::policy::robots::Consulted;
use crate::policy::{Action, Findings, Policy, Reason, Refusal};
use crate::price::{Money, Protocol, Quote};
use crate::purpose::Purposes;
use crate::signal::Signal;

#[derive(Clone, Copy)]
pub enum Stream {
    Queries,
    Robots,
    Blocks,
    Overrides,
    Policy,
    OptOuts,
    Pii,
    Payments,
}

impl Stream {
    /// Folder names, in the order of the variants.
    pub const NAMES: [&str; 8] = ["queries", "robots", "blocks", "overrides", "policy", "optouts", "pii", "payments"];
}

pub trait Event: Serialize {
    const STREAM: Stream;
    const NAME: &'static str;

    fn to_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(out, self)
    }
}

/// An event that every request has lists its fields, so that their names are copied and not searched for what to escape.
macro_rules! events {
    ($($event:ty => $stream:ident $name:literal $([$first:ident $($field:ident)*])?,)*) => {$(
        impl Event for $event {
            const STREAM: Stream = Stream::$stream;
            const NAME: &'static str = $name;
            $(fn to_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
                out.extend_from_slice(concat!("{\"", stringify!($first), "\":").as_bytes());
                serde_json::to_writer(&mut *out, &self.$first)?;
                $(
                    out.extend_from_slice(concat!(",\"", stringify!($field), "\":").as_bytes());
                    serde_json::to_writer(&mut *out, &self.$field)?;
                )*
                out.push(b'}');
                Ok(())
            })?
        }
    )*};
}

events! {
    Send<'_> => Queries "send" [id attempt client method url source_ip public_ips via],
    Record => Queries "query" [
        id instance client client_ip initiator method url decision reason evidence setting findings because status
        origin_status source_ip origin_ip public_ips via user_agent client_user_agent robots wait_ms duration_ms
        content_type content_length bytes complete inspected quote paid mode purposes policy
    ],
    RobotsFetch<'_> => Robots "robots-fetch",
    SiteFileFetch<'_> => Robots "site-file-fetch",
    Forget<'_> => Robots "forget",
    DomainBlock<'_> => Blocks "domain-block",
    CrawlDelay<'_> => Overrides "crawl-delay",
    PolicyLoad<'_> => Policy "policy-load",
    OptOut<'_> => OptOuts "opt-out",
    Pii<'_> => Pii "pii",
    Reserve<'_> => Payments "reserve",
    Payment<'_> => Payments "payment",
}

/// Written before a request leaves.
#[derive(Serialize)]
pub struct Send<'a> {
    pub id: Uuid,
    pub attempt: u32,
    pub client: Option<&'a str>,
    pub method: &'a str,
    pub url: &'a str,
    pub source_ip: IpAddr,
    pub public_ips: &'a [String],
    pub via: Option<&'a str>,
}

/// The connection that a request leaves on.
#[derive(Clone)]
pub struct Ends {
    pub source_ip: IpAddr,
    /// Unknown where a parent proxy chose it.
    pub origin_ip: Option<IpAddr>,
    /// The parent proxy.
    pub via: Option<Arc<str>>,
}

/// All that became of one request.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub id: Uuid,
    pub instance: Arc<str>,
    pub client: Option<Arc<str>>,
    pub client_ip: Option<IpAddr>,
    pub initiator: Initiator,
    pub method: String,
    pub url: String,
    pub decision: Decision,
    pub reason: Option<Reason>,
    pub evidence: Option<String>,
    pub setting: Option<&'static str>,
    pub findings: Findings,
    pub because: Option<Arc<str>>,
    pub status: Option<u16>,
    pub origin_status: Option<u16>,
    pub source_ip: Option<IpAddr>,
    pub origin_ip: Option<IpAddr>,
    pub public_ips: Arc<[String]>,
    pub via: Option<Arc<str>>,
    pub user_agent: Option<String>,
    pub client_user_agent: Option<String>,
    pub robots: Consulted,
    pub wait_ms: u64,
    pub duration_ms: u64,
    pub content_type: Option<String>,
    pub content_length: Option<u64>,
    pub bytes: u64,
    pub complete: bool,
    pub inspected: Inspected,
    /// These have a stream of their own.
    #[serde(skip)]
    pub personal_data: Vec<personal_data::Kind>,
    /// The last that the site or its broker named.
    pub quote: Option<Quote>,
    pub paid: Option<Money>,
    pub mode: &'static str,
    pub purposes: Purposes,
    pub policy: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Initiator {
    Client,
    Proxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Allow,
    Refuse,
    Withhold,
    Error,
}

impl Record {
    /// The record of a request that the proxy makes for itself, until a client is filled in.
    pub fn new(instance: Arc<str>, policy: &Policy, method: &str, url: String) -> Self {
        Self {
            id: Uuid::now_v7(),
            instance,
            client: None,
            client_ip: None,
            initiator: Initiator::Proxy,
            method: method.to_owned(),
            url,
            decision: Decision::Allow,
            reason: None,
            evidence: None,
            setting: None,
            findings: Findings::default(),
            because: None,
            status: None,
            origin_status: None,
            source_ip: None,
            origin_ip: None,
            public_ips: policy.network.public_ips.clone(),
            via: None,
            user_agent: None,
            client_user_agent: None,
            robots: Consulted::default(),
            wait_ms: 0,
            duration_ms: 0,
            content_type: None,
            content_length: None,
            bytes: 0,
            complete: false,
            inspected: Inspected::None,
            personal_data: Vec::new(),
            quote: None,
            paid: None,
            mode: policy.mode.name(),
            purposes: policy.purposes,
            policy: policy.hash.clone(),
        }
    }

    /// The scraper gets `refusal` and nothing of the site's.
    pub fn refused(&mut self, refusal: &Refusal) {
        let (decision, action) = match self.origin_status {
            _ if refusal.reason.is_failure() => (Decision::Error, None),
            Some(_) => (Decision::Withhold, Some(Action::Withhold)),
            None => (Decision::Refuse, Some(Action::Refuse)),
        };
        self.decision = decision;
        if let Some(action) = action {
            self.findings.conclude(refusal, action);
        }
        self.cut_short(refusal);
    }

    /// The response was on its way when `failure` ended it.
    pub fn cut_short(&mut self, failure: &Refusal) {
        self.reason = Some(failure.reason);
        self.evidence = Some(failure.evidence.clone());
        self.setting = failure.setting;
    }
}

#[derive(Serialize)]
pub struct OptOut<'a> {
    pub id: Uuid,
    pub url: &'a str,
    pub signal_type: Signal,
    pub action_taken: Action,
    pub evidence: &'a str,
}

/// A kind of personal data that a body held, and never its value.
#[derive(Serialize)]
pub struct Pii<'a> {
    pub id: Uuid,
    pub url: &'a str,
    pub pii_type: personal_data::Kind,
    pub action_taken: Action,
}

#[derive(Serialize)]
pub struct RobotsFetch<'a> {
    pub domain: &'a str,
    pub url: &'a str,
    pub status: Option<u16>,
    pub rules_hash: Option<&'a str>,
    pub etag: Option<&'a str>,
    pub changed: bool,
    /// What was odd about the file, or why there was none to read.
    pub note: Option<&'a str>,
}

/// The same for any other site file.
#[derive(Serialize)]
pub struct SiteFileFetch<'a>(pub RobotsFetch<'a>);

#[derive(Serialize)]
pub struct Forget<'a> {
    pub domain: &'a str,
}

#[derive(Serialize)]
pub struct DomainBlock<'a> {
    pub domain: &'a str,
    pub path: Option<&'a str>,
    pub reason: &'a str,
    pub blocked_by: Option<&'a str>,
    /// `added` or `removed`.
    pub change: &'static str,
}

#[derive(Serialize)]
pub struct CrawlDelay<'a> {
    pub domain: &'a str,
    pub requested_delay: f64,
    pub applied_delay: f64,
    pub review: bool,
}

#[derive(Serialize)]
pub struct PolicyLoad<'a> {
    pub policy: &'a str,
    #[serde(flatten)]
    pub source: &'a crate::config::Source,
}

/// Written before an offer leaves.
#[derive(Serialize)]
pub struct Reserve<'a> {
    pub id: Uuid,
    /// Of its entry in the ledger.
    pub number: u64,
    pub client: &'a str,
    pub url: &'a str,
    pub protocol: Protocol,
    pub quoted: Option<&'a str>,
    pub offered: Money,
}

/// What became of one quote or offer.
#[derive(Serialize)]
pub struct Payment<'a> {
    pub id: Uuid,
    pub client: &'a str,
    pub url: &'a str,
    pub protocol: Protocol,
    pub quoted: Option<&'a str>,
    pub terms: Option<&'a str>,
    pub offered: Option<Money>,
    pub charged: Option<Money>,
    pub outcome: Outcome,
    /// Why no offer was made.
    pub reason: Option<Reason>,
    pub note: Option<&'a str>,
}

impl<'a> Payment<'a> {
    pub fn new(item: &'a Item, quote: &'a Quote, outcome: Outcome) -> Self {
        Self {
            id: item.id,
            client: &item.client,
            url: &item.url,
            protocol: quote.protocol,
            quoted: quote.price.as_deref(),
            terms: quote.detail.as_deref(),
            offered: None,
            charged: None,
            outcome,
            reason: None,
            note: None,
        }
    }
}

impl std::fmt::Display for Decision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_of_fields_leave_none_out() {
        fn check(event: &impl Event) {
            let mut listed = Vec::new();
            event.to_json(&mut listed).unwrap();
            assert_eq!(String::from_utf8(listed).unwrap(), serde_json::to_string(event).unwrap());
        }
        let policy = crate::config::load(&Default::default()).unwrap().policy;
        let record = Record::new("eu".into(), &policy, "GET", "http://a.test/\"\n".into());
        check(&record);
        let (id, url, source_ip) = (record.id, &record.url, [127, 0, 0, 1].into());
        check(&Send { id, attempt: 1, client: None, method: "GET", url, source_ip, public_ips: &[], via: None });
    }
}
