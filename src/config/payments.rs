//! `payments`, `identity.signing`, and what `sites` entries say about either.

use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Mistake;
use super::keys::{PolicyKeys, SiteKeys};
use super::sites::Laid;
use super::values::{Amount, SecureOrigin, Variable};
use crate::policy::SiteRules;
use crate::policy::payment::budget::{Budget, Each, Per};
use crate::policy::payment::tollbit::{Account, Licence};
use crate::policy::payment::{Offering, Settings};
use crate::price::{Currency, Money};
use crate::signature::Form;

const MAX_PER_URL: u32 = 2;
const TOLLBIT_GATEWAY: &str = "https://gateway.tollbit.com";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `max_price: USD 0.01`")]
pub struct PaymentKeys {
    /// The most for one page.
    pub max_price: Amount,
    /// When a price is agreed to.
    #[serde(default)]
    offer: Offering,
    /// The most purchases of one URL in a day.
    max_per_url: Option<NonZeroU32>,
    /// At least one. An offer has to fit them all.
    budgets: Vec<BudgetKeys>,
    /// The account for sites with `broker: tollbit`.
    tollbit: Option<TollbitKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `budgets: [{amount: USD 1, per: day}]`")]
pub struct ClientPaymentKeys {
    /// The most for one page.
    max_price: Option<Amount>,
    /// When a price is agreed to.
    offer: Option<Offering>,
    /// The most purchases of one URL in a day.
    max_per_url: Option<NonZeroU32>,
    /// For this client's spending. The top-level budgets hold as well.
    #[serde(default)]
    budgets: Vec<BudgetKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an entry such as `{amount: USD 5, per: day}`")]
struct BudgetKeys {
    /// In the currency of `max_price`.
    amount: Amount,
    /// The period, by UTC.
    per: Per,
    /// Gives each domain, or each client, this much.
    each: Option<Each>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `key_env: TOLLBIT_API_KEY`")]
struct TollbitKeys {
    /// The variable that holds the API key.
    key_env: Option<Variable>,
    /// The licence to buy.
    license: Licence,
    /// Where the API is.
    url: Option<SecureOrigin>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `max_price: USD 0.05`")]
pub struct SitePaymentKeys {
    /// The most for one page of these hosts.
    pub max_price: Amount,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `agent: https://acme.example`")]
pub struct SigningKeys {
    /// Where the key directory is published.
    pub agent: SecureOrigin,
    /// How Signature-Agent is written.
    #[serde(default)]
    pub form: Form,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `form: dictionary`")]
pub struct SiteSigningKeys {
    /// How Signature-Agent is written for these hosts.
    pub form: Form,
}

pub fn build(policy: &PolicyKeys) -> Result<Option<Arc<Settings>>, Mistake> {
    check_sites(policy)?;
    let Some(keys) = &policy.payments else { return Ok(None) };
    if keys.tollbit.is_some() && policy.sites.iter().all(|entry| entry.broker.is_none()) {
        return Err(Mistake::at("payments.tollbit", "has no effect until a `sites` entry has `broker: tollbit`"));
    }
    let settings = Settings {
        max_price: keys.max_price.0,
        replaces: None,
        offering: keys.offer,
        max_per_url: keys.max_per_url.map_or(MAX_PER_URL, u32::from),
        budgets: keys
            .budgets
            .iter()
            .map(|&BudgetKeys { amount, per, each }| Budget { amount: amount.0, per, each })
            .collect(),
        tollbit: keys.tollbit.clone().unwrap_or_default().build()?,
    };
    checked(settings, 0, policy.identity.signing.is_some()).map(Some)
}

impl ClientPaymentKeys {
    /// `shared` are the gateway's settings. If it has none, only clients with their own ever pay.
    pub fn over(&self, shared: Option<&Settings>, signs: bool) -> Result<Arc<Settings>, Mistake> {
        let (own, of_gateway) = (self.max_price.map(|amount| amount.0), shared.map(|shared| shared.max_price));
        let needed = || Mistake::at("payments", "needs a `max_price`, here or in a top-level `payments`");
        let max_price = own.or(of_gateway).ok_or_else(needed)?;
        of_gateway.map_or(Ok(()), |of_gateway| same_currency(of_gateway, "payments.max_price".into(), max_price))?;
        let budget = |&BudgetKeys { amount, per, each }| {
            let each = if each == Some(Each::Domain) { Each::ClientAndDomain } else { Each::Client };
            Budget { amount: amount.0, per, each: Some(each) }
        };
        let inherited = shared.map_or(&[][..], |shared| &shared.budgets);
        let settings = Settings {
            max_price,
            replaces: own.and(of_gateway),
            offering: self.offer.or(shared.map(|shared| shared.offering)).unwrap_or_default(),
            max_per_url: self
                .max_per_url
                .map(u32::from)
                .or(shared.map(|shared| shared.max_per_url))
                .unwrap_or(MAX_PER_URL),
            budgets: inherited.iter().copied().chain(self.budgets.iter().map(budget)).collect(),
            tollbit: shared.map_or_else(|| TollbitKeys::default().build(), |shared| Ok(shared.tollbit.clone()))?,
        };
        checked(settings, inherited.len(), signs)
    }
}

/// The first budgets are `inherited`, and have been checked.
fn checked(settings: Settings, inherited: usize, signs: bool) -> Result<Arc<Settings>, Mistake> {
    if !signs {
        let problem = "a seller takes only a signed offer; add `signing: {agent: https://YOUR-SITE}` to identity";
        return Err(Mistake::at("payments", problem));
    }
    if settings.budgets.is_empty() {
        return Err(Mistake::at("payments.budgets", "give at least one, such as {amount: USD 5, per: day}"));
    }
    for (index, budget) in settings.budgets.iter().skip(inherited).enumerate() {
        same_currency(settings.max_price, format!("payments.budgets[{index}].amount"), budget.amount)?;
    }
    Ok(settings.into())
}

impl TollbitKeys {
    fn build(self) -> Result<Account, Mistake> {
        let gateway = self.url.map_or_else(|| super::Scalar::parse(TOLLBIT_GATEWAY), Ok);
        Ok(Account {
            gateway: gateway.map_err(|problem| Mistake::at("payments.tollbit.url", problem))?.0,
            key_env: self.key_env.map_or_else(|| "TOLLBIT_API_KEY".to_owned(), |name| name.0),
            licence: self.license,
        })
    }
}

pub fn lay(entry: &SiteKeys, rules: &mut SiteRules) -> Laid {
    let (mut laid, max_price) = (Laid::default(), entry.payments.as_ref().map(|payments| Some(payments.max_price.0)));
    laid.set("payments.max_price", &mut rules.payment.max_price, max_price, PartialOrd::gt);
    rules.payment.max_price = max_price.flatten();
    laid.set("broker", &mut rules.payment.broker, entry.broker.map(Some), |_, _| false);
    laid.set("signing", &mut rules.signing_form, entry.signing.as_ref().map(|it| Some(it.form)), |_, _| false);
    laid
}

fn check_sites(policy: &PolicyKeys) -> Result<(), Mistake> {
    for (index, entry) in policy.sites.iter().enumerate() {
        let key = |key: &str| format!("sites[{index}].{key}");
        let payments = |name| {
            let missing = || Mistake::at(key(name), "needs a top-level `payments`, which has the budgets");
            policy.payments.as_ref().ok_or_else(missing)
        };
        if let Some(site) = &entry.payments {
            same_currency(payments("payments")?.max_price.0, key("payments.max_price"), site.max_price.0)?;
        }
        if entry.broker.is_some() && payments("broker")?.max_price.0.currency != Currency::USD {
            return Err(Mistake::at(key("broker"), "TollBit sells in USD only, so `payments` has to be in USD"));
        }
        if entry.signing.is_some() && policy.identity.signing.is_none() {
            return Err(Mistake::at(key("signing"), "has no effect without identity.signing"));
        }
    }
    Ok(())
}

fn same_currency(Money { currency, .. }: Money, key: String, amount: Money) -> Result<(), Mistake> {
    if amount.currency != currency {
        return Err(Mistake::at(key, format!("payments.max_price is in {currency}, so write this in {currency} too")));
    }
    Ok(())
}
