//! Whether a price is paid, and what an answer to an offer cost.

pub mod budget;
pub mod cloudflare;
pub mod recount;
mod stop;
pub mod tollbit;

use std::sync::Arc;

use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::budget::Budget;
pub use self::stop::{Cause, Stop};
use super::{Reason, Refusal};
use crate::price::{Money, Protocol, Quote};
use crate::target::Target;
use crate::text::sha256;

/// A policy's `payments`. Every amount in it has one currency.
#[derive(Debug)]
pub struct Settings {
    pub max_price: Money,
    /// For a client that has its own `max_price`: the gateway's.
    pub replaces: Option<Money>,
    pub offering: Offering,
    /// Purchases of one URL in a day.
    pub max_per_url: u32,
    pub budgets: Vec<Budget>,
    pub tollbit: tollbit::Account,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Offering {
    /// Ask first, and then agree to the price that was quoted.
    #[default]
    Exact,
    /// Agree to `max_price` on the first request.
    Upfront,
}

/// The part of `payments` that goes by host.
#[derive(Clone, Copy, Debug, Default)]
pub struct SiteTerms {
    pub max_price: Option<Money>,
    pub broker: Option<Broker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Broker {
    Tollbit,
}

/// A page that may be bought, and for whom.
#[derive(Clone, Debug)]
pub struct Item {
    /// Of the request's `query` record.
    pub id: Uuid,
    pub client: String,
    pub host: String,
    pub domain: String,
    /// As it may be shown.
    pub url: String,
    /// The same for every spelling of the URL.
    pub key: String,
}

/// An offer that is about to be made.
#[derive(Clone, Debug)]
pub struct Order {
    pub item: Item,
    /// It has no price if the offer is made up front.
    pub quote: Quote,
    pub offered: Money,
}

/// What an offer came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    pub outcome: Outcome,
    /// What the seller says that it charged.
    pub charged: Option<Money>,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Paid,
    /// For more than was offered.
    Overcharged,
    /// The offer may have been taken, so it counts as spent.
    Unknown,
    /// An offer up front met a page that costs nothing.
    Free,
    /// The seller answered with an error.
    Declined,
    /// The money was reserved, but the offer never left.
    Withdrawn,
    NotOffered,
}

/// The settings that let a request pay, if there are any.
pub fn allowed<'a>(
    settings: Option<&'a Arc<Settings>>,
    (method, target): (&Method, &Target),
    has_body: bool,
) -> Result<&'a Arc<Settings>, Refusal> {
    let off = || Refusal::new(Reason::PaymentOff, "the policy does not allow payments").setting("payments");
    let settings = settings.ok_or_else(off)?;
    if method != Method::GET || has_body || !target.origin().tls {
        return Err(unsupported("only a GET over HTTPS, with no body, is paid for"));
    }
    Ok(settings)
}

/// Cloudflare is paid directly. Whatever else a site with a broker asks for, the broker is tried.
pub fn can_pay(protocol: Protocol, terms: SiteTerms) -> Result<(), Refusal> {
    match (protocol, terms.broker) {
        (Protocol::Cloudflare, _) | (_, Some(Broker::Tollbit)) => Ok(()),
        (Protocol::Tollbit, None) => Err(unsupported("the policy names no broker for it").setting("sites[].broker")),
        (Protocol::Unpriced, None) => Err(unsupported("there is nothing to agree to")),
        (_, None) => Err(unsupported("Politegate does not pay that way")),
    }
}

fn unsupported(why: impl Into<String>) -> Refusal {
    Refusal::new(Reason::PaymentUnsupported, why).setting("payments")
}

fn failed(why: impl Into<String>) -> Refusal {
    Refusal::new(Reason::PaymentFailed, why).setting("payments")
}

impl Settings {
    pub fn max_price(&self, terms: SiteTerms) -> Money {
        match terms.max_price {
            // Where both a site and a client have their own, the lower holds.
            Some(of_site) if self.replaces.is_none() || of_site < self.max_price => of_site,
            _ => self.max_price,
        }
    }

    /// The amount of a quote that is not too dear.
    pub fn accept(&self, quote: &Quote, terms: SiteTerms) -> Result<Money, Refusal> {
        let price = quote.price.as_deref().unwrap_or_default().parse::<Money>();
        let price = price.map_err(|problem| unsupported(format!("that is no price: {problem}")))?;
        let most = self.max_price(terms);
        let setting = if most == self.max_price { "payments.max_price" } else { "sites[].payments.max_price" };
        if price.currency != most.currency {
            return Err(unsupported(format!("the budgets are in {}", most.currency)).setting(setting));
        }
        if price > most {
            return Err(Refusal::new(Reason::OverPrice, format!("the most for a page is {most}")).setting(setting));
        }
        Ok(price)
    }
}

impl Item {
    pub fn new(id: Uuid, client: String, target: &Target) -> Self {
        let (host, key) = (target.host(), sha256(format!("{}{}", target.origin(), target.path()).as_bytes()));
        Self { id, client, host: host.to_string(), domain: host.domain().to_owned(), url: target.masked(), key }
    }
}

impl Order {
    pub fn upfront(item: Item, offered: Money) -> Self {
        Self { item, quote: Quote::new(Protocol::Cloudflare, None, None), offered }
    }

    pub fn is_upfront(&self) -> bool {
        self.quote.price.is_none()
    }
}

impl Settlement {
    pub fn of(outcome: Outcome, note: impl Into<String>) -> Self {
        Self { outcome, charged: None, note: Some(note.into()) }
    }

    /// The seller has named its charge. One that cannot be counted leaves the offer to stand for it.
    fn charged(offered: Money, charged: Option<Money>) -> Self {
        match charged.filter(|charged| charged.currency == offered.currency) {
            Some(charge) if charge > offered => Self { outcome: Outcome::Overcharged, charged, note: None },
            Some(_) => Self { outcome: Outcome::Paid, charged, note: None },
            None => Self::of(Outcome::Unknown, format!("the answer names no charge in {}", offered.currency)),
        }
    }

    /// What counts against the budgets, if anything was bought.
    pub fn cost(&self, offered: Money) -> Option<Money> {
        self.charged.or((self.outcome == Outcome::Unknown).then_some(offered))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
