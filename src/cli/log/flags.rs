//! The flags of every command that reads the log: which log, and which of its records.

use std::path::PathBuf;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use uuid::Uuid;

use super::time::{since, until};
use crate::audit::Location;
use crate::audit::events::Decision;
use crate::audit::read::{Filter, Source, code};
use crate::cli::state;
use crate::config::{Scalar, Site};
use crate::policy::Reason;

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
pub struct SourceFlags {
    /// Read this archive, or a copy of the audit folder, instead: s3://, gs:// or file://
    // No variable, since one that is set for the proxy would hide today's records from every search.
    #[arg(long, value_name = "URL")]
    archive: Option<Location>,
    /// The state directory [default: the user data folder]
    #[arg(long, env = "POLITEGATE_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
}

impl SourceFlags {
    pub fn state(&self) -> anyhow::Result<PathBuf> {
        state::folder(self.state.clone())
    }

    pub fn source(&self) -> anyhow::Result<Source> {
        let own = || anyhow::Ok(Location::Folder(self.state()?.join("audit")));
        let location = self.archive.clone().map_or_else(own, Ok)?;
        if let Location::Folder(folder) = &location {
            ensure!(
                folder.is_dir(),
                "there is no audit log at {}; give --state DIR or --archive URL",
                folder.display()
            );
        }
        Source::at(location)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// From this day or time on: 2027-01-05, "2027-01-05 14:30" (UTC), 2027-01-05T14:30+01:00, or 2h for two hours ago
    #[arg(long, alias = "from", value_name = "TIME", value_parser = since)]
    since: Option<Timestamp>,
    /// Before this time, or to the end of this day
    #[arg(long, alias = "to", value_name = "TIME", value_parser = until)]
    until: Option<Timestamp>,
    /// This host, with its subdomains
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = Site::parse)]
    host: Vec<Site>,
    /// URLs that contain this text
    #[arg(long, value_name = "TEXT")]
    url: Option<String>,
    /// This proxy user
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    client: Vec<String>,
    /// allow, refuse, withhold or error
    #[arg(long, value_delimiter = ',', value_parser = code::<Decision>)]
    decision: Vec<String>,
    /// A reason such as robots-disallow, whether it was enforced or only recorded
    #[arg(long, value_delimiter = ',', value_parser = code::<Reason>)]
    reason: Vec<String>,
    /// The Politegate-Id of a response
    #[arg(long)]
    id: Option<Uuid>,
    /// What this proxy logged
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
}

impl FilterFlags {
    /// For lines with one of these `events`, or with any if there are none.
    pub fn filter(self, events: Vec<String>) -> anyhow::Result<Filter> {
        let Self { since, until, host, url, client: clients, decision: decisions, reason: reasons, id, instance } =
            self;
        if let Some((since, until)) = since.zip(until) {
            ensure!(since < until, "--since ({since}) is not before --until ({until})");
        }
        let hosts = host.into_iter().map(|site| site.0).collect();
        Ok(Filter { since, until, instance, events, hosts, url, clients, decisions, reasons, id })
    }
}

/// A bar on stderr for the bytes of the log that have been read. It shows only on a terminal.
pub fn progress() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
