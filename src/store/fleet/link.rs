//! One connection, and the session that goes with it. All that an instance holds in Redis it holds in the name of a
//! session, whose lease runs out unless it is renewed. Any failure ends the session, since a command whose reply
//! was lost may have run: what it took is then given up with the rest.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline, RedisResult, Script, ScriptInvocation, ToRedisArgs};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::server::unavailable;
use crate::policy::Refusal;

/// How long the server keeps a session that is not renewed.
pub const LEASE: Duration = Duration::from_secs(10);
/// How long the instance acts on one. The rest of the lease is for a request to get from its go-ahead to the wire.
pub const TRUSTED: Duration = Duration::from_secs(4);

pub struct Link {
    /// Counts this process's sessions, from 1.
    pub number: u64,
    pub session: String,
    /// Changes whenever Redis may have lost data.
    pub(super) epoch: String,
    pub(super) place: String,
    pub(super) connection: MultiplexedConnection,
    /// When the last renewal was sent.
    pub(super) renewed: Mutex<Instant>,
    /// The number of the last item of news that has been taken in.
    pub(super) read: watch::Sender<u64>,
    pub(super) ended: CancellationToken,
    pub(super) cause: OnceLock<Refusal>,
}

impl Link {
    /// Whether what the session holds may still be acted on.
    pub fn check(&self) -> Result<(), Refusal> {
        match self.cause.get() {
            Some(cause) => Err(cause.clone()),
            None if self.renewed.lock().elapsed() > TRUSTED => Err(self.end("the lease was not renewed in time")),
            None => Ok(()),
        }
    }

    pub(super) fn end(&self, cause: impl std::fmt::Display) -> Refusal {
        let refusal = self.cause.get_or_init(|| unavailable(&self.place, cause)).clone();
        self.ended.cancel();
        refusal
    }

    /// A call of `script` on `keys`, to which more arguments may be added.
    pub(super) fn call<'a>(&self, script: &'a Script, keys: impl ToRedisArgs) -> ScriptInvocation<'a> {
        let mut call = script.key(keys);
        call.arg(&self.session).arg(&self.epoch);
        call
    }

    pub(super) async fn run<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> Result<T, Refusal> {
        self.outcome(call.invoke_async(&mut self.connection.clone()).await)
    }

    /// Plain commands, in one round trip.
    pub(super) async fn send<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Refusal> {
        self.outcome(commands.query_async(&mut self.connection.clone()).await)
    }

    fn outcome<T>(&self, reply: RedisResult<T>) -> Result<T, Refusal> {
        reply.map_err(|error| self.end(error))
    }

    /// Waits until the news up to item `number` has been taken in.
    pub async fn has_read(&self, number: u64) -> Result<(), Refusal> {
        self.ended.run_until_cancelled(self.read.subscribe().wait_for(|read| *read >= number)).await;
        self.check()
    }
}
