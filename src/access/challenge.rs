//! Recognises a bot challenge or a hard block, in order to stop. Using a vendor is not a block, nor is a
//! CAPTCHA in an ordinary form, nor a plain 403 or 429.

use http::{HeaderMap, HeaderName, StatusCode};
use regex::regex;

use crate::page::{Outline, Page, field};

/// A vendor, its header, and the values that mean a block.
static HEADERS: [(&str, HeaderName, &[&str]); 4] = [
    ("Cloudflare", HeaderName::from_static("cf-mitigated"), &["challenge"]),
    ("AWS WAF", HeaderName::from_static("x-amzn-waf-action"), &["challenge", "captcha"]),
    ("Vercel", HeaderName::from_static("x-vercel-mitigated"), &["challenge", "deny"]),
    ("DataDome", HeaderName::from_static("x-dd-b"), &["1", "2"]),
];

/// A page with no more text than this has nothing else to offer.
const LITTLE_TEXT: usize = 1000;

/// Evidence that the head alone shows a challenge.
pub fn in_head(status: StatusCode, headers: &HeaderMap) -> Option<String> {
    let by_header = HEADERS.iter().find_map(|(vendor, name, values)| {
        headers.get(name)?;
        let said = |value: &&&str| field::lines(headers, name).any(|line| line.trim().eq_ignore_ascii_case(value));
        Some(format!("{vendor}: header {name}: {}", values.iter().find(said)?))
    });
    by_header.or_else(|| (status == 999).then(|| "status 999, with which LinkedIn blocks crawlers".into()))
}

/// Evidence that a page is a challenge. Cloudflare's shortest block is plain text, which reads as a page too.
pub fn in_page(status: StatusCode, page: &Page) -> Option<String> {
    let status = status.as_u16();
    let refused = matches!(status, 403 | 429 | 503);
    // Only these vendors answer 200, so any other page is spared the second reading.
    if !refused && !regex!("anubis|/_fs-ch-|px-captcha|_Incapsula_Resource").is_match(&page.opening) {
        return None;
    }
    let outline = Outline::of(page);
    let marker = if refused { on_refusal(status, page, &outline) } else { None };
    Some(format!("{}, with status {status}", on_any_status(status, page, &outline).or(marker)?))
}

fn on_any_status(status: u16, page: &Page, outline: &Outline) -> Option<&'static str> {
    let stops = status == 403 || is_bare(outline);
    let is_anubis = |address: &str| {
        regex!(r"^/[^/]*(?:/[^/]+)*/x/cmd/anubis/static/(?:js/|img/reject)").is_match(address)
            && !address.starts_with("//")
    };
    // Imperva adds its script to ordinary pages too. Its challenge loads nothing else and shows nothing.
    let is_imperva = |(_, address): &(String, String)| address.contains("_Incapsula_Resource");
    let imperva_alone = page.title.is_empty()
        && outline.loads.iter().all(is_imperva)
        && (outline.text.is_empty() || outline.text.contains("Incapsula"));
    first([
        (has_name(outline, "script#anubis_challenge"), "Anubis: a script with the id anubis_challenge"),
        (stops && outline.loads.iter().any(|(_, address)| is_anubis(address)), "Anubis: a page made of its assets"),
        (page.title == "Client Challenge" && uses(outline, "/_fs-ch-"), "Fastly: the Client Challenge page"),
        (
            stops && (has_name(outline, "#px-captcha") || page.meta("description").any(|text| text == "px-captcha")),
            "HUMAN: the px-captcha page",
        ),
        (
            stops && outline.loads.iter().any(|load| is_imperva(load) && (load.0 == "iframe" || imperva_alone)),
            "Imperva: a page that only loads _Incapsula_Resource",
        ),
    ])
}

fn on_refusal(status: u16, page: &Page, outline: &Outline) -> Option<&'static str> {
    // Cloudflare's pages for a rate limit and a failing origin have the same id, but not this status.
    let is_code = page.title.is_empty() && regex!("^error code: 10(?:0[5-9]|1[0-2]|20)$").is_match(&outline.text);
    let firewall = is_code || has_name(outline, "#cf-error-details");
    let widget = [".g-recaptcha", ".h-captcha", ".cf-turnstile"].iter().any(|class| has_name(outline, class));
    first([
        (status == 403 && firewall, "Cloudflare: the firewall's block page"),
        (outline.code.contains("_cf_chl_opt"), "Cloudflare: the challenge page"),
        (page.title == "Vercel Security Checkpoint", "Vercel: the Security Checkpoint page"),
        (status == 403 && uses(outline, "captcha-delivery.com"), "DataDome: a page that loads captcha-delivery.com"),
        (
            status == 403 && page.title == "Access Denied" && outline.text.contains("errors.edgesuite.net"),
            "Akamai: the Access Denied page",
        ),
        (widget && is_bare(outline), "a CAPTCHA and nothing else"),
    ])
}

