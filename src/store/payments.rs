//! The ledger's tables. `payments` has a row for each offer that is open or cost money, and `spending`
//! their running totals, so that a budget is checked in the same time however much has been bought.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Db, damage};
use crate::policy::Refusal;
use crate::policy::payment::budget::{Account, Books, Budget, Per};
use crate::policy::payment::recount::Lost;
use crate::policy::payment::{Cause, Item, Order, Settings, Settlement, Stop};
use crate::price::{Money, Quote};

type Result<T, E = rusqlite::Error> = std::result::Result<T, E>;

pub const TABLES: &str = "
    CREATE TABLE payments (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, time TEXT NOT NULL, day TEXT NOT NULL,
        client TEXT NOT NULL, host TEXT NOT NULL, domain TEXT NOT NULL, url TEXT NOT NULL, key TEXT NOT NULL,
        protocol TEXT NOT NULL, quoted TEXT, currency TEXT NOT NULL, micros INTEGER NOT NULL, outcome TEXT NOT NULL
    ) STRICT;
    CREATE INDEX payments_of_url ON payments (day, key);
    CREATE INDEX payments_open ON payments (outcome) WHERE outcome = 'reserved';
    CREATE TABLE spending (
        currency TEXT, period TEXT, kind TEXT, holder TEXT, micros INTEGER NOT NULL,
        PRIMARY KEY (currency, period, kind, holder)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE payment_stops (
        domain TEXT, cause TEXT, key TEXT, since TEXT NOT NULL, PRIMARY KEY (domain, cause, key)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX payment_stops_of_cause ON payment_stops (cause);
";

/// An order whose money is reserved.
#[derive(Clone, Debug)]
pub struct Entry {
    pub number: i64,
    /// It counts in this time's day and month, whenever it is settled.
    pub(super) time: Timestamp,
    pub order: Order,
}

/// The purchases of one day, host and client.
#[derive(Serialize, Deserialize)]
pub struct Purchases {
    pub day: String,
    pub host: String,
    pub client: String,
    pub purchases: u32,
    pub spent: Money,
    /// The part of `spent` that no seller has confirmed.
    pub unconfirmed: Money,
    /// How many cost more than was offered.
    pub overcharged: u32,
}

impl Db {
    /// Whether `order` could be reserved now.
    pub fn would_reserve(&self, settings: &Settings, order: &Order, now: Timestamp) -> Result<Result<(), Refusal>> {
        Ok(books(&self.0, settings, order, now)?.admit(settings, order, now))
    }

    /// Checks and takes the money in one transaction, which is on the disk when this returns.
    pub fn reserve(&mut self, settings: &Settings, order: Order, now: Timestamp) -> Result<Result<Entry, Refusal>> {
        self.durably(|db| {
            if let Err(refusal) = books(db, settings, &order, now)?.admit(settings, &order, now) {
                return Ok(Err(refusal));
            }
            enter(db, order, now, "reserved").map(Ok)
        })
    }

    /// Enters purchases that the ledger has lost, whatever the budgets say.
    pub fn put_back(&mut self, lost: Vec<Lost>) -> Result<()> {
        self.durably(|db| lost.into_iter().try_for_each(|it| enter(db, it.order, it.time, &it.outcome).map(drop)))
    }

    /// In millionths.
    pub fn counted_for(&self, request: Uuid) -> Result<u64> {
        let mut query = self.0.prepare_cached("SELECT coalesce(sum(micros), 0) FROM payments WHERE id = ?")?;
        query.query_row([request.to_string()], |row| row.get(0)).map(i64::cast_unsigned)
    }

    /// The highest number that an entry has ever had.
    pub fn offers_made(&self) -> Result<u64> {
        let mut query = self.0.prepare_cached("SELECT seq FROM sqlite_sequence WHERE name = 'payments'")?;
        Ok(query.query_row([], |row| row.get(0)).optional()?.map_or(0, i64::cast_unsigned))
    }

    /// The number and time of the last entry that is open or cost money.
    pub fn last_entry(&self) -> Result<Option<(i64, Timestamp)>> {
        let mut query = self.0.prepare_cached("SELECT number, time FROM payments ORDER BY number DESC LIMIT 1")?;
        query.query_row([], |row| Ok((row.get("number")?, parsed(row, "time")?))).optional()
    }

    /// Reads the whole ledger, and holds its totals to its entries: SQLite would not notice a changed figure.
    pub fn check_ledger(&self) -> Result<()> {
        for table in ["payments", "spending", "payment_stops"] {
            damage::check_table(&self.0, table)?;
        }
        let mut balances = BTreeMap::<(String, String, String, String), i128>::new();
        let sql = "SELECT *, sum(micros) AS cost FROM payments GROUP BY currency, day, domain, client";
        let mut groups = self.0.prepare(sql)?;
        let mut rows = groups.query([])?;
        while let Some(row) = rows.next()? {
            for Account { period, kind, holder } in Account::all(&item(row)?, parsed(row, "time")?) {
                let balance = balances.entry((row.get("currency")?, period, kind.to_owned(), holder)).or_default();
                *balance += i128::from(row.get::<_, i64>("cost")?);
            }
        }
        let mut totals = self.0.prepare("SELECT currency, period, kind, holder, micros FROM spending")?;
        for total in totals.query_map([], |row| row.try_into())? {
            let (currency, period, kind, holder, micros): (_, _, _, _, i64) = total?;
            *balances.entry((currency, period, kind, holder)).or_default() -= i128::from(micros);
        }
        match balances.values().all(|balance| *balance == 0) {
            true => Ok(()),
            false => Err(damage::found("the ledger's totals are not the sum of its purchases".to_owned())),
        }
    }

    /// Replaces the reservation with what the offer cost.
    pub fn settle(&mut self, entry: &Entry, settlement: &Settlement) -> Result<()> {
        let offered = entry.order.offered;
        let cost = settlement.cost(offered).map(|cost| cost.micros.cast_signed());
        self.durably(|db| {
            let changed = match cost {
                Some(cost) => db
                    .prepare_cached(
                        "UPDATE payments SET micros = ?, outcome = ? WHERE number = ? AND outcome = 'reserved'",
                    )?
                    .execute((cost, settlement.outcome.to_string(), entry.number))?,
                None => db
                    .prepare_cached("DELETE FROM payments WHERE number = ? AND outcome = 'reserved'")?
                    .execute([entry.number])?,
            };
            if changed == 0 { Ok(()) } else { count(db, entry, cost.unwrap_or(0) - offered.micros.cast_signed()) }
        })
    }

    /// The reservations that have not been settled.
    pub fn open_entries(&self) -> Result<Vec<Entry>> {
        let entry = |row: &Row| {
            let quote = Quote { protocol: parsed(row, "protocol")?, price: row.get("quoted")?, detail: None };
            let order = Order { item: item(row)?, quote, offered: money(row, "micros")? };
            Ok(Entry { number: row.get("number")?, time: parsed(row, "time")?, order })
        };
        self.0.prepare("SELECT * FROM payments WHERE outcome = 'reserved'")?.query_map([], entry)?.collect()
    }

    pub fn stop_buying(&mut self, stop: &Stop) -> Result<()> {
        let row = (&stop.domain, stop.cause.to_string(), &stop.key, stop.since.to_string());
        self.durably(|db| db.execute("REPLACE INTO payment_stops VALUES (?, ?, ?, ?)", row).map(drop))
    }

    pub fn forget_payment_stops(&self, domain: &str) -> Result<usize> {
        self.0.execute("DELETE FROM payment_stops WHERE domain = ?", [domain])
    }

    /// From the day `since` to the day `until`, oldest first.
    pub fn purchases(&self, since: &str, until: &str) -> Result<Vec<Purchases>> {
        self.purchases_where("day BETWEEN ? AND ?", [since, until])
    }

    /// The purchases that `entry` is counted among, which may be none.
    pub(super) fn purchases_like(&self, Entry { order, time, .. }: &Entry) -> Result<Purchases> {
        let (day, host, client) = (Per::Day.period(*time), order.item.host.clone(), order.item.client.clone());
        let group = (&day, &host, &client, order.offered.currency.to_string());
        let found = self.purchases_where("(day, host, client, currency) = (?, ?, ?, ?)", group)?.pop();
        let nothing = order.offered.with(0);
        let none = Purchases { day, host, client, purchases: 0, spent: nothing, unconfirmed: nothing, overcharged: 0 };
        Ok(found.unwrap_or(none))
    }

    fn purchases_where(&self, condition: &str, values: impl rusqlite::Params) -> Result<Vec<Purchases>> {
        let sql = format!(
            "SELECT day, host, client, currency, count(*) AS purchases, sum(micros) AS spent,
                sum(micros * (outcome IN ('reserved', 'unknown'))) AS unconfirmed,
                sum(outcome = 'overcharged') AS overcharged
            FROM payments WHERE {condition} GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"
        );
        let purchases = |row: &Row| {
            Ok(Purchases {
                day: row.get("day")?,
                host: row.get("host")?,
                client: row.get("client")?,
                purchases: row.get("purchases")?,
                spent: money(row, "spent")?,
                unconfirmed: money(row, "unconfirmed")?,
                overcharged: row.get("overcharged")?,
            })
        };
        self.0.prepare_cached(&sql)?.query_map(values, purchases)?.collect()
    }

    /// Who has spent what of `budget` in its present period, the most first.
    pub fn spent_of(&self, budget: &Budget, now: Timestamp) -> Result<Vec<(String, Money)>> {
        let sql = "SELECT * FROM spending WHERE currency = ? AND period = ? AND kind = ? AND micros > 0
            ORDER BY micros DESC, holder";
        let account = (budget.amount.currency.to_string(), budget.per.period(now), Account::kind(budget.each));
        self.0.prepare(sql)?.query_map(account, |row| Ok((row.get("holder")?, money(row, "micros")?)))?.collect()
    }

    /// Other writes outlive the process. These also outlive the machine.
    fn durably<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.0.pragma_update(None, "synchronous", "FULL")?;
        let done = self.0.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|transaction| {
            let value = work(&transaction)?;
            transaction.commit().map(|()| value)
        });
        self.0.pragma_update(None, "synchronous", "NORMAL").and(done)
    }
}

