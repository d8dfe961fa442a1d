//! When the ledger is in doubt, nothing is bought until a person has looked. The hold is a file that says why,
//! so it outlives any damage to `state.db`, and removing it lifts it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;

use crate::disk;
use crate::policy::{Reason, Refusal};
use crate::store::Store;

const FILE: &str = "payments-held.txt";

#[derive(Clone)]
pub struct Hold(Option<Arc<PathBuf>>);

impl Hold {
    pub fn beside(store: &Store) -> Self {
        Self(store.beside(FILE).map(Arc::new))
    }

    /// Blocks, as do the others.
    pub fn begin(&self, why: &str) -> anyhow::Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        let earlier = std::fs::read_to_string(&**path).unwrap_or_default();
        let text = format!(
            "{earlier}{why}\nNothing is bought while this file is here. Compare `politegate spend` with your invoices, \
             lower the budgets by whatever it lacks, and then remove this file. The proxy may run meanwhile.\n\n"
        );
        disk::write_durably(path, text.as_bytes(), disk::PUBLIC)
            .with_context(|| format!("cannot write {}", path.display()))?;
        tracing::error!("payments are held. {why}");
        Ok(())
    }

    pub fn remind(&self) {
        if let Some(path) = self.in_force() {
            tracing::warn!("nothing is bought until you have read and removed {}", path.display());
        }
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let Some(_) = self.in_force() else { return Ok(()) };
        let evidence =
            format!("the ledger is in doubt; read {FILE} in the state directory, and remove it to buy again");
        Err(Refusal::new(Reason::PaymentOff, evidence).setting("--state"))
    }

    fn in_force(&self) -> Option<&Path> {
        self.0.as_deref().map(PathBuf::as_path).filter(|path| path.try_exists().unwrap_or(true))
    }
}
