//! How much of each budget is spent.

use jiff::Timestamp;
use serde::Serialize;

use crate::policy::payment::budget::{Budget, OwnedBudget};
use crate::price::Money;
use crate::store::Db;
use crate::store::fleet::Accounts;

/// A budget in its present period.
#[derive(Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub budget: Budget,
    pub period: String,
    /// The domain or client, if the budget is for each.
    pub holder: Option<String>,
    pub spent: Money,
    pub left: Money,
}

/// For each budget at least one, from the holder that has spent most. In a fleet, its `shared` accounts count.
pub fn standings(
    db: &Db,
    shared: Option<&Accounts>,
    budgets: &[OwnedBudget],
    now: Timestamp,
) -> anyhow::Result<Vec<Standing>> {
    let mut standings = Vec::new();
    for &OwnedBudget { budget, ref client } in budgets {
        let mut holders =
            shared.map_or_else(|| Ok(db.spent_of(&budget, now)?), |shared| shared.spent_of(&budget, now))?;
        holders.retain(|(holder, _)| client.as_deref().is_none_or(|client| holder.split(' ').next() == Some(client)));
        if holders.is_empty() {
            holders.push((client.as_deref().unwrap_or_default().to_owned(), budget.amount.with(0)));
        }
        standings.extend(holders.into_iter().map(|(holder, spent)| Standing {
            budget,
            period: budget.per.period(now),
            holder: Some(holder).filter(|holder| !holder.is_empty()),
            spent,
            left: spent.with(budget.amount.micros.saturating_sub(spent.micros)),
        }));
    }
    Ok(standings)
}
