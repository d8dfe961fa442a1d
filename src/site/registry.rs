//! Look-ups in the Do Not Train registry. URLs that are wanted at the same time go in one request, and each
//! answer is kept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, header};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::Services;
use super::fetch::{Ask, Bulk};
use crate::policy::optout::{self, Registry};
use crate::policy::{Policy, Refusal};
use crate::signal::{Reservation, Signal, do_not_train};
use crate::target::{Host, Target};
use crate::upstream::NamedBy;

/// How long a look-up waits for company.
const GATHERING: Duration = Duration::from_millis(25);
/// A registry that has failed is not asked again for this long.
const REST: Duration = Duration::from_secs(30);
/// The reply repeats each URL, and is read to the limit of a site file.
const LARGEST_REQUEST: usize = 128 << 10;
const MOST_ANSWERS: u64 = 200_000;

type Verdict = Result<Option<Reservation>, Refusal>;

#[derive(Default)]
pub struct Registries(Mutex<HashMap<Registry, Arc<Desk>>>);

struct Desk {
    registry: Registry,
    answers: Cache<Target, (Instant, Option<Reservation>)>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: hashlink::LinkedHashMap<Target, Vec<oneshot::Sender<Verdict>>>,
    is_served: bool,
    failure: Option<(Instant, String)>,
}

impl Registries {
    pub async fn look_up(
        &self,
        services: &Services,
        policy: &Arc<Policy>,
        registry: &Registry,
        url: &Target,
    ) -> Verdict {
        let desk = self.0.lock().entry(registry.clone()).or_insert_with(|| Desk::new(registry)).clone();
        let ttl = policy.rules_for(url.host()).robots.ttl;
        if let Some((_, answer)) = desk.answers.get(url).filter(|(asked, _)| asked.elapsed() < ttl) {
            return Ok(answer);
        }
        let (answer, answered) = oneshot::channel();
        {
            let mut queue = desk.queue.lock();
            queue.waiting.entry(url.clone()).or_insert_with(Vec::new).push(answer);
            if !std::mem::replace(&mut queue.is_served, true) {
                services.tasks.spawn(desk.clone().serve(services.clone(), policy.clone()));
            }
        }
        answered.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }

    /// Drops the answers for `host` and its subdomains.
    pub fn forget(&self, host: &Host) {
        for Desk { answers, .. } in self.0.lock().values().map(|desk| &**desk) {
            answers.iter().filter(|(url, _)| url.host().is_under(host)).for_each(|(url, _)| answers.invalidate(&*url));
        }
    }
}

impl Desk {
    fn new(registry: &Registry) -> Arc<Self> {
        let answers = Cache::builder().max_capacity(MOST_ANSWERS).eviction_policy(EvictionPolicy::lru()).build();
        Arc::new(Self { registry: registry.clone(), answers, queue: Mutex::default() })
    }

    async fn serve(self: Arc<Self>, services: Services, policy: Arc<Policy>) {
        sleep(GATHERING).await;
        while let Some(urls) = self.next_batch() {
            let answers = self.ask(&services, &policy, &urls).await;
            let mut queue = self.queue.lock();
            for (at, url) in urls.into_iter().enumerate() {
                let verdict = answers.as_ref().map(|answers| answers.get(at).cloned().flatten()).map_err(Clone::clone);
                for waiter in queue.waiting.remove(&url).into_iter().flatten() {
                    waiter.send(verdict.clone()).ok();
                }
                if let Ok(answer) = verdict {
                    self.answers.insert(url, (Instant::now(), answer));
                }
            }
        }
    }

    fn next_batch(&self) -> Option<Vec<Target>> {
        let (mut queue, mut bytes) = (self.queue.lock(), 0);
        let fits = |url: &&Target| {
            bytes += url.masked().len();
            bytes <= LARGEST_REQUEST
        };
        let urls: Vec<_> = queue.waiting.keys().take(do_not_train::MOST_URLS).take_while(fits).cloned().collect();
        queue.is_served = !urls.is_empty();
        queue.is_served.then_some(urls)
    }

    async fn ask(
        &self,
        services: &Services,
        policy: &Policy,
        urls: &[Target],
    ) -> Result<Vec<Option<Reservation>>, Refusal> {
        let resting = self.queue.lock().failure.clone().filter(|(failed, _)| failed.elapsed() < REST);
        let (failed, cause) = match resting {
            Some(failure) => failure,
            None => match self.post(services, policy, urls).await {
                Ok(answers) => return Ok(answers),
                Err(cause) => self.queue.lock().failure.insert((Instant::now(), cause)).clone(),
            },
        };
        let cause = format!("the Do Not Train registry at {} cannot be read: {cause}", self.registry.url.origin());
        Err(optout::unavailable(Signal::DoNotTrain, cause, REST.saturating_sub(failed.elapsed())))
    }

    async fn post(
        &self,
        services: &Services,
        policy: &Policy,
        urls: &[Target],
    ) -> Result<Vec<Option<Reservation>>, String> {
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"))]);
        headers.extend(self.registry.authorization.clone().map(|key| (header::AUTHORIZATION, key)));
        let ask = Ask {
            url: &self.registry.url,
            named_by: NamedBy::Scraper,
            known: None,
            patience: Duration::MAX,
            heed: true,
            bulk: Bulk::Rules,
            post: Some((headers, do_not_train::request(urls).into())),
        };
        let answer = services.get(policy, ask).await.map_err(|unanswered| unanswered.refusal.evidence)?;
        if !answer.status.is_success() {
            return Err(format!("status {}", answer.status.as_u16()));
        }
        do_not_train::reply(&answer.body, urls.len()).map_err(|bad| bad.to_string())
    }
}
