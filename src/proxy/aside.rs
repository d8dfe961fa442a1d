//! A future that watches for something rare, beside one that is woken several times for each request.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};

/// Polls `watch` only when that has itself asked to be, and not whenever its task is woken. It stays in one task.
pub fn aside<F: Future>(mut watch: Pin<&mut F>) -> impl Future<Output = F::Output> {
    let mut bell: Option<Arc<Bell>> = None;
    std::future::poll_fn(move |cx| {
        let bell = bell.get_or_insert_with(|| Bell { has_rung: true.into(), task: cx.waker().clone() }.into());
        if bell.has_rung.load(Relaxed) && bell.has_rung.swap(false, AcqRel) {
            return watch.as_mut().poll(&mut Context::from_waker(&bell.clone().into()));
        }
        Poll::Pending
    })
}

struct Bell {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Release);
        self.task.wake_by_ref();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::poll_fn;
    use std::pin::pin;
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_watch_is_polled_only_for_its_own_sake() {
        let (polls, since, mut timer) = (Cell::new(0), Instant::now(), pin!(sleep(Duration::from_secs(60))));
        let watch = pin!(poll_fn(|cx| {
            polls.update(|polls| polls + 1);
            timer.as_mut().poll(cx)
        }));
        let busy = async {
            for _ in 0..50 {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(busy, aside(watch));
        assert_eq!((polls.get(), since.elapsed().as_secs()), (2, 60));
    }
}
