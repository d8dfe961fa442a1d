//! The proxy's port: who may come in, and what they may ask for there.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, Request, Response, header};
use hyper::body::Incoming;
use ipnet::IpNet;
use parking_lot::Mutex;
use scopeguard::{ScopeGuard, guard};
use tokio::net::{TcpListener, TcpStream};

use super::aside::aside;
use super::capacity::{Full, Seat};
use super::connection::{Answer, Connection, boxed};
use super::control::Control;
use super::relay::Relay;
use super::tunnel::Tunnel;
use super::{Caller, Client, Proxy, respond};
use crate::ca::Authority;
use crate::policy::client::Credentials;
use crate::policy::{Reason, Refusal, request};
use crate::target::Origin;

/// What serving scrapers takes, besides the [`Proxy`].
pub struct Door {
    pub proxy: Arc<Proxy>,
    pub authority: Authority,
    pub control: Control,
    /// Who may connect besides this machine. If that is nobody, `clients` alone decide.
    pub allow_from: Vec<IpNet>,
}

/// Where a connection is to go on once its CONNECT has been answered.
type Handover = Arc<Mutex<Option<(Client, Tunnel)>>>;

impl Door {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Some((stream, peer)) = self.proxy.stopping.run_until_cancelled(accept(&listener)).await {
            let seat = self.proxy.capacity.seat(&self.proxy.policy().limits).await;
            self.proxy.tasks.spawn(self.clone().admit(stream, peer.ip().to_canonical(), seat));
        }
    }

    async fn admit(self: Arc<Self>, stream: TcpStream, ip: IpAddr, seat: Result<Seat, Full>) {
        stream.set_nodelay(true).ok();
        let is_local = ip.is_loopback() || stream.local_addr().is_ok_and(|own| own.ip().to_canonical() == ip);
        let connection = Connection {
            proxy: self.proxy.clone(),
            client: Client { ip, credentials: None },
            activity: Arc::default(),
        };
        let _seat = match seat {
            Ok(seat) => seat,
            Err(full) => return Box::pin(connection.refuse(stream, full)).await,
        };
        let silence = self.proxy.policy().limits.silence;
        let stalled = pin!(connection.activity.motion.stalled(silence));
        tokio::select! { biased; () = self.attend(&connection, stream, is_local) => {}, () = aside(stalled) => {} }
    }

    /// Each stage is boxed, so that thousands of idle connections keep room only for the one that they are in.
    async fn attend(self: &Arc<Self>, connection: &Connection, stream: TcpStream, is_local: bool) {
        let handover = Handover::default();
        let (door, ip, taken_over) = (self.clone(), connection.client.ip, handover.clone());
        let answer: Answer = Box::new(move |request| door.clone().answer(request, ip, is_local, taken_over.clone()));
        let Some((stream, ahead)) = Box::pin(connection.serve_http1(stream, Bytes::new(), None, answer)).await else {
            return;
        };
        let handover = handover.lock().take();
        match handover {
            Some((client, tunnel)) => {
                let connection = Connection { client, ..connection.clone() };
                Box::pin(connection.enter(tunnel, stream, ahead, &self.authority)).await;
            }
            None => connection.close(stream).await,
        }
    }

    fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        ip: IpAddr,
        is_local: bool,
        handover: Handover,
    ) -> BoxFuture<'static, Response<Relay>> {
        let client = Client { ip, credentials: Credentials::of(request.headers()) };
        let (is_control, is_connect) = (Control::is_for_us(&request), request.method() == Method::CONNECT);
        let waiting = guard((self, client, request), move |(door, client, request)| {
            if !is_control && !is_connect {
                door.proxy.note_abandoned(&client, None, request);
            }
        });
        boxed(|| async move {
            let (door, client, _) = &*waiting;
            let caller = door.authenticate(client, is_local).await;
            let (door, client, request) = ScopeGuard::into_inner(waiting);
            if is_control && (is_local || caller.is_ok()) {
                Box::pin(door.control.answer(&door, request)).await.map(Relay::whole)
            } else if caller.is_ok() && !is_connect {
                door.proxy.handle(&client, None, request).await
            } else {
                Box::pin(door.connect_or_refuse(client, caller, request.into_parts().0, handover)).await
            }
        })
    }

    async fn connect_or_refuse(
        &self,
        client: Client,
        caller: Result<Caller, Refusal>,
        head: Parts,
        handover: Handover,
    ) -> Response<Relay> {
        let opened = async { self.open_tunnel(&caller?, &head).await }.await;
        let refusal = match opened {
            Ok(tunnel) => {
                *handover.lock() = Some((client, tunnel));
                return Response::default();
            }
            Err(refusal) => refusal,
        };
        let query = self.proxy.begin_query(&client, head.method.as_str(), request::claimed_url(&head, None));
        let mut response = respond::refuse(&refusal, query, respond::Form::wanted_by(&head));
        // What follows a refused CONNECT may be the start of TLS, and must not be read as a request.
        response.headers_mut().insert(header::CONNECTION, http::HeaderValue::from_static("close"));
        response
    }

    async fn authenticate(&self, client: &Client, is_local: bool) -> Result<Caller, Refusal> {
        let gateway = self.proxy.policy();
        let is_left_to_clients = self.allow_from.is_empty() && gateway.authenticates;
        if is_local || is_left_to_clients || self.allow_from.iter().any(|net| net.contains(&client.ip)) {
            return self.proxy.clients.authenticate(client, gateway).await;
        }
        Err(Refusal::new(Reason::ProxyAuth, format!("{} may not use this proxy", client.ip)).setting("--allow-from"))
    }

    /// A tunnel that will be read is granted at once, since clients show a refusal well only from inside.
    async fn open_tunnel(&self, caller: &Caller, head: &Parts) -> Result<Tunnel, Refusal> {
        let authority =
            head.uri.authority().filter(|authority| head.uri.scheme().is_none() && authority.as_str().contains(':'));
        let authority = authority.ok_or_else(|| Refusal::new(Reason::BadRequest, "CONNECT needs a host and a port"))?;
        let origin = Origin::new(true, authority)?;
        let trail = self.proxy.upstream.dialler.loops.enter(&origin.host, &head.headers)?;
        let unread = match caller.policy.rules_for(&origin.host).intercept {
            true => None,
            false => Some(self.proxy.clear_passthrough(&caller.policy, &origin).await?),
        };
        Ok(Tunnel { origin, unread, trail })
    }
}

/// The next connection. A failure, such as running out of file descriptors, is waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}
