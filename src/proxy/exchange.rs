//! The life of one request, from top to bottom. Each phase passes it on or ends it with a [`Refusal`].

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Request, Response, header};
use hyper::body::Incoming;

use super::relay::Relay;
use super::{Client, Proxy, respond};
use crate::audit::Query;
use crate::audit::events::Record;
use crate::pacer::Claim;
use crate::policy::pace::Kind;
use crate::policy::robots::{self, Standing};
use crate::policy::{Handling, Policy, Refusal, headers, request};
use crate::site::Robots;
use crate::target::{Host, Origin, Target};
use crate::text::excerpt;
use crate::upstream::{Download, Errand, NamedBy, Upload};

/// How a request ends when it is not refused.
enum Answer {
    Origin(Box<Response<Download>>),
    StoredRobots(Robots),
}

/// What the rules before the fetch make of a URL that they allow.
#[derive(Default)]
pub(super) struct Admission {
    pub robots: Option<Robots>,
    pub crawl_delay: Duration,
}

impl Proxy {
    /// Answers one request. `tunnel` is where the CONNECT that it came through leads, or why nothing
    /// in that tunnel can be served.
    pub(super) async fn handle(
        &self,
        client: &Client,
        tunnel: Option<Result<&Origin, &Refusal>>,
        request: Request<Incoming>,
    ) -> Response<Relay> {
        let (head, body) = request.into_parts();
        let target = tunnel.transpose().map_err(Refusal::clone).and_then(|tunnel| request::target(&head, tunnel));
        let url =
            target.as_ref().map_or_else(|_| request::claimed_url(&head, tunnel.and_then(Result::ok)), Target::masked);
        let mut query = self.begin_query(client, head.method.as_str(), url);
        query.client_user_agent = headers::text(&head.headers, header::USER_AGENT).as_deref().map(excerpt);
        let form = respond::Form::wanted_by(&head);

        let target = match target {
            Ok(target) => target,
            Err(refusal) => return respond::refuse(&refusal, query, form),
        };
        match self.exchange(&target, head, Upload::new(body), &mut query).await {
            Ok(Answer::Origin(response)) => respond::relay(*response, query),
            Ok(Answer::StoredRobots(robots)) => respond::stored(robots.file(), query, form),
            Err(refusal) => {
                query.refused(&refusal);
                let refusal = self.apply_brake(client, target.host(), refusal, &query).await;
                respond::refusal(&refusal, query, form)
            }
        }
    }

    async fn exchange(
        &self,
        target: &Target,
        mut head: Parts,
        body: Upload,
        query: &mut Query,
    ) -> Result<Answer, Refusal> {
        let (policy, ticket) = (&self.policy, self.upstream.pacer.ticket(Kind::Page));
        let rules = policy.rules_for(target.host());
        request::supported(&head)?;

        let wants_robots = target.path() == "/robots.txt" && matches!(head.method, Method::GET | Method::HEAD);
        let Admission { robots, crawl_delay } = self.admit(policy, target, query).await?;
        if wants_robots && let Some(robots) = robots {
            return match robots.standing() {
                Standing::Read { .. } => Ok(Answer::StoredRobots(robots)),
                Standing::Unreachable { cause, retry_in } => {
                    Err(robots::unreachable(target, cause, retry_in, &rules.robots))
                }
            };
        }

        headers::forward_request(&mut head.headers, target.origin(), head.version);
        let claim = rules.intercept.then_some(Claim { ticket, settings: rules.pace, crawl_delay });
        let errand =
            Errand { policy, target, named_by: NamedBy::Scraper, claim, head_within: policy.limits.response_head };
        let (mut head, download) = self.upstream.fetch(&errand, &head, body, query).await?.into_parts();

        headers::forward_response(&mut head.headers, target.origin(), head.version)?;
        self.vet_redirect(target, &head)?;
        Ok(Answer::Origin(Response::from_parts(head, download).into()))
    }

    /// All that is decided before a page is fetched. `check` runs this too, perhaps with another policy
    /// to `judge` by. Site files are fetched under the proxy's own, whichever that is.
    pub(super) async fn admit(
        &self,
        judge: &Arc<Policy>,
        target: &Target,
        record: &mut Record,
    ) -> Result<Admission, Refusal> {
        let rules = judge.rules_for(target.host());
        record.because.clone_from(&rules.because);
        judge.blocks.check(target, judge.purposes)?;
        self.upstream.dialler.vet_unresolved(judge, target.origin(), NamedBy::Scraper)?;
        if !rules.intercept || rules.robots.rules.max(rules.robots.crawl_delay) == Handling::Ignore {
            record.robots.followed = rules.intercept.then_some(false);
            return Ok(Admission::default());
        }

        let robots = self.sites.robots(&self.policy, target.origin(), &judge.identity.name).await?;
        robots::judge(target, robots.standing(), &rules.robots, &mut record.robots, &mut record.findings)?;
        let crawl_delay =
            robots::kept_delay(robots.standing(), &rules.robots, rules.pace.interval, &mut record.findings);
        if Arc::ptr_eq(judge, &self.policy) {
            robots.log_delay(&self.audit, target.host(), crawl_delay.max(rules.pace.interval));
        }
        Ok(Admission { robots: Some(robots), crawl_delay })
    }

    /// The scraper may name this machine. If it followed a site's redirect here, it would seem to have.
    fn vet_redirect(&self, target: &Target, head: &http::response::Parts) -> Result<(), Refusal> {
        if !head.status.is_redirection() || target.host().is_loopback() {
            return Ok(());
        }
        let locations = head.headers.get_all(header::LOCATION).into_iter();
        let leads = locations.filter_map(|to| target.join(&String::from_utf8_lossy(to.as_bytes())).ok());
        leads.filter(|to| to.host().is_loopback()).try_for_each(|to| {
            self.upstream.dialler.vet_unresolved(&self.policy, to.origin(), NamedBy::Site).map_err(|refusal| Refusal {
                evidence: format!("the site redirects to {}, but {}", to.origin(), refusal.evidence),
                ..refusal
            })
        })
    }

    /// Holds a temporary refusal that is not the first of its run.
    async fn apply_brake(&self, client: &Client, host: &Host, refusal: Refusal, query: &Query) -> Refusal {
        let Some(lasts) = refusal.retry_after else {
            return refusal;
        };
        let most = self.policy.rules_for(host).pace.max_wait.saturating_sub(query.elapsed());
        let hold = self.brake.lock().hold((client.clone(), host.clone()), lasts, most, self.clock.now());
        if !hold.is_zero() {
            query.holding(hold, || format!("it will be refused ({}), as the ones before it were", refusal.reason));
            self.stopping.run_until_cancelled(tokio::time::sleep(hold)).await;
        }
        refusal.retry_after(lasts - hold)
    }
}
