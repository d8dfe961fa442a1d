//! What a proxy has to change in the headers that it passes on (RFC 9110, section 7.6).

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Version};
use smallvec::SmallVec;

use super::{Reason, Refusal};
use crate::page::decode::Coding;
use crate::target::Origin;
use crate::text::excerpt;

/// Makes a scraper's headers fit for the next hop. This comes before our identity goes on, so that
/// `Connection: from` cannot take it off again.
pub fn forward_request(headers: &mut HeaderMap, origin: &Origin, version: Version) {
    pass_request(headers, version);
    if origin.tls {
        // Stock nginx stops compressing when it sees a Via, which would cost the site bandwidth.
        headers.remove(header::VIA);
    } else {
        headers.append(header::VIA, via(version));
    }
}

/// Changes only what belongs to the hop between the scraper and us.
pub fn pass_request(headers: &mut HeaderMap, version: Version) {
    let wants_trailers = list(headers, header::TE).any(|item| item.eq_ignore_ascii_case("trailers"));
    remove_hop_by_hop(headers, |name| matches!(name, "host" | "proxy-authorization" | "http2-settings"));
    if wants_trailers && version == Version::HTTP_2 {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 sends cookies in pieces, and an HTTP/1.1 server reads only one line of them.
    let cookies = || headers.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes);
    if cookies().count() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&Vec::from_iter(cookies()).join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

/// Leaves in `Accept-Encoding` only what inspection can decode.
pub fn narrow_codings(headers: &mut HeaderMap) {
    let is_readable = |offer: &&str| {
        let name = offer.split(';').next().unwrap_or_default().trim();
        Coding::named(name).is_some() || name.eq_ignore_ascii_case("identity")
    };
    if list(headers, header::ACCEPT_ENCODING).all(|offer| is_readable(&offer)) {
        return;
    }
    let readable = list(headers, header::ACCEPT_ENCODING).filter(is_readable).collect::<Vec<_>>().join(", ");
    let narrowed = HeaderValue::try_from(readable).ok().filter(|narrowed| !narrowed.is_empty());
    headers.insert(header::ACCEPT_ENCODING, narrowed.unwrap_or(HeaderValue::from_static("identity")));
}

/// Whether the first of the media ranges that `Accept` weighs highest is a kind of JSON.
pub fn prefers_json(headers: &HeaderMap) -> bool {
    let mut favourite = (0.0, "");
    for range in list(headers, header::ACCEPT) {
        let mut parts = range.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let weight = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse().ok());
        if weight.unwrap_or(1.0f32) > favourite.0 {
            favourite = (weight.unwrap_or(1.0), name);
        }
    }
    favourite.1.to_ascii_lowercase().contains("json")
}

/// Makes an origin's headers fit for the scraper.
pub fn forward_response(headers: &mut HeaderMap, origin: &Origin, version: Version) -> Result<(), Refusal> {
    pass_response(headers, origin)?;
    remove_forgeable(headers);
    if !origin.tls {
        headers.append(header::VIA, via(version));
    }
    Ok(())
}

/// Changes only what belongs to the hop between the origin and us, and what would speak in our name.
pub fn pass_response(headers: &mut HeaderMap, origin: &Origin) -> Result<(), Refusal> {
    if let Some(coding) =
        list(headers, header::TRANSFER_ENCODING).find(|coding| !coding.eq_ignore_ascii_case("chunked"))
    {
        let evidence = format!("{origin} used a transfer coding that nobody asked for: {}", excerpt(coding));
        return Err(Refusal::new(Reason::BadResponse, evidence));
    }
    // Chunking overrides a length, and lengths that disagree never get this far.
    let is_clean = |length| {
        let mut lines = headers.get_all(header::CONTENT_LENGTH).into_iter();
        lines.next().is_some_and(|line| line == itoa::Buffer::new().format(length)) && lines.next().is_none()
    };
    match length(headers).filter(|_| !headers.contains_key(header::TRANSFER_ENCODING)) {
        Some(length) if is_clean(length) => {}
        Some(length) => drop(headers.insert(header::CONTENT_LENGTH, length.into())),
        None => drop(headers.remove(header::CONTENT_LENGTH)),
    }
    remove_hop_by_hop(headers, |_| false);
    Ok(())
}

/// The first that `Content-Length` gives.
pub fn length(headers: &HeaderMap) -> Option<u64> {
    list(headers, header::CONTENT_LENGTH).next()?.parse().ok()
}

/// Takes out what would let an origin speak as the proxy, lead the scraper round it, or ask for the
/// browser details that our identity replaces.
pub fn remove_forgeable(headers: &mut HeaderMap) {
    let names_us = list(headers, PROXY_STATUS).any(|member| is_ours(&member.to_ascii_lowercase().replace('"', "")));
    remove_where(headers, |name| {
        matches!(name, "alt-svc" | "accept-ch" | "critical-ch" | "proxy-authenticate")
            || is_ours(name)
            || (names_us && name == PROXY_STATUS)
    });
}

pub const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

fn is_ours(name: &str) -> bool {
    name.starts_with("politegate")
}

fn via(version: Version) -> HeaderValue {
    HeaderValue::from_static(match version {
        Version::HTTP_10 => "1.0 politegate",
        Version::HTTP_2 => "2 politegate",
        _ => "1.1 politegate",
    })
}

/// Those, our own, and whichever `also` picks.
fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let is_always = |name: &str| {
        matches!(name, "connection" | "proxy-connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade")
    };
    let named = list(headers, header::CONNECTION).filter(|name| !is_always(name));
    let named: Vec<_> = named.map(str::to_ascii_lowercase).collect();
    remove_where(headers, |name| {
        is_always(name) || is_ours(name) || also(name) || named.iter().any(|named| named == name)
    });
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: SmallVec<[_; 4]> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// The items of a comma-separated header, over all its lines.
pub fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let (mut lines, mut rest) = (headers.get_all(name).into_iter(), "");
    std::iter::from_fn(move || {
        loop {
            if rest.is_empty() {
                rest = lines.next()?.to_str().unwrap_or_default();
            }
            let end = rest.bytes().position(|byte| byte == b',').unwrap_or(rest.len());
            let item = rest[..end].trim_ascii();
            rest = rest.get(end + 1..).unwrap_or_default();
            if !item.is_empty() {
                return Some(item);
            }
        }
    })
}

/// A header's value as text. Bytes that are not UTF-8 are replaced.
pub fn text(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn a_list_is_the_trimmed_items_of_its_ascii_lines(lines in prop::collection::vec("[ab, \té]{0,6}", 0..4)) {
            let value = |line: &String| (header::TE, HeaderValue::from_bytes(line.as_bytes()).unwrap());
            let items = lines.iter().filter(|line| line.is_ascii()).flat_map(|line| line.split(',')).map(str::trim);
            let headers = HeaderMap::from_iter(lines.iter().map(value));
            prop_assert!(list(&headers, header::TE).eq(items.filter(|item| !item.is_empty())));
        }
    }

    #[test]
    fn json_is_preferred_by_weight_and_then_by_order() {
        for (accept, expected) in [
            ("application/json, text/html", true),
            ("text/html, application/json", false),
            ("text/html;q=0.5;level=1, Application/JSON; Q=0.9", true),
            ("text/html;q=NaN, application/problem+json;q=0.1", true),
            ("application/json;q=0", false),
            ("text/plain;like=json", false),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(accept))]);
            assert_eq!(prefers_json(&headers), expected, "{accept}");
        }
    }
}
