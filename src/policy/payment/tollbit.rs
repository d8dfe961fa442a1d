//! TollBit's three calls, as what is sent and what is made of each answer: rate, token, content.

use htmlize::{escape_attribute, escape_text};
use http::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, Settlement, failed, unsupported};
use crate::policy::Refusal;
use crate::price::{Money, Protocol, Quote};
use crate::target::Origin;
use crate::text::excerpt;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Debug)]
pub struct Account {
    pub gateway: Origin,
    /// The variable that holds the API key.
    pub key_env: String,
    pub licence: Licence,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Licence {
    /// TollBit's ON_DEMAND_LICENSE.
    #[default]
    OnDemand,
    /// TollBit's ON_DEMAND_FULL_USE_LICENSE.
    FullUse,
}

pub fn rate_path(url: &str) -> String {
    format!("/tollbit/dev/v2/rate/{}", utf8_percent_encode(url, ESCAPED))
}

pub fn token_path(_url: &str) -> String {
    "/dev/v2/tokens/content".to_owned()
}

pub fn content_path(url: &str) -> String {
    format!("/dev/v2/content/{}", utf8_percent_encode(url, ESCAPED))
}

impl Licence {
    fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "ON_DEMAND_LICENSE",
            Self::FullUse => "ON_DEMAND_FULL_USE_LICENSE",
        }
    }

    /// This licence's price among the `rates`, and where its terms are.
    pub fn quote(self, rates: &Value) -> Result<Quote, Refusal> {
        let rate = rates.as_array().into_iter().flatten().find(|rate| rate["license"]["licenseType"] == self.name());
        let none = || unsupported(format!("TollBit has no {} for it", self.name())).setting("payments.tollbit.license");
        let rate = rate.ok_or_else(none)?;
        let price = price(rate).map_or_else(|| rate["price"].to_string(), String::from);
        let terms = [Some(self.name()), rate["license"]["licensePath"].as_str()].into_iter().flatten();
        Ok(Quote::new(Protocol::Tollbit, Some(&price), Some(&terms.collect::<Vec<_>>().join(", "))))
    }

    /// The body of the token call, which is the offer.
    pub fn token_request(self, url: &str, agent: &str, offered: Money) -> String {
        let (micros, currency) = (offered.micros, offered.currency.to_string());
        json!({"url": url, "userAgent": agent, "maxPriceMicros": micros, "currency": currency, "licenseType": self.name()})
            .to_string()
    }
}

/// The JSON of a successful `call`.
pub fn answer(call: &str, status: StatusCode, body: &[u8]) -> Result<Value, Refusal> {
    let problem = match serde_json::from_slice::<Value>(body) {
        Ok(json) if status.is_success() => return Ok(json),
        Ok(json) => json["detail"].as_str().or(json["title"].as_str()).map(excerpt),
        Err(_) => None,
    };
    let (code, problem) = (status.as_u16(), problem.unwrap_or_else(|| "no JSON that it documents".to_owned()));
    let setting = if status == StatusCode::UNAUTHORIZED { "payments.tollbit.key_env" } else { "payments.tollbit" };
    Err(failed(format!("TollBit answered the {call} call with {code}: {problem}")).setting(setting))
}

pub fn token(answer: &Value) -> Result<http::HeaderValue, Refusal> {
    answer["token"]
        .as_str()
        .and_then(|token| token.parse().ok())
        .ok_or_else(|| failed("TollBit's answer holds no token"))
}

/// What the content call cost. Nothing says that a fault on TollBit's side is free.
pub fn settle(offered: Money, status: StatusCode, answer: &Result<Value, Refusal>) -> Settlement {
    match answer {
        Ok(envelope) => Settlement::charged(offered, price(&envelope["rate"])),
        Err(refusal) if status.is_client_error() => Settlement::of(Outcome::Declined, &refusal.evidence),
        Err(refusal) => Settlement::of(Outcome::Unknown, &refusal.evidence),
    }
}

/// A page from the three pieces of HTML and the metadata that TollBit delivers.
pub fn page(envelope: &Value) -> Result<String, Refusal> {
    let (content, metadata) = (&envelope["content"], &envelope["metadata"]);
    let body = content["body"].as_str().ok_or_else(|| failed("TollBit's answer holds no content"))?;
    let [header, footer] = ["header", "footer"].map(|part| content[part].as_str().unwrap_or_default());
    let title = escape_text(metadata["title"].as_str().unwrap_or_default());
    let meta = [
        ("author", "name=\"author\""),
        ("description", "name=\"description\""),
        ("imageUrl", "property=\"og:image\""),
        ("published", "property=\"article:published_time\""),
        ("modified", "property=\"article:modified_time\""),
    ]
    .map(|(key, name)| Some(format!("<meta {name} content=\"{}\">\n", escape_attribute(metadata[key].as_str()?))));
    let meta: String = meta.into_iter().flatten().collect();
    Ok(format!(
        "<!doctype html>\n<html>\n<head>\n<meta charset=\"utf-8\">\n<title>{title}</title>\n{meta}</head>\n\
         <body>\n<header>{header}</header>\n<main>{body}</main>\n<footer>{footer}</footer>\n</body>\n</html>\n"
    ))
}

fn price(rate: &Value) -> Option<Money> {
    Money::new(rate["price"]["currency"].as_str()?, rate["price"]["priceMicros"].as_u64()?).ok()
}
