//! What responses have taught us, so that asking again costs a site nothing: which URLs were withheld, and
//! which hosts have challenged us.

use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::policy::cool_down::{CoolDown, Running};
use crate::policy::mark::Mark;
use crate::policy::{Handling, Policy, Refusal, SiteRules};
use crate::store::fleet::News;
use crate::store::{Db, Forgotten, Store, Verdict};
use crate::target::{Host, Target};

const MOST_HOSTS: usize = 200_000;

#[derive(Clone)]
pub struct Verdicts {
    store: Store,
    /// Spares the store a look for each request. Changed only under the store's lock, so it is never behind it.
    hosts: Arc<Mutex<LruCache<Box<str>, Known>>>,
}

#[derive(Clone)]
struct Known {
    has_verdicts: bool,
    cool_down: Option<Arc<CoolDown>>,
}

impl Verdicts {
    pub fn new(store: Store) -> Self {
        let hosts = Arc::new(Mutex::new(LruCache::<Box<str>, _>::new(MOST_HOSTS)));
        if let Some(fleet) = store.fleet() {
            let hosts = hosts.clone();
            fleet.listen(move |news| match news {
                News::Verdict(Verdict { host, .. }) | News::CoolDown { host, .. } => {
                    drop(hosts.lock().remove(host.as_str()))
                }
                News::Forget { .. } => hosts.lock().clear(),
                News::Stop(_) | News::Buyer(_) => {}
            });
        }
        Self { store, hosts }
    }

    /// Refuses a request for a host that is being left alone.
    pub async fn check_cool_down(&self, rules: &SiteRules, host: &Host) -> Result<(), Refusal> {
        if !rules.intercept || rules.access.challenges != Handling::Enforce {
            return Ok(());
        }
        self.known(host).await?.cool_down.map_or(Ok(()), |running| running.check(host.as_str(), Timestamp::now()))
    }

    pub async fn cool_down(&self, host: &Host, evidence: String) {
        let changed = self.change(host, move |db, host| {
            db.save_cool_down(host, &CoolDown::after(db.cool_down(host)?, evidence, Timestamp::now()))
        });
        match (changed.await, self.store.fleet()) {
            (Err(failure), _) => {
                tracing::error!("{host} has challenged us, but cannot be left alone: {}", failure.evidence)
            }
            (Ok(Known { cool_down: Some(running), .. }), Some(fleet)) => {
                let news = News::CoolDown { host: host.without_www().to_owned(), cool_down: (*running).clone() };
                fleet.announce(news, Some(running.life())).await;
            }
            _ => {}
        }
    }

    /// The hosts that are being left alone.
    pub async fn cool_downs(&self) -> Result<Vec<(String, Running)>, Refusal> {
        let (all, now) = (self.store.call(|db| db.cool_downs()).await?, Timestamp::now());
        Ok(all.into_iter().filter_map(|(host, cool_down)| Some((host, cool_down.running(now)?))).collect())
    }

    /// What `url` showed when it was last withheld, and when, unless that is longer ago than `ttl`.
    pub async fn recall(
        &self,
        url: &Target,
        token: &Arc<str>,
        ttl: Duration,
    ) -> Result<Option<(Timestamp, Vec<Mark>)>, Refusal> {
        if !self.known(url.host()).await?.has_verdicts {
            return Ok(None);
        }
        let (url, token) = (url.clone(), token.clone());
        let verdict = self.store.call(move |db| db.verdict(&url, &token)).await?;
        Ok(verdict.filter(|(seen, _)| Timestamp::now().duration_since(*seen).unsigned_abs() < ttl))
    }

    pub async fn remember(&self, url: &Target, token: &str, marks: Vec<Mark>, ttl: Duration) {
        let verdict = Verdict::new(url, token, Timestamp::now(), marks);
        if let Some(fleet) = self.store.fleet() {
            fleet.announce(News::Verdict(verdict.clone()), Some(ttl)).await;
        }
        let changed = self.change(url.host(), move |db, _| db.save_verdict(&verdict));
        if let Err(failure) = changed.await {
            tracing::warn!("the verdict on {} cannot be remembered: {}", url.masked(), failure.evidence);
        }
    }

    /// Drops all that `state.db` has on `host` and its subdomains, but for the pace.
    pub async fn forget(&self, host: &Host) -> Result<Forgotten, Refusal> {
        let (host, hosts) = (host.clone(), self.hosts.clone());
        self.store.call(move |db| db.forget(&host).inspect(|_| hosts.lock().clear())).await
    }

    /// Drops the verdicts that no rule of `policy` would still use.
    pub async fn sweep(&self, policy: &Policy) -> Result<(), Refusal> {
        let ttl = policy.sites.iter().map(|(_, rules)| rules.robots.ttl).fold(policy.general.robots.ttl, Duration::max);
        let oldest = Timestamp::now().checked_sub(ttl).unwrap_or(Timestamp::MIN);
        self.store.call(move |db| db.drop_verdicts_before(oldest)).await
    }

    async fn known(&self, host: &Host) -> Result<Known, Refusal> {
        let known = self.hosts.lock().get(host.without_www()).cloned();
        match known {
            Some(known) => Ok(known),
            None => Box::pin(self.change(host, |_, _| Ok(()))).await,
        }
    }

    async fn change(
        &self,
        host: &Host,
        change: impl FnOnce(&Db, &str) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<Known, Refusal> {
        let (host, hosts): (Box<str>, _) = (host.without_www().into(), self.hosts.clone());
        let changed = self.store.call(move |db| {
            change(db, &host)?;
            let known = Known { has_verdicts: db.has_verdicts(&host)?, cool_down: db.cool_down(&host)?.map(Arc::new) };
            hosts.lock().insert(host, known.clone());
            Ok(known)
        });
        changed.await
    }
}
