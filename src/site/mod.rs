//! Site files: what a site publishes for crawlers at known addresses. Each is fetched once for all
//! clients, kept across restarts, and revalidated.

mod fetch;
mod file;
mod load;
mod optouts;
mod registry;
mod robots;
mod shared;
mod shelf;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::file::SiteFile;
use self::load::{Order, Role};
pub use self::optouts::Enquiry;
use self::optouts::Licence;
use self::registry::Registries;
use self::robots::RobotsReading;
pub use self::robots::{PATH as ROBOTS_PATH, Robots};
use self::shelf::Shelf;
use crate::audit::Audit;
use crate::audit::events::Forget;
use crate::hosting::Provider;
use crate::policy::optout::Registry;
use crate::policy::{Policy, Refusal};
use crate::signal::llms_txt::Guide;
use crate::signal::{Reservation, ai_txt, tdmrep};
pub use crate::store::Forgotten;
use crate::store::Store;
use crate::store::fleet::News;
use crate::target::{Host, Origin, Target};
use crate::upstream::{NamedBy, Upstream};
use crate::verdicts::Verdicts;

pub struct Sites {
    services: Services,
    robots: Shelf<RobotsReading>,
    tdmrep: Shelf<tdmrep::File>,
    ai_txt: Shelf<ai_txt::File>,
    llms_txt: Shelf<Option<Guide>>,
    licences: Shelf<Licence>,
    registries: Registries,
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
    pub fn new(services: Services) -> Arc<Self> {
        let sites = Arc::new(Self {
            services,
            robots: Shelf::new(96),
            tdmrep: Shelf::new(16),
            ai_txt: Shelf::new(16),
            llms_txt: Shelf::new(16),
            licences: Shelf::new(64),
            registries: Registries::default(),
        });
        if let Some(fleet) = sites.services.store.fleet() {
            let sites = sites.clone();
            fleet.listen(move |news| {
                if let News::Forget { host } = news
                    && let Ok(host) = host.parse()
                {
                    sites.unshelve(&host);
                }
            });
        }
        sites
    }

    /// The robots.txt of `origin`, fetched under `policy` and read for `token`.
    pub async fn robots(&self, policy: &Arc<Policy>, origin: &Origin, token: &Arc<str>) -> Result<Robots, Refusal> {
        let ttl = policy.rules_for(&origin.host).robots.ttl;
        let order = Order { url: origin.file(ROBOTS_PATH), role: Role::Robots, named_by: NamedBy::Scraper, ttl };
        let shelved = self.robots.get(&self.services, policy, order).await?;
        Ok(Robots { reading: shelved.reading(token).await, shelved, ttl })
    }

    /// A sitemap is read once and may be large, so it is kept on disk alone.
    pub async fn sitemap(&self, policy: &Policy, url: &Target, named_by: NamedBy) -> Result<SiteFile, Refusal> {
        let ttl = policy.rules_for(url.host()).robots.ttl;
        self.services.load(policy, &Order { url: url.clone(), role: Role::Sitemap, named_by, ttl }).await
    }

    /// What the Do Not Train `registry` has on `url`.
    pub async fn do_not_train(
        &self,
        policy: &Arc<Policy>,
        registry: &Registry,
        url: &Target,
    ) -> Result<Option<Reservation>, Refusal> {
        self.registries.look_up(&self.services, policy, registry, url).await
    }

    /// Who served the robots.txt of `origin`, if it has ever answered.
    pub async fn hosting(&self, origin: &Origin) -> Result<Option<Vec<Provider>>, Refusal> {
        if let Some(fleet) = self.services.store.fleet()
            && let Some(providers) = fleet.hosting(&origin.file(ROBOTS_PATH)).await?
        {
            return Ok(Some(providers));
        }
        let origin = origin.clone();
        self.services.store.call(move |db| db.hosting(&origin)).await
    }

    /// Drops what is known of `host` and its subdomains. The pace is kept.
    pub async fn forget(&self, host: &Host) -> Result<Forgotten, Refusal> {
        let Services { store, audit, upstream, .. } = &self.services;
        let forgotten = forget_stored(store, &upstream.verdicts, audit, host).await?;
        self.unshelve(host);
        Ok(forgotten)
    }

    fn unshelve(&self, host: &Host) {
        self.robots.forget(host);
        self.tdmrep.forget(host);
        self.ai_txt.forget(host);
        self.llms_txt.forget(host);
        self.licences.forget(host);
        self.registries.forget(host);
    }
}

/// All there is to forget when no proxy is running.
pub async fn forget_stored(
    store: &Store,
    verdicts: &Verdicts,
    audit: &Audit,
    host: &Host,
) -> Result<Forgotten, Refusal> {
    audit.write(&Forget { domain: host.as_str() })?;
    // The fleet's copies go first, or they would be read back at once.
    let shared = match store.fleet() {
        Some(fleet) => fleet.forget(host).await?,
        None => 0,
    };
    let own = verdicts.forget(host).await?;
    Ok(Forgotten { files: own.files.max(shared), ..own })
}
