//! `politegate report`, and the last step of `audit`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::Exit;
use super::log::flags::{self, FilterFlags, SourceFlags};
use crate::audit::read::{Filter, Source};
use crate::disk::unblock;
use crate::launch::quote;
use crate::report::{Gatherer, Subject};
use crate::text::printable;

const STDOUT: &str = "-";

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(clap::Args)]
pub struct Outputs {
    /// Write the report as one page, with a chart for each host. With no FILE, it replaces the text on stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = STDOUT)]
    html: Option<PathBuf>,
    /// Write the report as JSON. With no FILE, it replaces the text on stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = STDOUT)]
    json: Option<PathBuf>,
}

impl Report {
    pub async fn run(self) -> anyhow::Result<Exit> {
        self.outputs.check()?;
        let filter = self.filter.filter(Gatherer::EVENTS.map(str::to_owned).into())?;
        let subject = subject(&filter);
        self.outputs.report(self.source.source()?, filter, subject).await
    }
}

impl Outputs {
    /// Finds what would go wrong at the end, before hours are spent.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(self.html.is_none() || self.html != self.json, "--html and --json cannot go to the same place");
        for path in self.html.iter().chain(&self.json).filter(|path| *path != STDOUT) {
            let tried = match path.exists() {
                true => File::options().append(true).open(path),
                false => std::path::absolute(path).and_then(|path| tempfile::tempfile_in(path.with_file_name(""))),
            };
            tried.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    pub fn takes_stdout(&self) -> bool {
        self.html.iter().chain(&self.json).any(|path| path == STDOUT)
    }

    pub async fn report(self, source: Source, filter: Filter, subject: Subject) -> anyhow::Result<Exit> {
        unblock(move || {
            let (mut gatherer, mut damaged) = (Gatherer::default(), 0);
            let mut search = source.search("queries", filter, flags::progress())?;
            for line in &mut search {
                match line?.query() {
                    Ok(query) => gatherer.add(&query),
                    Err(_) => damaged += 1,
                }
            }
            let report = gatherer.finish(subject, damaged + search.damaged(), Timestamp::now());
            drop(search);

            write(self.html.as_deref(), |out| out.write_all(report.html().as_bytes()))?;
            write(self.json.as_deref(), |out| Ok(serde_json::to_writer_pretty(out, &report)?))?;
            if !self.takes_stdout() {
                show!("{report}")?;
            }
            Ok(if report.verdict.passes() { Exit::FINE } else { Exit::FINDING })
        })
        .await
    }
}

fn write(path: Option<&Path>, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    let written = || {
        let sink: Box<dyn Write> = if path == STDOUT { Box::new(io::stdout()) } else { Box::new(File::create(path)?) };
        let mut out = BufWriter::new(sink);
        content(&mut out).and_then(|()| writeln!(out)).and_then(|()| out.flush())
    };
    written().with_context(|| format!("cannot write {}", path.display()))
}

/// Spells `filter` as flags again, with times that do not depend on when they are read.
fn subject(filter: &Filter) -> Subject {
    let Filter { since, until, instance, hosts, url, clients, decisions, reasons, id, events: _ } = filter;
    let list = |words: &[String]| Some(words.join(",")).filter(|list| !list.is_empty());
    let whole = [
        ("host", list(&hosts.iter().map(ToString::to_string).collect::<Vec<_>>())),
        ("client", list(clients)),
        ("until", until.map(|time| time.to_string())),
    ];
    let partial = [
        ("since", since.map(|time| time.to_string())),
        ("instance", instance.clone()),
        ("url", url.clone()),
        ("decision", list(decisions)),
        ("reason", list(reasons)),
        ("id", id.map(|id| id.to_string())),
    ];
    let spelled =
        |(flag, value): &(&str, Option<String>)| Some(format!("--{flag} {}", quote(&printable(value.as_ref()?))));
    let selection = partial.iter().chain(&whole).filter_map(spelled).collect::<Vec<_>>().join(" ");
    Subject { run: None, selection, is_excerpt: partial.iter().any(|(_, value)| value.is_some()) }
}
