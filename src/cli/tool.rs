//! What `run` and `audit` share: a proxy for one command, and starting that command behind it.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use url::Url;

use super::console::{self, ALARM};
use super::log::ArchiveFlag;
use super::start::{self, Serving};
use super::state::StateFlags;
use super::{Exit, Session};
use crate::audit::{ArchiveChoice, Location, Tally};
use crate::config::Flags;
use crate::launch::{self, Job};
use crate::proxy::Proxy;

/// Whoever was waiting for a response has ended, so there is little left to finish.
const DRAIN: Duration = Duration::from_secs(2);

/// Enough for a robots.txt that fails and is tried again.
const VERDICTS: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Tool {
    /// Make the proxy the command's only way to the network, and hide our keys and log from it (Linux)
    #[arg(long, env = "POLITEGATE_ISOLATE", value_parser = clap::builder::BoolishValueParser::new())]
    pub isolate: bool,
    /// The scraper and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub policy: Flags,
    #[command(flatten)]
    pub state: StateFlags,
    #[command(flatten)]
    pub archive: ArchiveFlag,
    /// The hosts that the command may reach without the proxy.
    #[arg(skip = launch::bypassed_hosts())]
    pub bypassed: Vec<String>,
    /// Whether its output goes to stderr.
    #[arg(skip)]
    pub aside: bool,
}

impl Tool {
    /// Runs the command behind a proxy of its own.
    pub async fn with_own_proxy(&self, session: &mut Session) -> anyhow::Result<(Exit, Arc<Proxy>)> {
        let loaded = start::load_policy(&self.policy)?;
        let owned = start::own_state(&self.state, &self.policy).await?;
        let listener = start::bind((Ipv4Addr::LOCALHOST, 0).into()).context("cannot listen on loopback")?;
        let proxy = session.start(owned, &self.state, &loaded, vec![listener.local_addr()?]).await?;
        session.keep_log(&self.archive, &self.policy, &loaded)?;
        let Serving { door, address } =
            session.serve(proxy.clone(), listener, &self.state, (&self.policy, &loaded), Vec::new())?;
        say!("{}\naudit log: {}", console::introduction(&loaded), proxy.audit.folder().display());
        // Or its lists would stay in memory after a reload.
        drop(loaded);

        let archive = session.keeper()?.due_for()?;
        let exit = self.launch(&format!("http://{address}").parse()?, &door.authority.pem(), archive).await?;
        proxy.conclude_trials(Duration::from_millis(500)).await;
        if proxy.open_trials() > 0 {
            say!("reading the site files that the last verdicts need; Ctrl-C goes on without them");
            tokio::select! { () = proxy.conclude_trials(VERDICTS) => {}, _ = tokio::signal::ctrl_c() => {} }
        }
        session.stop(&proxy, DRAIN).await;
        Ok((exit, proxy))
    }

    /// `archive` is the one that our log is due for.
    pub async fn launch(&self, proxy: &Url, ca_pem: &str, archive: Option<Location>) -> anyhow::Result<Exit> {
        let folder =
            tempfile::Builder::new().prefix("politegate-").tempdir().context("cannot make a temporary folder")?;
        let mut named = proxy.clone();
        if self.isolate {
            named.set_ip_host((*launch::INSIDE.ip()).into()).and(named.set_port(Some(launch::INSIDE.port()))).ok();
        }
        super::env::mention_bypassed_hosts(&self.bypassed, self.isolate);
        let environment = launch::prepare(&named, ca_pem, folder.path(), self.bypassed.clone())?;
        let job = Job { command: &self.command, environment: &environment, aside: self.aside };
        let status = match self.isolate {
            true => launch::supervise_isolated(job, proxy, &self.secrets(archive)?, folder.path()).await,
            false => launch::supervise(job).await.with_context(|| format!("cannot run {}", self.command[0].display())),
        };
        status.map(Exit)
    }

    /// The folders that hold our keys and our log.
    fn secrets(&self, archive: Option<Location>) -> anyhow::Result<Vec<PathBuf>> {
        let mut folders = vec![self.state.certs()?, self.state.folder()?];
        if let Some(Location::Folder(archive)) =
            archive.or(self.archive.archive.clone().and_then(ArchiveChoice::location))
        {
            folders.push(archive);
        }
        Ok(folders)
    }

    /// Warns if the command seems not to have used the proxy, and says whether anything came.
    pub fn was_seen(&self, tally: &Tally) -> bool {
        if tally.failed_handshakes > 0 {
            let count = tally.failed_handshakes;
            say!(
                "{ALARM}warning:{ALARM:#} {count} TLS handshakes were broken off; the client seems not to trust the proxy's CA"
            );
        }
        if tally.requests() > 0 {
            return true;
        }
        let so = if self.isolate {
            "the command fetched nothing"
        } else {
            "nothing that the command fetched was checked or logged"
        };
        say!("{ALARM}WARNING: no request reached the proxy, so {so}.{ALARM:#}");
        if tally.failed_handshakes == 0 {
            say!("{}", launch::likely_cause(&self.command, &self.bypassed));
        }
        false
    }
}
