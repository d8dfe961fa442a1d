//! What the instances of a fleet share through Redis. Scripts only make a step atomic: every rule stays in Rust.
//!
//! Each instance goes on writing its own `state.db`. That spares most look-ups a round trip, and is what the fleet
//! recovers from if Redis loses its data. `docs/redis.md` describes the keys.

/// A Lua script, behind the prelude that all of them share.
macro_rules! script {
    ($name:ident, $file:literal) => {
        static $name: std::sync::LazyLock<redis::Script> = std::sync::LazyLock::new(|| {
            redis::Script::new(concat!(include_str!("scripts/prelude.lua"), include_str!(concat!("scripts/", $file))))
        });
    };
}

mod accounts;
mod figures;
mod files;
mod ledger;
mod join;
mod lanes;
mod link;
mod news;
mod scope;
mod server;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::TaskTracker;

pub use self::accounts::Accounts;
pub use self::files::{Loader, Look};
pub use self::lanes::{Rank, Report, View};
pub use self::ledger::awaiting;
pub use self::link::Link;
pub use self::news::News;
pub use self::server::Server;
use super::Store;
use crate::policy::Refusal;

/// Of the keys and what they hold. Instances that differ in it cannot share a database.
const FORMAT: &str = "1";

/// A key that has not been used for this long is dropped. It outlasts the longest pause and the last good copy.
const KEPT_FOR: Duration = Duration::from_hours(31 * 24);

pub struct Fleet {
    server: Server,
    /// This instance's own.
    local: Store,
    /// Names this run of the program.
    process: String,
    link: watch::Sender<Result<Arc<Link>, Refusal>>,
    /// Why the server might lose what it has confirmed.
    frailty: Mutex<Option<&'static str>>,
    pays: AtomicBool,
    buying: tokio::sync::Mutex<()>,
    /// There may be news.
    bell: Arc<Notify>,
    listeners: Mutex<Vec<news::Listener>>,
    /// News from while Redis was away.
    unsent: Mutex<Vec<(News, Option<Duration>)>>,
    /// The views that are pushed to the holder of a turn, with the number of the session that got them.
    pushed: mpsc::UnboundedSender<(u64, View)>,
    pub views: tokio::sync::Mutex<mpsc::UnboundedReceiver<(u64, View)>>,
    /// What has yet to be handed back. Others would have to wait out the lease for it.
    pub owing: TaskTracker,
}

impl Fleet {
    /// The session, or why there is none.
    pub fn link(&self) -> Result<Arc<Link>, Refusal> {
        let link = self.link.borrow().clone()?;
        link.check().map(|()| link)
    }

    /// Changes whenever a session begins or ends.
    pub fn watch(&self) -> watch::Receiver<Result<Arc<Link>, Refusal>> {
        self.link.subscribe()
    }

    /// Hands back what this process holds, as it ends.
    pub async fn leave(&self) {
        self.owing.close();
        if self.link().is_ok() {
            tokio::time::timeout(Duration::from_secs(1), self.owing.wait()).await.ok();
        }
    }
}

fn key(name: impl std::fmt::Display) -> String {
    format!("politegate:{name}")
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Only plain data is written, which cannot fail.
fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
