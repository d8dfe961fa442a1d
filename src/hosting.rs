//! Which networks serve a site, going by the headers of a response. These are hints: a site can strip
//! or fake them, and networks stack.

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::page::field;
use crate::purpose::{Purpose, Purposes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Cloudflare,
    Akamai,
    Fastly,
    CloudFront,
    Vercel,
    Netlify,
    Azure,
    Imperva,
    Sucuri,
}

/// Headers, each with what its value must contain, in lower case.
const MARKS: [(Provider, &[(&str, &str)]); 9] = [
    (Provider::Cloudflare, &[("cf-ray", ""), ("cf-cache-status", ""), ("cf-mitigated", ""), ("server", "cloudflare")]),
    (
        Provider::Akamai,
        &[("x-akamai-request-id", ""), ("akamai-cache-status", ""), ("akamai-grn", ""), ("server", "akamai")],
    ),
    (Provider::Fastly, &[("x-fastly-request-id", "")]),
    (Provider::CloudFront, &[("x-amz-cf-id", ""), ("x-amz-cf-pop", ""), ("via", "cloudfront")]),
    (Provider::Vercel, &[("x-vercel-id", ""), ("server", "vercel")]),
    (Provider::Netlify, &[("server", "netlify")]),
    (Provider::Azure, &[("x-azure-ref", "")]),
    (Provider::Imperva, &[("x-iinfo", ""), ("x-cdn", "incapsula"), ("x-cdn", "imperva")]),
    (Provider::Sucuri, &[("x-sucuri-id", "")]),
];

/// Empty if the hosting is unknown.
pub fn providers(headers: &HeaderMap) -> Vec<Provider> {
    let has = |&(name, part): &(&str, &str)| field::lines(headers, name).any(|it| it.to_lowercase().contains(part));
    // Any Varnish may send one of these two.
    let fastly = [("x-served-by", "cache-"), ("x-cache", "")].iter().all(has);
    let marked =
        MARKS.iter().filter(|(provider, marks)| marks.iter().any(has) || (fastly && *provider == Provider::Fastly));
    marked.map(|(provider, _)| *provider).collect()
}

/// What a crawl should expect of this hosting, if that is trouble.
pub fn warning(providers: &[Provider], purposes: Purposes, signs: bool) -> Option<String> {
    let is_for_ai = purposes.contains(Purpose::AiTrain) || purposes.contains(Purpose::AiInput);
    (is_for_ai && !signs && providers.contains(&Provider::Cloudflare))
        .then(|| "Cloudflare blocks unverified AI crawlers by default; set identity.signing and register".to_owned())
}

/// `Cloudflare, Vercel`, or `unknown`.
pub fn describe(providers: &[Provider]) -> String {
    let names: Vec<_> = providers.iter().map(|provider| format!("{provider:?}")).collect();
    if names.is_empty() { "unknown".to_owned() } else { names.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::headers;

    #[test]
    fn a_provider_is_known_by_its_headers() {
        for (head, expected) in [
            ("CF-Ray: 8f-LHR", "Cloudflare"),
            ("Server: AkamaiGHost", "Akamai"),
            ("X-Served-By: cache-lhr7321-LHR\nX-Cache: HIT", "Fastly"),
            ("X-Served-By: cache-1", "unknown"),
            ("Via: 1.1 ab.cloudfront.net (CloudFront)\nX-Cache: Hit from cloudfront", "CloudFront"),
            ("Server: cloudflare\nX-Vercel-Id: lhr1", "Cloudflare, Vercel"),
            ("Server: Netlify", "Netlify"),
            ("X-Azure-Ref: 1", "Azure"),
            ("X-CDN: Incapsula", "Imperva"),
            ("X-Sucuri-ID: 1", "Sucuri"),
            ("Server: nginx\nVia: 1.1 varnish", "unknown"),
        ] {
            assert_eq!(describe(&providers(&headers(head))), expected, "{head}");
        }
    }
}
