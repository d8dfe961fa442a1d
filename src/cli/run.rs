//! `politegate run`

use url::Url;

use super::console::counted;
use super::remote::{Remote, proxy_url};
use super::tool::Tool;
use super::{Exit, Session};
use crate::audit::Tally;
use crate::config::Flags;

#[derive(clap::Args)]
pub struct Run {
    /// Use this running proxy instead of starting one
    #[arg(long, env = "POLITEGATE_PROXY", value_name = "URL", value_parser = proxy_url)]
    proxy: Option<Url>,
    #[command(flatten)]
    tool: Tool,
}

impl Run {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let (exit, tally) = match &self.proxy {
            Some(proxy) => self.through(proxy).await?,
            None => self.tool.with_own_proxy(session).await.map(|(exit, own)| (exit, Some(own.audit.tally())))?,
        };
        if let Some(tally) = tally.filter(|tally| self.tool.was_seen(tally)) {
            self.summarise(&tally);
        }
        Ok(exit)
    }

    async fn through(&self, proxy: &Url) -> anyhow::Result<(Exit, Option<Tally>)> {
        let tool = &self.tool;
        if tool.policy != Flags::default() {
            tracing::warn!(
                "with --proxy the running proxy's policy applies, and not the policy flags or POLITEGATE_ variables given here"
            );
        }
        if tool.archive.archive.is_some() {
            tracing::warn!("with --proxy the running proxy keeps the log, and --archive does nothing here");
        }
        let remote = Remote::at(proxy);
        let before = remote.status().await?;
        let exit = tool.launch(proxy, &tool.state.own_ca()?.unwrap_or(before.ca_pem), None).await?;
        let after = remote.status().await.inspect_err(|error| tracing::warn!("no summary: {error:#}"));
        Ok((exit, after.ok().map(|after| after.tally.since(&before.tally))))
    }

    fn summarise(&self, tally: &Tally) {
        let stopped: String = tally.stopped.iter().map(|(reason, count)| format!(", {count} {reason}")).collect();
        let whose = if self.proxy.is_some() { " from all the proxy's clients" } else { "" };
        say!("politegate: {}{whose}: {} allowed{stopped}", counted(tally.requests(), "request"), tally.allowed);
    }
}
