//! A budget, with those who have spent most of it.

use serde::Serialize;

use crate::ledger::Standing;
use crate::price::Money;

const MOST_ACCOUNTS: usize = 5;

#[derive(Serialize)]
pub struct Spending {
    name: String,
    accounts: Vec<Account>,
    more: usize,
}

#[derive(Serialize)]
struct Account {
    holder: Option<String>,
    spent: Money,
    left: Money,
    /// Only for drawing.
    share: f64,
}

impl Spending {
    /// From the standings of one budget.
    pub fn new(standings: Vec<Standing>) -> Option<Self> {
        let (name, more) = (standings.first()?.budget.to_string(), standings.len().saturating_sub(MOST_ACCOUNTS));
        let account = |Standing { budget, holder, spent, left, .. }| {
            let share = if left.micros == 0 { 1.0 } else { spent.micros as f64 / budget.amount.micros as f64 };
            Account { holder, spent, left, share }
        };
        Some(Self { name, accounts: standings.into_iter().take(MOST_ACCOUNTS).map(account).collect(), more })
    }
}
