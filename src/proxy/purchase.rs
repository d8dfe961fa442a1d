//! Gets a page that may have a price: the quote, the budgets' word, a paced repeat with the offer, the settlement.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode, header, response};
use http_body::Body;
use http_body_util::{BodyExt, Limited};

use super::Proxy;
use super::admit::Case;
use super::held::Held;
use crate::audit::Query;
use crate::audit::events::Initiator;
use crate::disk::unblock;
use crate::ledger::Offer;
use crate::page::decode::{Codings, End};
use crate::policy::pace::{Claim, Kind, Ticket};
use crate::policy::payment::{self, Cause, Item, Offering, Order, Outcome, Settings, Settlement, cloudflare};
use crate::policy::{Reason, Refusal};
use crate::price::{Protocol, Quote, is_quote, quote_headers};
use crate::target::Target;
use crate::text::{causes, span};
use crate::upstream::{Download, Errand, MakeHead, Tender, Upload};

const LARGEST_QUOTE: usize = 64 * 1024;
const QUOTE_WITHIN: Duration = Duration::from_secs(10);

/// One request, from its first send to its last offer.
pub(super) struct Purchase<'a> {
    pub proxy: &'a Proxy,
    pub errand: &'a Errand<'a>,
    case: Case<'a>,
    /// As the scraper sent it.
    head: &'a Parts,
    forwarded: MakeHead<'a>,
    /// Or why this request cannot pay.
    pub settings: Result<&'a Arc<Settings>, Refusal>,
    /// Only a scraper's request does. One of the proxy's own, such as `check` makes, learns the price.
    pays: bool,
    /// The quotes that have been agreed to.
    agreed: Vec<Order>,
}

impl Proxy {
    /// Every rule that needs no response has allowed `errand`. A request that does not pay ends with the head
    /// of a quote that it could have afforded.
    pub(super) async fn obtain(
        &self,
        case: Case<'_>,
        errand: &Errand<'_>,
        (head, forwarded, body): (&Parts, MakeHead<'_>, Upload),
        query: &mut Query,
    ) -> Result<Response<Download>, Refusal> {
        if !case.rules.intercept {
            return self.upstream.fetch(errand, forwarded, body, query).await;
        }
        let (has_body, pays) = (!body.is_end_stream(), query.initiator == Initiator::Client);
        let begin = || {
            let settings = payment::allowed(case.judge.payments.as_ref(), (&head.method, case.target), has_body);
            Box::new(Purchase { proxy: self, errand, case, head, forwarded, settings, pays, agreed: Vec::new() })
        };
        // What has to do with money is boxed, since most requests have nothing to do with it.
        let purchase = case.judge.payments.is_some().then(begin);
        let response = match purchase.as_ref().filter(|purchase| purchase.settings.is_ok()) {
            Some(purchase) => Box::pin(purchase.ask(errand.claim.clone(), body, purchase.upfront(query), query)).await,
            None => self.upstream.fetch(errand, forwarded, body, query).await,
        };
        match response {
            Ok(quote) if is_quote(case.target, quote.status(), quote.headers()) => {
                Box::pin(purchase.unwrap_or_else(begin).negotiate(quote, query)).await
            }
            response => response,
        }
    }

    /// A page that was paid for and then withheld is not bought again, and counts against its domain.
    pub(super) async fn note_withheld(&self, target: &Target, refusal: &Refusal, query: &Query) {
        let is_verdict = !refusal.reason.is_failure() && refusal.retry_after.is_none();
        if is_verdict && query.paid.is_some_and(|paid| paid.micros > 0) {
            self.ledger.stop(Cause::Withheld, &item(target, query)).await;
        }
    }
}

impl Purchase<'_> {
    async fn negotiate(
        &mut self,
        mut response: Response<Download>,
        query: &mut Query,
    ) -> Result<Response<Download>, Refusal> {
        while is_quote(self.case.target, response.status(), response.headers()) {
            let (quoting, download) = response.into_parts();
            match self.answer(&quoting, download, query).await? {
                Some(next) => response = next,
                None => return Ok(Response::from_parts(quoting, Download::made(Bytes::new()))),
            }
        }
        Ok(response)
    }

