//! The admin port: the dashboard, metrics and probes for an orchestrator, and the CA certificate for clients. It only reads.

mod assets;
mod guard;
mod hosts;
mod log;
mod metrics;
mod overview;
mod query;
mod readiness;
mod recent;
mod reply;
mod row;
mod spending;
mod timeline;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Request, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use self::guard::{Guard, Token};
use self::log::Log;
use self::metrics::Metrics;
use self::readiness::Readiness;
use self::recent::Recent;
use self::reply::{Denial, Reply};
use crate::proxy::{Door, accept};

/// More wait their turn, so that this port cannot use up the scrapers' file descriptors.
const MOST_CONNECTIONS: usize = 256;
/// Ends an idle connection, and one that never finishes its request.
const PATIENCE: Duration = Duration::from_secs(10);

struct Admin {
    door: Arc<Door>,
    guard: Guard,
    recent: Arc<Recent>,
    metrics: Arc<Metrics>,
    readiness: Readiness,
    log: Log,
}

/// Counts queries from the moment of the call.
pub fn serve(door: Arc<Door>, guard: Guard, listener: TcpListener) -> impl Future<Output = ()> {
    let (recent, metrics, audit) = (Arc::new(Recent::new()), Arc::new(Metrics::new()), door.proxy.audit.clone());
    audit.add_witness(recent.clone());
    audit.add_witness(metrics.clone());
    let admin = Arc::new(Admin { door, guard, recent, metrics, readiness: Readiness::default(), log: Log::new(audit) });
    let seats = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    async move {
        while let Ok(seat) = seats.clone().acquire_owned().await {
            let ((stream, _), admin) = (accept(&listener).await, admin.clone());
            tokio::spawn(async move {
                let service = service_fn(|request: Request<_>| {
                    let (head, admin) = (request.into_parts().0, &admin);
                    async move { Ok::<_, Infallible>(admin.answer(&head).await.unwrap_or_else(Reply::from).into_response()) }
                });
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok();
                drop(seat);
            });
        }
    }
}

impl Admin {
    async fn answer(&self, head: &Parts) -> Result<Reply, Denial> {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(Denial::new(StatusCode::METHOD_NOT_ALLOWED, "this port only reads"));
        }
        match head.uri.path() {
            "/healthz" => Ok(Reply::text("ok\n")),
            "/readyz" => match self.readiness.problems(&self.door).await {
                problems if problems.is_empty() => Ok(Reply::text("ok\n")),
                problems => Err(Denial::new(StatusCode::SERVICE_UNAVAILABLE, problems.join("\n"))),
            },
            "/ca.pem" => Ok(Reply::text(self.door.authority.pem())),
            path => {
                self.guard.admit(&head.headers)?;
                self.answer_admitted(path, head.uri.query().unwrap_or_default()).await
            }
        }
    }

    async fn answer_admitted(&self, path: &str, query: &str) -> Result<Reply, Denial> {
        match path {
            "/metrics" => self.metrics().await,
            "/api/overview" => self.overview(query).await,
            "/api/reviews" => self.log.reviews().await,
            "/api/search" => self.log.search(query).await,
            "/api/record" => self.log.record(query).await,
            _ => assets::find(path).ok_or_else(|| {
                Denial::new(
                    StatusCode::NOT_FOUND,
                    "this port serves the dashboard at /, and /metrics, /healthz, /readyz and /ca.pem",
                )
            }),
        }
    }
}
