//! `politegate serve`

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;

use super::diagnostics::Format;
use super::log::ArchiveFlag;
use super::start::{self, Serving};
use super::state::StateFlags;
use super::{Exit, Session, console};
use crate::config::{Cidr, Flags, Loaded, Scalar};
use crate::proxy::Capacity;
use crate::{admin, disk, launch};

/// Under the 30 s after which orchestrators commonly kill.
const DRAIN: Duration = Duration::from_secs(25);
pub const DEFAULT_ADMIN: &str = "127.0.0.1:3129";

#[derive(clap::Args)]
pub struct Serve {
    /// Where scrapers connect; port 0 picks a free one
    #[arg(long, env = "POLITEGATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:3128", value_parser = address)]
    listen: SocketAddr,
    /// Where the dashboard, /metrics, the probes and /ca.pem are served, or `off` [default: 127.0.0.1:3129]
    #[arg(long, env = "POLITEGATE_ADMIN", value_name = "ADDR")]
    admin: Option<String>,
    /// A file with the token that the dashboard and /metrics then ask for; off loopback they are not served without one
    #[arg(long, env = "POLITEGATE_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Other machines that may use the proxy
    #[arg(long, env = "POLITEGATE_ALLOW_FROM", value_name = "CIDR", value_delimiter = ',', value_parser = Cidr::parse)]
    allow_from: Vec<Cidr>,
    /// How messages are written to stderr; this has no bearing on the audit log
    #[arg(long, env = "POLITEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: Format,
    /// How many threads serve connections; one costs least for each request, so add more only once it is busy
    #[arg(long, env = "POLITEGATE_THREADS", value_name = "COUNT", default_value = "1", value_parser = threads)]
    pub threads: NonZeroUsize,
    #[command(flatten)]
    policy: Flags,
    #[command(flatten)]
    state: StateFlags,
    #[command(flatten)]
    archive: ArchiveFlag,
}

impl Serve {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let loaded = start::load_policy(&self.policy)?;
        ensure!(
            self.listen.ip().is_loopback() || !self.allow_from.is_empty() || loaded.policy.authenticates,
            "on {} this would be an open proxy; name who may use it with --allow-from CIDR, or with `clients` in the policy",
            self.listen
        );
        let token = self.admin_token()?;
        if loaded.policy.authenticates && loaded.policy.clients.is_empty() {
            tracing::warn!("`clients` is empty, so every request gets 407; see `politegate client add`");
        }
        let mut signals = Signals::listen()?;
        #[cfg(unix)]
        reload_on_hang_up(session.reload.clone())?;
        disk::raise_file_limit();
        let owned = start::own_state(&self.state, &self.policy).await?;
        let listener = start::bind(self.listen)
            .with_context(|| format!("cannot listen on {}; try another --listen", self.listen))?;
        let admin = self.bind_admin()?;
        let own: Vec<_> =
            std::iter::once(&listener).chain(&admin).map(TcpListener::local_addr).collect::<Result<_, _>>()?;

        let proxy = session.start(owned, &self.state, &loaded, own.clone()).await?;
        session.keep_log(&self.archive, &self.policy, &loaded)?;
        let allow_from = self.allow_from.iter().map(|cidr| cidr.0).collect();
        let serving = session.serve(proxy.clone(), listener, &self.state, (&self.policy, &loaded), allow_from)?;
        if let Some(admin) = admin {
            let guard = admin::Guard::new(admin.local_addr()?.ip(), token);
            tokio::spawn(admin::serve(serving.door.clone(), guard, admin));
        }
        let (wanted, most) = (loaded.policy.limits.connections, Capacity::most(&loaded.policy.limits));
        if most < wanted {
            say!(
                "note: the limit on open files has room for {most} connections, and not the {wanted} of limits.connections"
            );
        }
        if std::io::stderr().is_terminal() && self.log_format == Format::Text {
            console::follow(proxy.audit.watch());
        }
        say!("{}", self.welcome(&loaded, &serving, &own)?);
        // Or its lists would stay in memory after a reload.
        drop(loaded);

        signals.next().await;
        say!("stopping once what is in flight has finished; a second signal stops at once");
        tokio::select! { () = session.stop(&proxy, DRAIN) => {}, () = signals.next() => {} }
        Ok(Exit::FINE)
    }

    fn admin_token(&self) -> anyhow::Result<Option<admin::Token>> {
        let read =
            |path: &PathBuf| admin::Token::read(path).with_context(|| format!("--admin-token-file {}", path.display()));
        self.admin_token_file.as_ref().map(read).transpose()
    }

    fn bind_admin(&self) -> anyhow::Result<Option<TcpListener>> {
        let bind = |text| start::bind(address(text).map_err(anyhow::Error::msg)?).map_err(anyhow::Error::from);
        match self.admin.as_deref() {
            Some("off") => Ok(None),
            Some(chosen) => bind(chosen).map(Some).with_context(|| format!("--admin {chosen}")),
            // Nobody asked for this port, so its being taken need not stop the proxy.
            None => Ok(bind(DEFAULT_ADMIN)
                .inspect_err(|error| tracing::warn!("no admin port: {DEFAULT_ADMIN}: {error}"))
                .ok()),
        }
    }

    fn welcome(&self, loaded: &Loaded, serving: &Serving, own: &[SocketAddr]) -> anyhow::Result<String> {
        let ca = self.state.certs()?.join("ca.pem").display().to_string();
        let quoted = launch::quote(&ca);
        let user = if loaded.policy.authenticates { "NAME:PASSWORD@" } else { "" };
        let lines = [
            console::introduction(loaded),
            format!("audit log: {}", serving.door.proxy.audit.folder().display()),
            format!("try it:    curl --proxy http://{user}{} --cacert {quoted} https://example.com/", serving.address),
        ];
        let ports = ["listening", "admin"].iter().zip(own).map(|(what, address)| format!("{what} on http://{address}"));
        Ok(lines.into_iter().chain(ports).collect::<Vec<_>>().join("\n"))
    }
}

fn threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().ok().filter(|count: &NonZeroUsize| count.get() <= 256).ok_or("write a number from 1 to 256")
}

/// Reads `ADDR`, where `localhost` may stand for its address.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replacen("localhost", "127.0.0.1", 1)
        .parse()
        .map_err(|_| "write an address and a port, such as 127.0.0.1:3128")
}

#[cfg(unix)]
fn reload_on_hang_up(reload: std::sync::Arc<tokio::sync::Notify>) -> std::io::Result<()> {
    let mut hang_ups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    tokio::spawn(async move {
        while hang_ups.recv().await.is_some() {
            reload.notify_one();
        }
    });
    Ok(())
}

/// Requests to stop, from the moment of listening.
#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
