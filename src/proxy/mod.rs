//! The proxy as scrapers meet it. [`exchange`] has the life of a request, from top to bottom.

mod activity;
mod admit;
mod broker;
mod check;
mod connection;
pub mod control;
mod exchange;
mod held;
mod listener;
mod passthrough;
mod purchase;
mod relay;
mod respond;
mod review;
mod room;
mod subresources;
mod tunnel;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::check::Checked;
pub use self::listener::{Door, accept};
use self::room::Rooms;
use self::subresources::Subresources;
use crate::audit::events::Initiator;
use crate::audit::{Audit, Query};
use crate::clock::Clock;
use crate::disk::unblock;
use crate::ledger::Ledger;
use crate::pacer::Pacer;
use crate::policy::Policy;
use crate::policy::brake::Brake;
use crate::signature::Key;
use crate::site::{Services, Sites};
use crate::store::Store;
use crate::target::Host;
use crate::upstream::{Dialler, Upstream};
use crate::verdicts::Verdicts;

/// What decides and fetches, whether for a scraper or for `check`.
pub struct Proxy {
    pub policy: Arc<Policy>,
    pub audit: Arc<Audit>,
    pub sites: Sites,
    upstream: Arc<Upstream>,
    ledger: Ledger,
    /// The header with the API key.
    tollbit: HeaderMap,
    brake: Mutex<Brake<(Client, Host)>>,
    rooms: Rooms,
    subresources: Subresources,
    /// Turns at reading a body off the async threads.
    workers: Arc<Semaphore>,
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
    pub fn new(
        policy: Arc<Policy>,
        audit: Arc<Audit>,
        store: Store,
        dialler: Dialler,
        signing_key: Option<Key>,
    ) -> anyhow::Result<Arc<Self>> {
        let (clock, tasks, stopping) = (Clock::start(), TaskTracker::new(), CancellationToken::new());
        let pacer = Pacer::new(clock, store.clone(), stopping.clone());
        let upstream = Arc::new(Upstream::new(dialler, pacer, Verdicts::new(store.clone()), signing_key));
        let tollbit = broker::credentials(&policy)?;
        let ledger = Ledger::open(store.clone(), audit.clone(), tasks.clone(), policy.payments.as_deref())
            .context("cannot use the ledger in state.db")?;
        let services = Services {
            audit: audit.clone(),
            store,
            upstream: upstream.clone(),
            tasks: tasks.clone(),
            stopping: stopping.clone(),
        };
        let sites = Sites::new(services);
        let (brake, rooms, subresources) = (Mutex::default(), Rooms::new(&policy.limits), Subresources::default());
        let workers = Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
        let proxy = Arc::new(Self {
            policy,
            audit,
            sites,
            upstream,
            ledger,
            tollbit,
            brake,
            rooms,
            subresources,
            workers,
            clock,
            tasks,
            stopping,
        });
        tokio::spawn(proxy.clone().keep_house());
        Ok(proxy)
    }

    fn begin_query(&self, client: &Client, method: &str, url: String) -> Query {
        let mut query = Query::begin(&self.audit, &self.policy, method, url);
        query.initiator = Initiator::Client;
        query.client.clone_from(&client.name);
        query.client_ip = Some(client.ip);
        query
    }

    /// Each chore reports its own failures, and the next round tries again.
    async fn keep_house(self: Arc<Self>) {
        for second in 1u64.. {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let audit = self.audit.clone();
            unblock(move || audit.sync()).await.ok();
            if second % 10 == 0 {
                self.upstream.sweep();
                self.rooms.sweep();
            }
            if second % 3600 == 60 {
                self.upstream.verdicts.sweep(&self.policy).await.ok();
            }
        }
    }

    /// Takes no more connections, turns away requests that are waiting, and lets those in flight finish.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
