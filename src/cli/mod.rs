//! The commands: one file each, and the only place where the parts are wired together.

/// Prints a result, to stdout. Unlike `println!` it does not panic if nobody is reading.
macro_rules! show {
    ($($format:tt)*) => { std::io::Write::write_all(&mut anstream::stdout(), (format!($($format)*) + "\n").as_bytes()) };
}

/// Prints anything else, to stderr, in one write.
macro_rules! say {
    ($($format:tt)*) => { $crate::cli::diagnostics::say(format!($($format)*)) };
}

mod audit;
mod check;
mod client;
mod console;
mod diagnostics;
mod env;
mod forget;
mod health;
mod identity;
mod log;
mod judge;
mod policy;
mod reload;
mod remote;
mod report;
mod run;
mod serve;
mod sitemap;
mod spend;
mod start;
mod state;
mod threads;
mod tool;

use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;

use crate::audit::{Audit, Keeper};
use crate::launch::Cell;
use crate::store::fleet::Fleet;

/// An HTTP(S) proxy that makes an unmodified scraper a responsible one
#[derive(Parser)]
#[command(name = "politegate", version, max_term_width = 120)]
enum Command {
    /// Run the proxy
    Serve(serve::Serve),
    /// Run a command with its web traffic going through the proxy
    Run(run::Run),
    /// Run a command with its web traffic observed, and report what it did wrong
    Audit(audit::Audit),
    /// Report on any period, client or host of the audit log
    Report(report::Report),
    /// Print shell exports that send programs through a running proxy
    Env(env::Env),
    /// Say whether each URL would be allowed, and why
    Check(check::Check),
    /// List the URLs in a site's sitemaps that the policy allows
    Sitemap(sitemap::Sitemap),
    /// Drop what is stored about a host, so that it is read afresh
    Forget(forget::Forget),
    /// List payments by day, host and client, against the budgets
    Spend(spend::Spend),
    /// Publish who the crawler is
    #[command(subcommand)]
    Identity(identity::IdentityCommand),
    /// Search the audit log, prove it intact, archive it or prune it
    #[command(subcommand)]
    Log(log::LogCommand),
    /// Say whether a running proxy is ready, as a container's health check
    Health(health::Health),
    /// Write, validate or describe a policy file
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Give a team access to a gateway
    #[command(subcommand)]
    Client(client::ClientCommand),
    /// The second process of --isolate
    #[command(hide = true)]
    Cell(Cell),
}

#[derive(Clone, Copy)]
struct Exit(u8);

impl Exit {
    const FINE: Self = Self(0);
    const FINDING: Self = Self(1);
    const UNUSABLE: Self = Self(2);
}

/// What a command has opened that must outlast its tasks: each of them writes a record as it is dropped.
#[derive(Default)]
struct Session {
    state: Option<(state::Owned, Arc<Audit>)>,
    keeper: Option<Arc<Keeper>>,
    /// Has the policy read again, whether or not its files have changed.
    reload: Arc<tokio::sync::Notify>,
    fleet: Option<Arc<Fleet>>,
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let command = Command::parse();
    diagnostics::start(if let Command::Serve(serve) = &command { serve.log_format } else { diagnostics::Format::Text });
    let outcome = match command {
        // A namespace can be entered only while there is no other thread.
        Command::Cell(cell) => cell.enter().map(|()| Exit::UNUSABLE),
        command => execute(command),
    };
    let exit = outcome.unwrap_or_else(|error| {
        // As when the output goes to `head`.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            diagnostics::fatal(&error);
        }
        Exit::UNUSABLE
    });
    exit.0.into()
}

fn execute(command: Command) -> anyhow::Result<Exit> {
    let runtime = threads::start(if let Command::Serve(serve) = &command { serve.threads } else { NonZeroUsize::MIN })?;
    let mut session = Session::default();
    let exit = threads::beside(&runtime, async {
        // A log that reaches the file size limit is then an error like a full disk, and not the end of the process.
        #[cfg(unix)]
        let _survived = tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into())?;
        match command {
            Command::Serve(serve) => serve.run(&mut session).await,
            Command::Run(run) => run.run(&mut session).await,
            Command::Audit(audit) => audit.run(&mut session).await,
            Command::Report(report) => report.run().await,
            Command::Env(env) => env.run().await,
            Command::Check(check) => check.run(&mut session).await,
            Command::Sitemap(sitemap) => sitemap.run(&mut session).await,
            Command::Forget(forget) => forget.run(&mut session).await,
            Command::Spend(spend) => spend.run(&mut session).await,
            Command::Identity(identity) => identity.run(),
            Command::Log(log) => log.run(&mut session).await,
            Command::Health(health) => health.run().await,
            Command::Policy(policy) => policy.run(),
            Command::Client(client) => client.run(),
            Command::Cell(_) => Ok(Exit::UNUSABLE),
        }
    });
    session.fleet.iter().for_each(|fleet| runtime.block_on(fleet.leave()));
    runtime.shutdown_timeout(Duration::from_secs(2));
    let synced = session.state.as_ref().map_or(Ok(()), |(_, audit)| audit.sync());
    let synced = synced.and(session.keeper.as_ref().map_or(Ok(()), |keeper| keeper.checkpoint()));
    exit.and_then(|exit| synced.map(|()| exit).context("the last records could not be written to the audit log"))
}
