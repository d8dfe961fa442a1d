//! The fleet's ledger as `spend` reads it, from outside the fleet.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use redis::aio::MultiplexedConnection;

use super::ledger::{WRITTEN_OFF, is_missing};
use super::{FORMAT, Server, figures, key};
use crate::policy::payment::budget::{Account, Budget};
use crate::price::Money;
use crate::store::Purchases;

pub struct Accounts {
    shares: Vec<HashMap<String, String>>,
    /// The buyers whose shares Redis may have lost.
    pub missing: Vec<String>,
}

impl super::Fleet {
    /// Figures that may be too low are an error.
    pub async fn accounts(&self) -> anyhow::Result<Accounts> {
        let accounts = self.server.accounts(&[]).await?;
        ensure!(accounts.missing.is_empty(), "{}", super::awaiting(&accounts.missing));
        Ok(accounts)
    }
}

impl Server {
    /// First gives up waiting for the missing buyers in `write_off`, which may be named by their instance alone.
    pub async fn accounts(&self, write_off: &[String]) -> anyhow::Result<Accounts> {
        let unusable = |error| anyhow!(self.unavailable(error).evidence);
        let mut connection = self.connect(|_| Ok::<_, ()>(())).await.map_err(unusable)?;
        let mut accounts = self.read(&mut connection).await?;
        for name in write_off {
            let is_named =
                |buyer: &mut String| buyer == name || buyer.rsplit_once('.').is_some_and(|(of, _)| of == name);
            let named: Vec<_> = accounts.missing.extract_if(.., is_named).collect();
            ensure!(!named.is_empty(), "--write-off: the fleet is not waiting for {name:?}");
            let fields: Vec<_> = named.iter().map(|buyer| (format!("buyer:{buyer}"), WRITTEN_OFF)).collect();
            redis::cmd("HSET").arg(key("fleet")).arg(fields).exec_async(&mut connection).await.map_err(unusable)?;
        }
        Ok(accounts)
    }

    async fn read(&self, connection: &mut MultiplexedConnection) -> anyhow::Result<Accounts> {
        // In pieces, since the server does nothing else during a command, and a share may be large.
        let mut hash = async |name: &str| {
            let (mut fields, mut cursor) = (HashMap::new(), 0);
            loop {
                let mut scan = redis::cmd("HSCAN");
                let read = scan.arg(key(name)).arg(cursor).arg("COUNT").arg(1000).query_async(connection).await;
                let (next, piece): (u64, HashMap<String, String>) =
                    read.map_err(|error| anyhow!(self.unavailable(error).evidence))?;
                fields.extend(piece);
                if next == 0 {
                    return anyhow::Ok(fields);
                }
                cursor = next;
            }
        };
        let fleet = hash("fleet").await?;
        let epoch = fleet.get("epoch").with_context(|| format!("no fleet is using Redis at {}", self.place))?;
        ensure!(fleet.get("format").is_some_and(|it| it == FORMAT), "another release wrote the keys at {}", self.place);
        let mut accounts = Accounts { shares: Vec::new(), missing: Vec::new() };
        for (buyer, wrote) in fleet.iter().filter_map(|(field, wrote)| Some((field.strip_prefix("buyer:")?, wrote))) {
            let share = hash(&format!("share:{buyer}")).await?;
            accounts.missing.extend(is_missing(wrote, !share.is_empty(), epoch).then(|| buyer.to_owned()));
            accounts.shares.push(share);
        }
        accounts.missing.sort();
        Ok(accounts)
    }
}

impl Accounts {
    /// From the day `since` to the day `until`, oldest first.
    pub fn purchases(&self, since: &str, until: &str) -> anyhow::Result<Vec<Purchases>> {
        let mut rows = BTreeMap::<_, Purchases>::new();
        for (_, row) in self.fields(figures::PURCHASES) {
            let row: Purchases = serde_json::from_str(row)?;
            let group = (row.day.clone(), row.host.clone(), row.client.clone(), row.spent.currency.to_string());
            if let Some(sum) = rows.get_mut(&group) {
                sum.purchases += row.purchases;
                sum.overcharged += row.overcharged;
                sum.spent.micros = sum.spent.micros.saturating_add(row.spent.micros);
                sum.unconfirmed.micros = sum.unconfirmed.micros.saturating_add(row.unconfirmed.micros);
            } else if row.purchases > 0 && (since..=until).contains(&row.day.as_str()) {
                rows.insert(group, row);
            }
        }
        Ok(rows.into_values().collect())
    }

    /// Who has spent what of `budget` in its present period, the most first.
    pub fn spent_of(&self, budget: &Budget, now: Timestamp) -> anyhow::Result<Vec<(String, Money)>> {
        let prefix = figures::spent(budget.amount.currency, &budget.per.period(now), Account::kind(budget.each), "");
        let mut holders = BTreeMap::<_, u64>::new();
        for (holder, micros) in self.fields(&prefix) {
            let sum = holders.entry(holder).or_default();
            *sum = sum.saturating_add(micros.parse()?);
        }
        let mut holders: Vec<_> = holders.into_iter().filter(|(_, micros)| *micros > 0).collect();
        holders.sort_by_key(|(_, micros)| std::cmp::Reverse(*micros));
        Ok(holders.into_iter().map(|(holder, micros)| (holder.to_owned(), budget.amount.with(micros))).collect())
    }

    /// In every share, each field that begins with `prefix`, without it.
    fn fields<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a String)> {
        self.shares.iter().flatten().filter_map(move |(field, value)| Some((field.strip_prefix(prefix)?, value)))
    }
}
