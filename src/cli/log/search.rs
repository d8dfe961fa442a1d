//! `politegate log search`

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use serde_json::{Map, Value};

use super::flags::{self, FilterFlags, SourceFlags};
use crate::audit::events::Stream;
use crate::audit::read::{Filter, Line, Source};
use crate::cli::Exit;
use crate::disk::unblock;
use crate::text::{cell, printable};

/// The columns of a CSV file, unless others are chosen.
const QUERY_COLUMNS: &str = "time,id,instance,client,initiator,method,url,decision,reason,evidence,status,origin_status,\
    source_ip,origin_ip,user_agent,robots.rule,wait_ms,duration_ms,bytes,paid";
const OTHER_COLUMNS: &str = "time,event,details";

#[derive(clap::Args)]
pub struct Search {
    /// Which part of the log
    #[arg(long, default_value = "queries", value_parser = PossibleValuesParser::new(Stream::NAMES))]
    stream: String,
    /// Such as `send` [default: `query` in the queries stream, and all in the others]
    #[arg(long, value_delimiter = ',')]
    event: Vec<String>,
    /// Only the latest N records
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Print each record whole, as JSON Lines
    #[arg(long, conflicts_with_all = ["csv", "fields"])]
    json: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
    /// The columns, such as time,url,robots.rule
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    fields: Vec<String>,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

enum Format {
    Json,
    /// Of `query` records, in columns that line up.
    Table,
    Tabs(Vec<String>),
    Csv(Vec<String>),
}

impl Search {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let Self { stream, event, last, json, csv, fields, source, filter } = self;
        let events = if event.is_empty() && stream == "queries" { vec!["query".to_owned()] } else { event };
        let columns = |usual: &str| {
            if fields.is_empty() { usual.split(',').map(str::to_owned).collect() } else { fields.clone() }
        };
        let format = match events == ["query"] {
            _ if json => Format::Json,
            true if csv => Format::Csv(columns(QUERY_COLUMNS)),
            false if csv => Format::Csv(columns(OTHER_COLUMNS)),
            true if fields.is_empty() => Format::Table,
            _ => Format::Tabs(columns(OTHER_COLUMNS)),
        };
        let (source, filter) = (source.source()?, filter.filter(events)?);
        unblock(move || print(&source, &stream, filter, last, &format, &fields)).await
    }
}

fn print(
    source: &Source,
    stream: &str,
    filter: Filter,
    last: Option<usize>,
    format: &Format,
    chosen: &[String],
) -> anyhow::Result<Exit> {
    let (progress, on_terminal) = (flags::progress(), io::stdout().is_terminal());
    let mut search = source.search(stream, filter, progress.clone())?;
    let (mut out, mut count) = (BufWriter::new(io::stdout()), 0u64);
    let mut emit = |text: &[u8]| match on_terminal {
        true => progress.suspend(|| out.write_all(text).and_then(|()| out.flush())),
        false => out.write_all(text),
    };
    emit(&format.header()?)?;
    let mut unseen: Vec<_> = chosen.iter().filter(|column| *column != "details").collect();
    let mut emit_line = |line: Line| {
        count += 1;
        if !unseen.is_empty() {
            let record: Value = serde_json::from_str(&line.text)?;
            unseen.retain(|column| column.split('.').try_fold(&record, |value, key| value.get(key)).is_none());
        }
        anyhow::Ok(emit(&format.row(line)?)?)
    };
    match last {
        Some(last) => search.latest(last)?.into_iter().try_for_each(emit_line)?,
        None => search.try_for_each(|line| emit_line(line?))?,
    }
    out.flush()?;
    progress.finish_and_clear();
    if count == 0 {
        ensure!(!source.streams()?.is_empty(), "there is no audit log at {source}");
        say!("no record matches");
    } else {
        unseen.iter().for_each(|column| say!("none of these records has a field `{}`", printable(column)));
    }
    if search.damaged() > 0 {
        say!("lines passed over because they are not records: {}; `log verify` names them", search.damaged());
    }
    Ok(Exit::FINE)
}

impl Format {
    fn header(&self) -> anyhow::Result<Vec<u8>> {
        Ok(match self {
            Self::Json => Vec::new(),
            Self::Table => table_row(["TIME (UTC)", "ID", "CLIENT", "DECISION", "REASON", "STATUS", "METHOD", "URL"]),
            Self::Tabs(columns) => tab_row(columns.iter().map(|column| column.to_uppercase())),
            Self::Csv(columns) => csv_row(columns.iter().cloned())?,
        })
    }

    fn row(&self, line: Line) -> anyhow::Result<Vec<u8>> {
        Ok(match self {
            Self::Json => (line.text + "\n").into_bytes(),
            Self::Table => {
                let query = line.query()?;
                let time = format!("{:.3}", query.time);
                let status = query.status.map(|status| status.to_string());
                let own = (query.initiator == "proxy").then(|| "(proxy)".to_owned());
                let recorded = query.findings.first().map(|finding| format!("({})", finding.reason));
                let [client, reason, status] =
                    [query.client.or(own), query.reason.or(recorded), status].map(|text| text.unwrap_or("-".into()));
                table_row(
                    [&time, &query.id, &client, &query.decision, &reason, &status, &query.method, &query.url]
                        .map(String::as_str),
                )
            }
            Self::Tabs(columns) => tab_row(values(&line, columns)?),
            Self::Csv(columns) => csv_row(values(&line, columns)?)?,
        })
    }
}

fn table_row(cells: [&str; 8]) -> Vec<u8> {
    let [time, id, client, decision, reason, status, method, url] = cells.map(printable);
    format!("{time:<24}  {id:<36}  {client:<14}  {decision:<8}  {reason:<18}  {status:<6}  {method:<7} {url}\n").into()
}

fn tab_row(cells: impl IntoIterator<Item = String>) -> Vec<u8> {
    (cells.into_iter().map(|text| printable(&text).into_owned()).collect::<Vec<_>>().join("\t") + "\n").into()
}

fn csv_row(cells: impl IntoIterator<Item = String>) -> anyhow::Result<Vec<u8>> {
    let mut row = csv::WriterBuilder::new().buffer_capacity(1024).from_writer(Vec::new());
    row.write_record(cells.into_iter().map(|text| cell(&text).into_owned()))?;
    Ok(row.into_inner()?)
}

/// A dot leads into an object. `details` is all that the event says for itself.
fn values(line: &Line, columns: &[String]) -> serde_json::Result<Vec<String>> {
    let record: Value = serde_json::from_str(&line.text)?;
    let value = |column: &String| match column.split('.').fold(&record, |value, key| &value[key]) {
        Value::Null if column == "details" => {
            let fields = record.as_object().into_iter().flatten();
            let own = fields.filter(|(key, _)| !["v", "event", "time", "prev"].contains(&key.as_str()));
            Value::from(own.map(|(key, value)| (key.clone(), value.clone())).collect::<Map<_, _>>()).to_string()
        }
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Ok(columns.iter().map(value).collect())
}
