//! Holds the ledger to the audit log at each start. A `state.db` that was removed, emptied or put back to an earlier
//! day looks sound by itself, and would hand out its budgets a second time.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;
use uuid::Uuid;

use super::Hold;
use crate::audit::events::Stream;
use crate::audit::{Audit, Bookmark};
use crate::policy::payment::{Item, Order, Outcome};
use crate::price::{Money, Protocol, Quote};
use crate::store::{Db, Lost};

/// Set in a `state.db` from a release that kept no bookmark, and so no note of what it had pruned.
const INHERITED: &str = "ledger.inherited";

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

/// What the log has shown so far.
struct Recount<'a> {
    db: &'a Db,
    offers_made: u64,
    /// Offers that the ledger never heard of, and that have had no answer yet.
    open: HashMap<Uuid, Line>,
    /// A request buys once at most, though a crash can leave two lines for that.
    lost: HashMap<Uuid, Lost>,
    unreadable: u64,
}

/// Puts back what the ledger lacks, and then holds payments: the log may lack something too. Blocks.
pub fn recount(db: &mut Db, audit: &Audit, hold: &Hold, is_shared: bool) -> anyhow::Result<()> {
    db.check_ledger()?;
    let compared = db.setting(Bookmark::OF_PAYMENTS)?.and_then(|json| serde_json::from_str::<Bookmark>(&json).ok());
    let offers_made = db.offers_made()?;
    let is_inherited = compared.is_none() && db.setting(INHERITED)?.is_some();
    let (is_new, mut bookmark) = (compared.is_none() && !is_inherited, compared.unwrap_or_default());

    let mut recount = Recount { db, offers_made, open: HashMap::new(), lost: HashMap::new(), unreadable: 0 };
    let mut failure = None;
    let unread =
        audit.replay(Stream::Payments, &mut bookmark, |line| failure = failure.take().or(recount.see(line).err()));
    let unread = unread.context("cannot read the payments in the audit log")?;
    failure.map_or(Ok(()), Err)?;
    for line in std::mem::take(&mut recount.open).into_values() {
        recount.compare(line)?;
    }
    let Recount { lost, unreadable, .. } = recount;
    let mut lost: Vec<_> = lost.into_values().collect();
    lost.sort_by_key(|lost| lost.time);

    let (has_gaps, is_garbled) = (unread.gaps && !is_inherited, unreadable > 0 || !unread.damaged.is_empty());
    if !lost.is_empty() || has_gaps || (is_new && is_garbled) {
        hold.begin(&describe(&lost, has_gaps || is_garbled, is_shared))?;
        db.put_back(lost)?;
    } else if is_garbled {
        tracing::warn!(
            "the ledger could not be compared with all payments in the audit log; try `politegate log verify`"
        );
    }
    Ok(db.set_setting(Bookmark::OF_PAYMENTS, &serde_json::to_string(&bookmark)?)?)
}

impl Recount<'_> {
    fn see(&mut self, line: &[u8]) -> rusqlite::Result<()> {
        let Ok(line) = serde_json::from_slice::<Line>(line) else {
            self.unreadable += 1;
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

    fn compare(&mut self, line: Line) -> rusqlite::Result<()> {
        let unknown = Outcome::Unknown.to_string();
        let outcome = line.outcome.unwrap_or_else(|| unknown.clone());
        let Some(cost) = line.charged.or(line.offered.filter(|_| outcome == unknown)) else { return Ok(()) };
        let lacking = cost.with(cost.micros.saturating_sub(self.db.counted_for(line.id)?));
        if lacking.micros <= self.lost.get(&line.id).map_or(0, |lost| lost.order.offered.micros) {
            return Ok(());
        }
        let Ok(target) = line.url.parse() else {
            self.unreadable += 1;
            return Ok(());
        };
        let quote = Quote { protocol: line.protocol, price: line.quoted, detail: None };
        let order = Order { item: Item::new(line.id, line.client, &target), quote, offered: lacking };
        self.lost.insert(line.id, Lost { order, time: line.time, outcome });
        Ok(())
    }
}

fn describe(lost: &[Lost], is_partial: bool, is_shared: bool) -> String {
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
