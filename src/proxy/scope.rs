//! The memory that `scope` needs: what a response names is stored before the scraper sees it, and its delivery
//! before the scraper has all of it.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{Method, Response, StatusCode};
use http_body::Body;
use jiff::Timestamp;

use super::Proxy;
use super::admit::Case;
use super::exchange::Answer;
use super::held::{Held, Holding};
use super::relay::Relay;
use crate::page::links::Links;
use crate::policy::Refusal;
use crate::policy::naming::Naming;
use crate::policy::scope::{Delivery, Key, Scope};
use crate::sitemap;
use crate::target::Target;

/// Reading this much of a robots.txt takes less time than handing it to another thread.
const LIGHT: usize = 4 << 10;

impl Case<'_> {
    /// Absent for the scraper's own services, which are no part of the crawl.
    pub fn scope(&self) -> Option<&Scope> {
        self.rules.intercept.then_some(&*self.judge.scope)
    }
}

impl Proxy {
    /// Refuses a URL that nothing has named, or that was delivered too recently.
    pub(super) async fn consult_past(&self, case: Case<'_>) -> Result<(), Refusal> {
        match case.scope().filter(|scope| scope.remembers(case.target)) {
            Some(scope) => scope.check_past(case.target, &self.store.past(scope, case.target).await?, Timestamp::now()),
            None => Ok(()),
        }
    }

    /// Stores the URLs that `answer` names, holding its body if need be.
    pub(super) async fn note_named(&self, case: Case<'_>, mut answer: Answer) -> Result<Answer, Refusal> {
        let Some(scope) = case.scope().filter(|scope| scope.linked_only) else { return Ok(answer) };
        let in_head = |status: StatusCode, headers| {
            let links =
                (status.is_success() || status.is_redirection()).then(|| Links::of_head(case.target, status, headers));
            links.unwrap_or_default().into_links().map(|link| link.target).collect()
        };
        let named: Vec<Target> = match &answer {
            Answer::Origin(response) => in_head(response.status(), response.headers()),
            Answer::Emptied(emptied) => in_head(emptied.0.status, &emptied.0.headers),
            Answer::StoredRobots(robots) => {
                let (url, text) = (case.target.clone(), robots.file().body.clone());
                self.work(text.len() > LIGHT, move || sitemap::announced(&url, &text)).await
            }
        };
        let mut keys: Vec<_> = named.iter().filter_map(|url| scope.key_of_link(url)).collect();
        if let Answer::Origin(response) = &mut answer
            && response.status().is_success()
            && !response.body().is_end_stream()
            && let Some(naming) = Naming::of(case.target, response.headers())
        {
            keys.append(&mut self.named_in_body(case, naming.into(), response.body_mut()).await?);
        }
        self.store.add_links(keys).await.map(|()| answer)
    }

    async fn named_in_body(&self, case: Case<'_>, naming: Arc<Naming>, body: &mut Held) -> Result<Vec<Key>, Refusal> {
        let limits = &case.policy.limits;
        let begin = || Holding::new(self.rooms.read().room(case.target.host().domain()), limits.hold);
        let source = match naming.source {
            None => {
                let (front, sniffer) = (body.hold_more(begin(), naming.sniffed()).await?, naming.clone());
                self.work(true, move || sniffer.sniff(&front)).await
            }
            declared => declared,
        };
        let Some(source) = source else { return Ok(Vec::new()) };
        let (most, judge) = (source.most_read(limits), case.judge.clone());
        let held = body.hold_more(begin(), most).await?;
        let named = self.work(true, move || naming.read(source, &held, most, &judge.scope)).await;
        if named.cut || !body.download.is_end_stream() {
            tracing::warn!("{} was not read to its end, so its last links do not count", case.target.masked());
        }
        Ok(named.keys)
    }

    /// Has the delivery of `response` stored, if it is one. A 304 is, since the scraper then has the current copy.
    pub(super) async fn receipted(
        &self,
        case: Case<'_>,
        method: &Method,
        response: Response<Relay>,
    ) -> Response<Relay> {
        let status = response.status();
        // A receipt holds back the last byte, which an observed response must not feel.
        let delivers =
            method == Method::GET && matches!(status.as_u16(), 200 | 203 | 204 | 304) && !case.policy.mode.observes();
        let Some(scope) = case.scope().filter(|it| delivers && it.revisit.is_some() && it.remembers(case.target))
        else {
            return response;
        };
        let (store, url, harvest) = (self.store.clone(), case.target.clone(), scope.harvest.clone());
        let key = scope.stored(Key::of(&url));
        let receipt = async move {
            if let Err(failure) = store.add_delivery(key, Delivery { time: Timestamp::now(), harvest }).await {
                tracing::warn!("{} may be fetched again before it is due: {}", url.masked(), failure.evidence);
            }
        };
        if response.body().is_end_stream() {
            receipt.await;
            return response;
        }
        response.map(|body| body.receipted(receipt.boxed()))
    }
}
