//! Puts a changed policy in force: when its files change, or when asked to.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::sync::Notify;

use super::start;
use crate::audit::Keeper;
use crate::config::{self, Flags, Loaded, Stamps};
use crate::disk::unblock;
use crate::proxy::Proxy;

/// The files are looked at this often. That works on any file system, and through the swapped links of a mounted
/// configuration.
const LOOK: Duration = Duration::from_millis(500);

pub struct Reloader {
    pub proxy: Arc<Proxy>,
    pub keeper: Arc<Keeper>,
    pub flags: Flags,
    pub certs: PathBuf,
}

impl Reloader {
    /// `stamps` are those of the policy in force.
    pub async fn watch(self, mut stamps: Stamps, asked: Arc<Notify>) {
        let (reloader, mut last_seen) = (Arc::new(self), stamps.clone());
        loop {
            let was_asked = tokio::time::timeout(LOOK, asked.notified()).await.is_ok();
            let known = stamps.clone();
            let seen = unblock(move || known.again()).await;
            // A file that is still changing may be half written.
            let has_settled = seen != stamps && seen == last_seen;
            last_seen = seen;
            if was_asked || has_settled {
                let reloader = reloader.clone();
                stamps = unblock(move || reloader.reload()).await;
            }
        }
    }

    fn reload(&self) -> Stamps {
        let (loaded, stamps) = config::load_stamped(&self.flags);
        match loaded.map_err(anyhow::Error::from).and_then(|loaded| self.adopt(loaded)) {
            Ok(hash) => tracing::info!("the policy was reloaded: {hash}"),
            Err(error) => tracing::error!("the policy was not reloaded, and the old one stays in force: {error:#}"),
        }
        stamps
    }

    fn adopt(&self, loaded: Loaded) -> anyhow::Result<Arc<str>> {
        ensure!(
            self.flags.policy.is_none() || !loaded.source.is_blank(),
            "the file is empty; for the defaults, write `version: 1`"
        );
        let loaded = start::with_contact(loaded)?;
        ensure!(
            loaded.policy.authenticates || !self.proxy.policy().authenticates,
            "without `clients` anyone could use the proxy; if that is meant, restart it"
        );
        self.proxy.adopt(&loaded, start::key_for(&loaded.policy, &self.certs)?)?;
        super::log::adopt_retention(&self.keeper, &self.flags, &loaded)?;
        Ok(loaded.policy.hash.clone())
    }
}
