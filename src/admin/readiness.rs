//! Whether a request would be served now, whatever it asked for.

use std::time::Duration;

use jiff::Timestamp;
use time::OffsetDateTime;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::policy::Refusal;
use crate::proxy::Door;
use crate::store::Store;
use crate::text::span;

/// Anyone may probe, so the store is tried no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);

/// When the store was last tried, and what was wrong with it.
#[derive(Default)]
pub struct Readiness(Mutex<Option<(Instant, Option<String>)>>);

impl Readiness {
    /// None if the proxy is ready.
    pub async fn problems(&self, door: &Door) -> Vec<String> {
        let (proxy, expires) = (&door.proxy, door.authority.expires());
        let store = self.store_problem(&proxy.store).await;
        let problems = [
            proxy.stopping.is_cancelled().then(|| Refusal::stopping().evidence),
            (!proxy.audit.is_writable()).then(|| "the audit log cannot be written".to_owned()),
            store,
            proxy.store.fleet().and_then(|fleet| Some(fleet.link().err()?.evidence)),
            proxy.capacity.check(&proxy.policy().limits).err().map(|refusal| refusal.evidence),
            (expires < OffsetDateTime::now_utc()).then(|| format!("the CA expired on {}", expires.date())),
        ];
        problems.into_iter().flatten().collect()
    }

    /// It takes a write to find that the disk is full or the database locked, as a request would.
    async fn store_problem(&self, store: &Store) -> Option<String> {
        let mut last = self.0.lock().await;
        if let Some((_, problem)) = last.as_ref().filter(|(tried, _)| tried.elapsed() < FRESH_FOR) {
            return problem.clone();
        }
        let written = store.call(|db| db.set_setting("probed", &Timestamp::now().to_string()));
        let problem = match tokio::time::timeout(PATIENCE, written).await {
            Ok(written) => written.err().map(|refusal| refusal.evidence),
            Err(_) => Some(format!("state.db could not be written within {}", span(PATIENCE))),
        };
        *last = Some((Instant::now(), problem.clone()));
        problem
    }
}
