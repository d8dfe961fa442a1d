//! What `sitemap` prints: URLs to stdout; progress, problems and a summary to stderr.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::cli::Exit;
use crate::cli::console::{ALARM, counted};
use crate::proxy::sitemap::Verdict;
use crate::sitemap::Hints;
use crate::target::{Origin, Target};
use crate::text::printable;

/// Of each file's entries that have no URL, this many are quoted.
const MOST_QUOTED: usize = 3;

pub struct Report {
    json: bool,
    /// Counts sitemaps, and is drawn only on a terminal.
    bar: ProgressBar,
    printed: u64,
    left_out: BTreeMap<String, u64>,
    problems: u64,
    quoted: usize,
    unjudged: HashSet<Origin>,
}

/// A line of `sitemap --json`.
#[derive(Serialize)]
struct Line {
    url: Target,
    #[serde(flatten)]
    hints: Hints,
    frontier_level: u8,
}

impl Report {
    pub fn new(json: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} sitemaps{prefix}  {wide_msg:.dim}");
        let bar = ProgressBar::new(0).with_style(style.expect("a valid template"));
        let bar = bar.with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        Self { json, bar, printed: 0, left_out: BTreeMap::new(), problems: 0, quoted: 0, unjudged: HashSet::new() }
    }

    pub fn file_found(&self) {
        self.bar.inc_length(1);
    }

    pub fn reading(&mut self, file: &Target) {
        self.quoted = 0;
        self.bar.set_message(printable(&file.masked()).into_owned());
    }

    pub fn file_done(&self) {
        self.bar.inc(1);
    }

    pub fn broken(&mut self, file: &Target, problem: &str) {
        self.problems += 1;
        self.warn(&format!("{}: {problem}", file.masked()));
    }

    pub fn unusable(&mut self, file: &Target, written: &str) {
        self.leave_out("not a URL");
        if self.quoted < MOST_QUOTED {
            self.quoted += 1;
            self.warn(&format!("{}: `{written}` is not a URL", file.masked()));
        }
    }

    pub fn foreign(&mut self) {
        self.leave_out("on another site");
    }

    pub fn pages(&mut self, judged: impl Iterator<Item = (Target, Hints, Verdict)>) -> anyhow::Result<()> {
        let mut lines = Vec::new();
        for (url, hints, verdict) in judged {
            let frontier_level = match verdict {
                Verdict::Seed => 1,
                Verdict::Allowed => 2,
                Verdict::Refused(reason) => {
                    self.leave_out(&reason.to_string());
                    continue;
                }
                Verdict::Unknown(reason, evidence) => {
                    self.leave_out(&reason.to_string());
                    if self.unjudged.insert(url.origin().clone()) {
                        self.problems += 1;
                        self.warn(&format!("URLs of {} could not be judged: {evidence}", url.origin()));
                    }
                    continue;
                }
            };
            lines.push(if self.json {
                serde_json::to_string(&Line { url, hints, frontier_level })?
            } else {
                url.to_string()
            });
        }
        if !lines.is_empty() {
            self.bar.suspend(|| show!("{}", lines.join("\n")))?;
            self.printed += lines.len() as u64;
            self.bar.set_prefix(format!(", {}", counted(self.printed, "URL")));
        }
        Ok(())
    }

    pub fn finish(self) -> Exit {
        let mut summary = format!("{} from {}", counted(self.printed, "URL"), counted(self.bar.position(), "sitemap"));
        self.bar.finish_and_clear();
        if !self.left_out.is_empty() {
            let counts: Vec<_> = self.left_out.iter().map(|(why, count)| format!("{count} {why}")).collect();
            summary += &format!("; left out: {}", counts.join(", "));
        }
        if self.problems > 0 {
            summary += &format!("; {}", counted(self.problems, "problem"));
        }
        say!("politegate: {summary}");
        if self.problems > 0 { Exit::FINDING } else { Exit::FINE }
    }

    fn leave_out(&mut self, why: &str) {
        *self.left_out.entry(why.to_owned()).or_default() += 1;
    }

    fn warn(&self, text: &str) {
        self.bar.suspend(|| say!("{ALARM}warning:{ALARM:#} {}", printable(text)));
    }
}
