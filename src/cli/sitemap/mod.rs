//! `politegate sitemap`

mod report;
mod walk;

use anyhow::Context;

use self::report::Report;
use self::walk::Walk;
use super::judge::Judge;
use super::state::StateFlags;
use super::{Exit, Session};
use crate::config::Flags;
use crate::target::Target;

#[derive(clap::Args)]
pub struct Sitemap {
    /// The site, or one of its sitemaps or feeds
    url: String,
    /// Print one JSON object a line, with each URL's attributes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: Flags,
    #[command(flatten)]
    state: StateFlags,
}

impl Sitemap {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let start = Target::typed(&self.url).context("give a site such as https://example.org/")?;
        let judge = Judge::find(session, &self.state, self.policy).await?;
        let mut report = Report::new(self.json);
        Walk::new(&judge, &mut report, start).run().await?;
        Ok(report.finish())
    }
}
