//! The one connector. Every connection to the outside is dialled here, along a [`Route`] that the guard has passed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::burst::Burst;
use super::head::bad_response;
use super::link::{Link, Path};
use super::loops::Loops;
use super::route::Route;
use super::stream::Stream;
use super::{Errand, parent};
use crate::audit::events::Ends;
use crate::disk;
use crate::policy::address::Network;
use crate::policy::parent::Parent;
use crate::policy::{Policy, Reason, Refusal};
use crate::target::Origin;
use crate::text::{causes, span};

/// However many addresses share the time to connect, each gets this long.
const SHORTEST_TRY: Duration = Duration::from_secs(2);

pub struct Dialler {
    tls: Mutex<Connectors>,
    /// The proxy's own listeners.
    pub(super) own: Vec<SocketAddr>,
    pub loops: Arc<Loops>,
}

struct Connectors {
    any: TlsConnector,
    /// For a parent proxy and for a WebSocket, where HTTP/2 is not offered.
    http1: TlsConnector,
}

/// One try at reaching an origin, all within `limits.connect`.
#[derive(Clone, Copy)]
struct Call<'a> {
    policy: &'a Policy,
    origin: &'a Origin,
    deadline: Instant,
}

impl Dialler {
    /// The first of `own` is where scrapers connect.
    pub fn new(network: &Network, own: Vec<SocketAddr>) -> Result<Self, rustls::Error> {
        Ok(Self { tls: Self::connectors(network)?.into(), own, loops: Loops::new() })
    }

    /// Takes the roots of another policy.
    pub fn trust(&self, network: &Network) -> Result<(), rustls::Error> {
        *self.tls.lock() = Self::connectors(network)?;
        Ok(())
    }

    fn connectors(network: &Network) -> Result<Connectors, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(network.extra_roots.iter().cloned());
        if roots.is_empty() {
            tracing::warn!("this system has no CA certificates, so no HTTPS site can be verified");
        }
        let builder = ClientConfig::builder_with_provider(crate::tls::provider());
        let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Ok(Connectors { any: offering(&["h2", "http/1.1"]), http1: offering(&["http/1.1"]) })
    }

    fn connector(&self, http1_only: bool) -> TlsConnector {
        let tls = self.tls.lock();
        if http1_only { tls.http1.clone() } else { tls.any.clone() }
    }

    /// A new HTTP connection. One that is to `upgrade` speaks HTTP/1.1, and to the origin itself.
    pub(super) async fn link(&self, errand: &Errand<'_>, upgrade: bool) -> Result<Box<Link>, Refusal> {
        let call = Call::begin(errand.policy, errand.target.origin());
        let Call { policy, origin, deadline } = call;
        let route = self.route(policy, origin, errand.named_by, deadline).await?;
        // Parents commonly allow no tunnel to port 80. But without one, a name cannot be sent to another address.
        let (path, (stream, ends)) = match &route {
            Route::Direct(_) => (Path::Direct, self.pipe(call, &route).await?),
            Route::Via { parent, pinned }
                if !origin.tls && !upgrade && pinned.map(|at| at.ip()) == origin.host.ip() =>
            {
                (Path::Forwarded(parent.clone(), self.loops.clone()), self.reach(call, parent, *pinned).await?)
            }
            Route::Via { parent, .. } => (Path::Tunnelled(parent.clone()), self.pipe(call, &route).await?),
        };
        let link = if origin.tls {
            let stream = call.secure(self.connector(upgrade), stream).await?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Link::over(stream, http2, origin, ends, path).await
        } else {
            Link::over(stream, false, origin, ends, path).await
        };
        link.map_err(|error| bad_response(origin, &error))
    }

    /// A connection that carries bytes to `origin` as they are.
    pub async fn connect(&self, policy: &Policy, origin: &Origin, route: &Route) -> Result<(Stream, Ends), Refusal> {
        let since = Instant::now();
        let connected = self.pipe(Call::begin(policy, origin), route).await;
        self.loops.check(&origin.host, since).and(connected)
    }

    async fn pipe(&self, call: Call<'_>, route: &Route) -> Result<(Stream, Ends), Refusal> {
        let (parent, pinned) = match route {
            Route::Direct(addresses) => return call.dial(addresses).await,
            Route::Via { parent, pinned } => (parent, *pinned),
        };
        let (stream, ends) = self.reach(call, parent, pinned).await?;
        let mut headers = HeaderMap::new();
        call.policy.identity.apply(&mut headers);
        parent::introduce(parent, &self.loops, &call.origin.host, &mut headers);
        let tunnel = timeout_at(call.deadline, parent::tunnel(stream, parent, call.origin, pinned, headers)).await;
        Ok((tunnel.map_err(|_| blame(parent, call.too_slow()))??, ends))
    }

    /// A connection to the parent itself.
    async fn reach(
        &self,
        call: Call<'_>,
        parent: &Parent,
        pinned: Option<SocketAddr>,
    ) -> Result<(Stream, Ends), Refusal> {
        let call = Call { origin: &parent.origin, ..call };
        let reached = async {
            let addresses = self.locate(&call.policy.network, call.origin, call.deadline).await?;
            let (mut stream, ends) = call.dial(&addresses).await?;
            if call.origin.tls {
                stream = Box::new(call.secure(self.connector(true), stream).await?);
            }
            let (origin_ip, via) = (pinned.map(|address| address.ip()), Some(call.origin.to_string().into()));
            Ok((stream, Ends { origin_ip, via, ..ends }))
        };
        reached.await.map_err(|refusal| blame(parent, refusal))
    }
}

