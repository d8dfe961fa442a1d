//! Asks a site for one of its files, as a request like any other: blocked, guarded, paced, identified, logged.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::BodyExt;

use super::Services;
use crate::access::challenge;
use crate::audit::Query;
use crate::disk::unblock_if_large;
use crate::hosting;
use crate::page::decode::{Codings, End};
use crate::page::{self, Page, field, looks_like_html};
use crate::policy::pace::{Asked, Claim, Kind, Settings};
use crate::policy::{Handling, Policy, Reason, Refusal, cool_down, headers};
use crate::sitemap;
use crate::store::Copy;
use crate::target::Target;
use crate::text::span;
use crate::upstream::{Download, Errand, NamedBy, Upload};

/// Decoded. RFC 9309 asks for at least 500 KiB.
pub const LARGEST_FILE: usize = 512 * 1024;

/// Pages are waiting, so a site file gets less patience than they do.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// And one that the site need not have, less again.
const LONGEST_UNHEEDED_WAIT: Duration = Duration::from_secs(5);

/// How much of a file is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bulk {
    Rules,
    Sitemap,
}

impl Bulk {
    /// One byte past a sitemap's limit tells its reader that there was more.
    fn largest(self) -> usize {
        if self == Self::Sitemap { sitemap::LARGEST + 1 } else { LARGEST_FILE }
    }
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Decoded. Rules that were too long are cut at a line's end.
    pub body: Vec<u8>,
    pub cut: bool,
}

pub struct Unanswered {
    pub refusal: Refusal,
    /// Whether the request was sent.
    pub reached: bool,
}

pub struct Ask<'a> {
    pub url: &'a Target,
    pub named_by: NamedBy,
    /// What we have of this URL, to be revalidated.
    pub known: Option<&'a Copy>,
    /// The most to wait for the host's pace, if less than the policy's.
    pub patience: Duration,
    /// As for an [`Errand`].
    pub heed: bool,
    pub bulk: Bulk,
    /// Makes it a POST, with these further headers.
    pub post: Option<(HeaderMap, Bytes)>,
}

impl Services {
    pub(super) async fn get(&self, policy: &Policy, ask: Ask<'_>) -> Result<Answer, Unanswered> {
        let method = if ask.post.is_some() { "POST" } else { "GET" };
        let mut query = Query::begin(&self.audit, policy, method, ask.url.masked());
        self.exchange(policy, ask, &mut query).await.map_err(|refusal| {
            query.refused(&refusal);
            Unanswered { refusal, reached: query.source_ip.is_some() }
        })
    }

