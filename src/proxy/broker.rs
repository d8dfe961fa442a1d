//! Buys a page from TollBit, once its site has asked for payment. Each call is a request of the proxy's own:
//! paced, identified and logged.

use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use serde_json::Value;

use super::purchase::{Purchase, read_whole, settle};
use crate::audit::Query;
use crate::ledger::Offer;
use crate::policy::pace::{Asked, Claim};
use crate::policy::payment::{Item, Outcome, Settlement, tollbit};
use crate::policy::{Policy, Reason, Refusal};
use crate::price::Quote;
use crate::target::Target;
use crate::text::causes;
use crate::upstream::{Download, Errand, Tender, Upload};

const HTML: &str = "text/html; charset=utf-8";
const LARGEST_ANSWER: usize = 8 << 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

/// One call to the gateway.
struct Call<'a> {
    /// Given the page's URL.
    path: fn(&str) -> String,
    json: Option<String>,
    credentials: &'a HeaderMap,
    offer: Option<&'a Offer>,
}

/// The header with TollBit's API key, if any site is bought from through TollBit.
pub fn credentials(policy: &Policy) -> anyhow::Result<HeaderMap> {
    let brokered = policy.sites.iter().any(|(_, rules)| rules.payment.broker.is_some());
    let Some(settings) = policy.payments.as_ref().filter(|_| brokered) else { return Ok(HeaderMap::new()) };
    let name = &settings.tollbit.key_env;
    let key = std::env::var(name).ok().and_then(|key| HeaderValue::from_str(key.trim()).ok());
    let mut key = key.filter(|key| !key.is_empty()).with_context(|| {
        format!("`broker: tollbit` needs the API key in the variable {name}, which payments.tollbit.key_env names")
    })?;
    key.set_sensitive(true);
    Ok(HeaderMap::from_iter([(HeaderName::from_static("tollbitkey"), key)]))
}

impl Purchase<'_> {
    /// `gate` is what the site itself answered.
    pub(super) async fn through_tollbit(
        &self,
        item: Item,
        gate: Quote,
        query: &mut Query,
    ) -> Result<Option<Response<Download>>, Refusal> {
        let rated = async {
            // The key goes where the proxy's own policy says, whichever judges.
            let account = &self.errand.policy.payments.as_ref().unwrap_or(self.settings.clone()?).tollbit;
            let credentials = &self.proxy.tollbit.read().clone();
            let call = Call { path: tollbit::rate_path, json: None, credentials, offer: None };
            let (status, body) = self.call(account, call, query).await?;
            Ok((account, account.licence.quote(&tollbit::answer("rate", status, &body)?)?))
        };
        let (account, quote) = rated.await.map_err(|refusal| self.pass_over(&item, &gate, refusal))?;
        query.quote = Some(quote.clone());
        let Some(offer) = self.consider(item, quote, query).await? else { return Ok(None) };

        let envelope = match self.redeem(account, &offer, query).await {
            Ok((settlement, envelope)) => {
                settle(offer, settlement, query).await;
                envelope?
            }
            Err(refusal) => {
                self.lose(offer, &refusal, query).await;
                return Err(refusal);
            }
        };
        let page = tollbit::page(&envelope)?;
        let headers =
            [(header::CONTENT_TYPE, HeaderValue::from_static(HTML)), (header::CONTENT_LENGTH, page.len().into())];
        let mut response = Response::new(Download::made(page.into()));
        response.headers_mut().extend(headers);
        query.content_type = Some(HTML.to_owned());
        Ok(Some(response))
    }

    /// The token call makes the offer, and the content call spends the token. An error is a call with no answer.
    async fn redeem(
        &self,
        account: &tollbit::Account,
        offer: &Offer,
        query: &Query,
    ) -> Result<(Settlement, Result<Value, Refusal>), Refusal> {
        let (Errand { policy, target, .. }, offered) = (self.errand, offer.order.offered);
        let json = Some(account.licence.token_request(&target.to_string(), &policy.identity.name, offered));
        let credentials = &self.proxy.tollbit.read().clone();
        let call = Call { path: tollbit::token_path, json, credentials, offer: Some(offer) };
        let (status, body) = self.call(account, call, query).await?;
        let token = match tollbit::answer("token", status, &body).and_then(|answer| tollbit::token(&answer)) {
            Ok(token) => token,
            Err(refusal) => return Ok((Settlement::of(Outcome::Declined, &refusal.evidence), Err(refusal))),
        };

        let fields = [("tollbittoken", token), ("tollbit-accept-content", HeaderValue::from_static("text/html"))];
        let credentials = &fields.into_iter().map(|(name, value)| (HeaderName::from_static(name), value)).collect();
        let call = Call { path: tollbit::content_path, json: None, credentials, offer: Some(offer) };
        let (status, body) = self.call(account, call, query).await?;
        let envelope = tollbit::answer("content", status, &body);
        Ok((tollbit::settle(offered, status, &envelope), envelope))
    }

    async fn call(
        &self,
        account: &tollbit::Account,
        call: Call<'_>,
        on_behalf_of: &Query,
    ) -> Result<(StatusCode, Vec<u8>), Refusal> {
        let Errand { policy, target, .. } = *self.errand;
        let path = (call.path)(&target.to_string()).try_into();
        let path = path.map_err(|error| Refusal::new(Reason::BadRequest, causes(&error)))?;
        let url = Target::new(account.gateway.clone(), Some(&path))?;
        let method = if call.json.is_some() { Method::POST } else { Method::GET };
        // Once it is encoded, a secret in the page's URL could not be masked.
        let shown = format!("{}{}", account.gateway, (call.path)(&target.masked()));
        let mut query = Query::begin(&self.proxy.audit, policy, method.as_str(), shown);
        query.client.clone_from(&on_behalf_of.client);
        if call.offer.is_some() {
            query.commit_with(on_behalf_of);
        }
        self.send(&url, method, call, &mut query).await.inspect_err(|refusal| query.refused(refusal))
    }

    async fn send(
        &self,
        url: &Target,
        method: Method,
        Call { json, credentials, offer, .. }: Call<'_>,
        query: &mut Query,
    ) -> Result<(StatusCode, Vec<u8>), Refusal> {
        let policy = self.errand.policy;
        let rules = policy.rules_for(url.host());
        query.because.clone_from(&rules.because);
        policy.blocks.check(url, policy.purposes)?;

        let (mut head, ()) = Request::new(()).into_parts();
        head.method = method;
        head.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(json) = &json {
            head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            head.headers.insert(header::CONTENT_LENGTH, json.len().into());
        }
        // The page's ticket keeps its place, so that a token is spent before later pages ask for theirs.
        let claim =
            self.further_claim().map(|claim| Claim { settings: rules.pace.clone(), asked: Asked::default(), ..claim });
        let errand =
            Errand { target: url, claim, tender: Tender { offer, credentials: Some(credentials) }, ..*self.errand };
        let body = json.map_or_else(Upload::default, |json| Upload::whole(json.into()));
        let (head, download) = self.proxy.upstream.fetch(&errand, &|| head.clone(), body, query).await?.into_parts();
        query.status = Some(head.status.as_u16());
        let body = read_whole(&head.headers, download, LARGEST_ANSWER, ANSWER_WITHIN).await?;
        (query.bytes, query.complete) = (body.len() as u64, true);
        Ok((head.status, body))
    }
}
