//! Gets a site file from the store or, when that is out of date, from the site: redirects, revalidation, retries.

use std::ops::ControlFlow;
use std::time::Duration;

use http::{StatusCode, header};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Services;
use super::fetch::{Answer, Ask, Bulk, LARGEST_FILE, Unanswered};
use super::file::SiteFile;
use crate::audit::events::{RobotsFetch, SiteFileFetch};
use crate::disk::unblock;
use crate::page::{field, looks_like_html};
use crate::policy::{Policy, Reason, Refusal, headers};
use crate::sitemap::Fault;
use crate::store::Copy;
use crate::target::Target;
use crate::upstream::NamedBy;

/// RFC 9309, section 2.3.1.2.
const MOST_REDIRECTS: usize = 5;
const BACK_OFF: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
/// For all the retries together, their waits for the pace included.
const RETRY_PATIENCE: Duration = Duration::from_secs(29);

/// A file to be had.
#[derive(Clone)]
pub struct Order {
    pub url: Target,
    pub role: Role,
    pub named_by: NamedBy,
    /// How long a copy is used before it is revalidated.
    pub ttl: Duration,
}

/// What it means when a file cannot be had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// RFC 9309: a failure is retried, and then the last good copy stands in.
    Robots,
    /// Few sites have it. A failure counts as no file, and is not held against the host.
    Optional,
    /// The site has named it, so a 404 is a failure too. The last good copy stands in.
    Named,
    /// It may be large, and no page waits for it. The last good copy stands in.
    Sitemap,
}

/// One try at a file, through its redirects.
enum Try {
    Answered {
        file: Box<SiteFile>,
        /// Of the last response, which may be a 304 or a redirect.
        status: u16,
        note: Option<String>,
        /// The same file at the other origins that the redirects led through.
        aliases: Vec<Target>,
    },
    Failed {
        status: Option<u16>,
        cause: String,
        worth_retrying: bool,
    },
}

impl Services {
    /// An error means that the site was not reached at all, which says nothing about the file.
    pub(super) async fn load(&self, policy: &Policy, order: &Order) -> Result<SiteFile, Refusal> {
        let (url, mut previous) = (&order.url, self.stored(&order.url).await?);
        if let Some(fresh) = previous.as_ref().filter(|file| file.is_fresh(order.ttl)) {
            return Ok(fresh.clone());
        }
        let _loader = match self.ask_fleet(order, &mut previous).await? {
            ControlFlow::Break(fresh) => return Ok(fresh),
            ControlFlow::Continue(loader) => loader,
        };
        let mut outcome = self.try_once(policy, order, previous.as_ref(), Duration::MAX).await?;
        let mut patience = if order.role == Role::Robots { RETRY_PATIENCE } else { Duration::ZERO };
        for pause in BACK_OFF {
            if !matches!(outcome, Try::Failed { worth_retrying: true, .. }) || patience <= pause {
                break;
            }
            self.stopping.run_until_cancelled(sleep(pause)).await.ok_or_else(Refusal::stopping)?;
            let started = Instant::now();
            match self.try_once(policy, order, previous.as_ref(), patience - pause).await {
                Err(refusal) if matches!(refusal.reason, Reason::Pace | Reason::DailyLimit | Reason::OutsideHours) => {
                    break;
                }
                retried => outcome = retried?,
            }
            patience = patience.saturating_sub(pause + started.elapsed());
        }
        let last_good = previous.as_ref().filter(|_| order.role != Role::Optional);
        let (file, mut urls) = match outcome {
            Try::Answered { file, aliases, .. } => (*file, aliases),
            Try::Failed { cause, .. } => (SiteFile::failed(last_good, cause, Timestamp::now()), Vec::new()),
        };
        urls.push(url.clone());
        self.share(&urls, &file).await;
        let record = file.record.clone();
        if let Err(failure) =
            self.store.call(move |db| urls.iter().try_for_each(|url| db.save_site_file(url, &record))).await
        {
            tracing::warn!("{} will be fetched again after a restart: {}", url.masked(), failure.evidence);
        }
        Ok(file)
    }

    /// A record whose text has gone missing is no use, and counts as none.
    async fn stored(&self, url: &Target) -> Result<Option<SiteFile>, Refusal> {
        let (url, audit) = (url.clone(), self.audit.clone());
        let read = self.store.call(move |db| {
            Ok(db.site_file(&url)?.and_then(|record| {
                let hash = record.copy.as_ref().and_then(|copy| copy.hash.as_deref());
                Some(SiteFile { body: hash.map_or(Some(Vec::new()), |hash| audit.text(hash))?.into(), record })
            }))
        });
        read.await
    }

    async fn try_once(
        &self,
        policy: &Policy,
        order: &Order,
        previous: Option<&SiteFile>,
        patience: Duration,
    ) -> Result<Try, Refusal> {
        let (url, outcome) = (&order.url, self.follow(policy, order, previous, patience).await);
        let (status, copy, note) = match &outcome {
            Ok(Try::Answered { file, status, note, .. }) => (Some(*status), file.record.copy.as_ref(), note.as_deref()),
            Ok(Try::Failed { status, cause, .. }) => (*status, None, Some(cause.as_str())),
            Err(refusal) if refusal.reason.is_failure() => (None, None, Some(refusal.evidence.as_str())),
            Err(_) => return outcome,
        };
        let before = previous.and_then(|previous| previous.record.copy.as_ref());
        let fetch = RobotsFetch {
            domain: url.host().as_str(),
            url: &url.masked(),
            status,
            rules_hash: copy.and_then(|copy| copy.hash.as_deref()),
            etag: copy.and_then(|copy| copy.etag.as_deref()),
            changed: before.zip(copy).is_some_and(|(before, now)| before.hash != now.hash),
            note,
        };
        match order.role {
            Role::Robots => self.audit.note(&fetch),
            Role::Optional | Role::Named | Role::Sitemap => self.audit.note(&SiteFileFetch(fetch)),
        }
        outcome
    }

