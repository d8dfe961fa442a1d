//! Who the site is told is asking.

use std::sync::Arc;

use http::header::{FROM, USER_AGENT};
use http::{HeaderMap, HeaderValue};

/// Crawlers whose names open doors or carry a reputation that is not ours to use.
const OTHER_COLLECTORS: &[&str] = &[
    "AdsBot-Google",
    "AhrefsBot",
    "AI2Bot",
    "Amazonbot",
    "anthropic-ai",
    "Applebot",
    "archive.org_bot",
    "Baiduspider",
    "Bingbot",
    "BingPreview",
    "Bytespider",
    "CCBot",
    "ChatGPT-User",
    "Claude-SearchBot",
    "Claude-User",
    "Claude-Web",
    "ClaudeBot",
    "cohere-ai",
    "Diffbot",
    "Discordbot",
    "DuckAssistBot",
    "DuckDuckBot",
    "FacebookBot",
    "facebookexternalhit",
    "Feedfetcher-Google",
    "Google-CloudVertexBot",
    "Google-Extended",
    "Google-InspectionTool",
    "Googlebot",
    "GoogleOther",
    "GPTBot",
    "ia_archiver",
    "LinkedInBot",
    "Mediapartners-Google",
    "meta-externalagent",
    "meta-externalfetcher",
    "MistralAI-User",
    "MJ12bot",
    "MojeekBot",
    "msnbot",
    "OAI-SearchBot",
    "Perplexity-User",
    "PerplexityBot",
    "PetalBot",
    "Pinterestbot",
    "SemrushBot",
    "SeznamBot",
    "Slackbot",
    "Sogou web spider",
    "Storebot-Google",
    "TelegramBot",
    "Twitterbot",
    "Yahoo! Slurp",
    "YandexBot",
    "YandexImages",
    "YouBot",
];

#[derive(Clone, Debug)]
pub struct Identity {
    /// The product token that robots.txt and meta tags address.
    pub name: Arc<str>,
    user_agent: HeaderValue,
    from: Option<HeaderValue>,
    append: bool,
}

/// The pieces of a User-Agent, each printable ASCII.
#[derive(Default)]
pub struct Parts<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub url: Option<&'a str>,
    pub contact: Option<&'a str>,
    pub note: Option<&'a str>,
    /// Keep the scraper's own User-Agent in front of ours.
    pub append: bool,
}

impl Identity {
    pub fn new(parts: &Parts) -> Result<Self, http::header::InvalidHeaderValue> {
        let url = parts.url.map(|url| format!("+{url}"));
        let comment = [url.as_deref(), parts.contact, parts.note].into_iter().flatten().collect::<Vec<_>>().join("; ");
        let mut user_agent = format!("{}/{}", parts.name, parts.version);
        if !comment.is_empty() {
            let escaped = comment.replace('\\', "\\\\").replace('(', "\\(").replace(')', "\\)");
            user_agent = format!("{user_agent} ({escaped})");
        }
        Ok(Self {
            name: parts.name.into(),
            user_agent: user_agent.parse()?,
            from: parts.contact.map(str::parse).transpose()?,
            append: parts.append,
        })
    }

    pub fn user_agent(&self) -> &str {
        self.user_agent.to_str().unwrap_or_default()
    }

    /// Puts our identity on a request, and takes off whatever would claim another.
    pub fn apply(&self, headers: &mut HeaderMap) {
        super::headers::remove_where(headers, claims_identity);
        let theirs = headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).map(str::trim);
        let kept = theirs.filter(|theirs| self.append && !theirs.is_empty() && other_collector(theirs).is_none());
        let joined = kept.and_then(|theirs| format!("{theirs} {}", self.user_agent()).parse().ok());
        headers.insert(USER_AGENT, joined.unwrap_or_else(|| self.user_agent.clone()));
        if let Some(from) = &self.from {
            headers.insert(FROM, from.clone());
        }
    }
}

/// Headers that say who is asking, from where, or who will pay.
fn claims_identity(name: &str) -> bool {
    ["sec-ch-ua", "x-forwarded-", "crawler-"].iter().any(|prefix| name.starts_with(prefix))
        || matches!(
            name,
            "from"
                | "forwarded"
                | "x-real-ip"
                | "true-client-ip"
                | "x-client-ip"
                | "signature"
                | "signature-input"
                | "signature-agent"
                | "x-payment"
                | "payment-signature"
                | "tollbitkey"
                | "tollbittoken"
        )
}

/// The well-known crawler that `text` names: `MyGooglebot2` does, `PineappleBot` does not.
pub fn other_collector(text: &str) -> Option<&'static str> {
    let (bytes, lower) = (text.as_bytes(), text.to_ascii_lowercase());
    let starts_word = |at: usize| match at.checked_sub(1).map(|before| bytes[before]) {
        Some(before) if before.is_ascii_alphabetic() => before.is_ascii_lowercase() && bytes[at].is_ascii_uppercase(),
        _ => true,
    };
    let named = |name: &&str| lower.match_indices(&name.to_ascii_lowercase()).any(|(at, _)| starts_word(at));
    OTHER_COLLECTORS.iter().copied().find(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(parts: Parts, theirs: &str) -> String {
        let mut headers = HeaderMap::from_iter([(USER_AGENT, theirs.parse().unwrap())]);
        Identity::new(&Parts { name: "Bot", version: "1", ..parts }).unwrap().apply(&mut headers);
        headers[USER_AGENT].to_str().unwrap().to_owned()
    }

    #[test]
    fn the_user_agent_names_us_and_the_ways_to_reach_us() {
        let (url, contact, note) = (Some("https://a.test/bot"), Some("me@a.test"), Some("prices :)"));
        let parts = Parts { url, contact, note, ..Parts::default() };
        assert_eq!(sent(parts, "curl/8"), r"Bot/1 (+https://a.test/bot; me@a.test; prices :\))");
    }

    #[test]
    fn append_keeps_the_scrapers_name_unless_it_is_another_collectors() {
        let append = || Parts { append: true, ..Parts::default() };
        assert_eq!(sent(append(), "Scrapy/2.19"), "Scrapy/2.19 Bot/1");
        assert_eq!(sent(append(), "Mozilla/5.0 (compatible; googlebot/2.1)"), "Bot/1");
        assert_eq!(sent(append(), ""), "Bot/1");
    }

    #[test]
    fn a_name_counts_only_where_a_word_starts() {
        assert_eq!(other_collector("MyGooglebot2"), Some("Googlebot"));
        assert_eq!(other_collector("not-gptbot"), Some("GPTBot"));
        assert_eq!(other_collector("PineappleBot ACCBot"), None);
    }
}
