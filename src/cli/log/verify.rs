//! `politegate log verify`

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;

use super::flags::{self, SourceFlags};
use crate::audit::read::Walked;
use crate::audit::{PUBLIC_KEY_FILE, PublicKey};
use crate::cli::Exit;
use crate::cli::console::{ALARM, counted};
use crate::disk::unblock;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Verify {
    /// A public key to trust, in PEM; repeat it for several [default: STATE/audit.pub]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Check only what this instance wrote
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: SourceFlags,
}

impl Verify {
    pub async fn run(mut self) -> anyhow::Result<Exit> {
        let source = self.source.source()?;
        if self.key.is_empty() {
            let own = self.source.state()?.join(PUBLIC_KEY_FILE);
            ensure!(own.exists(), "there is no {}; give the proxy's public key with --key FILE", own.display());
            self.key.push(own);
        }
        let keys = self.key.iter().map(|path| PublicKey::read(path)).collect::<Result<Vec<_>, _>>()?.concat();
        let (place, whose) = (source.to_string(), self.instance.as_ref().map(|only| format!(" of {only}")));
        let chains = unblock(move || source.verify(&keys, self.instance.as_deref(), &flags::progress())).await?;
        ensure!(!chains.is_empty(), "there is no audit log{} at {place}", whose.unwrap_or_default());

        let faults: Vec<_> = chains.iter().flat_map(|chain| &chain.faults).collect();
        if self.json {
            show!("{}", json!({"intact": faults.is_empty(), "chains": chains}))?;
        } else {
            chains.iter().flat_map(describe).try_for_each(|line| show!("{}", printable(&line)))?;
            faults.iter().try_for_each(|fault| show!("{ALARM}FAULT{ALARM:#} {}", printable(&fault.to_string())))?;
            let [lines, unsigned] = [|chain: &Walked| chain.lines, |chain: &Walked| chain.unsigned]
                .map(|count| chains.iter().map(count).sum::<u64>());
            let late: u64 = chains.iter().flat_map(|chain| &chain.late).map(|late| late.lines).sum();
            if late > 0 {
                show!(
                    "{ALARM}NOTE{ALARM:#} {} signed late, and proven unchanged only since then",
                    counted(late, "line")
                )?;
            }
            match (faults.is_empty(), unsigned) {
                (false, _) => show!("the log at {place} is NOT intact")?,
                (true, 0) => show!("the log at {place} is intact: {lines} lines, all signed")?,
                (true, _) => {
                    show!("the log at {place} is intact: {lines} lines, of which {unsigned} are not signed yet")?
                }
            }
        }
        Ok(if faults.is_empty() { Exit::FINE } else { Exit::FINDING })
    }
}

fn describe(chain: &Walked) -> Vec<String> {
    let Walked { instance, stream, files, lines, .. } = chain;
    let facts = [
        Some(format!("{instance} {stream}: {} in {}", counted(*lines, "line"), counted(*files, "file"))),
        chain.since.as_ref().map(|since| format!("from {since:.19}Z")),
        chain.signed.map(|signed| format!("signed at {signed:.0}")),
        (chain.unsigned > 0).then(|| format!("the last {} not signed", chain.unsigned)),
        (chain.pruned > 0).then(|| format!("after {} removed by retention", counted(chain.pruned, "file"))),
    ];
    let torn =
        chain.torn.iter().map(|file| format!("  {file} ends in a torn line, as a crash leaves one; it is no record"));
    let late = chain.late.iter().map(|late| {
        format!("  {} from {:.0} on, signed only at {:.0}", counted(late.lines, "line"), late.oldest, late.signed)
    });
    std::iter::once(facts.into_iter().flatten().collect::<Vec<_>>().join(", ")).chain(torn).chain(late).collect()
}
