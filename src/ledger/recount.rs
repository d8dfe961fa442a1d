//! Holds the ledger to the audit log at each start, and before `log prune`. A `state.db` that was removed, emptied or
//! put back to an earlier day looks sound by itself, and would hand out its budgets a second time.

use anyhow::Context;

use super::Hold;
use crate::audit::events::Stream;
use crate::audit::{Audit, Bookmark};
use crate::policy::payment::recount::{Recount, Shortfall, describe};
use crate::store::{self, Db, Store};

/// Set in a `state.db` from a release that kept no bookmark, and so no note of what it had pruned.
const INHERITED: &str = "ledger.inherited";

/// Puts back what the ledger lacks, and then holds payments: the log may lack something too. Blocks.
pub fn recount(store: &Store, audit: &Audit) -> anyhow::Result<()> {
    let is_shared = store.fleet().is_some() || store.has_joined()?;
    compare(&mut store.lock(), audit, &Hold::beside(store), is_shared).map_err(store::explain)
}

fn compare(db: &mut Db, audit: &Audit, hold: &Hold, is_shared: bool) -> anyhow::Result<()> {
    db.check_ledger()?;
    let compared = Bookmark::of_payments(db)?;
    let is_inherited = compared.is_none() && db.setting(INHERITED)?.is_some();
    let (is_new, mut bookmark) = (compared.is_none() && !is_inherited, compared.unwrap_or_default());

    let mut recount = Recount::new(db.offers_made()?, |request| db.counted_for(request));
    let mut failure = None;
    let unread =
        audit.replay(Stream::Payments, &mut bookmark, |line| failure = failure.take().or(recount.see(line).err()));
    let unread = unread.context("cannot read the payments in the audit log")?;
    failure.map_or(Ok(()), Err)?;
    let Shortfall { lost, is_garbled } = recount.finish()?;

    let (has_gaps, is_garbled) = (unread.gaps && !is_inherited, is_garbled || !unread.damaged.is_empty());
    if !lost.is_empty() || has_gaps || (is_new && is_garbled) {
        hold.begin(&describe(&lost, has_gaps || is_garbled, is_shared))?;
        db.put_back(lost)?;
    } else if is_garbled {
        tracing::warn!(
            "the ledger could not be compared with all payments in the audit log; try `politegate log verify`"
        );
    }
    bookmark.save_for_payments(db)
}
