//! Joins the fleet, stays in it, and joins again after any failure.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use parking_lot::Mutex;
use redis::{PushInfo, PushKind, RedisError};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::link::{LEASE, Link, TRUSTED};
use super::server::{Nature, Server};
use super::{FORMAT, Fleet, key, millis};
use crate::policy::Refusal;
use crate::store::Store;

script!(JOIN, "join.lua");

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);

/// No turn is given for this long after Redis has restarted or is found empty. By then no instance acts on what it
/// held before, and those that can reach Redis have put back what they know.
const GRACE: Duration = TRUSTED.saturating_add(HEARTBEAT);

/// Settings in `state.db`.
const EPOCH: &str = "fleet.epoch";
const SESSION: &str = "fleet.session";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Store {
    /// This store as a member of the fleet at `server`. A server that is away is no error, since it may come back,
    /// but one that turns us down is.
    pub async fn join(self, server: Server) -> anyhow::Result<Self> {
        let (pushed, views) = mpsc::unbounded_channel();
        let fleet = Arc::new(Fleet {
            link: watch::Sender::new(Err(server.unavailable("it has not answered yet"))),
            server,
            local: self.clone(),
            process: Uuid::new_v4().simple().to_string(),
            frailty: Mutex::default(),
            pays: false.into(),
            buying: Default::default(),
            bell: Arc::default(),
            listeners: Mutex::default(),
            unsent: Mutex::default(),
            pushed,
            views: views.into(),
            owing: Default::default(),
        });
        let mut closed_for = Duration::ZERO;
        match fleet.begin_session(1).await {
            Ok(wait) => closed_for = wait,
            Err(Failure::Redis(error)) if !is_away(&error) => bail!("{}", fleet.server.unavailable(error).evidence),
            Err(failure) => fleet.fail(failure),
        }
        tokio::spawn(fleet.clone().stay());
        sleep(closed_for).await;
        Ok(Self { fleet: Some(fleet), ..self })
    }

    /// Whether this state directory has ever been in a fleet.
    pub fn has_joined(&self) -> rusqlite::Result<bool> {
        Ok(self.lock().setting(EPOCH)?.is_some())
    }
}

fn is_away(error: &RedisError) -> bool {
    error.is_connection_dropped() || error.is_timeout() || error.code() == Some("LOADING")
}

impl Fleet {
    async fn stay(self: Arc<Self>) {
        for number in 2.. {
            let link = self.link.borrow().clone();
            if let Ok(link) = link {
                link.ended.run_until_cancelled(self.keep_up(&link)).await;
                self.fail(link.end("the connection was closed").into());
            }
            sleep(RETRY).await;
            match self.begin_session(number).await {
                Ok(_) => tracing::warn!("Redis at {} is in use again", self.server.place),
                Err(failure) => self.fail(failure),
            }
        }
    }

    async fn keep_up(&self, link: &Link) -> Refusal {
        loop {
            if let Err(failure) = self.beat(link).await {
                return link.end(failure.evidence);
            }
            tokio::time::timeout(HEARTBEAT, self.bell.notified()).await.ok();
        }
    }

    fn fail(&self, failure: Failure) {
        let refusal = match failure {
            Failure::Redis(error) => self.server.unavailable(error),
            Failure::Refused(refusal) => refusal,
        };
        self.link.send_if_modified(|link| {
            let is_new = link.as_ref().err() != Some(&refusal);
            if is_new {
                tracing::warn!("{}; requests that need it are refused until it can", refusal.evidence);
                *link = Err(refusal);
            }
            is_new
        });
    }

    /// Says how long it is until turns are given.
    async fn begin_session(&self, number: u64) -> Result<Duration, Failure> {
        let (session, ended) = (format!("{}.{number}", self.process), CancellationToken::new());
        let mut connection = self.server.connect(self.receiver(number, ended.clone())).await?;
        connection.subscribe(&[key("news"), key(format!("session:{session}"))]).await?;
        let nature = Nature::of(&mut connection).await?;
        let known = self.local.call(|db| Ok((db.setting(EPOCH)?, db.setting(SESSION)?, db.buyers()?)));
        let (known_epoch, last_session, buyers) = known.await?;
        // An earlier process has ended, or this one would not own the directory. This process may still be sending.
        let dead = last_session.filter(|last| !last.starts_with(&self.process)).unwrap_or_default();
        let ask = serde_json::json!({
            "format": FORMAT, "run": nature.run, "durable": nature.is_durable, "was_stopped": !dead.is_empty(), "dead": dead, "buyers": buyers,
            "lease": millis(LEASE), "grace": millis(GRACE),
        });
        let (mut call, renewed) = (JOIN.key(key("fleet")), Instant::now());
        call.arg(&session).arg(known_epoch.as_deref().unwrap_or_default()).arg(ask.to_string());
        let (epoch, closed_for): (String, u64) = call.invoke_async(&mut connection).await?;
        let opens = Instant::now() + Duration::from_millis(closed_for);

        let is_new = known_epoch.as_ref() != Some(&epoch);
        if is_new && known_epoch.is_some() {
            tracing::warn!("Redis at {} may have lost data; putting back what this instance knows", self.server.place);
        }
        let read = self.last_read(is_new).await?;
        let link = Arc::new(Link {
            number,
            session: session.clone(),
            epoch: epoch.clone(),
            place: self.server.place.clone(),
            connection,
            renewed: renewed.into(),
            read: watch::Sender::new(read),
            ended,
            cause: Default::default(),
        });
        self.beat(&link).await?;
        // Held until the session is in use, so that no settlement falls between the two.
        let buying = self.buying().await;
        // The lease has to be renewed meanwhile, however large the ledger is.
        tokio::select! {
            restored = buying.restore(&link, is_new) => restored?,
            failure = self.keep_up(&link) => return Err(failure.into()),
        }
        self.local.call(move |db| db.set_setting(EPOCH, &epoch).and(db.set_setting(SESSION, &session))).await?;
        if std::mem::replace(&mut *self.frailty.lock(), nature.frailty) != nature.frailty {
            self.warn_if_frail();
        }
        self.link.send_modify(|current| *current = Ok(link));
        drop(buying);
        self.announce_unsent().await;
        Ok(opens.saturating_duration_since(Instant::now()))
    }

    /// Takes what the server says unasked.
    fn receiver(&self, number: u64, ended: CancellationToken) -> impl Fn(PushInfo) -> Result<(), ()> + use<> {
        let (bell, pushed) = (self.bell.clone(), self.pushed.clone());
        move |push| {
            if push.kind == PushKind::Disconnection {
                ended.cancel();
            } else if let Some(message) = redis::Msg::from_push_info(push) {
                match serde_json::from_slice(message.get_payload_bytes()) {
                    Ok(view) => drop(pushed.send((number, view))),
                    Err(_) => bell.notify_one(),
                }
            }
            Ok(())
        }
    }
}
