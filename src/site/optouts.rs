//! The site files that hold opt-outs, and llms.txt. Each is fetched only for a crawl that it could matter to.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Sites;
use super::file::SiteFile;
use super::load::{Order, Role};
use super::shelf::{Reading, Shelf};
use crate::policy::{Policy, Refusal, optout};
use crate::signal::llms_txt::{self, Guide};
use crate::signal::rsl::{self, Document, Invalid};
use crate::signal::{Reservation, Signal, ai_txt, tdmrep};
use crate::target::{Origin, Target};
use crate::upstream::NamedBy;

/// However soon a licence expires, it is not asked for with every page.
const SHORTEST_LICENCE: Duration = Duration::from_secs(5 * 60);

/// A URL whose site files are wanted.
#[derive(Clone, Copy)]
pub struct Enquiry<'a> {
    /// What the files are fetched under.
    pub policy: &'a Arc<Policy>,
    /// The crawler that they are read for.
    pub token: &'a Arc<str>,
    pub target: &'a Target,
    /// Where the target's robots.txt lies, if that is known.
    pub home: Option<&'a Origin>,
    /// How long the policy lets them stand.
    pub ttl: Duration,
}

/// Absent when the file could not be had.
pub(super) struct Licence(Option<Result<Document, Invalid>>);

impl Sites {
    pub async fn tdmrep(&self, enquiry: Enquiry<'_>) -> Result<Option<Reservation>, Refusal> {
        Ok(self.optional(&self.tdmrep, tdmrep::PATH, enquiry).await?.reservation(enquiry.target))
    }

    pub async fn ai_txt(&self, enquiry: Enquiry<'_>) -> Result<Option<Reservation>, Refusal> {
        Ok(self.optional(&self.ai_txt, ai_txt::PATH, enquiry).await?.reservation(enquiry.target))
    }

    pub async fn llms_txt(&self, enquiry: Enquiry<'_>) -> Option<Guide> {
        Option::clone(&*self.optional(&self.llms_txt, llms_txt::PATH, enquiry).await.ok()?)
    }

    /// What the RSL licence at `url` reserves.
    pub async fn licence(
        &self,
        url: &Target,
        named_by: rsl::NamedBy,
        enquiry: Enquiry<'_>,
    ) -> Result<Vec<Reservation>, Refusal> {
        let mut order = enquiry.order(url.clone(), Role::Named);
        let mut shelved = self.licences.get(&self.services, enquiry.policy, order.clone()).await?;
        let mut licence = shelved.reading(enquiry.token).await;
        if let Some(Ok(document)) = &licence.0 {
            order.ttl = order.ttl.min(document.max_age.max(SHORTEST_LICENCE));
        }
        if !shelved.file.is_fresh(order.ttl) {
            shelved = self.licences.get(&self.services, enquiry.policy, order.clone()).await?;
            licence = shelved.reading(enquiry.token).await;
        }
        let cause = match &licence.0 {
            Some(Ok(document)) => return Ok(document.reservations(enquiry.target, named_by)),
            // A `License:` line has no media type, and may well lead to terms that are meant for people.
            Some(Err(Invalid::NotRsl)) if named_by == rsl::NamedBy::Site => return Ok(Vec::new()),
            Some(Err(invalid)) => invalid.to_string(),
            None => shelved.file.record.failure.clone().unwrap_or_default(),
        };
        let cause = format!("the site names the RSL licence {}, which cannot be read: {cause}", url.masked());
        Err(optout::unavailable(Signal::Rsl, cause, shelved.file.fresh_for(order.ttl, Timestamp::now())))
    }

    async fn optional<T: Reading>(
        &self,
        shelf: &Shelf<T>,
        path: &'static str,
        enquiry: Enquiry<'_>,
    ) -> Result<Arc<T>, Refusal> {
        let order = enquiry.order(enquiry.home.unwrap_or(enquiry.target.origin()).file(path), Role::Optional);
        Ok(shelf.get(&self.services, enquiry.policy, order).await?.reading(enquiry.token).await)
    }
}

impl Enquiry<'_> {
    fn order(&self, url: Target, role: Role) -> Order {
        let named_by = if self.target.host().is_loopback() { NamedBy::Scraper } else { NamedBy::Site };
        Order { url, role, named_by, ttl: self.ttl }
    }
}

impl Reading for tdmrep::File {
    fn read(file: &SiteFile, _: &str) -> Self {
        Self::read(&file.body)
    }
}

impl Reading for ai_txt::File {
    fn read(file: &SiteFile, token: &str) -> Self {
        Self::read(&file.body, token)
    }
}

impl Reading for Option<Guide> {
    fn read(file: &SiteFile, _: &str) -> Self {
        Guide::read(&file.body)
    }
}

impl Reading for Licence {
    fn read(file: &SiteFile, _: &str) -> Self {
        Self(file.source().map(|source| Document::read(&file.body, &source)))
    }
}
