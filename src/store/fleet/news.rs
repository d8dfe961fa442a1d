//! What one instance learns and all must know. Each copies it into its own `state.db`, so that looking it up costs
//! no round trip, and one that was down reads on from where it stopped.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::link::{LEASE, Link};
use super::{Fleet, json, key, millis};
use crate::policy::Refusal;
use crate::policy::cool_down::CoolDown;
use crate::policy::payment::Stop;
use crate::store::{Db, Verdict};

script!(BEAT, "beat.lua");
script!(ANNOUNCE, "announce.lua");

/// Items in one reply.
const BATCH: usize = 500;

/// The setting that keeps the number of the last item that was taken in.
const READ: &str = "fleet.read";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum News {
    Verdict(Verdict),
    CoolDown {
        host: String,
        cool_down: CoolDown,
    },
    Forget {
        host: String,
    },
    Stop(Stop),
    /// An instance that has a share of the ledger.
    Buyer(String),
}

pub(super) type Listener = Arc<dyn Fn(&News) + Send + Sync>;

impl Fleet {
    /// `listener` is told of each item once it is in `state.db`, under that database's lock.
    pub fn listen(&self, listener: impl Fn(&News) + Send + Sync + 'static) {
        self.listeners.lock().push(Arc::new(listener));
    }

    /// Tells the fleet, now or when Redis is back. The item is kept for `life`, or else for good.
    pub async fn announce(&self, news: News, life: Option<Duration>) {
        let announced = async { self.announce_on(&*self.link()?, &news, life).await };
        if announced.await.is_err() {
            self.unsent.lock().push((news, life));
        }
    }

    pub(super) async fn announce_on(&self, link: &Link, news: &News, life: Option<Duration>) -> Result<(), Refusal> {
        let mut call = link.call(&ANNOUNCE, key("news"));
        link.run(call.arg(&self.process).arg(json(news)).arg(life.map_or(0, |life| millis(life).max(1)))).await
    }

    pub(super) async fn announce_unsent(&self) {
        let unsent = std::mem::take(&mut *self.unsent.lock());
        for (news, life) in unsent {
            self.announce(news, life).await;
        }
    }

    /// In a new epoch the numbers may have started again.
    pub(super) async fn last_read(&self, is_new_epoch: bool) -> Result<u64, Refusal> {
        let read = self
            .local
            .call(move |db| if is_new_epoch { db.set_setting(READ, "0").map(|()| None) } else { db.setting(READ) });
        Ok(read.await?.and_then(|read| read.parse().ok()).unwrap_or(0))
    }

    /// Renews the lease, and takes in all the news.
    pub(super) async fn beat(&self, link: &Link) -> Result<(), Refusal> {
        loop {
            let (mut call, sent, read) = (link.call(&BEAT, key("sessions")), Instant::now(), *link.read.borrow());
            let (latest, items): (u64, Vec<(u64, String, String)>) =
                link.run(call.arg(millis(LEASE)).arg(read).arg(BATCH)).await?;
            *link.renewed.lock() = sent;
            let is_all = items.len() < BATCH;
            let last = items.last().filter(|_| !is_all).map_or(latest, |(number, ..)| *number);
            if last != read {
                self.take_in(items.into_iter().map(|(_, from, item)| (from == self.process, item)).collect(), last)
                    .await?;
                link.read.send_replace(last);
            }
            if is_all {
                return Ok(());
            }
        }
    }

    /// Our own items are taken in again, since another's `forget` may have come just before them.
    async fn take_in(&self, items: Vec<(bool, String)>, last: u64) -> Result<(), Refusal> {
        let listeners = self.listeners.lock().clone();
        let taken = self.local.call(move |db| {
            for (is_ours, item) in items {
                match serde_json::from_str(&item) {
                    Ok(News::Forget { .. }) if is_ours => {}
                    Ok(news) => {
                        news.store(db)?;
                        listeners.iter().for_each(|listener| listener(&news));
                    }
                    Err(error) => tracing::warn!("news from another instance cannot be read: {error}"),
                }
            }
            db.set_setting(READ, &last.to_string())
        });
        taken.await
    }
}

impl News {
    fn store(&self, db: &mut Db) -> rusqlite::Result<()> {
        match self {
            Self::Verdict(verdict) => db.save_verdict(verdict),
            Self::CoolDown { host, cool_down } => match db.cool_down(host)? {
                Some(known) if known.ends() >= cool_down.ends() => Ok(()),
                _ => db.save_cool_down(host, cool_down),
            },
            Self::Stop(stop) => db.stop_buying(stop),
            Self::Buyer(buyer) => db.add_buyer(buyer),
            Self::Forget { host } => host.parse().map_or(Ok(()), |host| db.forget(&host).map(drop)),
        }
    }
}
