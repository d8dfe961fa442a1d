//! The least that a proxy on Politegate's libraries can do: relay plain HTTP on one thread, and write two chained
//! lines for each request. It has no rule, limit or timeout. `bare PORT LOG`

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use ring::digest::{Digest, SHA256, digest};
use tokio::net::{TcpListener, TcpStream};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// About as long as Politegate's `send` and `query` records.
const LINES: [usize; 2] = [400, 1000];

struct Relay {
    log: Mutex<(File, Digest)>,
    idle: Mutex<Vec<SendRequest<Incoming>>>,
}

impl Relay {
    async fn pass(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response<Incoming>> {
        let kept = self.idle.lock().unwrap().pop();
        let mut origin = match kept {
            Some(origin) => origin,
            None => dial(request.uri().port_u16().context("no port")?).await?,
        };
        *request.uri_mut() = request.uri().path_and_query().context("no path")?.clone().into();
        self.write(LINES[0])?;
        origin.ready().await?;
        let response = origin.send_request(request).await?;
        self.write(LINES[1])?;
        self.idle.lock().unwrap().push(origin);
        Ok(response)
    }

    fn write(&self, length: usize) -> Result<()> {
        let (file, previous) = &mut *self.log.lock().unwrap();
        let mut line = previous.as_ref().to_vec();
        line.resize(length, b' ');
        *previous = digest(&SHA256, &line);
        Ok(file.write_all(&line)?)
    }
}

async fn dial(port: u16) -> Result<SendRequest<Incoming>> {
    let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    tcp.set_nodelay(true)?;
    let (origin, connection) = handshake(TokioIo::new(tcp)).await?;
    tokio::spawn(connection);
    Ok(origin)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let argument = |number| std::env::args().nth(number).context("give PORT and LOG");
    let log = (File::create(argument(2)?)?, digest(&SHA256, b""));
    let relay = Arc::new(Relay { log: log.into(), idle: Mutex::default() });
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, argument(1)?.parse()?)).await?;
    loop {
        let ((tcp, _), relay) = (listener.accept().await?, relay.clone());
        tcp.set_nodelay(true)?;
        let service = service_fn(move |request| relay.clone().pass(request));
        tokio::spawn(Builder::new().serve_connection(TokioIo::new(tcp), service));
    }
}