    async fn exchange(&self, policy: &Policy, ask: Ask<'_>, query: &mut Query) -> Result<Answer, Refusal> {
        let Ask { url, named_by, known, patience, heed, bulk, post } = ask;
        let rules = policy.rules_for(url.host());
        query.because.clone_from(&rules.because);
        policy.blocks.check(url, policy.purposes)?;

        let (mut head, ()) = Request::new(()).into_parts();
        head.headers = request_headers(known);
        let mut upload = Upload::default();
        if let Some((headers, body)) = post {
            head.method = Method::POST;
            head.headers.extend(headers);
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
            upload = Upload::whole(body);
        }
        headers::forward_request(&mut head.headers, url.origin(), head.version);
        let settings = Settings { max_wait: rules.pace.max_wait.min(patience), ..Settings::clone(&rules.pace) }.into();
        let claim = Claim { ticket: self.upstream.pacer.ticket(Kind::SiteFile), settings, asked: Asked::default() };
        let longest = if heed { LONGEST_WAIT } else { LONGEST_UNHEEDED_WAIT };
        let head_within = policy.limits.response_head.min(longest);
        let errand =
            Errand { policy, target: url, named_by, claim: Some(claim), head_within, heed, tender: Default::default() };
        let (head, mut download) = self.upstream.fetch(&errand, &|| head.clone(), upload, query).await?.into_parts();
        if url.path() == super::ROBOTS_PATH {
            let (origin, providers) = (url.origin().clone(), hosting::providers(&head.headers));
            // Only `check` would miss it.
            if let Some(fleet) = self.store.fleet() {
                fleet.save_hosting(url, &providers).await.ok();
            }
            self.store.call(move |db| db.save_hosting(&origin, &providers)).await.ok();
        }

        let within = if bulk == Bulk::Sitemap { policy.limits.hold } else { longest };
        let too_slow =
            |_| Refusal::new(Reason::Timeout, format!("{} took over {} to arrive", url.masked(), span(within)));
        let read =
            tokio::time::timeout(within, read_front(&mut download, bulk, query)).await.map_err(too_slow).flatten();
        query.status = Some(head.status.as_u16());
        let content = match (read, Codings::of(&head.headers)) {
            (Ok(raw), Err(unknown)) if page::Kind::sniff(&raw) == page::Kind::Other => {
                Err(Refusal::new(Reason::BadResponse, unknown.to_string()))
            }
            (Ok(raw), codings) => {
                let codings = codings.unwrap_or_default();
                let size = if codings == Codings::default() { raw.len() } else { usize::MAX };
                unblock_if_large(size, move || decode(&codings, &raw, bulk)).await
            }
            (Err(refusal), _) => Err(refusal),
        };
        // Only a success has content. Of other answers the status says all, whatever became of the body.
        let (body, cut) = content.or_else(|refusal| {
            query.cut_short(&refusal);
            if head.status.is_success() { Err(refusal) } else { Ok(Default::default()) }
        })?;
        let answer = Answer { status: head.status, headers: head.headers, body, cut };
        let (challenge, answer) = unblock_if_large(answer.body.len(), move || (answer.challenge(), answer)).await;
        if let Some(evidence) = challenge.filter(|_| rules.access.challenges != Handling::Ignore) {
            let refusal = cool_down::challenged(format!("{} is behind a challenge: {evidence}", url.masked()));
            if heed && rules.access.challenges == Handling::Enforce {
                self.upstream.verdicts.cool_down(url.host(), evidence).await;
            }
            query.findings.weigh(rules.access.challenges, refusal)?;
        }
        Ok(answer)
    }
}

impl Answer {
    fn challenge(&self) -> Option<String> {
        challenge::in_head(self.status, &self.headers).or_else(|| {
            let is_page = !self.status.is_success() || looks_like_html(&self.body);
            challenge::in_page(
                self.status,
                &is_page.then(|| Page::read(&self.body, field::content_type(&self.headers)))?,
            )
        })
    }
}

fn request_headers(known: Option<&Copy>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    if let Some(Copy { hash: Some(_), etag, last_modified, .. }) = known {
        for (name, value) in [(header::IF_NONE_MATCH, etag), (header::IF_MODIFIED_SINCE, last_modified)] {
            headers.extend(value.as_ref().and_then(|value| Some((name, value.parse().ok()?))));
        }
    }
    headers
}

/// Stops the download once it is past the limit.
async fn read_front(download: &mut Download, bulk: Bulk, query: &mut Query) -> Result<Vec<u8>, Refusal> {
    let mut raw = Vec::new();
    while let Some(frame) = download.frame().await {
        raw.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
        query.bytes = raw.len() as u64;
        if raw.len() > bulk.largest() {
            query.evidence = Some(format!("only the first {} bytes of such a file are read", bulk.largest()));
            return Ok(raw);
        }
    }
    query.complete = true;
    Ok(raw)
}

fn decode(codings: &Codings, raw: &[u8], bulk: Bulk) -> Result<(Vec<u8>, bool), Refusal> {
    let decoded = codings.decode(raw, bulk.largest());
    match decoded.end {
        End::Whole => Ok((decoded.bytes.into_owned(), false)),
        End::Damaged(cause) if raw.len() <= bulk.largest() => {
            Err(Refusal::new(Reason::BadResponse, format!("the compressed body is damaged: {cause}")))
        }
        _ if bulk == Bulk::Sitemap => Ok((decoded.bytes.into_owned(), true)),
        // Half a line is dropped, since half an `Allow` allows more than the whole.
        End::Limit | End::Damaged(_) => {
            let end = memchr::memrchr2(b'\n', b'\r', &decoded.bytes).map_or(0, |at| at + 1);
            Ok((decoded.bytes[..end].to_vec(), true))
        }
    }
}
