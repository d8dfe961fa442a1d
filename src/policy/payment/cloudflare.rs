//! Cloudflare's pay per crawl: the header that offers, and what the answer to it means.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{Cause, Order, Outcome, Settlement, failed};
use crate::page::field;
use crate::policy::{Reason, Refusal};
use crate::price::{CRAWLER_PRICE, Money, Protocol};
use crate::text::excerpt;

const CHARGED: &str = "crawler-charged";

/// For one request, where the price keeps changing between quote and offer.
const MOST_OFFERS: usize = 3;

/// What follows from a `crawler-error`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reaction {
    /// Without one, the response is treated like any other of its status.
    pub refusal: Option<Refusal>,
    pub stop: Option<Cause>,
}

/// The header that makes `order`. A quote is agreed to in its own words.
pub fn header(order: &Order) -> Option<(HeaderName, HeaderValue)> {
    let (name, price) = match &order.quote.price {
        _ if order.quote.protocol != Protocol::Cloudflare => return None,
        Some(quoted) => ("crawler-exact-price", quoted.clone()),
        None => ("crawler-max-price", order.offered.to_string()),
    };
    Some((HeaderName::from_static(name), price.try_into().ok()?))
}

/// Errors are free. Whether a redirect or a 304 is billed is not documented, so one may have been.
pub fn settle(order: &Order, status: StatusCode, headers: &HeaderMap) -> Settlement {
    if headers.contains_key(CHARGED) {
        let mut charges: Vec<_> = field::lines(headers, CHARGED).collect();
        charges.dedup();
        Settlement::charged(order.offered, charges.join(", ").parse().ok())
    } else if status.is_client_error() || status.is_server_error() {
        Settlement::of(Outcome::Declined, error(headers).unwrap_or_else(|| format!("status {}", status.as_u16())))
    } else if order.is_upfront() {
        Settlement { outcome: Outcome::Free, charged: None, note: None }
    } else {
        Settlement::charged(order.offered, None)
    }
}

pub fn react(status: StatusCode, headers: &HeaderMap) -> Reaction {
    let Some(code) = error(headers).filter(|_| status.is_client_error() || status.is_server_error()) else {
        return Reaction::default();
    };
    let because = |meaning: &str| failed(format!("the seller answered {code}: {meaning}"));
    let (refusal, stop) = match code.as_str() {
        "MissingCrawlerPrice" | "InvalidCrawlerExactPrice" | "InvalidCrawlerMaxPrice"
            if headers.contains_key(CRAWLER_PRICE) =>
        {
            (None, None)
        }
        "InvalidCrawlerMaxPrice" => {
            let refusal = because("the price is above our offer").setting("payments.max_price");
            (Some(Refusal { reason: Reason::OverPrice, ..refusal }), None)
        }
        "MissingCrawlerPrice" | "InvalidCrawlerExactPrice" => (Some(because("it names no price to agree to")), None),
        "InvalidCrawlerPriceValue" | "ConflictingPriceHeaders" => (Some(because("it could not read our offer")), None),
        "StrongAuthRequired" | "InvalidSignature" => {
            let meaning = "it did not accept our signature; is the key directory published and registered?";
            (Some(because(meaning).setting("identity.signing")), None)
        }
        "CrawlerForbidden" => (Some(because("the site blocks this crawler")), Some(Cause::Forbidden)),
        "PaymentFailed" => {
            (Some(because("our account cannot be charged; check its billing at Cloudflare")), Some(Cause::Billing))
        }
        "InvalidContentPrice" => (None, Some(Cause::BadPrice)),
        _ if status.is_server_error() => (None, None),
        _ => (Some(because("this release does not know that code")), None),
    };
    Reaction { refusal, stop }
}

/// A request makes another offer only if the `earlier` ones were free and the price has changed, and only so often.
pub fn may_offer(order: &Order, earlier: &[Order], paid: Option<Money>) -> Result<(), Refusal> {
    if let Some(paid) = paid {
        return Err(failed(format!("this request has cost {paid} already")));
    }
    if earlier.last().is_some_and(|last| last.quote.price == order.quote.price) {
        return Err(failed("it turned down an offer of just that"));
    }
    if earlier.len() >= MOST_OFFERS {
        return Err(failed(format!("the price changed after each of {MOST_OFFERS} offers")));
    }
    Ok(())
}

fn error(headers: &HeaderMap) -> Option<String> {
    headers.get("crawler-error").map(|code| excerpt(&field::lossy(code)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::{headers, target};
    use crate::policy::payment::Item;
    use crate::price::Quote;

    #[test]
    fn what_is_not_known_to_be_free_is_counted() {
        use Outcome::*;
        let item = Item::new(Default::default(), String::new(), &target("/"));
        let upfront = Order::upfront(item, "USD 0.02".parse().unwrap());
        let exact = Order { quote: Quote::new(Protocol::Cloudflare, Some("USD 0.020"), None), ..upfront.clone() };
        for (order, status, head, outcome, cost) in [
            (&exact, 200, "Crawler-Charged: USD 0.02", Paid, Some(20_000)),
            (&upfront, 200, "Crawler-Charged: USD 0.01", Paid, Some(10_000)),
            (&exact, 404, "Crawler-Charged: USD 0.02", Paid, Some(20_000)),
            (&exact, 200, "Crawler-Charged: USD 0.03", Overcharged, Some(30_000)),
            (&exact, 200, "Crawler-Charged: USD -1", Unknown, Some(20_000)),
            (&upfront, 200, "Crawler-Charged: EUR 0.01", Unknown, Some(20_000)),
            (&exact, 200, "Crawler-Charged: USD 0\nCrawler-Charged: USD 0.02", Unknown, Some(20_000)),
            (&exact, 200, "", Unknown, Some(20_000)),
            (&exact, 304, "", Unknown, Some(20_000)),
            (&upfront, 200, "", Free, None),
            (&exact, 402, "Crawler-Price: USD 0.03", Declined, None),
            (&exact, 500, "", Declined, None),
        ] {
            let settled = settle(order, status.try_into().unwrap(), &headers(head));
            let counted = settled.cost(order.offered).map(|cost| cost.micros);
            assert_eq!((settled.outcome, counted), (outcome, cost), "{status} {head}");
        }
        assert_eq!(header(&exact).unwrap().1, "USD 0.020");
    }
}
