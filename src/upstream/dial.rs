//! The one connector. Every connection to the outside is resolved once, vetted, and dialled here.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::policy::address::Network;
use crate::policy::{Policy, Reason, Refusal};
use crate::target::Origin;
use crate::text::{causes, span};

/// rustls asks for a few kilobytes at a time, which would be a system call each.
const READ_BUFFER: usize = 32 * 1024;

/// However many addresses share the time to connect, each gets this long.
const SHORTEST_TRY: Duration = Duration::from_secs(2);

pub struct Dialler {
    tls: Mutex<TlsConnector>,
    /// The proxy's own listeners.
    own: Vec<SocketAddr>,
}

/// Who came up with a URL. Only the scraper may name the local machine without the policy's leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamedBy {
    Scraper,
    Site,
}

impl Dialler {
    /// The first of `own` is where scrapers connect.
    pub fn new(network: &Network, own: Vec<SocketAddr>) -> Result<Self, rustls::Error> {
        Ok(Self { tls: Self::connector(network)?.into(), own })
    }

    /// Takes the roots of another policy.
    pub fn trust(&self, network: &Network) -> Result<(), rustls::Error> {
        *self.tls.lock() = Self::connector(network)?;
        Ok(())
    }

    fn connector(network: &Network) -> Result<TlsConnector, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(network.extra_roots.iter().cloned());
        if roots.is_empty() {
            tracing::warn!("this system has no CA certificates, so no HTTPS site can be verified");
        }
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let mut tls =
            builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(tls).into())
    }

    /// Refuses at once what the guard would refuse anyway, where no look-up is needed to tell.
    pub fn vet_unresolved(&self, policy: &Policy, origin: &Origin, named_by: NamedBy) -> Result<(), Refusal> {
        match policy.network.known_addresses(&origin.host) {
            Some(ips) => self.vet(policy, origin, named_by, ips).map(drop),
            None => Ok(()),
        }
    }

    /// The addresses of `origin` that may be dialled: at least one.
    pub async fn resolve(
        &self,
        policy: &Policy,
        origin: &Origin,
        named_by: NamedBy,
        deadline: Instant,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let host = &origin.host;
        let ips = match policy.network.known_addresses(host) {
            Some(ips) => ips,
            None => match timeout_at(deadline, tokio::net::lookup_host((host.as_str(), origin.port))).await {
                Ok(Ok(found)) => found.map(|address| address.ip()).collect(),
                Ok(Err(error)) => return Err(Refusal::new(Reason::Dns, format!("{host} was not found: {error}"))),
                Err(_) => {
                    return Err(
                        Refusal::new(Reason::Dns, format!("looking up {host} took too long")).setting("limits.connect")
                    );
                }
            },
        };
        self.vet(policy, origin, named_by, ips)
    }

    fn vet(
        &self,
        policy: &Policy,
        origin: &Origin,
        named_by: NamedBy,
        ips: Vec<IpAddr>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let trial = named_by == NamedBy::Scraper && self.own.first().is_none_or(|listener| listener.ip().is_loopback());
        let (mut passed, mut objection) = (Vec::new(), None);
        for address in ips.into_iter().map(|ip| SocketAddr::new(ip.to_canonical(), origin.port)) {
            if self.is_own(address) {
                return Err(Refusal::new(Reason::PrivateAddress, format!("{address} is the proxy itself")));
            }
            match policy.network.vet(&origin.host, address.ip(), trial) {
                Ok(()) => passed.push(address),
                Err(refusal) => objection = objection.or(Some(refusal)),
            }
        }
        if passed.is_empty() {
            return Err(
                objection.unwrap_or_else(|| Refusal::new(Reason::Dns, format!("{} has no address", origin.host)))
            );
        }
        Ok(passed)
    }

    fn is_own(&self, address: SocketAddr) -> bool {
        // An address that can be bound is one of this machine's. Nothing is sent.
        let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
        let reaches =
            |own: IpAddr| own == address.ip() || address.ip().is_unspecified() || (own.is_unspecified() && is_local());
        self.own.iter().any(|own| own.port() == address.port() && reaches(own.ip()))
    }

    /// Tries each of the vetted `addresses` in turn.
    pub async fn connect(
        policy: &Policy,
        origin: &Origin,
        addresses: &[SocketAddr],
        deadline: Instant,
    ) -> Result<TcpStream, Refusal> {
        let mut failure = too_slow(policy, origin);
        for (address, left) in addresses.iter().zip((1..=addresses.len() as u32).rev()) {
            let share = (deadline.duration_since(Instant::now()) / left).max(SHORTEST_TRY);
            match timeout_at(deadline.min(Instant::now() + share), TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    return stream.set_nodelay(true).map(|()| stream).map_err(|error| unreachable(origin, &error));
                }
                Ok(Err(error)) => failure = unreachable(origin, &error),
                Err(_) => failure = too_slow(policy, origin),
            }
        }
        Err(failure)
    }

    /// Our address and the origin's, for the log.
    pub fn ends(origin: &Origin, stream: &TcpStream) -> Result<(IpAddr, IpAddr), Refusal> {
        let ends = stream.local_addr().and_then(|local| Ok((local.ip(), stream.peer_addr()?.ip())));
        ends.map_err(|error| unreachable(origin, &error))
    }

    pub async fn secure(
        &self,
        policy: &Policy,
        origin: &Origin,
        stream: TcpStream,
        deadline: Instant,
    ) -> Result<TlsStream<BufReader<TcpStream>>, Refusal> {
        let failed = |cause: String| Refusal::new(Reason::Tls, format!("TLS with {origin} failed: {cause}"));
        let name = ServerName::try_from(origin.host.bare().to_owned()).map_err(|error| failed(error.to_string()))?;
        let handshake = self.tls.lock().connect(name, BufReader::with_capacity(READ_BUFFER, stream));
        timeout_at(deadline, handshake).await.map_err(|_| too_slow(policy, origin))?.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
                    let cause = "its certificate is from an unknown issuer, or it left out an intermediate certificate";
                    failed(cause.to_owned()).setting("network.extra_roots")
                }
                Some(rustls::Error::PeerIncompatible(_) | rustls::Error::AlertReceived(_)) => {
                    failed(format!("{}; it may offer only obsolete protocols or ciphers", causes(&error)))
                }
                _ => failed(causes(&error)),
            }
        })
    }
}

fn unreachable(origin: &Origin, error: &io::Error) -> Refusal {
    Refusal::new(Reason::Connect, format!("no connection to {origin}: {error}"))
}

fn too_slow(policy: &Policy, origin: &Origin) -> Refusal {
    let evidence = format!("no connection to {origin} within {}", span(policy.limits.connect));
    Refusal::new(Reason::Timeout, evidence).setting("limits.connect")
}
