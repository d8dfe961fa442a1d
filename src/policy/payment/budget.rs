//! Budgets, and the accounts in which spending is added up for them.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Item, Order, Settings, Stop};
use crate::policy::{Reason, Refusal};
use crate::price::Money;
use crate::text::excerpt;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    pub amount: Money,
    pub per: Per,
    pub each: Option<Each>,
}

/// A budget, and the one client that it is for if it is not the gateway's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnedBudget {
    #[serde(flatten)]
    pub budget: Budget,
    pub client: Option<Arc<str>>,
}

/// Days and months are UTC's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Per {
    Day,
    Month,
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Each {
    /// A registrable domain, with all its hosts.
    Domain,
    Client,
    /// What `each: domain` means in a client's own budget.
    #[schemars(skip)]
    ClientAndDomain,
}

/// A running total.
#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    /// `2027-01-31`, `2027-01` or `total`.
    pub period: String,
    /// As [`Account::kind`] gives it.
    pub kind: &'static str,
    pub holder: String,
}

/// What the ledger knows that bears on an order. What is reserved counts as spent.
pub struct Books {
    /// In the account of each budget, in their order.
    pub spent: Vec<u64>,
    pub bought_today: u32,
    pub stops: Vec<Stop>,
}

impl Per {
    pub fn period(self, time: Timestamp) -> String {
        match self {
            Self::Day => time.strftime("%Y-%m-%d").to_string(),
            Self::Month => time.strftime("%Y-%m").to_string(),
            Self::Total => "total".to_owned(),
        }
    }
}

impl Account {
    fn new(per: Per, each: Option<Each>, item: &Item, time: Timestamp) -> Self {
        let holder = each.map(|each| match each {
            Each::Domain => item.domain.clone(),
            Each::Client => item.client.clone(),
            Each::ClientAndDomain => format!("{} {}", item.client, item.domain),
        });
        Self { period: per.period(time), kind: Self::kind(each), holder: holder.unwrap_or_default() }
    }

    pub fn kind(each: Option<Each>) -> &'static str {
        match each {
            None => "all",
            Some(Each::Domain) => "domain",
            Some(Each::Client) => "client",
            Some(Each::ClientAndDomain) => "client and domain",
        }
    }

    /// Every account that a purchase counts in, so that a budget added later finds what went before.
    pub fn all(item: &Item, time: Timestamp) -> impl Iterator<Item = Self> {
        let of = move |per| {
            [None, Some(Each::Domain), Some(Each::Client), Some(Each::ClientAndDomain)]
                .map(|each| Self::new(per, each, item, time))
        };
        [Per::Day, Per::Month, Per::Total].into_iter().flat_map(of)
    }
}

impl Budget {
    pub fn account(&self, item: &Item, time: Timestamp) -> Account {
        Account::new(self.per, self.each, item, time)
    }
}

impl Books {
    pub fn admit(&self, settings: &Settings, order: &Order, now: Timestamp) -> Result<(), Refusal> {
        Stop::check(&self.stops, &order.item, now)?;
        if self.bought_today >= settings.max_per_url {
            let evidence = format!("today's purchases of this URL stand at {}, which is the most", self.bought_today);
            return Err(Refusal::new(Reason::AlreadyBought, evidence).setting("payments.max_per_url"));
        }
        for (budget, spent) in settings.budgets.iter().zip(&self.spent) {
            if spent.saturating_add(order.offered.micros) > budget.amount.micros {
                let left = budget.amount.with(budget.amount.micros.saturating_sub(*spent));
                let whose = budget.each.map(|_| format!(" for {}", excerpt(&budget.account(&order.item, now).holder)));
                let evidence = format!("the budget of {budget} has {left} left{}", whose.unwrap_or_default());
                return Err(Refusal::new(Reason::OverBudget, evidence).setting("payments.budgets"));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per = match self.per {
            Per::Day => "a day",
            Per::Month => "a month",
            Per::Total => "in total",
        };
        write!(f, "{} {per}", self.amount)?;
        self.each.iter().try_for_each(|each| write!(f, " per {}", Account::kind(Some(*each))))
    }
}