    fn upfront(&self, query: &Query) -> Option<Offer> {
        let settings = self.settings.as_ref().ok().filter(|settings| settings.offering == Offering::Upfront)?;
        let terms = self.case.rules.payment;
        let most = settings.max_price(terms);
        (self.pays && terms.broker.is_none() && most.micros > 0 && !self.head.headers.contains_key(header::RANGE))
            .then(|| self.proxy.ledger.offer(settings, Order::upfront(item(self.case.target, query), most)))
    }

    /// One request to the site. An offer that gets no answer is counted as spent, and is never repeated.
    async fn ask(
        &self,
        claim: Option<Claim>,
        body: Upload,
        offer: Option<Offer>,
        query: &mut Query,
    ) -> Result<Response<Download>, Refusal> {
        let errand = Errand { claim, tender: Tender { offer: offer.as_ref(), credentials: None }, ..*self.errand };
        let head = || {
            let mut head = (self.forwarded)();
            if offer.is_some() {
                // A part costs as much as the whole, and part of a page would have to be withheld.
                head.headers.remove(header::RANGE);
            }
            head
        };
        let response = self.proxy.upstream.fetch(&errand, &head, body, query).await;
        let offered = offer.as_ref().is_some_and(Offer::has_left);
        match (offer, &response) {
            (Some(offer), Ok(response)) => {
                let settlement = cloudflare::settle(&offer.order, response.status(), response.headers());
                settle(offer, settlement, query).await;
            }
            (Some(offer), Err(refusal)) => self.lose(offer, refusal, query).await,
            (None, _) => {}
        }
        let response = response?;
        let reaction = cloudflare::react(response.status(), response.headers());
        if let Some(cause) = reaction.stop.filter(|_| offered) {
            if cause == Cause::Billing {
                tracing::error!(
                    "payments are stopped: {} reports that our account cannot be charged",
                    self.case.target.host()
                );
            }
            self.proxy.ledger.stop(cause, &item(self.case.target, query)).await;
        }
        match reaction.refusal {
            Some(refusal) => Err(refusal.keeping(quote_headers(response.headers()))),
            None => Ok(response),
        }
    }

    /// What follows a quote keeps the request's place in the queue, but is paced as a page even if that was not.
    pub(super) fn further_claim(&self) -> Option<Claim> {
        self.errand.claim.clone().map(|claim| Claim { ticket: Ticket { kind: Kind::Page, ..claim.ticket }, ..claim })
    }

    /// Ends an offer whose request ended in `refusal`.
    pub(super) async fn lose(&self, offer: Offer, refusal: &Refusal, query: &mut Query) {
        if offer.has_left() {
            settle(offer, Settlement::of(Outcome::Unknown, &refusal.evidence), query).await;
        } else if !offer.order.is_upfront() {
            self.proxy.ledger.pass_over(&offer.order.item, &offer.order.quote, Some(refusal));
        }
    }

    /// Takes up a quote, or says why not.
    async fn answer(
        &mut self,
        head: &response::Parts,
        download: Download,
        query: &mut Query,
    ) -> Result<Option<Response<Download>>, Refusal> {
        let target = self.case.target;
        // The body only adds to what the head says, so one that cannot be read is no loss.
        let body = read_whole(&head.headers, download, LARGEST_QUOTE, QUOTE_WITHIN).await.unwrap_or_default();
        let (item, quote) = (item(target, query), Quote::read(target, &head.headers, &String::from_utf8_lossy(&body)));
        query.quote = Some(quote.clone());
        if query.paid.is_none_or(|paid| paid.micros == 0) {
            // A reload has to reach the offer. One that has come already takes effect in this pause.
            query.uncommit();
            tokio::task::yield_now().await;
        }

        let bought = match self.vet(head, &quote, query).await {
            Err(refusal) => Err(self.pass_over(&item, &quote, refusal)),
            Ok(()) if quote.protocol == Protocol::Cloudflare => self.agree(item, quote, query).await,
            Ok(()) => self.through_tollbit(item, quote, query).await,
        };
        bought.map_err(|refusal| match &query.quote {
            Some(quote) if refusal.reason.status() == StatusCode::PAYMENT_REQUIRED => {
                let evidence = format!("{} asks for {quote}, but {}", target.host(), refusal.evidence);
                // The answer to an offer is newer than the quote.
                let kept = if refusal.kept.is_empty() { quote_headers(&head.headers).collect() } else { refusal.kept };
                Refusal { evidence, kept, ..refusal }
            }
            _ => refusal,
        })
    }

