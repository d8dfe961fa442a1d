//! The URLs that a response names, resolved as a browser would. No script is run.

mod css;
mod html;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use hashlink::LinkedHashMap;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use regex::regex;
use url::Url;

use super::{charset, field};
use crate::target::Target;

/// Of one response. A long `<base>` makes each tiny link a long URL, so their bytes are limited too.
const MOST_LINKS: usize = 200_000;
const MOST_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub target: Target,
    /// Whether a browser loads it to show the page, as against waiting for a click.
    pub embedded: bool,
}

/// The `http` and `https` URLs of one response, each once, in the order of their first mention.
#[derive(Debug, Default)]
pub struct Links {
    found: LinkedHashMap<Target, bool>,
    /// Set if a limit was reached, so that there may be more.
    pub cut: bool,
    spent: usize,
}

/// A URL as it is written.
struct Reference {
    text: String,
    embedded: bool,
}

impl Links {
    /// The links of the HTML page at `url`, from a body that is no longer compressed.
    pub fn of_page(url: &Target, bytes: &[u8], content_type: Option<&HeaderValue>) -> Self {
        let (text, encoding, _) = charset::encoding(bytes, content_type).decode(bytes);
        let page = html::read(&text, field::media_type(content_type) == "application/xhtml+xml");
        let mut links = Self { cut: page.cut, ..Self::default() };
        let Ok(own) = Url::parse(&url.to_string()) else { return links };
        let base = page.base.as_ref().and_then(|(href, _)| own.join(href).ok()).filter(|base| !base.cannot_be_a_base());
        let before_base = page.base.map_or(0, |(_, before)| before);
        for (at, reference) in page.references.iter().enumerate() {
            // What is embedded starts to load at once, before a later `<base>` has been seen.
            let base = base.as_ref().filter(|_| at >= before_base || !reference.embedded).unwrap_or(&own);
            // A browser writes the query in the page's encoding, and most libraries in UTF-8.
            if encoding != UTF_8 && !reference.text.is_ascii() {
                links.add(base, reference, encoding);
            }
            links.add(base, reference, UTF_8);
        }
        links
    }

    /// The links of the stylesheet at `url`, from a body that is no longer compressed.
    pub fn of_stylesheet(url: &Target, bytes: &[u8], content_type: Option<&HeaderValue>) -> Self {
        Self::resolving(url, css::read(&charset::text(bytes, content_type)))
    }

    /// Where a redirect leads, and what the `Refresh` and `Link` headers name.
    pub fn of_head(url: &Target, status: StatusCode, headers: &HeaderMap) -> Self {
        let leads = field::lines(headers, header::LOCATION).filter(|_| status.is_redirection()).map(Cow::into_owned);
        let refreshes = field::lines(headers, header::REFRESH).filter_map(|line| refresh(&line).map(str::to_owned));
        let mut references: Vec<_> = leads.chain(refreshes).map(|text| Reference { text, embedded: false }).collect();
        for line in field::lines(headers, header::LINK) {
            references.extend(field::split(&line, ',').filter_map(|link| {
                let (text, parameters) = link.strip_prefix('<')?.split_once('>')?;
                Some(Reference {
                    text: text.to_owned(),
                    embedded: field::parameter(parameters, "rel").is_some_and(loads),
                })
            }));
        }
        Self::resolving(url, references)
    }

    fn resolving(url: &Target, references: Vec<Reference>) -> Self {
        let mut links = Self::default();
        if let Ok(base) = Url::parse(&url.to_string()) {
            references.iter().for_each(|reference| links.add(&base, reference, UTF_8));
        }
        links
    }

    fn add(&mut self, base: &Url, reference: &Reference, encoding: &'static Encoding) {
        let Reference { text, embedded } = reference;
        // An empty source loads nothing, and `url(#id)` is a part of the same document.
        if text.starts_with("data:") || (*embedded && (text.is_empty() || text.starts_with('#'))) {
            return;
        }
        self.spent += base.as_str().len() + text.len();
        if self.spent > MOST_BYTES || self.found.len() >= MOST_LINKS {
            self.cut = true;
            return;
        }
        let encode: &dyn Fn(&str) -> Cow<'_, [u8]> = &|query| encoding.encode(query).0;
        let url = Url::options().base_url(Some(base)).encoding_override(Some(encode)).parse(text);
        let Some(target) = url.ok().and_then(|url| Target::from_uri(&url.as_str().parse().ok()?).ok()) else { return };
        match self.found.get_mut(&target) {
            Some(known) => *known |= embedded,
            None => drop(self.found.insert(target, *embedded)),
        }
    }

    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.found.into_iter().map(|(target, embedded)| Link { target, embedded })
    }
}

/// Whether a browser fetches a link with this `rel` for the page's sake.
fn loads(rel: &str) -> bool {
    let loaded = ["stylesheet", "icon", "apple-touch-icon", "mask-icon", "manifest", "preload", "modulepreload"];
    rel.split_ascii_whitespace().any(|word| loaded.iter().any(|name| word.eq_ignore_ascii_case(name)))
}

/// The URL in a value such as `5; url='/next'`.
fn refresh(value: &str) -> Option<&str> {
    let rest = &value[regex!(r"(?i-u)^\s*[0-9.]+[\s;,]+(?:url\s*=\s*)?").find(value)?.end()..];
    let quoted = |quote| rest.strip_prefix(quote)?.split(quote).next();
    Some(quoted('\'').or_else(|| quoted('"')).unwrap_or(rest)).filter(|url| !url.is_empty())
}
