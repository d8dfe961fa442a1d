//! Grants and spends the allowance by which a browser loads what a page embeds.

use std::hash::{BuildHasher, RandomState};

use http::Method;
use http::response::Parts;
use parking_lot::Mutex;

use super::Proxy;
use super::admit::Case;
use super::held::{Held, Holding};
use crate::audit::events::Record;
use crate::page::decode::Codings;
use crate::page::links::Links;
use crate::page::{Kind, field};
use crate::policy::Refusal;
use crate::policy::pace::{Allowance, Allowances};
use crate::target::Target;

/// A client and a URL are kept as a hash with a secret key, which is small and which no site can forge.
#[derive(Default)]
pub struct Subresources {
    hasher: RandomState,
    allowances: Mutex<Allowances<u64>>,
}

impl Subresources {
    fn key(&self, asker: &Record, url: &Target) -> u64 {
        self.hasher.hash_one((asker.client_ip, &asker.client, url.origin(), url.path()))
    }
}

impl Proxy {
    /// The allowance that covers this request, if one does.
    pub(super) fn spend_allowance(&self, case: Case<'_>, method: &Method, record: &Record) -> Option<Allowance> {
        let most = case.own_rules().pace.subresources;
        if most == 0 || !matches!(*method, Method::GET | Method::HEAD) {
            return None;
        }
        let key = self.subresources.key(record, case.target);
        self.subresources.allowances.lock().spend(&key, most, self.clock.now())
    }

    /// Covers what a response that is about to be delivered embeds: with the allowance that it `came_under`
    /// or else, for a page, with a new one.
    pub(super) async fn grant_allowance(
        &self,
        case: Case<'_>,
        came_under: Option<Allowance>,
        head: &Parts,
        body: &mut Held,
        record: &Record,
    ) -> Result<(), Refusal> {
        let (most, limits) = (case.own_rules().pace.subresources, case.policy.limits);
        if most == 0 || !head.status.is_success() {
            return Ok(());
        }
        let Ok(codings) = Codings::of(&head.headers) else { return Ok(()) };
        let content_type = field::content_type(&head.headers).cloned();
        let is_stylesheet = came_under.is_some() && field::media_type(content_type.as_ref()) == "text/css";
        let declared = Kind::declared(content_type.as_ref());
        if !is_stylesheet && declared.is_some_and(|kind| kind != Kind::Html) {
            return Ok(());
        }
        // A page has been held for its verdict, and a stylesheet seldom has.
        if is_stylesheet && body.held() == 0 {
            let mut holding = Holding::new(self.rooms.read().room(case.target.host().domain()), limits.hold);
            body.read_ahead(&mut holding, limits.page).await?;
            body.put_back(holding);
        }

        let (url, held) = (case.target.clone(), body.front());
        let reading = self.work(true, move || {
            let is_page =
                declared.unwrap_or_else(|| Kind::sniff(&codings.decode(&held, Kind::SNIFFED).bytes)) == Kind::Html;
            let read = if is_stylesheet { Links::of_stylesheet } else { is_page.then_some(Links::of_page)? };
            Some(read(&url, &codings.decode(&held, limits.page).bytes, content_type.as_ref()))
        });
        let Some(in_body) = reading.await else { return Ok(()) };
        let links = Links::of_head(case.target, head.status, &head.headers).into_links().chain(in_body.into_links());
        let embedded =
            links.filter(|link| link.embedded && case.policy.rules_for(link.target.host()).pace.subresources > 0);
        let keys: Vec<_> =
            embedded.take(Allowance::MOST_URLS).map(|link| self.subresources.key(record, &link.target)).collect();
        let allowance = came_under.unwrap_or_else(|| Allowance::new(most, self.clock.now()));
        self.subresources.allowances.lock().cover(keys, &allowance);
        Ok(())
    }
}