    /// Whether there is a way to pay. And what the quote's own head reserves, the page's would.
    async fn vet(&self, head: &response::Parts, quote: &Quote, query: &mut Query) -> Result<(), Refusal> {
        payment::can_pay(quote.protocol, self.case.policy.rules_for(self.case.target.host()).payment)?;
        self.settings.clone()?;
        let mut no_body = Held::new(Download::made(Bytes::new()));
        self.proxy.review(self.case, &self.head.method, head, &mut no_body, query).await
    }

    async fn agree(
        &mut self,
        item: Item,
        quote: Quote,
        query: &mut Query,
    ) -> Result<Option<Response<Download>>, Refusal> {
        let Some(offer) = self.consider(item, quote, query).await? else { return Ok(None) };
        self.agreed.push(offer.order.clone());
        self.ask(self.further_claim(), Upload::default(), Some(offer), query).await.map(Some)
    }

    /// The offer for a quote that the policy and the ledger allow, if the request is meant to pay.
    pub(super) async fn consider(&self, item: Item, quote: Quote, query: &Query) -> Result<Option<Offer>, Refusal> {
        let ledger = &self.proxy.ledger;
        let allowed = async {
            let settings = self.settings.clone()?;
            let order = Order {
                offered: settings.accept(&quote, self.case.rules.payment)?,
                item: item.clone(),
                quote: quote.clone(),
            };
            cloudflare::may_offer(&order, &self.agreed, query.paid)?;
            ledger.would_allow(settings, &order).await?;
            Ok(ledger.offer(settings, order))
        };
        let offer = allowed.await.map_err(|refusal| self.pass_over(&item, &quote, refusal))?;
        if !self.pays {
            ledger.pass_over(&item, &quote, None);
        }
        Ok(self.pays.then_some(offer))
    }

    pub(super) fn pass_over(&self, item: &Item, quote: &Quote, refusal: Refusal) -> Refusal {
        self.proxy.ledger.pass_over(item, quote, Some(&refusal));
        refusal
    }
}

/// A client with no name is known by its address.
fn item(target: &Target, query: &Query) -> Item {
    let client = query.client.as_deref().map(str::to_owned).or_else(|| Some(query.client_ip?.to_string()));
    Item::new(query.id, client.unwrap_or_default(), target)
}

pub(super) async fn settle(offer: Offer, settlement: Settlement, query: &mut Query) {
    query.paid = offer.settle(settlement).await.or(query.paid);
}

/// A body that is of use only as a whole, decoded.
pub(super) async fn read_whole(
    headers: &HeaderMap,
    download: Download,
    largest: usize,
    within: Duration,
) -> Result<Vec<u8>, Refusal> {
    let bad = |problem: String| Refusal::new(Reason::BadResponse, format!("the answer cannot be read: {problem}"));
    let codings = Codings::of(headers).map_err(|unknown| bad(unknown.to_string()))?;
    let raw = tokio::time::timeout(within, Limited::new(download, largest).collect()).await;
    let raw = raw.map_err(|_| Refusal::new(Reason::Timeout, format!("the answer took over {}", span(within))))?;
    let raw = raw.map_err(|error| bad(causes(&*error)))?.to_bytes();
    unblock(move || {
        let decoded = codings.decode(&raw, largest);
        match decoded.end {
            End::Whole => Ok(decoded.bytes.into_owned()),
            End::Limit => Err(bad(format!("it is longer than {largest} bytes"))),
            End::Damaged(cause) => Err(bad(cause.to_string())),
        }
    })
    .await
}
