//! `politegate run`

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use url::Url;

use super::console::{self, ALARM};
use super::log::ArchiveFlag;
use super::remote::{Remote, proxy_url};
use super::state::StateFlags;
use super::{Exit, Session, start};
use crate::audit::Tally;
use crate::config::Flags;
use crate::launch;

/// Whoever was waiting for a response has ended, so there is little left to finish.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Run {
    /// Use this running proxy instead of starting one
    #[arg(long, env = "POLITEGATE_PROXY", value_name = "URL", value_parser = proxy_url)]
    proxy: Option<Url>,
    /// The scraper and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: Flags,
    #[command(flatten)]
    state: StateFlags,
    #[command(flatten)]
    archive: ArchiveFlag,
}

impl Run {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let (exit, tally) = match &self.proxy {
            Some(proxy) => self.through(proxy).await?,
            None => self.with_own_proxy(session).await?,
        };
        if let Some(tally) = tally {
            self.summarise(&tally);
        }
        Ok(exit)
    }

    async fn with_own_proxy(&self, session: &mut Session) -> anyhow::Result<(Exit, Option<Tally>)> {
        let loaded = start::load_policy(&self.policy)?;
        let owned = start::own_state(&self.state).await?;
        let listener = start::bind((Ipv4Addr::LOCALHOST, 0).into()).context("cannot listen on loopback")?;
        let proxy = session.start(owned, &self.state, &loaded, vec![listener.local_addr()?]).await?;
        session.keep_log(&self.archive, &self.policy, &loaded)?;
        let serving = session.serve(proxy.clone(), listener, &self.state, (&self.policy, &loaded), Vec::new())?;
        say!("{}\naudit log: {}", console::introduction(&loaded), proxy.audit.folder().display());

        let exit = self.launch(&format!("http://{}", serving.address).parse()?, &serving.door.authority.pem()).await?;
        session.stop(&proxy, DRAIN).await;
        Ok((exit, Some(proxy.audit.tally())))
    }

    async fn through(&self, proxy: &Url) -> anyhow::Result<(Exit, Option<Tally>)> {
        if self.policy != Flags::default() {
            tracing::warn!("with --proxy the running proxy's policy applies, and not the policy flags given here");
        }
        if self.archive.archive.is_some() {
            tracing::warn!("with --proxy the running proxy keeps the log, and --archive does nothing here");
        }
        let remote = Remote::at(proxy);
        let before = remote.status().await?;
        let exit = self.launch(proxy, &self.state.own_ca()?.unwrap_or(before.ca_pem)).await?;
        let after = remote.status().await.inspect_err(|error| tracing::warn!("no summary: {error:#}"));
        Ok((exit, after.ok().map(|after| after.tally.since(&before.tally))))
    }

    async fn launch(&self, proxy: &Url, ca_pem: &str) -> anyhow::Result<Exit> {
        let folder =
            tempfile::Builder::new().prefix("politegate-").tempdir().context("cannot make a temporary folder")?;
        let environment = launch::prepare(proxy, ca_pem, folder.path())?;
        super::env::mention_bypassed_hosts();
        let status = launch::supervise(&self.command, &environment).await;
        Ok(Exit(status.with_context(|| format!("cannot run {}", self.command[0].display()))?))
    }

    fn summarise(&self, tally: &Tally) {
        if tally.failed_handshakes > 0 {
            let count = tally.failed_handshakes;
            say!(
                "{ALARM}warning:{ALARM:#} {count} TLS handshakes were broken off; the client seems not to trust the proxy's CA"
            );
        }
        if tally.requests() == 0 {
            say!(
                "{ALARM}WARNING: no request reached the proxy, so nothing that the command fetched was checked or logged.{ALARM:#}"
            );
            if tally.failed_handshakes == 0 {
                say!("{}", launch::likely_cause(&self.command, &launch::bypassed_hosts()));
            }
            return;
        }
        let stopped: String = tally.stopped.iter().map(|(reason, count)| format!(", {count} {reason}")).collect();
        let paid = tally.paid.map(|paid| format!("; {paid} paid")).unwrap_or_default();
        let (count, whose) =
            (tally.requests(), if self.proxy.is_some() { " from all the proxy's clients" } else { "" });
        say!(
            "politegate: {count} request{}{whose}: {} allowed{stopped}{paid}",
            if count == 1 { "" } else { "s" },
            tally.allowed
        );
    }
}