impl<'a> Call<'a> {
    fn begin(policy: &'a Policy, origin: &'a Origin) -> Self {
        Self { policy, origin, deadline: Instant::now() + policy.limits.connect }
    }

    /// Tries each of the `addresses` in turn.
    async fn dial(self, addresses: &[SocketAddr]) -> Result<(Stream, Ends), Refusal> {
        let mut failure = self.too_slow();
        for (address, left) in addresses.iter().zip((1..=addresses.len() as u32).rev()) {
            let share = (self.deadline.duration_since(Instant::now()) / left).max(SHORTEST_TRY);
            match timeout_at(self.deadline.min(Instant::now() + share), dial(*address)).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) if disk::is_out_of_files(&error) => return Err(out_of_files()),
                Ok(Err(error)) => {
                    failure = Refusal::new(Reason::Connect, format!("no connection to {}: {error}", self.origin));
                }
                Err(_) => failure = self.too_slow(),
            }
        }
        Err(failure)
    }

    async fn secure(self, tls: TlsConnector, stream: Stream) -> Result<TlsStream<Burst<Stream>>, Refusal> {
        let origin = self.origin;
        let failed = |cause: String| Refusal::new(Reason::Tls, format!("TLS with {origin} failed: {cause}"));
        let name = ServerName::try_from(origin.host.bare().to_owned()).map_err(|error| failed(error.to_string()))?;
        let handshake = tls.connect(name, Burst::new(stream));
        timeout_at(self.deadline, handshake).await.map_err(|_| self.too_slow())?.map_err(|error| {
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

    fn too_slow(self) -> Refusal {
        let evidence = format!("no connection to {} within {}", self.origin, span(self.policy.limits.connect));
        Refusal::new(Reason::Timeout, evidence).setting("limits.connect")
    }
}

async fn dial(address: SocketAddr) -> io::Result<(Stream, Ends)> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let ends = Ends { source_ip: stream.local_addr()?.ip(), origin_ip: Some(address.ip()), via: None };
    Ok((Box::new(stream), ends))
}

/// The fault is ours and will pass, so it must not be held against the site.
pub(super) fn out_of_files() -> Refusal {
    let evidence = "the proxy has run out of open files; raise its limit on them, or let in fewer connections";
    Refusal::new(Reason::Overloaded, evidence).setting("limits.connections").retry_after(Duration::from_secs(5))
}

/// Makes plain that it was not the site that failed.
fn blame(parent: &Parent, refusal: Refusal) -> Refusal {
    if refusal.reason == Reason::Overloaded {
        return refusal;
    }
    let evidence = format!("the parent proxy {} failed: {}", parent.origin, refusal.evidence);
    Refusal { evidence, setting: refusal.setting.or(Some(parent.setting)), ..refusal }
}
