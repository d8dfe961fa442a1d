//! The fields of a share of the ledger, and their values in `state.db`.

use jiff::Timestamp;

use super::json;
use crate::policy::payment::budget::{Account, Per};
use crate::policy::payment::{Order, Settings};
use crate::store::{Db, Entry, Purchases, payments};

/// A field and its value.
pub type Figure = (String, String);

/// How many offers the buyer has ever reserved. A `state.db` that shows fewer than its share does is an old copy.
pub const OFFERS: &str = "offers";
pub const PURCHASES: &str = "purchases/";

/// The holder comes last, since a client's name may hold anything.
pub fn spent(currency: impl std::fmt::Display, period: &str, kind: &str, holder: &str) -> String {
    format!("spent/{currency}/{period}/{kind}/{holder}")
}

fn spent_in(order: &Order, Account { period, kind, holder }: &Account) -> String {
    spent(order.offered.currency, period, kind, holder)
}

fn bought(day: &str, url_key: &str) -> String {
    format!("bought/{day}/{url_key}")
}

fn purchases(row: &Purchases) -> Figure {
    let Purchases { day, host, client, spent, .. } = row;
    (format!("{PURCHASES}{day}/{}/{host}/{client}", spent.currency), json(row))
}

/// The day's purchases of the URL, and then what is spent of each budget.
pub fn bearing_on(settings: &Settings, order: &Order, time: Timestamp) -> Vec<String> {
    let spent = settings.budgets.iter().map(|budget| spent_in(order, &budget.account(&order.item, time)));
    std::iter::once(bought(&Per::Day.period(time), &order.item.key)).chain(spent).collect()
}

/// All that reserving or settling `entry` can change.
pub fn of_entry(db: &Db, entry: &Entry) -> rusqlite::Result<Vec<Figure>> {
    let (order, day) = (&entry.order, Per::Day.period(entry.time));
    let mut figures = vec![
        (OFFERS.to_owned(), db.offers_made()?.to_string()),
        (bought(&day, &order.item.key), payments::bought(&db.0, &day, &order.item.key)?.to_string()),
        purchases(&db.purchases_like(entry)?),
    ];
    for account in Account::all(&order.item, entry.time) {
        figures.push((spent_in(order, &account), payments::spent(&db.0, order, &account)?.to_string()));
    }
    Ok(figures)
}

pub fn all(db: &Db, now: Timestamp) -> rusqlite::Result<Vec<Figure>> {
    let mut figures = vec![(OFFERS.to_owned(), db.offers_made()?.to_string())];
    figures.extend(db.purchases("0", "9")?.iter().map(purchases));
    let mut accounts = db.0.prepare("SELECT currency, period, kind, holder, micros FROM spending")?;
    for row in accounts.query_map([], |row| row.try_into())? {
        let (currency, period, kind, holder, micros): (String, String, String, String, i64) = row?;
        figures.push((spent(currency, &period, &kind, &holder), micros.to_string()));
    }
    // Another instance's clock may still show yesterday.
    let mut urls =
        db.0.prepare("SELECT day, key, count(*) FROM payments WHERE day >= date(?, '-1 day') GROUP BY 1, 2")?;
    for row in urls.query_map([Per::Day.period(now)], |row| row.try_into())? {
        let (day, key, count): (String, String, u32) = row?;
        figures.push((bought(&day, &key), count.to_string()));
    }
    Ok(figures)
}