fn enter(db: &Connection, order: Order, time: Timestamp, outcome: &str) -> Result<Entry> {
    let Order { item, quote, offered } = &order;
    let sql = "INSERT INTO payments VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let number = db.prepare_cached(sql)?.insert(params![
        item.id.to_string(),
        time.to_string(),
        Per::Day.period(time),
        item.client,
        item.host,
        item.domain,
        item.url,
        item.key,
        quote.protocol.to_string(),
        quote.price,
        offered.currency.to_string(),
        offered.micros.cast_signed(),
        outcome,
    ])?;
    let entry = Entry { number, time, order };
    count(db, &entry, entry.order.offered.micros.cast_signed())?;
    Ok(entry)
}

fn books(db: &Connection, settings: &Settings, order: &Order, now: Timestamp) -> Result<Books> {
    let item = &order.item;
    let spent = settings.budgets.iter().map(|budget| spent(db, order, &budget.account(item, now)));
    Ok(Books {
        spent: spent.collect::<Result<_>>()?,
        bought_today: bought(db, &Per::Day.period(now), &item.key)?,
        stops: stops(db, Some(&item.domain))?,
    })
}

pub(super) fn spent(db: &Connection, order: &Order, Account { period, kind, holder }: &Account) -> Result<u64> {
    let sql = "SELECT micros FROM spending WHERE currency = ? AND period = ? AND kind = ? AND holder = ?";
    let account = (order.offered.currency.to_string(), period, kind, holder);
    Ok(db.prepare_cached(sql)?.query_row(account, |row| row.get(0)).optional()?.map_or(0, i64::cast_unsigned))
}

