//! What goes on a request after our identity: the means to pay and, last of all, the signature.

use http::HeaderMap;
use http::request::Parts;
use jiff::Timestamp;

use super::{Errand, Upstream};
use crate::ledger::Offer;
use crate::policy::{Reason, Refusal};
use crate::signature::Agent;

#[derive(Clone, Copy, Default)]
pub struct Tender<'a> {
    /// Reserved after the wait for the pace. A request that has one is never sent twice.
    pub offer: Option<&'a Offer>,
    /// A broker's headers, which would be taken off if a scraper sent them.
    pub credentials: Option<&'a HeaderMap>,
}

impl Tender<'_> {
    pub(super) fn apply(&self, headers: &mut HeaderMap) {
        self.credentials.inspect(|&credentials| headers.extend(credentials.clone()));
        self.offer.inspect(|offer| offer.state_price(headers));
    }
}

impl Upstream {
    /// Verifiers refuse a signature that came over plain HTTP.
    pub(super) fn sign(&self, &Errand { policy, target, .. }: &Errand, head: &mut Parts) -> Result<(), Refusal> {
        let key = self.signing_key.read();
        let Some((agent, key)) = policy.signing.as_ref().zip(key.as_ref()).filter(|_| target.origin().tls) else {
            return Ok(());
        };
        let agent = Agent { form: policy.rules_for(target.host()).signing_form.unwrap_or(agent.form), ..agent.clone() };
        let unsigned = |cause: &dyn std::error::Error| {
            Refusal::new(Reason::BadRequest, format!("the request cannot be signed: {cause}"))
                .setting("identity.signing")
        };
        let mut nonce = [0; 64];
        aws_lc_rs::rand::fill(&mut nonce).map_err(|error| unsigned(&error))?;
        key.sign_request(&agent, (&head.method, target), &mut head.headers, Timestamp::now().as_second(), &nonce)
            .map_err(|error| unsigned(&error))
    }
}
