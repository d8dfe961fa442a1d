//! What the audit log shows as spent, and the ledger lacks.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Deserialize;
use uuid::Uuid;

use super::{Item, Order, Outcome};
use crate::price::{Money, Protocol, Quote};

/// Is shown the log's lines about payments, in their order.
pub struct Recount<F> {
    /// The highest number that the ledger has given to an offer.
    offers_made: u64,
    /// The millionths that the ledger has counted for a request.
    counted_for: F,
    /// Offers that the ledger never heard of, and that have had no answer yet.
    open: HashMap<Uuid, Line>,
    /// A request buys once at most, though a crash can leave two lines for that.
    lost: HashMap<Uuid, Lost>,
    is_garbled: bool,
}

pub struct Shortfall {
    /// The oldest first.
    pub lost: Vec<Lost>,
    /// Whether some line could not be read.
    pub is_garbled: bool,
}

/// A purchase that the audit log has and the ledger lacks. What is `offered` is what it lacks.
pub struct Lost {
    pub order: Order,
    pub time: Timestamp,
    pub outcome: String,
}

/// A `reserve` or a `payment`.
#[derive(Deserialize)]
struct Line {
    time: Timestamp,
    id: Uuid,
    number: Option<u64>,
    client: String,
    url: String,
    protocol: Protocol,
    quoted: Option<String>,
    offered: Option<Money>,
    charged: Option<Money>,
    outcome: Option<String>,
}

impl<E, F: Fn(Uuid) -> Result<u64, E>> Recount<F> {
    pub fn new(offers_made: u64, counted_for: F) -> Self {
        Self { offers_made, counted_for, open: HashMap::new(), lost: HashMap::new(), is_garbled: false }
    }

    pub fn see(&mut self, line: &[u8]) -> Result<(), E> {
        let Ok(line) = serde_json::from_slice::<Line>(line) else {
            self.is_garbled = true;
            return Ok(());
        };
        match line.number {
            Some(number) if number > self.offers_made => drop(self.open.insert(line.id, line)),
            None if line.offered.is_some() => {
                self.open.remove(&line.id);
                self.compare(line)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// An offer that had no answer may have been taken.
    pub fn finish(mut self) -> Result<Shortfall, E> {
        for line in std::mem::take(&mut self.open).into_values() {
            self.compare(line)?;
        }
        let mut lost: Vec<_> = self.lost.into_values().collect();
        lost.sort_by_key(|lost| lost.time);
        Ok(Shortfall { lost, is_garbled: self.is_garbled })
    }

    fn compare(&mut self, line: Line) -> Result<(), E> {
        let unknown = Outcome::Unknown.to_string();
        let outcome = line.outcome.unwrap_or_else(|| unknown.clone());
        let Some(cost) = line.charged.or(line.offered.filter(|_| outcome == unknown)) else { return Ok(()) };
        let lacking = cost.with(cost.micros.saturating_sub((self.counted_for)(line.id)?));
        if lacking.micros <= self.lost.get(&line.id).map_or(0, |lost| lost.order.offered.micros) {
            return Ok(());
        }
        let Ok(target) = line.url.parse() else {
            self.is_garbled = true;
            return Ok(());
        };
        let quote = Quote { protocol: line.protocol, price: line.quoted, detail: None };
        let order = Order { item: Item::new(line.id, line.client, &target), quote, offered: lacking };
        self.lost.insert(line.id, Lost { order, time: line.time, outcome });
        Ok(())
    }
}

/// Why payments are held, for the operator.
pub fn describe(lost: &[Lost], is_partial: bool, is_shared: bool) -> String {
    let mut sums = BTreeMap::<_, Money>::new();
    for cost in lost.iter().map(|lost| lost.order.offered) {
        let sum = sums.entry(cost.currency).or_insert(cost.with(0));
        sum.micros = sum.micros.saturating_add(cost.micros);
    }
    let sums: Vec<_> = sums.values().map(Money::to_string).collect();
    let found = match lost.is_empty() {
        true => "state.db is new or an old copy, or files were taken from the audit log.".to_owned(),
        false => format!(
            "state.db lacked {} of what the audit log shows as spent, so it was lost or is an old copy. That has been \
             put back; stops on buying from a domain have not.",
            sums.join(" and ")
        ),
    };
    let doubt = " Some payments are gone from the log or cannot be read, so more may have been spent.";
    let twice = " Whatever Redis still has of that counts twice from the next offer on, in `spend` and in the budgets.";
    found + (if is_shared && !lost.is_empty() { twice } else { "" }) + if is_partial { doubt } else { "" }
}
