//! The threads that serve connections. Work that blocks or takes long has others.

use std::io;
use std::num::NonZeroUsize;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

/// How many tasks may run before the sockets are asked what else is ready. Asking sooner mixes the stages.
const STAGE: u32 = 512;

/// One thread takes all ready connections through one stage of the work before the next, while its code is still in the
/// processor's cache, and wakes no other. That costs less for each request than sharing them out.
pub fn start(threads: NonZeroUsize) -> io::Result<Runtime> {
    match threads.get() {
        1 => Builder::new_current_thread().event_interval(STAGE).enable_all().build(),
        several => Builder::new_multi_thread().worker_threads(several).enable_all().build(),
    }
}

/// Runs `command` on this thread, where it may block without holding up the tasks of `runtime`.
pub fn beside<T>(runtime: &Runtime, command: impl Future<Output = T>) -> T {
    std::thread::scope(|scope| {
        let (_running, ended) = oneshot::channel::<()>();
        scope.spawn(|| runtime.block_on(ended));
        runtime.handle().block_on(command)
    })
}
