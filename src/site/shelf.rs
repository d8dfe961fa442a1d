//! Site files in memory, each with what has been made of it. One load serves however many wait for it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hashlink::DefaultHashBuilder;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use super::Services;
use super::file::SiteFile;
use super::load::Order;
use crate::disk::unblock_if_large;
use crate::policy::{Policy, Refusal};
use crate::target::{Host, Target};

/// A file is read for each crawler name that asks, which is nearly always one.
const MOST_READINGS: usize = 16;

/// What a kind of site file means for one crawler.
pub trait Reading: Send + Sync + 'static {
    fn read(file: &SiteFile, token: &str) -> Self;
}

pub struct Shelf<T>(Arc<Shelves<T>>);

struct Shelves<T> {
    files: Cache<Target, Arc<Shelved<T>>, DefaultHashBuilder>,
    loading: Mutex<HashMap<Target, Loading<T>>>,
}

type Loading<T> = Shared<BoxFuture<'static, Result<Arc<Shelved<T>>, Refusal>>>;

pub struct Shelved<T> {
    pub file: SiteFile,
    /// With the name that each was read for. Nearly every request wants the first, which needs no lock.
    first: OnceLock<(Arc<str>, Arc<T>)>,
    readings: tokio::sync::Mutex<Vec<(Arc<str>, Arc<T>)>>,
}

impl<T: Reading> Shelf<T> {
    /// Takes up roughly `mebibytes`. What does not fit is read from the store again.
    pub fn new(mebibytes: u64) -> Self {
        // Parsed rules take several times the room of their text.
        let weigh = |_: &Target, shelved: &Arc<Shelved<T>>| 1024 + 16 * shelved.file.body.len() as u32;
        let files = Cache::builder()
            .max_capacity(mebibytes << 20)
            .weigher(weigh)
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(DefaultHashBuilder::default());
        Self(Arc::new(Shelves { files, loading: Mutex::default() }))
    }

    pub async fn get(
        &self,
        services: &Services,
        policy: &Arc<Policy>,
        order: Order,
    ) -> Result<Arc<Shelved<T>>, Refusal> {
        let fresh = || self.0.files.get(&order.url).filter(|shelved| shelved.file.is_fresh(order.ttl));
        if let Some(shelved) = fresh() {
            return Ok(shelved);
        }
        let loading = {
            let mut loading = self.0.loading.lock();
            // A load may have ended since the first look.
            if let Some(shelved) = fresh() {
                return Ok(shelved);
            }
            loading
                .entry(order.url.clone())
                .or_insert_with(|| self.start_loading(services.clone(), policy.clone(), order.clone()))
                .clone()
        };
        loading.await
    }

    /// The load is a task of its own, so that it goes on when the client that began it leaves.
    fn start_loading(&self, services: Services, policy: Arc<Policy>, order: Order) -> Loading<T> {
        let shelves = self.0.clone();
        let task = services.tasks.clone().spawn(async move {
            let loaded = services
                .load(&policy, &order)
                .await
                .map(|file| Arc::new(Shelved { file, first: OnceLock::new(), readings: Default::default() }));
            if let Ok(shelved) = &loaded {
                shelves.files.insert(order.url.clone(), shelved.clone());
            }
            shelves.loading.lock().remove(&order.url);
            loaded
        });
        task.map(|joined| joined.unwrap_or_else(|_| Err(Refusal::stopping()))).boxed().shared()
    }

    /// Drops the files of `host` and its subdomains.
    pub fn forget(&self, host: &Host) {
        for (url, _) in self.0.files.iter().filter(|(url, _)| url.host().is_under(host)) {
            self.0.files.invalidate(&*url);
        }
    }
}

impl<T: Reading> Shelved<T> {
    pub async fn reading(self: &Arc<Self>, token: &Arc<str>) -> Arc<T> {
        match self.first.get().filter(|(read_for, _)| read_for == token) {
            Some((_, reading)) => reading.clone(),
            None => Box::pin(self.look_for(token)).await,
        }
    }

    async fn look_for(self: &Arc<Self>, token: &Arc<str>) -> Arc<T> {
        let mut readings = self.readings.lock().await;
        if let Some((_, reading)) = readings.iter().find(|(read_for, _)| read_for == token) {
            return reading.clone();
        }
        let (shelved, read_for) = (self.clone(), token.clone());
        let reading = Arc::new(unblock_if_large(self.file.body.len(), move || T::read(&shelved.file, &read_for)).await);
        self.first.get_or_init(|| (token.clone(), reading.clone()));
        readings.truncate(MOST_READINGS - 1);
        readings.push((token.clone(), reading.clone()));
        reading
    }
}
