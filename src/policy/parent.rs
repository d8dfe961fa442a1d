//! Parent proxies: which one a host is reached through, and what its answers mean.

use std::sync::Arc;

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HostMap, Reason, Refusal, headers};
use crate::target::{Host, Origin};
use crate::text::excerpt;

const SQUID_ERROR: HeaderName = HeaderName::from_static("x-squid-error");

#[derive(Debug, PartialEq, Eq)]
pub struct Parent {
    pub origin: Origin,
    pub authorization: Option<HeaderValue>,
    pub dns: Dns,
    /// The key that names it.
    pub setting: &'static str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Dns {
    /// A name is looked up and vetted here before the parent is given it.
    #[default]
    Local,
    /// Only the parent looks names up, so it has to keep them from private addresses.
    Parent,
}

/// No parent means a direct connection.
#[derive(Debug, Default)]
pub struct Parents {
    pub general: Option<Arc<Parent>>,
    /// For every host of every `sites` entry.
    pub sites: HostMap<Option<Arc<Parent>>>,
}

impl Parents {
    /// To a parent `localhost` would mean its own machine, so it is never asked for that.
    pub fn of(&self, host: &Host) -> Option<&Arc<Parent>> {
        self.sites.covering(host).next().unwrap_or(&self.general).as_ref().filter(|_| !host.is_loopback())
    }

    /// All that can be vetted of a name that only the parent will look up: that it could be a public one.
    pub fn vet_name(&self, host: &Host) -> Result<(), Refusal> {
        let unseen = self.of(host).is_some_and(|parent| parent.dns == Dns::Parent);
        if !unseen || host.is_in_public_dns() || self.sites.covering(host).next().is_some() {
            return Ok(());
        }
        let evidence = format!("{host} is not a public name, and no `sites` entry lets the parent proxy look it up");
        Err(Refusal::new(Reason::PrivateAddress, evidence).setting("sites"))
    }
}

impl Parent {
    /// The parent answered a request for `origin` itself.
    pub fn refusal(&self, origin: &Origin, status: StatusCode, headers: &HeaderMap) -> Refusal {
        let what = match (status, &self.authorization) {
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, None) => "asks for a user name and password".to_owned(),
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) => "did not accept the user name and password".to_owned(),
            _ => {
                let cause = own_error(headers).map(|cause| format!(" ({})", excerpt(cause))).unwrap_or_default();
                format!("answered {}{cause} for {origin}", status.as_u16())
            }
        };
        Refusal::new(Reason::Connect, format!("the parent proxy {} {what}", self.origin)).setting(self.setting)
    }

    /// Outside a tunnel the parent's errors arrive as the site's answers do, and its 403 for robots.txt
    /// would be read as "no rules". A `Retry-After` is left to be obeyed, whoever sent it.
    pub fn screen(&self, origin: &Origin, status: StatusCode, headers: &HeaderMap) -> Result<(), Refusal> {
        let is_own = match status.as_u16() {
            407 => true,
            403 | 500.. => own_error(headers).is_some() && !headers.contains_key(header::RETRY_AFTER),
            _ => false,
        };
        if is_own { Err(self.refusal(origin, status, headers)) } else { Ok(()) }
    }
}

/// The error that a proxy gives for a response of its own making, in Squid's way or RFC 9209's.
fn own_error(headers: &HeaderMap) -> Option<&str> {
    let squid = headers::list(headers, SQUID_ERROR).find_map(|error| error.split(' ').next());
    let mut parameters = headers::list(headers, headers::PROXY_STATUS).flat_map(|member| member.split(';'));
    squid.or_else(|| parameters.find_map(|parameter| parameter.trim().strip_prefix("error=")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::headers;

    fn parent(dns: Dns) -> Arc<Parent> {
        let origin = Origin::new(false, &"egress.test:3128".parse().unwrap()).unwrap();
        Parent { origin, authorization: None, dns, setting: "network.via" }.into()
    }

    #[test]
    fn a_name_that_only_the_parent_looks_up_has_to_be_a_public_one() {
        let mut parents = Parents { general: Some(parent(Dns::Parent)), ..Parents::default() };
        parents.sites.insert(&"wiki.corp".parse().unwrap(), parents.general.clone());
        let passes = |host: &str| parents.vet_name(&host.parse().unwrap()).is_ok();
        for host in ["example.org", "a.b.example.co.uk", "gov.uk", "me.github.io", "en.wiki.corp"] {
            assert!(passes(host), "{host}");
        }
        for host in ["intranet", "dev", "db.internal", "nas.local", "a.localhost", "nas.home.arpa", "hr.corp"] {
            assert!(!passes(host), "{host}");
        }
    }

    #[test]
    fn the_parents_own_errors_are_told_from_the_sites() {
        let parent = parent(Dns::Local);
        for (status, head, expected) in [
            (407, "Server: x", Some("asks for a user name and password")),
            (403, "X-Squid-Error: ERR_ACCESS_DENIED 0", Some("answered 403 (ERR_ACCESS_DENIED)")),
            (502, "Proxy-Status: cdn, egress; error=dns_error", Some("answered 502 (dns_error)")),
            (403, "Server: x", None),
            (503, "Proxy-Status: cdn; received-status=503", None),
            (503, "Proxy-Status: cdn; error=connection_limit_reached\nRetry-After: 9", None),
            (404, "X-Squid-Error: ERR_INVALID_URL 0", None),
        ] {
            let refusal = parent.screen(&parent.origin, status.try_into().unwrap(), &headers(head)).err();
            assert_eq!(refusal.is_some(), expected.is_some(), "{head}");
            assert!(refusal.zip(expected).is_none_or(|(refusal, words)| refusal.evidence.contains(words)), "{head}");
        }
    }
}
