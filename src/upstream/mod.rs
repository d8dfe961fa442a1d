//! The way out. Every request to an origin, the proxy's own included, leaves through [`Upstream::fetch`],
//! which is therefore where each is paced, guarded, identified and logged.

mod burst;
mod dial;
mod download;
mod gate;
mod head;
mod link;
mod loops;
mod parent;
mod pool;
mod route;
mod stream;
mod tender;
mod upload;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Response, StatusCode, header};
use http_body::Body;
use parking_lot::RwLock;
use tokio::time::Instant;

pub use self::dial::Dialler;
pub use self::download::Download;
use self::download::Lease;
use self::head::{Failure, Unanswered, await_head};
use self::link::Link;
pub use self::loops::Trail;
use self::pool::Pool;
pub use self::route::{NamedBy, Route};
pub use self::stream::{Io, write_slices};
pub use self::tender::Tender;
pub use self::upload::{Tap, Upload};
use crate::audit::Query;
use crate::clock;
use crate::pacer::{Pacer, Permit};
use crate::page::field;
use crate::policy::block::BlockList;
use crate::policy::pace::{Claim, Feedback};
use crate::policy::{Policy, Reason, Refusal, headers, websocket};
use crate::signature::Key;
use crate::target::Target;
use crate::text::{causes, excerpt};
use crate::verdicts::Verdicts;

pub struct Upstream {
    pub dialler: Dialler,
    pub pacer: Pacer,
    pub verdicts: Verdicts,
    /// Those in force, which may be newer than an errand's policy.
    blocks: RwLock<Arc<BlockList>>,
    signing_key: RwLock<Option<Key>>,
    pool: Arc<Pool>,
}

/// A request that every rule has allowed so far.
pub struct Errand<'a> {
    pub policy: &'a Policy,
    pub target: &'a Target,
    pub named_by: NamedBy,
    /// Absent for an observed request and for a host that is not intercepted: nothing holds those up or changes them.
    pub claim: Option<Claim>,
    /// How long the response may take to begin.
    pub head_within: Duration,
    /// Whether the answer may slow the host or cool it down. Asking for a file that few sites have must not.
    pub heed: bool,
    pub tender: Tender<'a>,
}

/// Makes a request's head, once for each time that it is sent.
pub type MakeHead<'a> = &'a (dyn Fn() -> Parts + Sync);

impl Upstream {
    pub fn new(dialler: Dialler, pacer: Pacer, verdicts: Verdicts, policy: &Policy, signing_key: Option<Key>) -> Self {
        let (blocks, signing_key) = (policy.blocks.clone().into(), signing_key.into());
        Self { dialler, pacer, verdicts, blocks, signing_key, pool: Arc::new(Pool::new()) }
    }

    pub async fn fetch(
        &self,
        errand: &Errand<'_>,
        make_head: MakeHead<'_>,
        body: Upload,
        query: &mut Query,
    ) -> Result<Response<Download>, Refusal> {
        self.dialler.vet_unresolved(errand.policy, errand.target.origin(), errand.named_by)?;
        self.check_cool_down(errand).await?;
        let head = make_head();
        let repeatable = head.method.is_idempotent() && body.is_end_stream() && errand.tender.offer.is_none();
        // Pacing leaves connections idle, so now and then one is closed just as it is used. A request
        // that could not be repeated then is not put at that risk, if it is paced.
        let reuse = repeatable || errand.claim.as_ref().is_none_or(|claim| claim.settings.interval.most.is_zero());
        let since = Instant::now();
        let mut outcome = self.attempt(errand, head, body, reuse, query).await;
        if repeatable && matches!(outcome, Err(Failure::Stale(_))) {
            outcome = Box::pin(self.attempt(errand, make_head(), Upload::default(), false, query)).await;
        }
        self.dialler.loops.check(errand.target.host(), since)?;
        outcome.map_err(|(Failure::Stale(refusal) | Failure::Final(refusal))| refusal)
    }

