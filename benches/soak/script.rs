//! What the sites answer. A request's path names its page, and its query a number that no other request has.

use crate::support::{Ending, Protocol, Reply, Site, gzip};

pub struct Page {
    pub path: &'static str,
    /// How often it is asked for, against the others.
    pub weight: u64,
    reply: Reply,
    /// Whether an HTTP/2 site can send it.
    pub is_framed: bool,
    /// The status of a valid head, if the site sends one.
    pub status: Option<u16>,
    /// The length of the body, if the site sends all of it and it may be passed on.
    pub whole: Option<usize>,
}

pub fn pages() -> Vec<Page> {
    let page = |path, weight, reply, status, whole| Page { path, weight, reply, is_framed: true, status, whole };
    let raw = |path, weight, text: &str, ending, status, whole| Page {
        is_framed: false,
        ..page(path, weight, Reply::raw(text).then(ending), status, whole)
    };
    let html = "<p>Some words <a href=/text>and a link</a>".repeat(500);
    let (packed, ok) = (gzip(&html), Some(200));
    let (video, held) =
        ("HTTP/1.1 200 OK\r\nContent-Type: video/mp4\r\n", "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n");
    let chunks = "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n";
    let untidy = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200\nX-A : 1\nno colon\nContent-Length: 2\n\nhi";
    let piece = |size| Reply::typed("video/mp4", vec![7; size]);
    vec![
        page("/text", 400, Reply::text(&"x".repeat(1024)), ok, Some(1024)),
        page("/html", 150, Reply::html(&html), ok, Some(html.len())),
        page(
            "/gzip",
            60,
            Reply::typed("text/html", packed.clone()).header("Content-Encoding", "gzip"),
            ok,
            Some(packed.len()),
        ),
        page("/late", 30, Reply::text("late").after(300), ok, Some(4)),
        page("/missing", 20, Reply::status(404), Some(404), Some(0)),
        page("/broken", 10, Reply::status(500), Some(500), Some(0)),
        page("/busy", 1, Reply::status(429).header("Retry-After", "1"), Some(429), Some(0)),
        page("/reserved", 20, Reply::html("<meta name=robots content=noai>"), ok, None),
        page("/private", 20, Reply::text("never asked for"), None, None),
        page("/large", 4, piece(1 << 20), ok, Some(1 << 20)),
        page("/never", 5, Reply::text("").after(10_000), None, None),
        Page { is_framed: false, ..page("/drip", 10, piece(100).times(10).dripping(100), ok, Some(1000)) },
        Page { is_framed: false, ..page("/endless", 0, piece(1 << 16).times(1 << 14), ok, None) },
        raw("/untidy", 20, untidy, Ending::KeepAlive, ok, Some(2)),
        raw("/closed", 20, &format!("{held}\r\nhi"), Ending::Close, ok, Some(2)),
        raw("/cut", 10, &format!("{video}Content-Length: 9\r\n\r\nhi"), Ending::Close, ok, None),
        raw("/cut-page", 10, &format!("{held}{chunks}"), Ending::Close, ok, None),
        raw("/reset", 10, &format!("{video}\r\nhi"), Ending::Reset, ok, None),
        raw("/stalled", 5, &format!("{video}{chunks}"), Ending::Hang, ok, None),
        raw("/stalled-page", 5, &format!("{held}{chunks}"), Ending::Hang, ok, None),
        raw("/dropped", 10, "", Ending::Close, None, None),
        raw("/garbage", 10, "hello\r\n\r\n", Ending::Close, None, None),
        raw("/huge-head", 3, &format!("{video}X: {}\r\n\r\n", "x".repeat(70_000)), Ending::Close, None, None),
    ]
}

/// An HTTP/2 site cannot send raw bytes. It has broken streams of its own for some of those pages.
pub fn site(protocol: Protocol) -> Site {
    let site = Site::start(protocol).robots("User-agent: *\nDisallow: /private");
    for page in pages() {
        site.set(page.path, page.reply);
    }
    for (path, ending) in BROKEN_STREAMS.into_iter().filter(|_| protocol == Protocol::Http2) {
        site.set(path, Reply::html("hi").then(ending));
    }
    site
}

pub const BROKEN_STREAMS: [(&str, Ending); 3] =
    [("/cut", Ending::Close), ("/reset", Ending::Reset), ("/stalled", Ending::Hang)];
