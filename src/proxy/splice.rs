//! Carries bytes both ways unread: in a tunnel that is not intercepted, and in a WebSocket.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::activity::Ongoing;
use super::connection::Connection;
use super::{Client, Proxy};
use crate::audit::Query;
use crate::policy::{Findings, Policy, Reason, Refusal, websocket};
use crate::target::Target;
use crate::text::causes;
use crate::upstream::Io;

const BUFFER: usize = 32 * 1024;

/// A WebSocket that the origin has granted. Its record is written when it closes.
pub struct Socket {
    pub origin: OnUpgrade,
    pub client: Client,
    pub target: Target,
    pub query: Query,
}

impl Connection {
    /// Takes over once the 101 has gone out. A socket has no end of its own to wait for, so a stop closes it.
    pub async fn carry(&self, socket: Socket, io: impl Io, ahead: &[u8]) {
        let Socket { origin, client, target, mut query } = socket;
        let _busy = Ongoing::begin(&self.activity);
        let server = match origin.await {
            Ok(server) => TokioIo::new(server),
            Err(error) => return query.cut_short(&Refusal::new(Reason::BadResponse, causes(&error))),
        };
        let stands = |policy: &Policy| {
            let mut aside = if policy.mode.observes() { Findings::lenient() } else { Findings::default() };
            policy
                .blocks
                .check(&target, policy.purposes)
                .or_else(|blocked| policy.mode.weigh_block(blocked, &mut aside))?;
            websocket::weigh(policy.rules_for(target.host()), &mut aside)
        };
        let refusal = tokio::select! {
            () = splice(io, ahead, server, &mut query) => return,
            () = self.proxy.stopping.cancelled() => Refusal::stopping(),
            revoked = self.proxy.revocation(&client, stands) => revoked,
        };
        query.cut_short(&refusal);
    }
}

impl Proxy {
    /// Waits for a policy under which what `client` has open no longer `stands`.
    pub(super) async fn revocation(&self, client: &Client, stands: impl Fn(&Policy) -> Result<(), Refusal>) -> Refusal {
        let mut policies = self.policy.subscribe();
        loop {
            let caller = client.identify(policies.borrow_and_update().clone());
            if let Err(refusal) = caller.and_then(|caller| stands(&caller.policy)) {
                return refusal;
            }
            // The proxy holds the sender, so this does not fail.
            policies.changed().await.ok();
        }
    }
}

/// `ahead` has been read from the client already.
pub async fn splice(client: impl Io, ahead: &[u8], server: impl Io, query: &mut Query) {
    let (from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let (mut from_client, mut unrecorded) = (ahead.chain(from_client), 0);
    let up = pour(&mut from_client, &mut to_server, &mut unrecorded);
    let down = pour(&mut from_server, &mut to_client, &mut query.bytes);
    match tokio::try_join!(up, down) {
        Ok(_) => query.complete = true,
        Err(error) => query.evidence = Some(format!("the tunnel ended abruptly: {error}")),
    }
}

async fn pour(
    from: &mut (impl AsyncReadExt + Unpin),
    to: &mut (impl AsyncWriteExt + Unpin),
    poured: &mut u64,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    loop {
        let count = match from.read(&mut buffer).await {
            // Many close without TLS's farewell, which says nothing about what they carried.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            read => read?,
        };
        if count == 0 {
            // The other side may be gone already, and then needs no telling.
            to.shutdown().await.ok();
            return Ok(());
        }
        *poured += count as u64;
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
}
