//! What the sites serve: the common kinds of content, in the common codings.

use std::sync::LazyLock;

use crate::support::media::{self, Image};
use crate::support::{Protocol, Reply, Site, brotli, gzip};

const HTML: &str = "text/html; charset=utf-8";

pub struct Page {
    pub path: &'static str,
    /// How often it is asked for, against the others.
    weight: usize,
    reply: Reply,
    /// What the scraper gets.
    pub status: u16,
}

pub fn all() -> Vec<Page> {
    let page = |path, weight, reply: Reply, status| {
        let reply = reply.header("Date", "Fri, 01 Jan 2027 00:00:00 GMT").header("Server", "origin");
        Page { path, weight, reply: reply.header("ETag", "\"5f3a\"").header("Cache-Control", "max-age=600"), status }
    };
    let coded = |coding, body: Vec<u8>| Reply::typed(HTML, body).header("Content-Encoding", coding);
    let image = |kind: Image| Reply::typed(&kind.media_type(), kind.with_xmp(&media::xmp("<dc:format>a</dc:format>")));
    let data = r#"<script type="application/ld+json">{"@type":"NewsArticle","isAccessibleForFree":true}</script>"#;
    let (early, late) = (article(data, ""), article("", data));
    vec![
        page("/api/items", 30, Reply::typed("application/json", format!("[{}0]", r#"{"id":7},"#.repeat(200))), 200),
        page("/notes.txt", 15, Reply::text(&prose(0, 300)), 200),
        page("/assets/site.css", 8, Reply::typed("text/css", "p { margin: 0 }\n".repeat(300)), 200),
        page("/news/plain", 6, Reply::typed(HTML, early.clone()).header("Set-Cookie", "seen=1; Path=/"), 200),
        page("/news/gzip", 8, coded("gzip", gzip(&late)), 200),
        page("/news/brotli", 8, coded("br", brotli(&early)), 200),
        page("/news/zstd", 3, coded("zstd", zstd::encode_all(late.as_bytes(), 3).unwrap()), 200),
        page("/media/photo.jpg", 4, image(Image::Jpeg), 200),
        page("/media/chart.png", 2, image(Image::Png), 200),
        page("/media/photo.webp", 2, image(Image::WebP), 200),
        page("/media/paper.pdf", 1, Reply::typed("application/pdf", media::pdf(None, &prose(0, 9000))), 200),
        page("/media/clip.mp4", 1, Reply::typed("video/mp4", vec![7; 1 << 20]), 200),
        page("/moved", 4, Reply::redirect("/news/plain"), 301),
        page("/missing", 3, Reply::html("<title>Not found</title>").with_status(404), 404),
        page("/reserved", 1, Reply::typed(HTML, article("<meta name=robots content=noai>", "")), 451),
        page("/section-7/private", 2, Reply::default(), 403),
    ]
}

pub fn site(protocol: Protocol, pages: &[Page]) -> Site {
    let rules: String = (0..12).map(|it| format!("Disallow: /section-{it}/\nDisallow: /*?sort={it}\n")).collect();
    let site = Site::start(protocol).robots(&format!("User-agent: *\n{rules}Allow: /news/\n"));
    pages.iter().fold(site, |site, page| site.with(page.path, page.reply.clone()))
}

/// The same page for the same `number`.
pub fn draw(pages: &[Page], number: usize) -> &Page {
    let mut weighted = pages.iter().flat_map(|page| std::iter::repeat_n(page, page.weight));
    weighted.nth(scatter(number) % weighted.clone().count()).unwrap()
}

fn article(in_head: &str, at_end: &str) -> String {
    let section = |it: usize| {
        format!(
            "<div class=\"story story-{it}\"><h2><a href=\"/news/{it}\">{}</a></h2>\n<img src=\"/media/{it}.jpg\" alt=\"\">\
             <!-- {it} --><p>{} &amp; <em>{}</em></p></div>\n",
            prose(it * 100, 6),
            prose(it * 100 + 10, 60),
            prose(it * 100 + 80, 3)
        )
    };
    format!(
        "<!doctype html><html lang=\"en\"><head><meta charset=\"utf-8\"><title>News</title>\
         <meta name=\"robots\" content=\"index, follow\"><meta property=\"og:type\" content=\"article\">\
         <link rel=\"stylesheet\" href=\"/assets/site.css\"><script>if (a < b) start()</script>{in_head}</head>\
         <body><svg viewBox=\"0 0 9 9\"><path d=\"M0 0h9\"/></svg>{}{at_end}</body></html>",
        (0..100).map(section).collect::<String>()
    )
}

/// English words in no order, which compress about as well as text does.
fn prose(from: usize, count: usize) -> String {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let pieces = include_str!("../../LICENSE-APACHE").split(|it: char| !it.is_alphabetic());
        pieces.filter(|word| !word.is_empty()).collect()
    });
    (from..from + count).map(|it| WORDS[scatter(it) % WORDS.len()]).collect::<Vec<_>>().join(" ")
}

fn scatter(number: usize) -> usize {
    u32::from_le_bytes(*blake3::hash(&number.to_le_bytes()).as_bytes().first_chunk().unwrap()) as usize
}
