//! `politegate log prune` and `log archive`, and the same work in the background of a proxy.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use jiff::Timestamp;

use crate::audit::{ArchiveChoice, Keeper, Location, PruneOrder, Pruned};
use crate::cli::console::counted;
use crate::cli::remote::Remote;
use crate::cli::state::{Access, StateFlags};
use crate::cli::{Exit, Session};
use crate::config::{self, Flags, Loaded};
use crate::ledger;
use crate::proxy::control::Command;
use crate::text::printable;

#[derive(clap::Args)]
pub struct ArchiveFlag {
    /// Copy closed log files to s3://, gs:// or file://; `off` ends that for good
    #[arg(long, env = "POLITEGATE_ARCHIVE", value_name = "URL")]
    pub archive: Option<ArchiveChoice>,
}

/// The built-in defaults never replace a retention that a policy file has set.
pub fn adopt_retention(keeper: &Keeper, flags: &Flags, loaded: &Loaded) -> anyhow::Result<()> {
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if flags.policy.is_none() {
        return Ok(());
    }
    keeper.set_retention(&loaded.retention.clone().after(&keeper.retention()?, &loaded.retention_named))
}

impl Session {
    /// Signs, compresses, archives and prunes the log until the session stops.
    pub fn keep_log(&self, archive: &ArchiveFlag, flags: &Flags, loaded: &Loaded) -> anyhow::Result<()> {
        let keeper = self.keeper()?;
        adopt_retention(keeper, flags, loaded)?;
        match (&archive.archive, keeper.due_for()?) {
            (Some(choice), _) => keeper.set_archive(choice.clone())?,
            (None, Some(due)) => {
                say!("note: without --archive {due} the log is neither archived nor pruned; see --archive off")
            }
            (None, None) => {}
        }
        keeper.start();
        Ok(())
    }

    pub fn keeper(&self) -> anyhow::Result<&Arc<Keeper>> {
        self.keeper.as_ref().context("the log is not open")
    }
}

#[derive(clap::Args)]
pub struct Prune {
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Whose audit.retention to apply [default: the one last in force in this state directory]
    #[arg(long, env = "POLITEGATE_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Spare what this archive has not confirmed, or with `off` nothing [default: the one last in use]
    #[arg(long, env = "POLITEGATE_ARCHIVE", value_name = "URL")]
    archive: Option<ArchiveChoice>,
    #[command(flatten)]
    state: StateFlags,
}

impl Prune {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let Self { dry_run, policy, archive, state } = self;
        let load = |policy| config::load(&Flags { policy: Some(policy), ..Flags::default() });
        let (retention, named) =
            policy.map(load).transpose()?.map(|loaded| (loaded.retention, loaded.retention_named)).unzip();
        retention.as_ref().and_then(|retention| retention.warning()).inspect(|warning| tracing::warn!("{warning}"));
        let order = PruneOrder { retention, named: named.unwrap_or_default(), archive, dry_run };
        let pruned: Pruned = match claim_log(&state).await? {
            Access::Running(owner) => Remote::owner(owner).call(&Command::Prune(order)).await?,
            Access::Own(owned) => {
                let (store, audit) = session.open(owned, &state)?;
                if !dry_run {
                    // The payments that are about to go may be all that shows what a restored ledger lacks.
                    ledger::recount(&store, &audit)?;
                }
                let keeper = session.keeper()?.clone();
                // A session signs the log as it ends, which a dry run must not.
                session.keeper.take_if(|_| dry_run);
                keeper.prune(order, Timestamp::now()).await?
            }
        };
        pruned.removed.iter().try_for_each(|name| show!("{}", printable(name)))?;
        let (verb, files) = (if dry_run { "would remove" } else { "removed" }, counted(pruned.removed.len(), "file"));
        say!("{verb} {files}, {}", HumanBytes(pruned.bytes));
        if let Some(archive) = pruned.archive.filter(|_| pruned.spared > 0) {
            say!("kept {} that {archive} has not confirmed; see `log archive`", counted(pruned.spared, "expired file"));
        }
        Ok(Exit::FINE)
    }
}

#[derive(clap::Args)]
pub struct Archive {
    /// s3://, gs:// or file:// [default: the one last in use]
    #[arg(long, env = "POLITEGATE_ARCHIVE", value_name = "URL")]
    archive: Option<Location>,
    #[command(flatten)]
    state: StateFlags,
}

impl Archive {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let count: usize = match claim_log(&self.state).await? {
            Access::Running(owner) => Remote::owner(owner).call(&Command::Archive(self.archive)).await?,
            Access::Own(owned) => {
                session.open(owned, &self.state)?;
                let keeper = session.keeper()?;
                let location = self.archive.or(keeper.due_for()?).context("say where to, with --archive URL")?;
                let replaced = keeper.due_for()?.filter(|due| *due != location);
                keeper.set_archive(ArchiveChoice::To(location.clone()))?;
                if let Some(replaced) = replaced {
                    tracing::warn!("{location} replaces {replaced}: retention now waits for the new archive alone");
                }
                keeper.archive_all(None).await?
            }
        };
        show!("archived {}", counted(count, "file"))?;
        Ok(Exit::FINE)
    }
}

/// A mistyped `--state` must not become a new state directory with nothing to do.
async fn claim_log(state: &StateFlags) -> anyhow::Result<Access> {
    let log = state.folder()?.join("audit");
    ensure!(log.is_dir(), "there is no audit log at {}; give --state DIR", log.display());
    state.claim().await
}
