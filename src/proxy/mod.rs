//! The proxy as scrapers meet it. [`exchange`] has the life of a request, from top to bottom.

mod activity;
mod check;
mod connection;
pub mod control;
mod exchange;
mod listener;
mod passthrough;
mod relay;
mod respond;
mod tunnel;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::check::Checked;
pub use self::listener::{Door, accept};
use crate::audit::events::Initiator;
use crate::audit::{Audit, Query};
use crate::clock::Clock;
use crate::disk::unblock;
use crate::pacer::Pacer;
use crate::policy::Policy;
use crate::policy::brake::Brake;
use crate::site::{Services, Sites};
use crate::store::Store;
use crate::target::Host;
use crate::upstream::{Dialler, Upstream};

/// What decides and fetches, whether for a scraper or for `check`.
pub struct Proxy {
    pub policy: Arc<Policy>,
    pub audit: Arc<Audit>,
    pub sites: Sites,
    upstream: Arc<Upstream>,
    brake: Mutex<Brake<(Client, Host)>>,
    clock: Clock,
    /// Connections and loads, which a graceful stop waits for.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

/// Who is asking.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Client {
    ip: IpAddr,
    /// The proxy user name, as a label for the log.
    name: Option<Arc<str>>,
}

impl Proxy {
    pub fn new(policy: Arc<Policy>, audit: Arc<Audit>, store: Store, dialler: Dialler) -> Arc<Self> {
        let (clock, tasks, stopping) = (Clock::start(), TaskTracker::new(), CancellationToken::new());
        let upstream = Arc::new(Upstream::new(dialler, Pacer::new(clock, store.clone(), stopping.clone())));
        let services = Services {
            audit: audit.clone(),
            store,
            upstream: upstream.clone(),
            tasks: tasks.clone(),
            stopping: stopping.clone(),
        };
        let sites = Sites::new(services);
        let proxy = Arc::new(Self { policy, audit, sites, upstream, brake: Mutex::default(), clock, tasks, stopping });
        tokio::spawn(proxy.clone().keep_house());
        proxy
    }

    fn begin_query(&self, client: &Client, method: &str, url: String) -> Query {
        let mut query = Query::begin(&self.audit, &self.policy, method, url);
        query.initiator = Initiator::Client;
        query.client.clone_from(&client.name);
        query.client_ip = Some(client.ip);
        query
    }

    async fn keep_house(self: Arc<Self>) {
        loop {
            for _ in 0..10 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let audit = self.audit.clone();
                // The log reports its own failures, and the next round tries again.
                unblock(move || audit.sync()).await.ok();
            }
            self.upstream.sweep();
        }
    }

    /// Takes no more connections, turns away requests that are waiting, and lets those in flight finish.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
