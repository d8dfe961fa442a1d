//! The life of one request, from top to bottom. Each phase passes it on or ends it with a [`Refusal`].

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use http_body::Body;
use hyper::body::Incoming;

use super::admit::{Admission, Case};
use super::held::Held;
use super::relay::Relay;
use super::{Client, Proxy, respond};
use crate::audit::Query;
use crate::page::field;
use crate::policy::pace::{Claim, Kind, Ticket};
use crate::policy::robots::{self, Standing};
use crate::policy::{Policy, Reason, Refusal, access, headers, request, websocket};
use crate::site::{ROBOTS_PATH, Robots};
use crate::target::{Host, Origin, Target};
use crate::text::excerpt;
use crate::upstream::{Errand, NamedBy, Upload};

/// How a request ends when the site's answer is not replaced by ours.
pub(super) enum Answer {
    Origin(Box<Response<Held>>),
    /// A redirect or an error, which the scraper needs although its body is withheld.
    Emptied(Box<(http::response::Parts, Refusal)>),
    StoredRobots(Robots),
}

impl Proxy {
    /// Answers one request. `tunnel` is where the CONNECT that it came through leads, or why nothing
    /// in that tunnel can be served.
    pub(super) async fn handle(
        self: &Arc<Self>,
        client: &Client,
        tunnel: Option<Result<&Origin, &Refusal>>,
        request: Request<Incoming>,
    ) -> Response<Relay> {
        let (head, body) = request.into_parts();
        let (target, mut query) = self.receive(client, tunnel, &head);
        let form = || respond::Form::wanted_by(&head);

        let target = match target {
            Ok(target) => target,
            Err(refusal) => return respond::refuse(&refusal, query, form()),
        };
        let _trail = match self.upstream.dialler.loops.enter(target.host(), &head.headers) {
            Ok(trail) => trail,
            Err(refusal) => return respond::refuse(&refusal, query, form()),
        };
        match self.exchange_under_latest(client, &target, &head, Upload::new(body), &mut query).await {
            Ok((Answer::Origin(response), _)) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                respond::switch(*response, client, target, query)
            }
            Ok((Answer::Origin(response), policy)) => {
                self.receipted(Case::new(&policy, &target), &head.method, respond::relay(*response, query)).await
            }
            Ok((Answer::Emptied(emptied), _)) => respond::emptied(emptied.0, &emptied.1, query),
            Ok((Answer::StoredRobots(robots), _)) => respond::stored(robots.file(), query, form()),
            Err(refusal) => {
                query.refused(&refusal);
                let refusal = self.apply_brake(client, target.host(), refusal, &query).await;
                respond::refusal(&refusal, query, form())
            }
        }
    }

    /// Logs a request whose connection ended before it was [handled](Self::handle), as when both arrive at once.
    pub(super) fn note_abandoned(&self, client: &Client, tunnel: Option<&Origin>, request: Request<Incoming>) {
        drop(self.receive(client, tunnel.map(Ok), &request.into_parts().0));
    }

    fn receive(
        &self,
        client: &Client,
        tunnel: Option<Result<&Origin, &Refusal>>,
        head: &Parts,
    ) -> (Result<Target, Refusal>, Query) {
        let target = tunnel.transpose().map_err(Refusal::clone).and_then(|tunnel| request::target(head, tunnel));
        let url =
            target.as_ref().map_or_else(|_| request::claimed_url(head, tunnel.and_then(Result::ok)), Target::masked);
        let mut query = self.begin_query(client, head.method.as_str(), url);
        query.client_user_agent = head.headers.get(header::USER_AGENT).map(|value| excerpt(&field::lossy(value)));
        (target, query)
    }

    /// A request that is still waiting when the policy is reloaded starts again under the new one, in its old place.
    async fn exchange_under_latest(
        self: &Arc<Self>,
        client: &Client,
        target: &Target,
        head: &Parts,
        body: Upload,
        query: &mut Query,
    ) -> Result<(Answer, Arc<Policy>), Refusal> {
        let (mut policies, is_committed) = (self.policy.subscribe(), query.is_committed());
        let ticket = self.upstream.pacer.ticket(Kind::Page);
        loop {
            let caller = client.identify(policies.borrow_and_update().clone())?;
            if query.policy != caller.policy.hash {
                query.judge_by(caller.name.clone(), &caller.policy);
            }
            let case = Case::new(&caller.policy, target);
            if caller.policy.mode.observes() {
                return Ok((Box::pin(self.observe(case, head.clone(), body, query)).await?, caller.policy.clone()));
            }
            {
                let exchange = pin!(async {
                    self.clients.keep_rate(&caller, case.rules.pace.max_wait, query).await?;
                    let ticket = Ticket { team: caller.team, ..ticket };
                    let answer = self.exchange(case, ticket, head, body.clone(), query).await?;
                    Ok((self.note_named(case, answer).await?, caller.policy.clone()))
                });
                // We hold the sender, so this ends only with a change.
                if let Some(answer) = unless_superseded(exchange, pin!(policies.changed()), &is_committed).await {
                    return answer;
                }
            }
            query.judge_by(caller.name.clone(), &caller.policy);
        }
    }

    pub(super) async fn exchange(
        &self,
        case: Case<'_>,
        ticket: Ticket,
        head: &Parts,
        body: Upload,
        query: &mut Query,
    ) -> Result<Answer, Refusal> {
        let Case { policy, target, rules, .. } = case;
        let allowance = self.spend_allowance(case, &head.method, query);
        let ticket = if allowance.is_some() { Ticket { kind: Kind::Subresource, team: 0, ..ticket } } else { ticket };
        request::supported(head)?;
        self.screen(case, query)?;
        websocket::admit(head, !body.is_end_stream(), rules, &mut query.findings)?;
        if rules.intercept {
            self.screen_credentials(case, head, &body, query).await?;
        }

        let Admission { robots, asked } = self.admit(case, &head.method, query).await?;
        let wants_robots = target.path() == ROBOTS_PATH && matches!(head.method, Method::GET | Method::HEAD);
        if wants_robots && let Some(robots) = robots {
            return match robots.standing() {
                Standing::Read { .. } => Ok(Answer::StoredRobots(robots)),
                Standing::Unreachable { cause, retry_in } => {
                    Err(robots::unreachable(target, cause, retry_in, &rules.robots))
                }
            };
        }

        let forwarded = || request::forwarded(head, target.origin(), rules);
        let own = case.own_rules();
        let claim = own.intercept.then(|| Claim { ticket, settings: own.pace.clone(), asked });
        let head_within = policy.limits.response_head;
        let errand = Errand {
            policy,
            target,
            named_by: NamedBy::Scraper,
            claim,
            head_within,
            heed: true,
            tender: Default::default(),
        };
        let (mut answer, download) = self.obtain(case, &errand, (head, &forwarded, body), query).await?.into_parts();

        headers::forward_response(&mut answer.headers, target.origin(), answer.version)?;
        self.vet_redirect(case, &answer)?;
        let mut body = Held::new(download);
        if rules.intercept {
            rules.access.apply_to_cookies(&mut answer.headers);
            let verdict = self.review(case, &head.method, &answer, &mut body, query).await;
            if let Err(refusal) = &verdict {
                self.note_withheld(target, refusal, query).await;
            }
            match verdict {
                Err(refusal) if answer.status.as_u16() < 300 || refusal.reason == Reason::Challenge => {
                    return Err(refusal);
                }
                Err(refusal) => return Ok(Answer::Emptied((answer, refusal).into())),
                Ok(()) => self.grant_allowance(case, allowance, &answer, &mut body, query).await?,
            }
        }
        Ok(Answer::Origin(Response::from_parts(answer, body).into()))
    }

    /// Refuses a request that logs in, by its head or by a form in its body.
    async fn screen_credentials(
        &self,
        case: Case<'_>,
        head: &Parts,
        body: &Upload,
        query: &mut Query,
    ) -> Result<(), Refusal> {
        let settings = case.rules.access;
        settings.judge_head(head, &mut query.findings)?;
        if body.is_end_stream() || !settings.reads_body(&head.headers) {
            return Ok(());
        }
        let (front, headers) =
            (body.read_ahead(access::LARGEST_FORM, case.policy.limits.silence).await?, head.headers.clone());
        let objection = self.work(true, move || settings.objection_to_body(&headers, &front)).await;
        query.findings.weigh_all(objection)
    }

    /// The scraper may name this machine. If it followed a site's redirect here, it would seem to have.
    pub(super) fn vet_redirect(&self, case: Case<'_>, head: &http::response::Parts) -> Result<(), Refusal> {
        let target = case.target;
        if !head.status.is_redirection() || target.host().is_loopback() {
            return Ok(());
        }
        let locations = head.headers.get_all(header::LOCATION).into_iter();
        let leads = locations.filter_map(|to| target.join(&String::from_utf8_lossy(to.as_bytes())).ok());
        leads.filter(|to| to.host().is_loopback()).try_for_each(|to| {
            self.upstream.dialler.vet_unresolved(case.policy, to.origin(), NamedBy::Site).map_err(|refusal| Refusal {
                evidence: format!("the site redirects to {}, but {}", to.origin(), refusal.evidence),
                ..refusal
            })
        })
    }

    /// Holds a temporary refusal that is not the first of its run.
    async fn apply_brake(&self, client: &Client, host: &Host, refusal: Refusal, query: &Query) -> Refusal {
        let Some(lasts) = refusal.retry_after.filter(|_| !query.findings.is_lenient()) else {
            return refusal;
        };
        let most = self.policy().rules_for(host).pace.max_wait.saturating_sub(query.elapsed());
        let hold =
            self.brake.lock().hold((client.ip, query.client.clone(), host.clone()), lasts, most, self.clock.now());
        if !hold.is_zero() {
            query.holding(hold, || format!("it will be refused ({}), as the ones before it were", refusal.reason));
            self.stopping.run_until_cancelled(tokio::time::sleep(hold)).await;
        }
        refusal.retry_after(lasts - hold)
    }
}

/// Gives `exchange` up if there is a `reload` while it waits and has not committed itself. One that never waits so is
/// spared the watch.
fn unless_superseded<T>(
    mut exchange: Pin<&mut impl Future<Output = T>>,
    mut reload: Pin<&mut impl Future>,
    is_committed: impl Fn() -> bool,
) -> impl Future<Output = Option<T>> {
    let mut is_waiting = false;
    poll_fn(move |cx| {
        if is_waiting && reload.as_mut().poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        if let Poll::Ready(answer) = exchange.as_mut().poll(cx) {
            return Poll::Ready(Some(answer));
        }
        is_waiting = !is_committed();
        if is_waiting { reload.as_mut().poll(cx).map(|_| None) } else { Poll::Pending }
    })
}
