//! Wires the parts together into a proxy, and takes them down again.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use time::OffsetDateTime;
use tokio::net::{TcpListener, TcpSocket};

use super::Session;
use super::reload::Reloader;
use super::state::{Access, Owned, Owner, StateFlags};
use crate::audit::{Audit, Keeper};
use crate::ca::Authority;
use crate::config::{self, Flags, Loaded};
use crate::policy::Policy;
use crate::proxy::control::Control;
use crate::proxy::{Door, Proxy};
use crate::signature::Key;
use crate::signing_key;
use crate::store::Store;
use crate::upstream::Dialler;

/// A proxy that scrapers can connect to.
pub struct Serving {
    pub door: Arc<Door>,
    /// Where this machine reaches it.
    pub address: SocketAddr,
}

pub fn load_policy(flags: &Flags) -> anyhow::Result<Loaded> {
    with_contact(config::load(flags)?)
}

/// Nothing is crawled in our name unless the site's owner has a way to complain.
pub fn with_contact(loaded: Loaded) -> anyhow::Result<Loaded> {
    ensure!(
        !loaded.lacks_contact(),
        "sites need a way to reach you: give --contact you@example.org (or a URL), or identity.contact in the policy"
    );
    Ok(loaded)
}

/// The signing key in `certs`, if anyone signs under `policy`.
pub fn key_for(policy: &Policy, certs: &Path) -> anyhow::Result<Option<Key>> {
    policy.and_clients().any(|policy| policy.signing.is_some()).then(|| signing_key::current(certs)).transpose()
}

/// Takes the state directory for a proxy that will listen.
pub async fn own_state(state: &StateFlags, flags: &Flags) -> anyhow::Result<Owned> {
    match state.claim().await? {
        Access::Own(owned) => Ok(owned),
        Access::Running(Owner { pid, .. }) if flags.audit.is_some() => bail!(
            "another proxy (process {pid}) owns {}, and an audit needs a proxy of its own.\n\
             Either stop that one, or give the audit another --state DIR.",
            state.folder()?.display()
        ),
        Access::Running(Owner { pid, address, .. }) => bail!(
            "another proxy (process {pid}) owns {}, and two would double the rate that sites see.\n\
             Either share one `politegate serve` with `politegate run --proxy http://{address} -- COMMAND`,\n\
             or give this one another --state DIR.",
            state.folder()?.display()
        ),
    }
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

impl Session {
    /// Opens the store and the log, which stay open until the session ends.
    pub fn open(&mut self, owned: Owned, state: &StateFlags) -> anyhow::Result<(Store, Arc<Audit>)> {
        let store = Store::open(&owned.folder.join("state.db"))?;
        let audit = Arc::new(Audit::new(owned.folder.join("audit"), state.instance(&store.lock())?.into()));
        self.keeper = Some(Keeper::open(audit.clone(), store.clone(), &owned.folder)?);
        self.state = Some((owned, audit.clone()));
        Ok((store, audit))
    }

    /// Opens them as [`Self::open`] does, and joins the fleet if `--redis` names one.
    pub async fn join(&mut self, owned: Owned, state: &StateFlags) -> anyhow::Result<(Store, Arc<Audit>)> {
        let (mut store, audit) = self.open(owned, state)?;
        match state.redis()? {
            Some(server) => store = store.join(server).await?,
            None if store.has_joined()? => {
                tracing::warn!(
                    "{} has been used with --redis; without it, nothing is shared",
                    state.folder()?.display()
                );
            }
            None => {}
        }
        self.fleet = store.fleet().cloned();
        Ok((store, audit))
    }

    /// `own` are the addresses that the proxy listens on, the scrapers' first.
    pub async fn start(
        &mut self,
        owned: Owned,
        state: &StateFlags,
        loaded: &Loaded,
        own: Vec<SocketAddr>,
    ) -> anyhow::Result<Arc<Proxy>> {
        let (store, audit) = self.join(owned, state).await?;
        audit
            .policy_loaded(loaded, &mut store.lock())
            .with_context(|| format!("cannot log in {}", audit.folder().display()))?;
        let needs_holding = |policy: &Policy| policy.scope.linked_only || policy.scope.revisit.is_some();
        if loaded.policy.and_clients().any(|policy| policy.mode.observes() && needs_holding(policy)) {
            tracing::warn!("scope.linked_only and scope.revisit are not judged for requests that are only observed");
        }
        let key = key_for(&loaded.policy, &state.certs()?)?;
        Proxy::new(loaded.policy.clone(), audit, store, Dialler::new(&loaded.policy.network, own)?, key)
    }

    pub fn serve(
        &self,
        proxy: Arc<Proxy>,
        listener: TcpListener,
        state: &StateFlags,
        (flags, loaded): (&Flags, &Loaded),
        allow_from: Vec<IpNet>,
    ) -> anyhow::Result<Serving> {
        let authority = Authority::open(&state.certs()?, OffsetDateTime::now_utc())?;
        let door = Arc::new(Door {
            proxy,
            authority,
            control: Control::new(flags.clone(), self.keeper()?.clone()),
            allow_from,
        });
        let address = reachable(listener.local_addr()?);
        if let Some((owned, _)) = &self.state {
            let (token, redis) = (door.control.token.clone(), state.redis()?.map(|server| server.place));
            owned.announce(&Owner { pid: std::process::id(), address, token, redis })?;
        }
        tokio::spawn(door.clone().serve(listener));
        tokio::spawn(watch_expiry(door.clone()));
        let reloader = Reloader {
            keeper: self.keeper()?.clone(),
            proxy: door.proxy.clone(),
            flags: flags.clone(),
            certs: state.certs()?,
        };
        tokio::spawn(reloader.watch(loaded.stamps.clone(), self.reload.clone()));
        Ok(Serving { door, address })
    }

    /// Lets what is in flight finish, for `patience` at most.
    pub async fn stop(&self, proxy: &Proxy, patience: Duration) {
        if let Some((owned, _)) = &self.state {
            owned.withdraw();
        }
        proxy.conclude_trials(patience / 8).await;
        tokio::time::timeout(patience, proxy.drain()).await.ok();
        if let Some(keeper) = &self.keeper {
            keeper.stop().await;
        }
    }
}

/// "Every address" is not one that can be connected to.
pub fn reachable(listening: SocketAddr) -> SocketAddr {
    match listening.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listening.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listening.port()).into(),
        _ => listening,
    }
}

async fn watch_expiry(door: Arc<Door>) {
    loop {
        if let Some(warning) = door.authority.expiry_warning(OffsetDateTime::now_utc()) {
            tracing::warn!("{warning}");
        }
        tokio::time::sleep(Duration::from_secs(24 * 60 * 60)).await;
    }
}
