//! The proxy as scrapers meet it. [`exchange`] has the life of a request, from top to bottom.

mod activity;
mod admit;
mod aside;
mod broker;
mod capacity;
mod check;
mod clients;
mod connection;
pub mod control;
mod exchange;
mod held;
mod listener;
mod observe;
mod opening;
mod passthrough;
mod purchase;
mod receipt;
mod relay;
mod respond;
mod review;
mod room;
mod scope;
pub mod sitemap;
mod splice;
mod subresources;
mod status;
mod tunnel;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::capacity::Capacity;
pub use self::check::Checked;
use self::clients::{Caller, Client, Clients};
pub use self::listener::{Door, accept};
use self::observe::Observer;
use self::room::Rooms;
use self::subresources::Subresources;
use crate::audit::events::Initiator;
use crate::audit::{Audit, Query};
use crate::clock::Clock;
use crate::config::Loaded;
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
    policy: watch::Sender<Arc<Policy>>,
    pub audit: Arc<Audit>,
    pub store: Store,
    pub sites: Arc<Sites>,
    pub capacity: Capacity,
    upstream: Arc<Upstream>,
    clients: Clients,
    ledger: Ledger,
    /// The header with the API key.
    tollbit: RwLock<HeaderMap>,
    brake: Mutex<Brake<Braked>>,
    rooms: RwLock<Rooms>,
    subresources: Subresources,
    observer: Observer,
    /// Turns at reading a body off the async threads.
    workers: Arc<Semaphore>,
    clock: Clock,
    /// Connections and loads, which a graceful stop waits for.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

/// A client's address and name, and the host that it is asking for.
type Braked = (IpAddr, Option<Arc<str>>, Host);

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
        let upstream = Arc::new(Upstream::new(dialler, pacer, Verdicts::new(store.clone()), &policy, signing_key));
        let tollbit = broker::credentials(&policy)?.into();
        let ledger = Ledger::open(store.clone(), audit.clone(), tasks.clone(), &policy.budgets())
            .context("cannot use the ledger in state.db")?;
        let services = Services {
            audit: audit.clone(),
            store: store.clone(),
            upstream: upstream.clone(),
            tasks: tasks.clone(),
            stopping: stopping.clone(),
        };
        let sites = Sites::new(services);
        let (brake, rooms) = (Mutex::default(), Rooms::new(&policy.limits).into());
        let (policy, clients) = (watch::Sender::new(policy), Clients::new(clock));
        let workers = Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
        let proxy = Arc::new(Self {
            policy,
            audit,
            store,
            sites,
            capacity: Capacity::new(),
            upstream,
            clients,
            ledger,
            tollbit,
            brake,
            rooms,
            subresources: Subresources::default(),
            observer: Observer::new(),
            workers,
            clock,
            tasks,
            stopping,
        });
        tokio::spawn(proxy.clone().keep_house());
        Ok(proxy)
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Logs a policy and puts it in force, also for open tunnels and for requests that are waiting. The pace and the spending are kept. Blocks.
    pub fn adopt(&self, loaded: &Loaded, signing_key: Option<Key>) -> anyhow::Result<()> {
        let policy = loaded.policy.clone();
        let tollbit = broker::credentials(&policy)?;
        self.audit.policy_loaded(loaded, &mut self.store.lock())?;
        self.upstream.adopt(&policy, signing_key)?;
        if let Err(error) = self.ledger.note_budgets(&policy.budgets()) {
            tracing::warn!("`spend` will show the old budgets: {error}");
        }
        *self.tollbit.write() = tollbit;
        *self.rooms.write() = Rooms::new(&policy.limits);
        self.policy.send_replace(policy);
        Ok(())
    }

    fn begin_query(&self, client: &Client, method: &str, url: String) -> Query {
        let gateway = self.policy();
        let (name, policy) = client.identify(gateway.clone()).map_or((None, gateway), |it| (it.name, it.policy));
        let mut query = Query::begin(&self.audit, &policy, method, url);
        let record = &mut *query;
        (record.initiator, record.client_ip, record.client) = (Initiator::Client, Some(client.ip), name);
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
                self.rooms.read().sweep();
            }
            if second % 3600 == 60 {
                self.upstream.verdicts.sweep(&self.policy()).await.ok();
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
