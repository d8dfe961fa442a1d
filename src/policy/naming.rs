//! Which bodies name URLs for `linked_only`, and which URLs those are.

use http::{HeaderMap, HeaderValue};

use super::Limits;
use super::scope::{Key, Scope};
use crate::page::decode::{Codings, End};
use crate::page::links::Links;
use crate::page::{Kind, field};
use crate::sitemap::{self, Entry, Fault};
use crate::target::Target;

/// Enough to reach a sitemap's first tag; or, in a coding, for the first block.
const SNIFFED: usize = 4 << 10;
const SNIFFED_ENCODED: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Page,
    Stylesheet,
    Sitemap,
}

/// A body that may name URLs, as far as its head tells.
pub struct Naming {
    url: Target,
    content_type: Option<HeaderValue>,
    codings: Codings,
    /// Absent if it takes the first bytes to tell.
    pub source: Option<Source>,
}

/// The URLs within the scope that a body names.
pub struct Named {
    pub keys: Vec<Key>,
    /// Whether a limit hid some.
    pub cut: bool,
}

impl Source {
    pub fn most_read(self, limits: &Limits) -> usize {
        if self == Self::Sitemap { sitemap::LARGEST } else { limits.page }
    }
}

impl Naming {
    pub fn of(url: &Target, headers: &HeaderMap) -> Option<Self> {
        let content_type = field::content_type(headers);
        let (media_type, path) = (field::media_type(content_type), url.path().split('?').next().unwrap_or_default());
        // Sitemaps are served under every label that could hold text or gzip, HTML's among them.
        let source = match (Kind::declared(content_type), media_type.as_str()) {
            (Some(Kind::Html), _) if path.ends_with(".xml") => None,
            (Some(Kind::Html), _) => Some(Source::Page),
            (_, "text/css") => Some(Source::Stylesheet),
            (None | Some(Kind::Text), _) if path.ends_with(".css") => Some(Source::Stylesheet),
            (_, other) if other.starts_with("image/") => return None,
            (None, _) | (_, "text/plain") => None,
            (_, other) if other.ends_with("xml") || other.contains("gzip") => None,
            _ => return None,
        };
        Some(Self {
            url: url.clone(),
            content_type: content_type.cloned(),
            codings: Codings::of(headers).ok()?,
            source,
        })
    }

    /// How much of the body [`Self::sniff`] needs.
    pub fn sniffed(&self) -> usize {
        if self.codings == Codings::default() { SNIFFED } else { SNIFFED_ENCODED }
    }

    pub fn sniff(&self, front: &[u8]) -> Option<Source> {
        let start = self.codings.decode(front, SNIFFED).bytes;
        if !matches!(sitemap::read(&self.url, &*start, drop), Err(Fault::Foreign(_))) {
            return Some(Source::Sitemap);
        }
        let kind = Kind::declared(self.content_type.as_ref()).unwrap_or_else(|| Kind::sniff(&start));
        (kind == Kind::Html).then_some(Source::Page)
    }

    /// Reads up to `most` decoded bytes of `body`.
    pub fn read(&self, source: Source, body: &[u8], most: usize, scope: &Scope) -> Named {
        let (Self { url, content_type, .. }, decoded) = (self, self.codings.decode(body, most));
        let mut named = Named { keys: Vec::new(), cut: decoded.end == End::Limit };
        let links = match source {
            Source::Page => Links::of_page(url, &decoded.bytes, content_type.as_ref()),
            Source::Stylesheet => Links::of_stylesheet(url, &decoded.bytes, content_type.as_ref()),
            Source::Sitemap => {
                let end = sitemap::read(url, &*decoded.bytes, |entry| {
                    if let Entry::Page(listed, _) | Entry::Sitemap(listed) = entry {
                        named.keys.extend(scope.key_of_link(&listed));
                    }
                });
                return Named { cut: named.cut || matches!(end, Err(Fault::TooLarge | Fault::Swollen)), ..named };
            }
        };
        named.cut |= links.cut;
        named.keys.extend(links.into_links().filter_map(|link| scope.key_of_link(&link.target)));
        named
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::testing::{headers, target};

    #[test]
    fn a_body_is_read_for_what_it_is_under_any_likely_label() {
        let (page, sitemap) = ("<!doctype html><html><a href=a>", "<?xml version='1.0'?><urlset><url>");
        for (path, media_type, front, source) in [
            ("/", "text/html", "", Some(Source::Page)),
            ("/", "", page, Some(Source::Page)),
            ("/a.xml", "text/html", page, Some(Source::Page)),
            ("/a.xml", "text/html", sitemap, Some(Source::Sitemap)),
            ("/a", "application/rss+xml", "<rss>", Some(Source::Sitemap)),
            ("/a", "text/plain", "https://a.test/\n", Some(Source::Sitemap)),
            ("/a.css?v=1", "text/plain", "", Some(Source::Stylesheet)),
            ("/a", "text/plain", page, None),
            ("/a", "text/plain", "See https://a.test/\n", None),
            ("/a", "application/xml", "<invoice>", None),
            ("/a", "application/json", sitemap, None),
            ("/a", "video/mp4", sitemap, None),
        ] {
            let naming = Naming::of(&target(path), &headers(&format!("Content-Type: {media_type}")));
            let found = naming.and_then(|naming| naming.source.or_else(|| naming.sniff(front.as_bytes())));
            assert_eq!(found, source, "{path} {media_type} {front}");
        }
    }
}
