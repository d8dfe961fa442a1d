//! The proxy's part in `politegate sitemap`: it fetches each file, and judges the URLs that were read from it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::Proxy;
use super::admit::Case;
use crate::audit::events::Record;
use crate::policy::robots::Standing;
use crate::policy::{Policy, Reason, Refusal};
use crate::site::ROBOTS_PATH;
use crate::sitemap;
use crate::target::{Origin, Target};
use crate::upstream::NamedBy;

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Answered with an [`Announced`], or with why the site cannot be asked.
    Announced { site: Target },
    /// Answered with a [`Stored`], or with why there is no such file.
    Fetch { url: Target, named_in: Option<Target> },
    /// Answered with a [`Verdict`] for each.
    Listed { urls: Vec<Target> },
}

#[derive(Serialize, Deserialize)]
pub struct Announced {
    /// The robots.txt, after redirects.
    pub from: Target,
    pub sitemaps: Vec<Target>,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    /// After redirects.
    pub from: Target,
    pub path: PathBuf,
    /// Why the site gave none, if this is its last good copy.
    pub failure: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Verdict {
    Seed,
    Allowed,
    Refused(Reason),
    /// The site's rules could not be read.
    Unknown(Reason, String),
}

impl Proxy {
    pub async fn sitemap_step(&self, guest: Option<&Arc<Policy>>, step: Step) -> anyhow::Result<Value> {
        let own = self.policy();
        let judge = guest.unwrap_or(&own);
        Ok(match step {
            Step::Announced { site } => to_value(self.announced(judge, &site).await),
            Step::Fetch { url, named_in } => to_value(self.fetch_sitemap(judge, &url, named_in.as_ref()).await),
            Step::Listed { urls } => to_value(self.judge_listed(judge, &urls).await?),
        }?)
    }

    async fn announced(&self, judge: &Arc<Policy>, site: &Target) -> Result<Announced, String> {
        let policy = &self.policy();
        let url = site.origin().file(ROBOTS_PATH);
        let robots = async {
            judge.blocks.check(&url, judge.purposes)?;
            judge.scope.check_host(site.host())?;
            self.sites.robots(policy, site.origin(), &judge.identity.name).await
        };
        let robots = robots.await.map_err(|refusal| refusal.to_string())?;
        if let Standing::Unreachable { cause, .. } = robots.standing() {
            return Err(format!("{}: {url} could not be read ({cause})", Reason::RobotsUnreachable));
        }
        let from = robots.file().source().unwrap_or(url);
        Ok(Announced { sitemaps: sitemap::announced(&from, &robots.file().body), from })
    }

    async fn fetch_sitemap(
        &self,
        judge: &Arc<Policy>,
        url: &Target,
        named_in: Option<&Target>,
    ) -> Result<Stored, String> {
        let policy = &self.policy();
        let named_by =
            if named_in.is_none_or(|file| file.host().is_loopback()) { NamedBy::Scraper } else { NamedBy::Site };
        // Its stored copy would take the place of one that was held to a smaller limit.
        if url.path() == ROBOTS_PATH {
            return Err("it is not a sitemap".to_owned());
        }
        let file = async {
            judge.blocks.check(url, judge.purposes)?;
            self.upstream.dialler.vet_unresolved(policy, url.origin(), named_by)?;
            // Only the site can make a URL one of its site files, which robots.txt does not govern.
            if named_in.is_none() && url.path() != sitemap::PATH {
                let case = Case { policy, ..Case::new(judge, url) };
                self.consult_robots(case, &mut self.scratch_record(judge)).await?;
            }
            self.sites.sitemap(policy, url, named_by).await
        };
        let file = file.await.map_err(|refusal| refusal.to_string())?;
        let copy = file.record.copy.as_ref().ok_or_else(|| file.record.failure.clone().unwrap_or_default())?;
        let hash = copy.hash.as_ref().ok_or_else(|| format!("the site answers {}", copy.status))?;
        let from = file.source().unwrap_or_else(|| url.clone());
        Ok(Stored { from, path: self.audit.text_path(hash), failure: file.record.failure })
    }

    async fn judge_listed(&self, judge: &Arc<Policy>, urls: &[Target]) -> Result<Vec<Verdict>, Refusal> {
        self.store.add_links(urls.iter().filter_map(|url| judge.scope.key_of_link(url)).collect()).await?;
        let policy = &self.policy();
        let mut verdicts = Vec::with_capacity(urls.len());
        // A failure to connect is not stored, and would be met again for each of the origin's URLs.
        let mut failed: HashMap<&Origin, Verdict> = HashMap::new();
        for url in urls {
            if let Some(verdict) = failed.get(url.origin()) {
                verdicts.push(verdict.clone());
                continue;
            }
            let mut record = self.scratch_record(judge);
            let admitted = async {
                let case = Case { policy, ..Case::new(judge, url) };
                self.screen(case, &mut record)?;
                self.admit(case, &Method::GET, &mut record).await
            };
            verdicts.push(match admitted.await {
                Ok(_) if judge.scope.seeds.contains(url) => Verdict::Seed,
                Ok(_) => Verdict::Allowed,
                Err(Refusal { reason, evidence, .. })
                    if reason.status().is_server_error() || reason == Reason::Pace =>
                {
                    let verdict = Verdict::Unknown(reason, evidence);
                    failed.extend(reason.is_failure().then(|| (url.origin(), verdict.clone())));
                    verdict
                }
                Err(refusal) => Verdict::Refused(refusal.reason),
            });
        }
        Ok(verdicts)
    }

    /// A verdict that sends nothing is not logged.
    fn scratch_record(&self, judge: &Policy) -> Record {
        Record::new(self.audit.instance.clone(), judge, "GET", String::new())
    }
}
