//! TLS to a host that is not intercepted. It is blocked, guarded and logged as a whole.

use std::io;

use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::Proxy;
use super::activity::Ongoing;
use super::connection::Connection;
use super::splice::splice;
use super::tunnel::other_name;
use crate::audit::Query;
use crate::policy::{Policy, Reason, Refusal};
use crate::target::{Host, Origin};
use crate::text::causes;
use crate::upstream::{NamedBy, Route};

impl Proxy {
    /// Runs before the CONNECT is answered, which is the only chance to tell the client of a refusal.
    pub(super) async fn clear_passthrough(&self, policy: &Policy, origin: &Origin) -> Result<Route, Refusal> {
        check_blocks(policy, origin)?;
        self.upstream.dialler.route(policy, origin, NamedBy::Scraper, Instant::now() + policy.limits.connect).await
    }
}

fn check_blocks(policy: &Policy, origin: &Origin) -> Result<(), Refusal> {
    if policy.mode.keeps_blocks() { policy.blocks.check_tunnel(&origin.host, policy.purposes) } else { Ok(()) }
}

impl Connection {
    pub async fn pass_through(&self, origin: &Origin, route: &Route, client: TcpStream, ahead: Vec<u8>) {
        let mut query = self.proxy.begin_query(&self.client, "CONNECT", origin.to_string());
        query.because.clone_from(&self.proxy.policy().rules_for(&origin.host).because);
        query.status = Some(200);
        let policy = self.client.identify(self.proxy.policy()).map(|caller| caller.policy);
        if let Some(policy) = policy.ok().filter(|policy| !policy.mode.keeps_blocks()) {
            query.findings.record(policy.blocks.check_tunnel(&origin.host, policy.purposes).err());
        }
        let stands = |policy: &Policy| {
            check_blocks(policy, origin)?;
            let read =
                || Refusal::new(Reason::Unsupported, "the host is intercepted now; connect again").setting("sites");
            if policy.rules_for(&origin.host).intercept { Err(read()) } else { Ok(()) }
        };
        let outcome = tokio::select! {
            biased;
            revoked = self.proxy.revocation(&self.client, stands) => Err(revoked),
            spliced = self.join(origin, route, client, ahead, &mut query) => spliced,
        };
        match outcome {
            Err(refusal) if query.source_ip.is_some() => query.cut_short(&refusal),
            Err(refusal) => query.refused(&refusal),
            Ok(()) => {}
        }
    }

    async fn join(
        &self,
        origin: &Origin,
        route: &Route,
        mut client: TcpStream,
        mut ahead: Vec<u8>,
        query: &mut Query,
    ) -> Result<(), Refusal> {
        let not_tls =
            |error| Refusal::new(Reason::Unsupported, format!("the tunnel does not carry TLS: {}", causes(&error)));
        let caller = self.client.identify(self.proxy.policy())?;
        self.proxy.clients.keep_rate(&caller, caller.policy.general.pace.max_wait, query).await?;
        // On a shared server it is this name, and not the address, that picks the site.
        match server_name(&mut client, &mut ahead).await.map_err(not_tls)? {
            Some(name) if name.parse::<Host>().is_ok_and(|name| name == origin.host) => {}
            None if origin.host.ip().is_some() => {}
            name => return Err(other_name(origin, name.as_deref().unwrap_or("no name"))),
        }
        // What silence means in there cannot be known, so it is not held against the client.
        let _busy = Ongoing::begin(&self.activity);
        let (server, ends) = self.proxy.upstream.dialler.connect(&self.proxy.policy(), origin, route).await?;
        query.send(&ends)?;
        splice(client, &ahead, server, query).await;
        Ok(())
    }
}

/// Reads into `ahead` until it holds the ClientHello, and gives the name in that.
async fn server_name(client: &mut TcpStream, ahead: &mut Vec<u8>) -> io::Result<Option<String>> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        if fed == ahead.len() && client.read_buf(ahead).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        fed += acceptor.read_tls(&mut &ahead[fed..])?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(accepted.client_hello().server_name().map(str::to_owned));
        }
    }
}