    async fn attempt(
        &self,
        errand: &Errand<'_>,
        mut head: Parts,
        body: Upload,
        reuse: bool,
        query: &mut Query,
    ) -> Result<Response<Download>, Failure> {
        let Errand { policy, target, .. } = *errand;
        let upgrade = websocket::is_named(&head.headers);
        let (permit, mut link, reused) = self.clearance(errand, reuse, upgrade, query).await?;

        if permit.is_some() {
            policy.identity.apply(&mut head.headers);
            errand.tender.apply(&mut head.headers);
            self.sign(errand, &mut head)?;
        }
        query.user_agent = headers::text(&head.headers, header::USER_AGENT);
        let upload = body.clone();
        let request =
            link.address(head, target, body).map_err(|error| Refusal::new(Reason::BadRequest, causes(&error)))?;
        // A gate that stays shut ends its connection, so one that others share is not put at that risk.
        let can_wait =
            !link.is_shared() && errand.tender.offer.is_none() && !permit.as_ref().is_some_and(Permit::is_timed);
        let (gate, before) = (link.gate.clone(), query.sends());
        if can_wait {
            gate.hold_for(query.send_later(&link.ends)?);
        } else {
            query.send(&link.ends)?;
        }
        errand.tender.offer.inspect(|offer| offer.leaves());

        let (written, sent_at) = (pin!(gate.written.notified()), Instant::now());
        let response = pin!(link.send(request));
        let deadline = || upload.last_moved().unwrap_or(sent_at) + errand.head_within;
        let mut unanswered = Unanswered { permit, since: sent_at, heed: errand.heed };
        let response = await_head(response, written, &mut unanswered.permit, deadline).await;
        let mut permit = unanswered.permit.take();
        gate.pass().inspect_err(|_| query.take_back(before))?;
        let response = match response {
            Some(Ok(response)) if response.status() != StatusCode::SWITCHING_PROTOCOLS => response,
            Some(Ok(response)) if upgrade && websocket::is_named(response.headers()) => response,
            None if upload.is_starved() => return Err(upload::silent_for(errand.head_within).into()),
            failed => {
                self.pool.discard(target.origin());
                if failed.is_none() {
                    errand.report(&mut permit, Feedback::TIMED_OUT).await;
                }
                return Err(Failure::of(failed, reused, errand));
            }
        };

        link.screen(target.origin(), &response)?;
        query.origin_status = Some(response.status().as_u16());
        query.content_length = headers::length(response.headers());
        query.content_type = field::content_type(response.headers()).map(|value| excerpt(&field::lossy(value)));
        errand.report(&mut permit, Feedback::of(response.status(), response.headers(), clock::wall())).await;
        let lease = Lease { link, pool: self.pool.clone(), upload };
        Ok(response.map(|body| Download::new(body, lease, permit, policy.limits.silence)))
    }

    /// Waits for the pace and only then picks a connection, which might not have outlasted the wait.
    /// Also says whether that connection has been used before.
    async fn clearance(
        &self,
        errand: &Errand<'_>,
        reuse: bool,
        upgrade: bool,
        query: &Query,
    ) -> Result<(Option<Permit>, Box<Link>, bool), Refusal> {
        let origin = errand.target.origin();
        loop {
            let mut permit = match &errand.claim {
                Some(claim) => {
                    let holding = |wait, why: &dyn Fn() -> String| query.holding(wait, why);
                    Some(self.pacer.permit(&origin.host, claim, self.look_up(errand), holding).await?)
                }
                None => None,
            };
            // A challenge or a reload may have come during the wait.
            if errand.claim.is_some() || errand.policy.mode.keeps_blocks() {
                self.blocks.read().check(errand.target, errand.policy.purposes)?;
            }
            self.check_cool_down(errand).await?;
            if !reuse {
                self.pool.discard(origin);
            }
            let parent = errand.policy.network.parents.of(&origin.host);
            let kept = if upgrade { None } else { self.pool.take(origin, parent).await };
            let (link, reused) = match kept {
                Some(link) => (link, true),
                // Boxed, since a handshake's state is large and most requests need none.
                None => match Box::pin(self.open(errand, upgrade)).await {
                    Ok(link) => (link, false),
                    Err(refusal) => {
                        match refusal.reason {
                            Reason::Timeout => errand.report(&mut permit, Feedback::TIMED_OUT).await,
                            // Idle connections are the files that can be spared.
                            Reason::Overloaded => self.pool.clear(),
                            _ => {}
                        }
                        return Err(refusal);
                    }
                },
            };
            if let Some(offer) = errand.tender.offer {
                Box::pin(offer.reserve()).await?;
            }
            let stands = match &mut permit {
                Some(permit) => permit.confirm().await?,
                None => true,
            };
            if stands {
                return Ok((permit, link, reused));
            }
            if !link.is_shared() {
                self.pool.put(link);
            }
        }
    }

    /// The lowest of the host's addresses, so that the order of a DNS answer does not matter.
    async fn look_up(&self, errand: &Errand<'_>) -> Result<IpAddr, Refusal> {
        let (policy, origin) = (errand.policy, errand.target.origin());
        let addresses = self.dialler.resolve(policy, origin, errand.named_by, Instant::now() + policy.limits.connect);
        let lowest = Box::pin(addresses).await?.iter().map(|address| address.ip()).min();
        lowest.ok_or_else(|| Refusal::new(Reason::Dns, format!("{} has no address", origin.host)))
    }

    async fn check_cool_down(&self, errand: &Errand<'_>) -> Result<(), Refusal> {
        let host = errand.target.host();
        match errand.claim {
            Some(_) => self.verdicts.check_cool_down(errand.policy.rules_for(host), host).await,
            None => Ok(()),
        }
    }

    async fn open(&self, errand: &Errand<'_>, upgrade: bool) -> Result<Box<Link>, Refusal> {
        let link = self.dialler.link(errand, upgrade).await?;
        if let Some(shared) = link.share() {
            self.pool.put(shared);
        }
        Ok(link)
    }

    /// Open connections were vetted under the old rules, so none is used again.
    pub fn adopt(&self, policy: &Policy, signing_key: Option<Key>) -> Result<(), rustls::Error> {
        self.dialler.trust(&policy.network)?;
        *self.blocks.write() = policy.blocks.clone();
        *self.signing_key.write() = signing_key;
        self.pool.clear();
        Ok(())
    }

    pub fn sweep(&self) {
        self.pool.sweep();
        self.pacer.sweep();
    }
}

impl Errand<'_> {
    async fn report(&self, permit: &mut Option<Permit>, feedback: Feedback) {
        if let Some(permit) = permit.as_mut().filter(|_| self.heed) {
            permit.heard(feedback).await;
        }
    }
}
