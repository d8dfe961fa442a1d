//! Responses that ask for a log-in.

use http::header::{LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use regex::regex;

use crate::page::field;
use crate::target::Target;
use crate::text::excerpt;

/// Evidence that the response to `target` is a 401, or a redirect to a log-in page.
pub fn in_head(status: StatusCode, headers: &HeaderMap, target: &Target) -> Option<String> {
    if status == StatusCode::UNAUTHORIZED {
        let demand = field::lines(headers, WWW_AUTHENTICATE).next().unwrap_or_default();
        return Some(match demand.split([' ', ',']).next().filter(|scheme| !scheme.is_empty()) {
            Some(scheme) => format!("status 401, asking for {} authentication", excerpt(scheme)),
            None => "status 401".into(),
        });
    }
    if !status.is_redirection() {
        return None;
    }
    let next = target.join(&field::lines(headers, LOCATION).next()?).ok()?;
    let (path, query) = next.path().split_once('?')?;
    // The query is left out of the evidence: it may hold a ticket.
    let page = format!("{}{path}", next.origin());
    is_login(&page, query).then(|| format!("status {} to the log-in page {}", status.as_u16(), excerpt(&page)))
}

/// No standard marks one. It is a page named for logging in that is told where to return, or OAuth or SAML.
fn is_login(page: &str, query: &str) -> bool {
    let names = || query.split('&').filter_map(|parameter| parameter.split('=').next());
    let has = |wanted: &str| names().any(|name| name.eq_ignore_ascii_case(wanted));
    let named = regex!(r"(?i-u)/(?:(?:wp-|service)?log[-_]?[io]n|sign[-_]?[io]n|sso|auth|authenticate)(?:[/.;]|$)");
    let returns =
        regex!(r"(?i-u)^_?(?:return|redir|next|continue|dest|goto|back|callback|(?:from|service|target|url)$)");
    (named.is_match(page) && names().any(|name| returns.is_match(name)))
        || (has("client_id") && (has("response_type") || has("redirect_uri")))
        || has("SAMLRequest")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, header, headers, is_quotable, target};
    use crate::testing::seeded;

    fn evidence(status: u16, lines: &str) -> Option<String> {
        in_head(StatusCode::from_u16(status).unwrap(), &headers(lines), &target("/a"))
    }

    #[test]
    fn a_401_is_a_log_in_wall_and_a_403_is_not() {
        assert_eq!(evidence(401, "").unwrap(), "status 401");
        let licence = evidence(401, "WWW-Authenticate: License error=\"invalid_token\"");
        assert_eq!(licence.unwrap(), "status 401, asking for License authentication");
        assert_eq!(evidence(403, ""), None);
    }

    #[test]
    fn a_redirect_needs_a_log_in_page_and_a_way_back() {
        for (status, location, is_wall) in [
            (302, "/login?next=/a", true),
            (303, "/Account/Sign-In.aspx?ReturnUrl=%2Fa", true),
            (302, "https://login.b.test/?continue=x", true),
            (307, "https://b.test/authorize?client_id=1&response_type=code", true),
            (302, "https://b.test/idp?SAMLRequest=x", true),
            (301, "/blog/login-tips", false),
            (301, "/blog/login-tips?next=2", false),
            (301, "/login/?lang=en", false),
            (302, "/author/ann?from=a", false),
            (302, "/consent?continue=/login", false),
            (201, "/login?next=/a", false),
        ] {
            assert_eq!(evidence(status, &format!("Location: {location}")).is_some(), is_wall, "{location}");
        }
        let quoted = evidence(302, "Location: /sso?ticket=secret&next=/a");
        assert_eq!(quoted.unwrap(), "status 302 to the log-in page https://a.test/sso");
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_damaged_location_is_quoted_safely(location in damaged("https://b.test/é/login?next=%2Fa&x")) {
            let evidence = in_head(StatusCode::FOUND, &header("location", &location), &target("/"));
            prop_assert!(evidence.is_none_or(|evidence| is_quotable(&evidence) && !evidence.contains('?')));
        }
    }
}
