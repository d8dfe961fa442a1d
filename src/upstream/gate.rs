//! What a connection to an origin shares with the request that is using it.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::audit::Queued;
use crate::policy::Refusal;

/// No byte passes before the `send` line that waits here is in the log. A connection writes in a task of its own. On
/// one thread that runs after the others that are ready, so by then their lines are waiting too and all share one write.
#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    /// Fires whenever something has been written to the socket.
    pub written: Notify,
}

#[derive(Default)]
enum State {
    #[default]
    Open,
    Awaiting(Queued),
    /// For good, since the connection holds a request that must not leave.
    Shut(Box<Refusal>),
}

impl Gate {
    pub fn hold_for(&self, line: Queued) {
        *self.state.lock() = State::Awaiting(line);
    }

    /// Writes the line, if one is waiting. Once that has failed, this always does.
    pub fn pass(&self) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        let passed = match std::mem::take(&mut *state) {
            State::Open => Ok(()),
            State::Awaiting(line) => line.write(),
            State::Shut(refusal) => Err(*refusal),
        };
        passed.inspect_err(|refusal| *state = State::Shut(refusal.clone().into()))
    }
}
