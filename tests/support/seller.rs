//! Stand-ins for those who sell pages, built from their documents. Signatures are checked by the
//! `web-bot-auth` crate, which shares no code with the proxy.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use web_bot_auth::components::{CoveredComponent, DerivedComponent, HTTPField, HTTPFieldParameters};
use web_bot_auth::keyring::KeyRing;
use web_bot_auth::message_signatures::SignedMessage;
use web_bot_auth::{SignatureAgentLink, WebBotAuthVerifier};

use super::{Home, Protocol, Reply, Seen, Site};

pub const SIGNING: &str =
    "identity: {name: PoliteBot, version: '1.0', contact: crawl@acme.example, signing: {agent: 'https://bot.test'}}\n";
pub const DIRECTORY: &str = "public/.well-known/http-message-signatures-directory";

/// A message as a verifier sees it.
pub struct Signed<'a> {
    pub authority: String,
    pub seen: &'a Seen,
}

/// The keys that `home` publishes.
pub fn published_keys(home: &Home) -> KeyRing {
    let (status, _, said) = home.output(&["identity", "export", "public"]);
    assert_eq!(status, 0, "{said}");
    let mut keys = KeyRing::default();
    let problems = keys.import_jwks(serde_json::from_slice(&std::fs::read(home.path(DIRECTORY)).unwrap()).unwrap());
    assert!(problems.iter().all(Option::is_none), "{problems:?}");
    keys
}

/// Whether the request was signed by one of `keys`, for `bot.test`, and not too long ago.
pub fn is_verified(keys: &KeyRing, authority: &str, seen: &Seen) -> bool {
    let Ok(verifier) = WebBotAuthVerifier::parse(&Signed { authority: authority.to_owned(), seen }) else {
        return false;
    };
    let expiry = verifier.get_parsed_label().base.parameters.details.possibly_insecure(|_| false).is_expired;
    *verifier.get_signature_agents() == [SignatureAgentLink::External("https://bot.test".to_owned())]
        && expiry == Some(false)
        && verifier.verify(keys, None).is_ok()
}

impl SignedMessage for Signed<'_> {
    fn lookup_component(&self, component: &CoveredComponent) -> Vec<String> {
        let (path, query) = self.seen.target.split_once('?').unwrap_or((&self.seen.target, ""));
        let value = match component {
            CoveredComponent::Derived(DerivedComponent::Authority { .. }) => Some(self.authority.clone()),
            CoveredComponent::Derived(DerivedComponent::Method { .. }) => Some(self.seen.method.clone()),
            CoveredComponent::Derived(DerivedComponent::Path { .. }) => Some(path.to_owned()),
            CoveredComponent::Derived(DerivedComponent::Query { .. }) => Some(format!("?{query}")),
            CoveredComponent::Derived(_) => None,
            CoveredComponent::HTTP(HTTPField { name, parameters }) => match (self.seen.header(name), &parameters.0[..])
            {
                (Some(value), [HTTPFieldParameters::Key(key)]) => {
                    value.strip_prefix(&format!("{key}=")).map(Into::into)
                }
                (value, _) => value.map(Into::into),
            },
        };
        value.into_iter().collect()
    }
}

/// A site behind Cloudflare's pay per crawl. Paths under `/free` cost nothing.
pub struct Seller {
    pub site: Site,
    till: Arc<Mutex<Till>>,
}

struct Till {
    /// In cents, given the number of requests so far.
    price: Box<dyn Fn(usize) -> u32 + Send>,
    /// What becomes of a reply once it has been charged for.
    delivery: Box<dyn Fn(Reply) -> Reply + Send>,
    requests: usize,
    charges: Vec<u32>,
    nonces: HashSet<String>,
}

impl Seller {
    /// Sells each page for a cent to the crawler that `home` describes.
    pub fn to(home: &Home) -> Self {
        Self::over(Protocol::Https, home)
    }

    pub fn over(protocol: Protocol, home: &Home) -> Self {
        let (site, keys) = (Site::start(protocol), published_keys(home));
        let (price, delivery) = (Box::new(|_| 1), Box::new(|reply| reply));
        let till = Till { price, delivery, requests: 0, charges: Vec::new(), nonces: HashSet::new() };
        let (till, port) = (Arc::new(Mutex::new(till)), site.port);
        let shared = till.clone();
        site.set("/robots.txt", Reply::text("User-agent: *\nDisallow: /private").header("CF-Ray", "1-LHR"));
        site.answer("*", move |seen| {
            let authority = seen.header("host").map_or(format!("a.test:{port}"), str::to_owned);
            shared.lock().unwrap().serve(seen, is_verified(&keys, &authority, seen))
        });
        Self { site, till }
    }

    pub fn price(&self, cents: impl Fn(usize) -> u32 + Send + 'static) {
        self.till.lock().unwrap().price = Box::new(cents);
    }

    pub fn deliver(&self, delivery: impl Fn(Reply) -> Reply + Send + 'static) {
        self.till.lock().unwrap().delivery = Box::new(delivery);
    }

