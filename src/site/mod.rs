//! Site files: what a site publishes for crawlers at known addresses. Each is fetched once for all
//! clients, kept across restarts, and revalidated.

mod fetch;
mod file;
mod load;
mod robots;
mod shelf;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::file::SiteFile;
pub use self::robots::Robots;
use self::robots::RobotsReading;
use self::shelf::Shelf;
use crate::audit::Audit;
use crate::audit::events::Forget;
use crate::policy::{Policy, Refusal};
use crate::store::Store;
use crate::target::{Host, Origin};
use crate::upstream::Upstream;

pub struct Sites {
    services: Services,
    robots: Shelf<RobotsReading>,
}

/// What loading a file takes.
#[derive(Clone)]
pub struct Services {
    pub audit: Arc<Audit>,
    pub store: Store,
    pub upstream: Arc<Upstream>,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Sites {
    pub fn new(services: Services) -> Self {
        Self { services, robots: Shelf::new() }
    }

    /// The robots.txt of `origin`, fetched under `policy` and read for `token`.
    pub async fn robots(&self, policy: &Arc<Policy>, origin: &Origin, token: &Arc<str>) -> Result<Robots, Refusal> {
        let ttl = policy.rules_for(&origin.host).robots.ttl;
        let shelved = self.robots.get(&self.services, policy, origin.file("/robots.txt"), ttl).await?;
        Ok(Robots { reading: shelved.reading(token).await, shelved, ttl })
    }

    /// Drops what is known of `host` and its subdomains, and counts the files. The pace is kept.
    pub async fn forget(&self, host: &Host) -> Result<usize, Refusal> {
        let count = forget_stored(&self.services.store, &self.services.audit, host).await?;
        self.robots.forget(host);
        Ok(count)
    }
}

/// All there is to forget when no proxy is running.
pub async fn forget_stored(store: &Store, audit: &Audit, host: &Host) -> Result<usize, Refusal> {
    audit.write(&Forget { domain: host.as_str() })?;
    let host = host.clone();
    store.call(move |db| db.forget_site_files(&host)).await
}
