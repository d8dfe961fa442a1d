//! Takes the database's work in turn, on one thread. A thread for each caller would only wait for the lock, and a slow
//! disk would leave none for looking up names or reading pages.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// Holds the jobs that have not begun, or `None` while no thread is at work.
#[derive(Clone, Default)]
pub struct Clerk(Arc<Mutex<Option<Vec<Job>>>>);

impl Clerk {
    /// `work` is done even if the caller stops waiting.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, outcome) = oneshot::channel();
        self.hand_in(Box::new(move || drop(done.send(catch_unwind(AssertUnwindSafe(work))))));
        match outcome.await {
            Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }

    fn hand_in(&self, job: Job) {
        let mut waiting = self.0.lock();
        if let Some(jobs) = &mut *waiting {
            return jobs.push(job);
        }
        *waiting = Some(vec![job]);
        drop(waiting);
        let clerk = self.clone();
        tokio::task::spawn_blocking(move || std::iter::from_fn(|| clerk.take()).flatten().for_each(|job| job()));
    }

    fn take(&self) -> Option<Vec<Job>> {
        let mut waiting = self.0.lock();
        let jobs = waiting.take().filter(|jobs| !jobs.is_empty())?;
        *waiting = Some(Vec::new());
        Some(jobs)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn jobs_run_in_order_whether_or_not_their_callers_wait_or_one_panics() {
        let (clerk, done) = (Clerk::default(), Arc::new(Mutex::new(Vec::new())));
        for number in 0..1000 {
            let done = done.clone();
            clerk.run(move || done.lock().push(number)).now_or_never();
        }
        let failing = AssertUnwindSafe(clerk.run(|| resume_unwind(Box::new(()))));
        assert!(failing.catch_unwind().await.is_err());
        assert_eq!(clerk.run(move || done.lock().clone()).await, Vec::from_iter(0..1000));
    }
}
