//! `clients`: the teams that share a gateway.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::files::Files;
use super::keys::{self, IdentityKeys, PolicyKeys};
use super::payments::ClientPaymentKeys;
use super::scope::{self, ScopeKeys};
use super::values::{Cidr, ClientName, PasswordHash, Prose, Rate};
use super::{Flags, Mistake, identity, purposes};
use crate::policy::client::Account;
use crate::policy::scope::Scope;
use crate::policy::{Mode, Policy};
use crate::purpose::Purpose;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an entry such as `{name: pricing, from: [10.1.0.0/16]}`")]
pub struct ClientKeys {
    /// Its proxy user name, and its name in the log.
    name: ClientName,
    /// The SHA-256 of its proxy password, as `politegate client add` prints it.
    password_sha256: Option<PasswordHash>,
    /// The addresses that it comes from. With a password too, both have to match.
    #[serde(default)]
    from: Vec<Cidr>,
    /// The most that it may ask for, over all hosts.
    rate: Option<Rate>,
    /// What its crawl is for.
    purposes: Option<Vec<Purpose>>,
    /// Laid over the top-level identity, key by key.
    #[serde(default)]
    identity: IdentityKeys,
    /// Laid over the top-level scope, key by key. Its links and deliveries are its own.
    #[serde(default)]
    scope: ScopeKeys,
    /// Its own price limit and budgets.
    payments: Option<ClientPaymentKeys>,
    /// Whether the rules are applied to it.
    mode: Option<keys::Mode>,
    /// Your grounds for `mode: observe`. Goes into the record of every request.
    because: Option<Prose>,
}

/// Each client's scope. They come first, since the files that they name are part of the policy's hash.
pub fn scopes(keys: &PolicyKeys, shared: &Scope, files: &mut Files) -> Result<Vec<Arc<Scope>>, Mistake> {
    let own = |(index, entry): (usize, &ClientKeys)| {
        let inherited = Scope { owner: Some(entry.name.0.as_str().into()), ..shared.clone() };
        let built = scope::build(entry.scope.clone(), &inherited, files);
        built.map(Arc::new).map_err(|mistake| mistake.under(&format!("clients[{index}]")))
    };
    keys.clients.iter().flatten().enumerate().map(own).collect()
}

/// `gateway` is the policy that has come of the top-level keys.
pub fn build(keys: &PolicyKeys, gateway: &Policy, scopes: &[Arc<Scope>]) -> Result<Arc<[Account]>, Mistake> {
    let (entries, shared) = (keys.clients.as_deref().unwrap_or_default(), &keys.identity);
    let account = |(index, entry): (usize, &ClientKeys)| {
        entry
            .fits_after(&entries[..index])
            .and_then(|()| entry.account(index + 1, shared, gateway, scopes[index].clone()))
            .map_err(|mistake| mistake.under(&format!("clients[{index}]")))
    };
    entries.iter().enumerate().map(account).collect()
}

impl ClientKeys {
    fn fits_after(&self, earlier: &[Self]) -> Result<(), Mistake> {
        if self.password_sha256.is_none() && self.from.is_empty() {
            return Err(Mistake::at("name", "anyone could be this client; give it `password_sha256`, `from`, or both"));
        }
        if earlier.iter().any(|other| other.name.0 == self.name.0) {
            return Err(Mistake::at("name", format!("{} is an earlier client's name too", self.name.0)));
        }
        let by_address =
            || earlier.iter().filter(|other| other.password_sha256.is_none()).flat_map(|other| &other.from);
        if !self.from.is_empty() && self.from.iter().all(|own| by_address().any(|taken| taken.0.contains(&own.0))) {
            return Err(Mistake::at(
                "from",
                "an earlier client has all these addresses, and the first match wins; move this one up",
            ));
        }
        Ok(())
    }

    /// To be observed does not free a client from the block list of a gateway that enforces it.
    fn mode(&self, gateway: Mode) -> Result<Mode, Mistake> {
        match (&self.mode, &self.because) {
            (Some(keys::Mode::Observe), Some(_)) => Ok(Mode::Observe { blocks: gateway.keeps_blocks() }),
            (Some(keys::Mode::Observe), None) => Err(Mistake::at(
                "mode",
                "this loosens the rules; give your grounds in this entry with `because: \"…\"`",
            )),
            (_, Some(_)) => {
                Err(Mistake::at("because", "these are grounds for `mode: observe`, which this entry lacks"))
            }
            (Some(keys::Mode::Enforce), None) => Ok(Mode::Enforce),
            (None, None) => Ok(gateway),
        }
    }

    fn account(
        &self,
        team: usize,
        shared: &IdentityKeys,
        gateway: &Policy,
        scope: Arc<Scope>,
    ) -> Result<Account, Mistake> {
        if self.identity.about.is_some() || self.identity.legal_deposit.is_some() {
            return Err(Mistake::at(
                "identity",
                "there is one bot page; put `about` and `legal_deposit` in the top-level identity",
            ));
        }
        let keys = self.identity.clone().over(shared);
        let payments = self.payments.as_ref().map(|own| own.over(gateway.payments.as_deref(), keys.signing.is_some()));
        let policy = Policy {
            scope,
            mode: self.mode(gateway.mode)?,
            because: self.because.as_ref().map(|grounds| grounds.0.as_str().into()),
            identity: identity::build(&keys, &Flags::default())?,
            signing: identity::signing(&keys),
            payments: payments.transpose()?.or(gateway.payments.clone()),
            purposes: purposes("purposes", self.purposes.as_deref())?.unwrap_or(gateway.purposes),
            ..gateway.clone()
        };
        Ok(Account {
            name: self.name.0.as_str().into(),
            team,
            password: self.password_sha256.as_ref().map(|hash| hash.0),
            from: self.from.iter().map(|cidr| cidr.0).collect(),
            gap: self.rate.map(|rate| rate.0),
            policy: policy.into(),
        })
    }
}
