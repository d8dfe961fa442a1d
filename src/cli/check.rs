//! `politegate check`

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};

use super::console::{self, DIM};
use super::judge::Judge;
use super::state::StateFlags;
use super::{Exit, Session};
use crate::audit::events::Decision;
use crate::config::Flags;
use crate::policy::inspect::Inspected;
use crate::proxy::Checked;
use crate::text::{printable, span};
use crate::{hosting, target};

/// URLs under way at once. Each host is paced as ever.
const AT_ONCE: usize = 64;

#[derive(clap::Args)]
pub struct Check {
    /// The URLs; `-` reads them from standard input, one a line
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,
    /// Also fetch each URL that the site's files allow, and judge the response. Nothing is paid
    #[arg(long)]
    fetch: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: Flags,
    #[command(flatten)]
    state: StateFlags,
}

impl Check {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let urls = self.urls()?;
        let judge = Judge::find(session, &self.state, self.policy).await?;
        let mut verdicts = stream::iter(urls).map(|url| judge.check(url, self.fetch)).buffered(AT_ONCE);
        let mut exit = Exit::FINE;
        while let Some(checked) = verdicts.next().await.transpose()? {
            if checked.decision != Decision::Allow {
                exit = Exit::FINDING;
            }
            show!("{}", if self.json { serde_json::to_string(&checked)? } else { describe(&checked) })?;
        }
        Ok(exit)
    }

    fn urls(&self) -> anyhow::Result<Vec<String>> {
        let mut urls = Vec::new();
        for url in &self.urls {
            if url != "-" {
                urls.push(url.clone());
                continue;
            }
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            urls.extend(target::listed(&bytes));
        }
        ensure!(!urls.is_empty(), "standard input holds no URL");
        Ok(urls)
    }
}

fn describe(checked: &Checked) -> String {
    let seconds = |seconds| span(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let pace = checked.pace.as_ref().map(|pace| {
        let asked = pace.crawl_delay.map(|delay| format!(" (Crawl-delay {})", seconds(delay))).unwrap_or_default();
        let limits: String = pace.limits.iter().map(|limit| format!("; {limit}")).collect();
        format!("one page in {}{asked}, {} at once{limits}", seconds(pace.gap), pace.concurrency)
    });
    let response = checked.response.as_ref().map(|response| {
        let read = match response.inspected {
            Inspected::Full => "inspected in full",
            Inspected::Partial => "inspected in part",
            Inspected::None => "judged by its headers",
        };
        format!("{} {}, {read}", response.status, response.content_type.as_deref().unwrap_or("of no type"))
    });
    let guide = checked.llms_txt.as_ref().map(|guide| match &guide.summary {
        Some(summary) => format!("{}: {summary}", guide.title),
        None => guide.title.clone(),
    });
    let details = [
        ("reason", checked.reason.map(|reason| reason.to_string())),
        ("signal", checked.signal.map(|signal| signal.to_string())),
        ("rule", checked.evidence.clone()),
        ("setting", checked.setting.clone()),
        ("because", checked.because.as_deref().map(str::to_owned)),
        ("pace", pace),
        ("hosting", checked.hosting.as_deref().map(hosting::describe)),
        ("price", checked.quote.as_ref().map(ToString::to_string)),
        ("response", response),
        ("llms.txt", guide),
        ("warning", checked.warning.clone()),
    ];
    let recorded =
        checked.findings.recorded().map(|found| ("recorded", Some(format!("{}: {}", found.reason, found.evidence))));
    let details = details.into_iter().chain(recorded).filter_map(|(label, text)| Some((label, text?)));
    let details: String =
        details.map(|(label, text)| format!("\n  {DIM}{label:<9}{DIM:#}{}", printable(&text))).collect();
    format!("{} {}{details}", console::decision(checked.decision), printable(&checked.url))
}