fn first<const N: usize>(markers: [(bool, &'static str); N]) -> Option<&'static str> {
    markers.into_iter().find_map(|(found, evidence)| found.then_some(evidence))
}

fn is_bare(outline: &Outline) -> bool {
    outline.text.len() <= LITTLE_TEXT && !outline.has_fields
}

fn has_name(outline: &Outline, name: &str) -> bool {
    outline.names.iter().any(|found| found.ends_with(name))
}

/// Whether the page loads the address, or has a script that names it.
fn uses(outline: &Outline, address: &str) -> bool {
    outline.code.contains(address) || outline.loads.iter().any(|(_, loaded)| loaded.contains(address))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, headers, page};
    use crate::testing::seeded;

    const CHALLENGES: [(&str, u16, &str); 14] = [
        ("Cloudflare", 403, "<div id=cf-error-details><h1>You have been blocked"),
        ("Cloudflare", 403, "error code: 1020\n"),
        ("Cloudflare", 503, "<script>window._cf_chl_opt = {}</script>"),
        ("Vercel", 429, "<title>Vercel Security Checkpoint</title>"),
        ("Anubis", 200, "<script id=\"anubis_challenge\" type=application/json>{}</script>"),
        ("Anubis", 200, "<img src=/.within.website/x/cmd/anubis/static/img/reject.webp><p>Access denied"),
        ("DataDome", 403, "<script>var dd = {host: 'geo.captcha-delivery.com'}</script>"),
        ("Akamai", 403, "<TITLE>Access Denied</TITLE><P>https&#58;&#47;&#47;errors&#46;edgesuite&#46;net&#47;18"),
        ("Fastly", 200, "<title>Client Challenge</title><link rel=stylesheet href=/_fs-ch-1a/styles.css>"),
        ("HUMAN", 200, "<p>Press and hold<div id=px-captcha></div>"),
        ("HUMAN", 403, "<meta name=description content=px-captcha>"),
        ("Imperva", 200, "<script src='/_Incapsula_Resource?a=1'></script><body></body>"),
        ("Imperva", 403, "<script src=/a.js></script><iframe src='/_Incapsula_Resource?b=2'>Incident 1</iframe>"),
        ("a CAPTCHA", 429, "<form><div class='box g-recaptcha'></div><input type=hidden name=q></form>"),
    ];

    fn judged(status: u16, html: &str) -> Option<String> {
        in_page(StatusCode::from_u16(status).unwrap(), &page(html))
    }

    #[test]
    fn a_vendors_header_is_a_challenge_and_its_presence_is_not() {
        for (status, lines, expected) in [
            (403, "cf-mitigated: challenge", true),
            (202, "x-amzn-waf-action: challenge", true),
            (405, "x-amzn-waf-action: CAPTCHA", true),
            (429, "x-vercel-mitigated: challenge", true),
            (403, "x-vercel-mitigated: deny", true),
            (403, "x-dd-b: 2", true),
            (999, "", true),
            (403, "server: cloudflare\ncf-ray: 1", false),
            (429, "server: cloudflare\nretry-after: 5", false),
            (202, "x-amzn-requestid: 1", false),
            (200, "x-datadome: protected\nset-cookie: _abck=1\nx-dd-b: 0", false),
        ] {
            assert_eq!(in_head(StatusCode::from_u16(status).unwrap(), &headers(lines)).is_some(), expected, "{lines}");
        }
    }

    #[test]
    fn every_vendors_page_is_recognised() {
        for (vendor, status, html) in CHALLENGES {
            assert!(judged(status, html).is_some_and(|evidence| evidence.starts_with(vendor)), "{html}");
        }
    }

    #[test]
    fn an_article_that_quotes_a_challenge_is_not_one() {
        for (_, _, html) in CHALLENGES {
            let article =
                format!("<title>On challenges</title><pre>{}</pre><!-- {html} -->", html.replace('<', "&lt;"));
            assert_eq!([judged(200, &article), judged(403, &article)], [None, None], "{html}");
        }
    }

    #[test]
    fn ordinary_pages_of_protected_sites_pass() {
        let long = format!("<p>{}<div id=px-captcha></div>", "Words. ".repeat(200));
        for (status, html) in [
            (403, "<title>Access Denied</title><h1>403 Forbidden</h1><script src=//js.datadome.co/tags.js></script>"),
            (429, "<div id=cf-error-details>Error 1015: you are being rate limited"),
            (503, "<div id=cf-error-details>The origin is down"),
            (403, "<script src=/cdn-cgi/challenge-platform/scripts/jsd/main.js></script>"),
            (200, "<title>Vercel Security Checkpoint</title><p>How to turn it on"),
            (200, "<title>Client Challenge</title><p>Assets lie under /_fs-ch-"),
            (200, "<title>Shop</title><script src=/_fs-ch-1a/challenge.js></script>"),
            (200, "<div id=app></div><script src=/app.js></script><script src=/_Incapsula_Resource?a></script>"),
            (200, "<p>Open daily<script src=/_Incapsula_Resource?a></script>"),
            (200, "<img src=https://b.test/.within.website/x/cmd/anubis/static/img/happy.webp>"),
            (200, "<p>Our mascot<img src=/.within.website/x/cmd/anubis/static/img/happy.webp>"),
            (200, "<title>App</title><script>draw()</script><script src=/_Incapsula_Resource?a></script>"),
            (200, "<div class=g-recaptcha></div>"),
            (200, "<form><input name=email><div id=px-captcha></div></form>"),
            (403, "<form><textarea></textarea><div class=h-captcha></div></form>"),
            (200, &long),
        ] {
            assert_eq!(judged(status, html), None, "{html}");
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn damage_never_undoes_an_earlier_marker(
            rest in damaged("<é id=a class='b c'><input type=x><script src=y>z</script>&#46;"),
        ) {
            let page = Page::read(&[b"<script id=anubis_challenge></script>", &rest[..]].concat(), None);
            prop_assert!(in_page(StatusCode::OK, &page).is_some());
        }
    }
}
