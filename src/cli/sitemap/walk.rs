//! From a site to its sitemaps and through them. The proxy fetches and judges; the files are read here, from
//! its store, so that neither side ever holds a whole list.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::BufReader;

use regex::regex;
use tokio::sync::mpsc;

use super::report::Report;
use crate::cli::judge::Judge;
use crate::policy::scope::Key;
use crate::proxy::sitemap::{Announced, Step, Stored, Verdict};
use crate::sitemap::{self, Entry, Hints};
use crate::target::Target;

/// The protocol has one level of indexes, with this many sitemaps in each. Sites do nest them.
const MOST_FILES: usize = 50_000;
const DEEPEST: usize = 5;

/// Of URLs, in one question to the proxy.
const BATCH_BYTES: usize = 64 << 10;

pub struct Walk<'a> {
    judge: &'a Judge,
    report: &'a mut Report,
    start: Target,
    /// The registrable domain that was asked for, and where its own redirects lead.
    domains: HashSet<String>,
    queue: VecDeque<Queued>,
    files: HashSet<Key>,
    pages: HashSet<Key>,
}

struct Queued {
    url: Target,
    /// The robots.txt or index that names it.
    named_in: Option<Target>,
    depth: usize,
}

impl<'a> Walk<'a> {
    pub fn new(judge: &'a Judge, report: &'a mut Report, start: Target) -> Self {
        let domains = HashSet::from([start.host().domain().to_owned()]);
        Self { judge, report, start, domains, queue: VecDeque::new(), files: HashSet::new(), pages: HashSet::new() }
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        let robots_txt = self.start.origin().file("/robots.txt");
        self.report.reading(&robots_txt);
        let announced: Result<Announced, String> = self.judge.ask(Step::Announced { site: self.start.clone() }).await?;
        match announced {
            Err(problem) => self.report.broken(&self.start, &problem),
            Ok(Announced { from, sitemaps }) if sitemaps.contains(&self.start) => {
                self.enqueue(self.start.clone(), Some(&from), 0);
            }
            Ok(_) if names_a_sitemap(&self.start) => self.enqueue(self.start.clone(), None, 0),
            Ok(Announced { sitemaps, .. }) if sitemaps.is_empty() => {
                self.enqueue(self.start.origin().file(sitemap::PATH), None, 0);
            }
            Ok(Announced { from, sitemaps }) => {
                self.domains.insert(from.host().domain().to_owned());
                sitemaps.into_iter().for_each(|url| self.enqueue(url, Some(&from), 0));
            }
        }
        while let Some(file) = self.queue.pop_front() {
            self.report.reading(&file.url);
            if let Err(problem) = self.read(&file).await? {
                self.report.broken(&file.url, &problem);
            }
            self.report.file_done();
        }
        Ok(())
    }

    fn enqueue(&mut self, url: Target, named_in: Option<&Target>, depth: usize) {
        if self.files.contains(&Key::of(&url)) {
            return;
        }
        if depth > DEEPEST || self.files.len() >= MOST_FILES {
            return self.report.broken(&url, &format!("only {MOST_FILES} sitemaps are read, under {DEEPEST} indexes"));
        }
        self.files.insert(Key::of(&url));
        self.queue.push_back(Queued { url, named_in: named_in.cloned(), depth });
        self.report.file_found();
    }

    /// The inner error is the file's, and the walk goes on.
    async fn read(&mut self, file: &Queued) -> anyhow::Result<Result<(), String>> {
        let fetch = Step::Fetch { url: file.url.clone(), named_in: file.named_in.clone() };
        let Stored { from, path, failure } = match self.judge.ask(fetch).await? {
            Ok(stored) => stored,
            Err(problem) => return Ok(Err(problem)),
        };
        if let Some(failure) = failure {
            self.report.broken(&file.url, &format!("{failure}, so its last good copy is used"));
        }
        if file.named_in.is_none() {
            self.domains.insert(from.host().domain().to_owned());
        }
        let ((sender, mut entries), url) = (mpsc::channel(1024), from.clone());
        let reader = tokio::task::spawn_blocking(move || {
            sitemap::read(&url, BufReader::new(File::open(path)?), |entry| drop(sender.blocking_send(entry)))
        });

        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = entries.recv().await {
            match entry {
                Entry::Sitemap(url) => self.enqueue(url, Some(&from), file.depth + 1),
                Entry::Unusable(written) => self.report.unusable(&file.url, &written),
                Entry::Page(url, _) if !self.domains.contains(url.host().domain()) => self.report.foreign(),
                Entry::Page(url, _) if !self.pages.insert(Key::of(&url)) => {}
                Entry::Page(url, hints) => {
                    bytes += url.to_string().len();
                    batch.push((url, hints));
                }
            }
            if bytes >= BATCH_BYTES {
                self.filter(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        self.filter(batch).await?;
        Ok(reader.await?.map_err(|fault| fault.to_string()))
    }

    async fn filter(&mut self, pages: Vec<(Target, Hints)>) -> anyhow::Result<()> {
        let urls = pages.iter().map(|(url, _)| url.clone()).collect();
        let verdicts: Vec<Verdict> = self.judge.ask(Step::Listed { urls }).await?;
        let start = Key::of(&self.start);
        let judged = pages.into_iter().zip(verdicts).map(|((url, hints), verdict)| match verdict {
            Verdict::Allowed if Key::of(&url) == start => (url, hints, Verdict::Seed),
            verdict => (url, hints, verdict),
        });
        self.report.pages(judged)
    }
}

/// Any other URL stands for its site.
fn names_a_sitemap(url: &Target) -> bool {
    let name = regex!(r"(?i-u)sitemap|\b(feeds?|rss2?|atom)\b|\.(xml|gz|txt|rdf)(\?|$)");
    url.path() != "/robots.txt" && name.is_match(url.path())
}