    async fn follow(
        &self,
        policy: &Policy,
        order: &Order,
        previous: Option<&SiteFile>,
        patience: Duration,
    ) -> Result<Try, Refusal> {
        let Order { url, role, mut named_by, ttl } = order.clone();
        let (mut at, mut aliases) = (url.clone(), Vec::new());
        let mut redirects = 0;
        loop {
            let known =
                previous.filter(|file| file.record.copy.as_ref().is_some_and(|copy| copy.url == at.to_string()));
            let copy = known.and_then(|file| file.record.copy.as_ref());
            let bulk = if role == Role::Sitemap { Bulk::Sitemap } else { Bulk::Rules };
            let ask = Ask { url: &at, named_by, known: copy, patience, heed: role != Role::Optional, bulk, post: None };
            let answer = match self.get(policy, ask).await {
                Ok(answer) => answer,
                Err(Unanswered { refusal, reached }) => return unanswered(refusal, role, reached, redirects > 0),
            };
            let location = headers::text(&answer.headers, header::LOCATION).filter(|_| is_redirect(answer.status));
            let next = location.and_then(|to| at.join(&to).ok()).filter(|_| redirects < MOST_REDIRECTS);
            // Many sites send whoever asks for an unknown file to their front page, or to a log-in.
            let Some(next) = next.filter(|next| role != Role::Optional || next.extension() == url.extension()) else {
                return self.accept(&at, role, answer, known, aliases).await;
            };
            if !at.host().is_loopback() {
                named_by = NamedBy::Site;
            }
            if next.path() == url.path() && next.origin() != url.origin() {
                let serves = |file: &SiteFile| file.record.failure.is_none() && file.is_fresh(ttl);
                let stored = match self.stored(&next).await?.filter(serves) {
                    None => self.shared(&next).await?.filter(serves),
                    own => own,
                };
                if let Some(file) = stored {
                    let note = Some(format!("redirects to {}, whose stored copy serves", next.masked()));
                    return Ok(Try::Answered { file: file.into(), status: answer.status.as_u16(), note, aliases });
                }
                aliases.push(next.clone());
            }
            (at, redirects) = (next, redirects + 1);
        }
    }

    /// Makes of a final answer what RFC 9309, section 2.3.1 does, except that a 429 is not "no rules".
    async fn accept(
        &self,
        url: &Target,
        role: Role,
        answer: Answer,
        known: Option<&SiteFile>,
        mut aliases: Vec<Target>,
    ) -> Result<Try, Refusal> {
        let (fetched, status) = (Timestamp::now(), answer.status.as_u16());
        let text = |name| headers::text(&answer.headers, name);
        let mut copy = Copy {
            fetched,
            url: url.to_string(),
            status,
            hash: None,
            etag: text(header::ETAG),
            last_modified: text(header::LAST_MODIFIED),
            content_type: field::content_type(&answer.headers).map(|value| field::lossy(value).into()),
        };
        let (file, note) = match (status, known.and_then(|file| Some((file.record.copy.clone()?, file.body.clone())))) {
            (200..300, _) => {
                let note = remark(&answer, role);
                let (audit, body) = (self.audit.clone(), bytes::Bytes::from(answer.body));
                let text = body.clone();
                copy.hash = Some(unblock(move || audit.keep_text(&text)).await?);
                (SiteFile::answered(copy, body), note)
            }
            (304, Some((known, body))) => (SiteFile::answered(Copy { fetched, ..known }, body), None),
            _ if role == Role::Named || matches!(status, 304 | 429 | 500..) => {
                return Ok(Try::Failed {
                    status: Some(status),
                    cause: format!("status {status}"),
                    worth_retrying: true,
                });
            }
            (..400, _) => {
                // From further along, the end of these redirects might have been within reach.
                aliases.clear();
                (SiteFile::answered(copy, Default::default()), Some("the redirects lead nowhere".to_owned()))
            }
            _ => (SiteFile::answered(copy, Default::default()), None),
        };
        Ok(Try::Answered { file: file.into(), status, note, aliases })
    }
}

/// Whether the lack of an answer is the file's failure, or a cause for the scraper to be given.
fn unanswered(refusal: Refusal, role: Role, reached: bool, redirected: bool) -> Result<Try, Refusal> {
    let failed = |worth_retrying| Ok(Try::Failed { status: None, cause: refusal.evidence.clone(), worth_retrying });
    match refusal.reason {
        Reason::Timeout | Reason::BadResponse if reached => failed(true),
        Reason::Blocklist => failed(false),
        Reason::Challenge if reached && role == Role::Optional => failed(false),
        _ if (redirected || role == Role::Named) && refusal.retry_after.is_none() => failed(false),
        _ => Err(refusal),
    }
}

fn is_redirect(status: StatusCode) -> bool {
    status.is_redirection() && status != StatusCode::NOT_MODIFIED
}

fn remark(answer: &Answer, role: Role) -> Option<String> {
    if answer.cut && role == Role::Sitemap {
        return Some(Fault::TooLarge.to_string());
    }
    if answer.cut {
        return Some(format!("only the lines within the first {LARGEST_FILE} bytes were used"));
    }
    let note = match role {
        Role::Robots => "the file is HTML; only the lines that parse as rules were used",
        Role::Optional | Role::Named | Role::Sitemap => "the answer is an HTML page, so there is no such file",
    };
    looks_like_html(&answer.body).then(|| note.to_owned())
}
