//! Reads robots.txt syntax into lines and groups, keeping line numbers and unknown fields.

use std::borrow::Cow;
use std::fmt;

use encoding_rs::Encoding;

use crate::text::excerpt;

/// A file in robots.txt syntax. Reading never fails: what is not a line of it is skipped.
#[derive(Debug, Default)]
pub struct File {
    /// Lines before the first `User-agent`.
    pub preamble: Vec<Line>,
    pub groups: Vec<Group>,
}

/// A run of `User-agent` lines and the lines that follow it (RFC 9309, section 2.1).
#[derive(Debug, Default)]
pub struct Group {
    pub agents: Vec<Line>,
    pub lines: Vec<Line>,
}

/// `field: value`, without its comment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Counted from 1.
    pub number: usize,
    /// In lower case, with common misspellings put right.
    pub field: Cow<'static, str>,
    /// Not always UTF-8.
    pub value: Box<[u8]>,
}

/// The part of a file that addresses one crawler.
pub struct Section<'a> {
    /// The `User-agent` line that names the crawler.
    pub agent: &'a Line,
    pub lines: &'a [Line],
}

impl File {
    pub fn read(bytes: &[u8]) -> Self {
        // Rules are matched as bytes, since not all are UTF-8. Only UTF-16 has to be decoded first.
        let utf16 = Encoding::for_bom(bytes).filter(|(encoding, _)| *encoding != encoding_rs::UTF_8);
        let decoded = utf16.map(|(encoding, _)| encoding.decode(bytes).0);
        let mark = bytes.iter().zip(b"\xef\xbb\xbf").take_while(|(byte, mark)| byte == mark).count();
        let bytes = decoded.as_deref().map_or(&bytes[mark..], str::as_bytes);

        let mut file = Self::default();
        let mut listing_agents = false;
        for line in split_lines(bytes).zip(1..).filter_map(|(text, number)| Line::read(text, number)) {
            if line.field == "user-agent" && !std::mem::replace(&mut listing_agents, true) {
                file.groups.push(Group::default());
            }
            // Only a rule ends the list of agents. Crawl-delay, Sitemap and the like do not.
            listing_agents &= !matches!(&*line.field, "allow" | "disallow" | "content-usage");
            match file.groups.last_mut() {
                Some(group) if line.field == "user-agent" => group.agents.push(line),
                Some(group) => group.lines.push(line),
                None => file.preamble.push(line),
            }
        }
        file
    }

    /// The groups that name `token` or, only if none does, the `*` groups.
    pub fn sections(&self, token: &str) -> Vec<Section<'_>> {
        let naming = |token| -> Vec<_> {
            let sections = self.groups.iter().filter_map(|group| {
                let agent = group.agents.iter().find(|agent| names(&agent.value, token))?;
                Some(Section { agent, lines: &group.lines })
            });
            sections.collect()
        };
        Some(naming(token)).filter(|named| !named.is_empty()).unwrap_or_else(|| naming("*"))
    }

    /// Every line but the `User-agent` ones, for fields that belong to no group.
    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.preamble.iter().chain(self.groups.iter().flat_map(|group| &group.lines))
    }
}

/// CR, LF and CRLF all end a line.
fn split_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|byte| *byte == b'\n');
    lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'))
}

/// Whether a `User-agent` value names `token`. `Bot/2.1` names `Bot`. RFC 9309 has no digits in a
/// token but real names do, so `AB42bot` names both itself and `AB`.
fn names(value: &[u8], token: &str) -> bool {
    if token == "*" {
        return matches!(value, [b'*'] | [b'*', b' ' | b'\t' | b'/', ..]);
    }
    let leads = |in_token: fn(&u8) -> bool| {
        let leading = value.split(|byte| !in_token(byte) && !matches!(byte, b'-' | b'_')).next();
        leading.is_some_and(|leading| !leading.is_empty() && leading.eq_ignore_ascii_case(token.as_bytes()))
    };
    leads(u8::is_ascii_alphanumeric) || leads(u8::is_ascii_alphabetic)
}

impl Line {
    fn read(text: &[u8], number: usize) -> Option<Self> {
        let text = text.split(|byte| *byte == b'#').next()?.trim_ascii();
        let split = text.iter().position(|byte| *byte == b':').or_else(|| {
            // A forgotten colon is forgiven where the line is plainly a field and a value.
            let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            text.iter().position(u8::is_ascii_whitespace).filter(|_| words.count() == 2)
        })?;
        let name = String::from_utf8(text[..split].trim_ascii().to_ascii_lowercase()).ok()?;
        let field = match name.as_str() {
            "user-agent" | "useragent" | "user agent" => "user-agent".into(),
            "allow" => "allow".into(),
            "disallow" | "dissallow" | "dissalow" | "disalow" | "diasllow" | "disallaw" => "disallow".into(),
            "crawl-delay" | "crawldelay" | "crawl delay" => "crawl-delay".into(),
            "site-map" => "sitemap".into(),
            _ => name.into(),
        };
        Some(Self { number, field, value: text[split + 1..].trim_ascii().into() })
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.value)
    }
}

/// Quotes the line as evidence: `line 4: Disallow: /private`.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut field = excerpt(&self.field);
        if let Some(initial) = field.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        write!(f, "line {}: {field}: {}", self.number, excerpt(&self.text()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quoted(text: &[u8], token: &str) -> Vec<String> {
        File::read(text).sections(token).iter().flat_map(|section| section.lines).map(Line::to_string).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "# hello\nUser-agent: *\n\nDisallow: /é # note\n";
        let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        let saved: [Vec<u8>; 6] = [
            clean.into(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            format!("\u{feff}{clean}").into(),
            "\n USER AGENT\t: *\n\ndissallow /é".into(),
            utf16,
        ];
        for bytes in saved {
            assert_eq!(quoted(&bytes, "Bot"), ["line 4: Disallow: /é"], "{bytes:?}");
        }
    }

    #[test]
    fn an_agent_is_named_by_its_whole_token() {
        for (value, token, named) in [
            ("politebot", "PoliteBot", true),
            ("PoliteBot/2.1 (+https://a.test)", "PoliteBot", true),
            ("Polite", "PoliteBot", false),
            ("PoliteBot-News", "PoliteBot", false),
            ("AB42bot", "AB42bot", true),
            ("AB42bot", "AB", true),
            ("AB42bot", "AB43bot", false),
            ("*bot", "*", false),
            ("", "", false),
        ] {
            assert_eq!(names(value.as_bytes(), token), named, "{value} for {token}");
        }
    }

    #[test]
    fn named_groups_merge_and_hide_the_general_ones() {
        let text = b"User-agent: a\nAllow: /1\nUser-agent: *\nAllow: /2\nUser-agent: b\nUser-agent: A\nAllow: /3";
        assert_eq!(quoted(text, "a"), ["line 2: Allow: /1", "line 7: Allow: /3"]);
        assert_eq!(quoted(text, "c"), ["line 4: Allow: /2"]);
    }
}