    /// All that it has billed, in cents.
    pub fn billed(&self) -> u32 {
        self.till.lock().unwrap().charges.iter().sum()
    }

    pub fn url(&self, path: &str) -> String {
        self.site.url(path)
    }

    /// The price header of each request for a page, or `-`.
    pub fn offers(&self) -> Vec<String> {
        let offer = |seen: &Seen| {
            let named = |kind| Some(format!("{kind} {}", seen.header(&format!("crawler-{kind}-price"))?));
            named("exact").or_else(|| named("max")).unwrap_or("-".to_owned())
        };
        self.site.pages().iter().map(offer).collect()
    }
}

impl Till {
    fn serve(&mut self, seen: &Seen, verified: bool) -> Reply {
        let (cents, page) = ((self.price)(self.requests), Reply::text(&format!("page {}", seen.target)));
        self.requests += 1;
        let price = format!("USD {}.{:02}", cents / 100, cents % 100);
        let error = |status, code| Reply::status(status).header("crawler-error", code);
        let quote = |code| error(402, code).header("crawler-price", &price);
        let input = seen.header("signature-input").unwrap_or_default();
        let is_sound = verified && self.nonces.insert(input.split("nonce=").nth(1).unwrap_or_default().to_owned());
        let covered = |name: &str| is_sound && input.contains(&format!("\"{name}\""));
        let in_cents = |offer: &str| offer.strip_prefix("USD ").unwrap().replace('.', "").parse::<u32>().unwrap();
        match (seen.header("crawler-exact-price"), seen.header("crawler-max-price")) {
            _ if seen.target.starts_with("/free") => page,
            (None, None) => quote("MissingCrawlerPrice"),
            (Some(_), Some(_)) => error(400, "ConflictingPriceHeaders"),
            _ if !covered("crawler-exact-price") && !covered("crawler-max-price") => error(400, "StrongAuthRequired"),
            (Some(exact), _) if exact != price => quote("InvalidCrawlerExactPrice"),
            (_, Some(most)) if in_cents(most) < cents => quote("InvalidCrawlerMaxPrice"),
            _ => {
                self.charges.push(cents);
                (self.delivery)(page.header("crawler-charged", &price))
            }
        }
    }
}

/// TollBit's gateway, as `b.test`. It knows the key `secret-key`, and each of its tokens is good once.
pub fn tollbit_gateway() -> Site {
    let (gateway, tokens) = (Site::https(), Mutex::new(Vec::<Option<Value>>::new()));
    let answer = |json: Value| Reply::typed("application/json", json.to_string());
    let problem = move |status, detail| answer(json!({"status": status, "detail": detail})).with_status(status);
    let rate = |licence: &str, micros: u32| {
        let license = json!({"id": "1", "licenseType": licence, "licensePath": "https://b.test/terms"});
        json!({"license": license, "price": {"priceMicros": micros, "currency": "USD"}})
    };
    gateway.answer("*", move |seen| {
        let (call, url) = seen.target.rsplit_once('/').unwrap();
        let (url, mut tokens) = (percent_encoding::percent_decode_str(url).decode_utf8_lossy(), tokens.lock().unwrap());
        match (&*seen.method, call) {
            ("GET", "/dev/v2/content") => {
                let number = seen.header("tollbittoken").and_then(|token| token.parse::<usize>().ok());
                let granted = number.and_then(|number| tokens.get_mut(number)?.take()).filter(|granted| {
                    let agent = granted["userAgent"].as_str().unwrap();
                    granted["url"] == *url && seen.header("user-agent").unwrap().contains(agent)
                });
                let Some(granted) = granted else { return problem(401, "invalid token") };
                let is_html = seen.header("tollbit-accept-content") == Some("text/html");
                let body = if is_html { "<p>Licensed text</p>" } else { "Licensed text" };
                let micros = granted["maxPriceMicros"].as_u64().unwrap().try_into().unwrap();
                answer(json!({
                    "content": {"header": "", "body": body, "footer": ""},
                    "metadata": {"title": "</title> & co", "author": null},
                    "rate": rate(granted["licenseType"].as_str().unwrap(), micros),
                }))
            }
            _ if seen.header("tollbitkey") != Some("secret-key") => problem(401, "invalid key"),
            ("GET", "/tollbit/dev/v2/rate") => {
                answer(json!([rate("ON_DEMAND_FULL_USE_LICENSE", 20_000), rate("ON_DEMAND_LICENSE", 5000)]))
            }
            ("POST", "/dev/v2/tokens") => {
                let asked: Value = serde_json::from_slice(&seen.body).unwrap();
                if asked["maxPriceMicros"].as_u64() < Some(5000) || asked["currency"] != "USD" {
                    return problem(400, "the price is higher");
                }
                tokens.push(Some(asked));
                answer(json!({"token": (tokens.len() - 1).to_string()}))
            }
            _ => problem(400, "no such call"),
        }
    });
    gateway
}
