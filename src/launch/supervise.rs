//! Running the user's command as if the proxy were not its parent.

use std::ffi::OsString;
use std::io;

use tokio::process::Command;

use super::{Environment, bypass};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub command: &'a [OsString],
    pub environment: &'a Environment,
    /// Sends the command's output to stderr, to keep stdout for a result of ours.
    pub aside: bool,
}

/// Runs `job` to its end, passing signals on, and returns its status as a shell would report it.
pub async fn supervise(job: Job<'_>) -> io::Result<u8> {
    let (program, arguments) =
        job.command.split_first().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "no command was given"))?;
    let mut command = Command::new(program);
    // The scraper has no use for the way into the ledger.
    command.env_remove("POLITEGATE_REDIS");
    for name in bypass::VARIABLES {
        command.env_remove(name);
    }
    command.args(arguments).envs(job.environment.variables.iter().cloned()).kill_on_drop(true);
    if job.aside {
        command.stdout(io::stderr());
    }
    Ok(u8::try_from(run(command).await?).unwrap_or(u8::MAX))
}

#[cfg(unix)]
async fn run(mut command: Command) -> io::Result<i32> {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};

    // Unlike tokio's signal streams, these say who sent each signal.
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGTERM, SIGINT, SIGQUIT])?;
    let mut child = command.spawn()?;
    // Caught only now, so that under `nohup` the command inherits it as ignored.
    signals.add_signal(SIGHUP)?;
    // Likewise, so that the command has the limit that it would have had without us.
    crate::disk::raise_file_limit();

    let listening = signals.handle();
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || signals.forever().try_for_each(|origin| sender.send(origin)))?;

    let status = loop {
        let origin = tokio::select! {
            status = child.wait() => break status,
            Some(origin) = received.recv() => origin,
        };
        // The terminal has signalled the command too, and Scrapy takes a second Ctrl-C as "stop uncleanly".
        if matches!(origin.signal, SIGINT | SIGQUIT) && origin.process.is_none() {
            continue;
        }
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(origin.signal))
            && let Err(error) = kill_process(pid, signal)
        {
            tracing::warn!("cannot pass a signal on to the command: {error}");
        }
    };
    listening.close();
    let status = status?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

#[cfg(not(unix))]
async fn run(mut command: Command) -> io::Result<i32> {
    let mut child = command.spawn()?;
    loop {
        tokio::select! {
            status = child.wait() => return Ok(status?.code().unwrap_or(1)),
            // The console has told the command too; the proxy must outlive it.
            interrupt = tokio::signal::ctrl_c() => interrupt?,
        }
    }
}
