//! The admin port: probes for an orchestrator, and the CA certificate for clients.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::proxy::{Door, accept};

pub async fn serve(door: Arc<Door>, listener: TcpListener) {
    loop {
        let (stream, _) = accept(&listener).await;
        let door = door.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(answer(&door, &request))));
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

fn answer(door: &Door, request: &Request<Incoming>) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/readyz" if door.proxy.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".to_owned()),
        "/readyz" if !door.proxy.audit.is_writable() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written\n".to_owned())
        }
        "/readyz" if door.proxy.store.fleet().is_some_and(|fleet| fleet.link().is_err()) => {
            (StatusCode::SERVICE_UNAVAILABLE, "Redis cannot be used\n".to_owned())
        }
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".to_owned()),
        "/ca.pem" => (StatusCode::OK, door.authority.pem()),
        _ => (StatusCode::NOT_FOUND, "this port serves /healthz, /readyz and /ca.pem\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