pub(super) fn bought(db: &Connection, day: &str, key: &str) -> Result<u32> {
    db.prepare_cached("SELECT count(*) FROM payments WHERE day = ? AND key = ?")?
        .query_row([day, key], |row| row.get(0))
}

/// Those that may bear on `domain`, or else all.
pub(super) fn stops(db: &Connection, domain: Option<&str>) -> Result<Vec<Stop>> {
    let stop = |row: &Row| {
        let (cause, since) = (parsed(row, "cause")?, parsed(row, "since")?);
        Ok(Stop { cause, since, domain: row.get("domain")?, key: row.get("key")? })
    };
    match domain {
        Some(domain) => db
            .prepare_cached("SELECT * FROM payment_stops WHERE domain = ? OR cause = ?")?
            .query_map((domain, Cause::Billing.to_string()), stop)?
            .collect(),
        None => db.prepare("SELECT * FROM payment_stops")?.query_map([], stop)?.collect(),
    }
}

fn count(db: &Connection, Entry { order, time, .. }: &Entry, micros: i64) -> Result<()> {
    let sql = "INSERT INTO spending VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET micros = micros + excluded.micros";
    let (mut add, currency) = (db.prepare_cached(sql)?, order.offered.currency.to_string());
    Account::all(&order.item, *time).try_for_each(|Account { period, kind, holder }| {
        add.execute((&currency, period, kind, holder, micros)).map(drop)
    })
}

fn item(row: &Row) -> Result<Item> {
    Ok(Item {
        id: parsed(row, "id")?,
        client: row.get("client")?,
        host: row.get("host")?,
        domain: row.get("domain")?,
        url: row.get("url")?,
        key: row.get("key")?,
    })
}

fn money(row: &Row, column: &str) -> Result<Money> {
    let currency = row.get::<_, String>("currency")?.parse().map_err(damaged)?;
    Ok(Money { currency, micros: row.get::<_, i64>(column)?.cast_unsigned() })
}

fn parsed<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    serde_json::from_value(row.get::<_, String>(column)?.into()).map_err(damaged)
}

fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
}
