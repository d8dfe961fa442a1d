//! A client that does as little as it can, so that a test sees what the proxy really sent.

use std::io;
use std::net::SocketAddr;

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::pki;

#[derive(Clone)]
pub struct Scraper {
    proxy: SocketAddr,
    trusted: String,
    http2: bool,
    headers: Vec<(String, String)>,
    /// The value of `Proxy-Authorization`.
    login: Option<String>,
}

#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether the body ended cleanly.
    pub whole: bool,
}

impl Scraper {
    pub fn new(proxy: SocketAddr, trusted: String) -> Self {
        Self { proxy, trusted, http2: false, headers: Vec::new(), login: None }
    }

    /// Speaks HTTP/2 inside tunnels.
    pub fn http2(self) -> Self {
        Self { http2: true, ..self }
    }

    /// Trusts the sites' own certificates, and not the proxy's.
    pub fn trusting_sites(self) -> Self {
        Self { trusted: pki::SITE_CA.pem(), ..self }
    }

    /// With a proxy user name and password, as `name:password`.
    pub fn login(self, pair: &str) -> Self {
        Self { login: Some(format!("Basic {}", BASE64_STANDARD.encode(pair))), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub async fn get(&self, url: &str) -> Got {
        self.send("GET", url, "").await
    }

    pub async fn send(&self, method: &str, url: &str, body: impl Into<Bytes>) -> Got {
        Got::read(self.begin(method, url, body).await.unwrap()).await
    }

    /// Sends a request on a new connection, and leaves the response's body unread.
    pub async fn begin(&self, method: &str, url: &str, body: impl Into<Bytes>) -> io::Result<Response<Incoming>> {
        let uri: Uri = url.parse().unwrap();
        let (authority, secure) = (uri.authority().unwrap().as_str(), uri.scheme_str() == Some("https"));
        let request =
            self.headers.iter().fold(Request::builder().method(method), |it, (name, value)| it.header(name, value));
        let body = Full::new(body.into());
        let response = if !secure {
            let request = request.uri(url).header("host", authority.rsplit('@').next().unwrap());
            let request =
                self.login.iter().fold(request, |request, login| request.header("proxy-authorization", login));
            over_http1(TcpStream::connect(self.proxy).await?, request.body(body).unwrap()).await
        } else if self.http2 {
            self.try_http2_to(authority).await?.send_request(request.uri(url).body(body).unwrap()).await
        } else {
            let request = request.uri(uri.path_and_query().unwrap().as_str()).header("host", authority);
            over_http1(
                self.tls(authority, uri.host().unwrap().trim_matches(['[', ']'])).await?,
                request.body(body).unwrap(),
            )
            .await
        };
        response.map_err(io::Error::other)
    }

    /// Speaks to the port as to an ordinary server.
    pub async fn direct(&self, method: &str, host: &str, path: &str) -> Got {
        let request = Request::builder().method(method).uri(path).header("host", host);
        let request = self.headers.iter().fold(request, |it, (name, value)| it.header(name, value));
        let stream = TcpStream::connect(self.proxy).await.unwrap();
        Got::read(over_http1(stream, request.body(Full::default()).unwrap()).await.unwrap()).await
    }

    pub async fn http2_to(&self, authority: &str) -> http2::SendRequest<Full<Bytes>> {
        self.try_http2_to(authority).await.unwrap()
    }

    pub async fn try_http2_to(&self, authority: &str) -> io::Result<http2::SendRequest<Full<Bytes>>> {
        let tls = self.clone().http2().tls(authority, authority.split(':').next().unwrap()).await?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(tls)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// A tunnel to `authority`. If it is refused, the error holds the response's head.
    pub async fn tunnel(&self, authority: &str) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(self.proxy).await?;
        stream.set_nodelay(true)?;
        let login = self.login.as_ref().map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
        stream
            .write_all(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n").as_bytes())
            .await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(stream.read_u8().await?.into());
        }
        if head.starts_with("HTTP/1.1 200") { Ok(stream) } else { Err(io::Error::other(head)) }
    }

    pub async fn tls(&self, authority: &str, name: &str) -> io::Result<TlsStream<TcpStream>> {
        let connector =
            tokio_rustls::TlsConnector::from(pki::client(&self.trusted, if self.http2 { "h2" } else { "http/1.1" }));
        connector.connect(name.to_owned().try_into().unwrap(), self.tunnel(authority).await?).await
    }

    /// Writes `bytes` to the proxy's port, and reads until it closes.
    pub async fn raw(&self, bytes: impl AsRef<[u8]>) -> String {
        Self::talk(TcpStream::connect(self.proxy).await.unwrap(), bytes).await
    }

    pub async fn talk(mut io: impl AsyncRead + AsyncWrite + Unpin, bytes: impl AsRef<[u8]>) -> String {
        let mut answer = Vec::new();
        io.write_all(bytes.as_ref()).await.unwrap();
        io.read_to_end(&mut answer).await.ok();
        String::from_utf8_lossy(&answer).into_owned()
    }
}

async fn over_http1(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = http1::Builder::new().max_headers(500).handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection);
    sender.send_request(request).await
}

impl Got {
    pub async fn read(response: Response<Incoming>) -> Self {
        let (head, mut incoming) = response.into_parts();
        let mut got = Self { status: head.status.as_u16(), headers: head.headers, body: Vec::new(), whole: true };
        while got.whole
            && let Some(frame) = incoming.frame().await
        {
            got.whole = frame.is_ok();
            got.body.extend_from_slice(&frame.ok().and_then(|frame| frame.into_data().ok()).unwrap_or_default());
        }
        got
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The status, and the proxy's reason if it made the response.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status, self.header("politegate-reason").unwrap_or_default())
    }
}
