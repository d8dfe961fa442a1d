//! TLS to a host that is not intercepted. It is blocked, guarded and logged as a whole.

use std::io;
use std::net::SocketAddr;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::activity::Ongoing;
use super::connection::Connection;
use super::tunnel::other_name;
use super::{Caller, Proxy};
use crate::audit::Query;
use crate::policy::{Policy, Reason, Refusal};
use crate::target::{Host, Origin};
use crate::text::causes;
use crate::upstream::{Dialler, NamedBy};

impl Proxy {
    /// Runs before the CONNECT is answered, which is the only chance to tell the client of a refusal.
    pub(super) async fn clear_passthrough(&self, policy: &Policy, origin: &Origin) -> Result<Vec<SocketAddr>, Refusal> {
        policy.blocks.check_tunnel(&origin.host, policy.purposes)?;
        self.upstream.dialler.resolve(policy, origin, NamedBy::Scraper, Instant::now() + policy.limits.connect).await
    }
}

impl Connection {
    pub async fn pass_through(&self, origin: &Origin, addresses: &[SocketAddr], client: TcpStream, ahead: Vec<u8>) {
        let mut query = self.proxy.begin_query(&self.client, "CONNECT", origin.to_string());
        query.because.clone_from(&self.proxy.policy().rules_for(&origin.host).because);
        query.status = Some(200);
        let outcome = tokio::select! {
            biased;
            revoked = self.revocation(origin) => Err(revoked),
            spliced = self.splice(origin, addresses, client, ahead, &mut query) => spliced,
        };
        match outcome {
            Err(refusal) if query.origin_ip.is_some() => query.cut_short(&refusal),
            Err(refusal) => query.refused(&refusal),
            Ok(()) => {}
        }
    }

    /// Waits for a policy under which this tunnel would not have been opened.
    async fn revocation(&self, origin: &Origin) -> Refusal {
        let mut policies = self.proxy.policy.subscribe();
        let stands = |gateway| {
            let Caller { policy, .. } = self.client.identify(gateway)?;
            policy.blocks.check_tunnel(&origin.host, policy.purposes)?;
            let read =
                || Refusal::new(Reason::Unsupported, "the host is intercepted now; connect again").setting("sites");
            if policy.rules_for(&origin.host).intercept { Err(read()) } else { Ok(()) }
        };
        loop {
            if let Err(refusal) = stands(policies.borrow_and_update().clone()) {
                return refusal;
            }
            // The proxy holds the sender, and this connection the proxy.
            policies.changed().await.ok();
        }
    }

    async fn splice(
        &self,
        origin: &Origin,
        addresses: &[SocketAddr],
        mut client: TcpStream,
        mut ahead: Vec<u8>,
        query: &mut Query,
    ) -> Result<(), Refusal> {
        let not_tls =
            |error| Refusal::new(Reason::Unsupported, format!("the tunnel does not carry TLS: {}", causes(&error)));
        // On a shared server it is this name, and not the address, that picks the site.
        match server_name(&mut client, &mut ahead).await.map_err(not_tls)? {
            Some(name) if name.parse::<Host>().is_ok_and(|name| name == origin.host) => {}
            None if origin.host.ip().is_some() => {}
            name => return Err(other_name(origin, name.as_deref().unwrap_or("no name"))),
        }
        // What silence means in there cannot be known, so it is not held against the client.
        let _busy = Ongoing::begin(&self.activity);
        let policy = &self.proxy.policy();
        let mut server = Dialler::connect(policy, origin, addresses, Instant::now() + policy.limits.connect).await?;
        let (source_ip, origin_ip) = Dialler::ends(origin, &server)?;
        query.send(source_ip, origin_ip)?;

        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let up = async {
            to_server.write_all(&ahead).await?;
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        let down = async {
            let mut buffer = vec![0; 32 * 1024];
            while let count @ 1.. = from_server.read(&mut buffer).await? {
                query.bytes += count as u64;
                to_client.write_all(&buffer[..count]).await?;
            }
            to_client.shutdown().await
        };
        match tokio::try_join!(up, down) {
            Ok(_) => query.complete = true,
            Err(error) => query.evidence = Some(format!("the tunnel ended abruptly: {error}")),
        }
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
