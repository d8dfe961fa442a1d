//! Observe mode. A request leaves at once and as it came, and its response comes back the same way. Beside
//! them a [`Trial`] puts both to the rules of enforcement, and the record waits for that.

mod tee;
mod trial;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use http::request::Parts;
use http::{Response, header};
use http_body::Body;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

pub use self::tee::Tee;
use self::trial::Trial;
use super::Proxy;
use super::admit::Case;
use super::exchange::Answer;
use super::held::Held;
use crate::audit::Query;
use crate::policy::conduct::{Conduct, Persona};
use crate::policy::pace::Feedback;
use crate::policy::{Findings, Reason, Refusal, access, headers, request, websocket};
use crate::price::{Quote, is_quote};
use crate::target::Target;
use crate::upstream::{Errand, NamedBy, Upload};

/// Past this many pairs of a client and a host, the one that has been quiet for longest is forgotten.
const MOST_WATCHED: usize = 100_000;

pub(super) struct Observer {
    watched: Mutex<LruCache<Pair, Watch>>,
    trials: TaskTracker,
}

/// A client's address and name, and a host.
type Pair = (Option<IpAddr>, Option<Arc<str>>, Box<str>);
type Watch = Arc<Mutex<Conduct>>;

/// Counts a request as open until it is dropped.
struct Open(Watch);

impl Proxy {
    pub(super) async fn observe(
        self: &Arc<Self>,
        case: Case<'_>,
        mut head: Parts,
        body: Upload,
        query: &mut Query,
    ) -> Result<Answer, Refusal> {
        let Case { policy, target, rules, .. } = case;
        query.findings = Findings::lenient();
        request::supported(&head)?;
        query.because =
            policy.because.iter().chain(&rules.because).cloned().reduce(|one, other| format!("{one}; {other}").into());
        if let Err(blocked) = policy.blocks.check(target, policy.purposes) {
            policy.mode.weigh_block(blocked, &mut query.findings)?;
        }
        query.findings.record(case.scope().and_then(|scope| scope.check_host(target.host()).err()));
        self.upstream.dialler.vet_unresolved(policy, target.origin(), NamedBy::Scraper)?;

        let opens_socket = websocket::admit(&head, !body.is_end_stream(), rules, &mut query.findings)?;

        let mut watching = None;
        if rules.intercept {
            let Persona { token, faults } = Persona::of(&head.headers, &policy.identity);
            query.findings.record(faults);
            rules.access.judge_head(&head, &mut query.findings)?;
            let form = rules.access.reads_body(&head.headers).then(|| body.tap(access::LARGEST_FORM)).flatten();
            let form = form.map(|form| (head.headers.clone(), form));

            let watch =
                self.observer.watch((query.client_ip, query.client.clone(), target.host().without_www().into()));
            let arrival = watch.lock().arrive(target, &head.headers, rules.pace.subresources, self.clock.read());
            let (proxy, policy, target) = (self.clone(), policy.clone(), target.clone());
            let trial = Trial { proxy, policy, target, token: token.clone(), watch: watch.clone(), arrival };
            watching = Some((token, Open(watch), trial.begin(query, form)));
        }

        headers::pass_request(&mut head.headers, head.version);
        access::move_userinfo(&mut head);
        if opens_socket {
            websocket::name(&mut head.headers);
        }
        let head_within = policy.limits.response_head;
        let errand = Errand {
            policy,
            target,
            named_by: NamedBy::Scraper,
            claim: None,
            head_within,
            heed: false,
            tender: Default::default(),
        };
        let (mut answer, download) = self.upstream.fetch(&errand, &|| head.clone(), body, query).await?.into_parts();
        headers::pass_response(&mut answer.headers, target.origin())?;
        self.vet_redirect(case, &answer)?;

        let mut body = Held::new(download);
        if let Some((token, open, witness)) = watching {
            note_quote(target, &answer, query);
            let location = headers::text(&answer.headers, header::LOCATION).filter(|_| answer.status.is_redirection());
            let pause = Feedback::of(answer.status, &answer.headers, self.clock.read().wall).retry_after();
            open.0.lock().answered(location.and_then(|to| target.join(&to).ok()), pause, self.clock.now());
            body.tee = Some(Tee::new(self, Case { token: &token, ..case }, &answer, &body, open, witness).into());
        }
        Ok(Answer::Origin(Response::from_parts(answer, body).into()))
    }

    /// How many observed requests have no verdict yet.
    pub fn open_trials(&self) -> usize {
        self.observer.trials.len()
    }

    /// Waits for those verdicts, which may need site files that a stop would keep from being fetched.
    pub async fn conclude_trials(&self, patience: Duration) {
        self.observer.trials.close();
        tokio::time::timeout(patience, self.observer.trials.wait()).await.ok();
    }
}

/// A price is put on record as far as the head gives it, and is never paid.
fn note_quote(target: &Target, head: &http::response::Parts, query: &mut Query) {
    if is_quote(target, head.status, &head.headers) {
        let quote = Quote::read(target, &head.headers, "");
        let evidence = format!("{} asks for {quote}, but observe mode pays nothing", target.host());
        query.findings.advise(&Refusal::new(Reason::PaymentOff, evidence));
        query.quote = Some(quote);
    }
}

impl Observer {
    pub fn new() -> Self {
        Self { watched: Mutex::new(LruCache::new(MOST_WATCHED)), trials: TaskTracker::new() }
    }

    fn watch(&self, pair: Pair) -> Watch {
        let mut watched = self.watched.lock();
        watched.get(&pair).cloned().unwrap_or_else(|| {
            let watch = Watch::default();
            watched.insert(pair, watch.clone());
            watch
        })
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock().finished();
    }
}
