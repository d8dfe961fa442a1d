//! `X-Robots-Tag` and `<meta name="robots">`, for all crawlers or for ours by name.
//!
//! `noai` and `noimageai` bind `ai-train` and `ai-input`, for whatever carries them. `noindex` and `none`
//! bind `search`, as does `noimageindex` on an image. `noarchive` binds `archive`.

use http::{HeaderMap, HeaderName};

use super::{Reservation, Signal, distinct};
use crate::page::{Page, field};
use crate::purpose::Purpose::{AiInput, AiTrain, Archive, Search};
use crate::purpose::Purposes;
use crate::text::excerpt;

/// Rules that are followed by a colon, and are not a crawler's name.
const WITH_VALUE: [&str; 4] = ["max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"];

static HEADER: HeaderName = HeaderName::from_static("x-robots-tag");

pub fn in_head(headers: &HeaderMap, token: &str) -> Vec<Reservation> {
    // Each line is read alone, or a crawler's name would reach into the next one.
    distinct(field::lines(headers, &HEADER).filter_map(|line| {
        let is_image = field::media_type(field::content_type(headers)).starts_with("image/");
        let binds = binds(&line, token, is_image)?;
        Some(Reservation {
            signal: Signal::XRobotsTag,
            binds,
            evidence: format!("header X-Robots-Tag: {}", excerpt(&line)),
        })
    }))
}

pub fn in_page(page: &Page, token: &str) -> Vec<Reservation> {
    let tags = ["robots", token].into_iter().flat_map(|name| page.meta(name).map(move |content| (name, content)));
    distinct(tags.filter_map(|(name, content)| {
        let binds = binds(content, token, false)?;
        Some(Reservation { signal: Signal::MetaRobots, binds, evidence: format!("meta {name}: {}", excerpt(content)) })
    }))
}

fn binds(rules: &str, token: &str, is_image: bool) -> Option<Purposes> {
    let (mut all, mut ours) = (Purposes::default(), true);
    for mut rest in rules.to_ascii_lowercase().split([',', ';']) {
        while let Some((before, after)) = rest.split_once(':') {
            let name = before.split_whitespace().next_back().unwrap_or_default();
            if ours {
                all = all | purposes(before.trim_end().strip_suffix(name).unwrap_or_default(), is_image);
            }
            rest = after.trim_start();
            if WITH_VALUE.contains(&name) {
                rest = rest.trim_start_matches(|c: char| !c.is_whitespace());
            } else if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '*') && !name.starts_with("gmt") {
                // What else stands before a colon is a date's time of day or zone.
                ours = name.eq_ignore_ascii_case(token) || name == "*" || name == "robots";
            }
        }
        if ours {
            all = all | purposes(rest, is_image);
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

fn purposes(words: &str, is_image: bool) -> Purposes {
    let each = words.split_whitespace().map(|word| match word {
        "noai" | "noimageai" => Purposes::of(&[AiTrain, AiInput]),
        "noindex" | "none" => Purposes::of(&[Search]),
        "noimageindex" if is_image => Purposes::of(&[Search]),
        "noarchive" => Purposes::of(&[Archive]),
        _ => Purposes::default(),
    });
    each.fold(Purposes::default(), |all, one| all | one)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, header, headers, page};
    use crate::signal::bound;
    use crate::testing::seeded;

    const AI: &str = "ai-train, ai-input";

    #[test]
    fn header_rules_bind_everyone_or_the_crawler_that_they_name() {
        for (lines, expected) in [
            ("otherbot: noindex, noai", ""),
            ("otherbot: noindex\nnoai", AI),
            ("unavailable_after: Fri, 01 Jan 2100 00:00:00 GMT, noai", AI),
            ("unavailable_after: Friday, 01-Jan-00 00:00:00 GMT+01:00, noai", AI),
            ("unavailable_after: 2100-01-01T00:00:00+01:00, noai", AI),
            ("max-image-preview: none, acmebot: noimageai", AI),
            ("max-image-preview:none", ""),
            ("otherbot: max-snippet: 0, noai, AcmeBot: NoIndex", "search"),
            ("noarchive, otherbot: noai", "archive"),
            ("noindex max-snippet:0 noarchive", "search, archive"),
            ("acmebot-news: noai", ""),
            ("noai: noindex", ""),
            ("none", "search"),
            ("all, nofollow, nosnippet, nocache, noimageindex, noair, x-noai", ""),
        ] {
            let head = headers(&format!("X-Robots-Tag: {}", lines.replace('\n', "\nX-Robots-Tag: ")));
            assert_eq!(bound(in_head(&head, "AcmeBot")), expected, "{lines}");
        }
        assert_eq!(
            bound(in_head(
                &headers("X-Robots-Tag: noimageindex\nContent-Type: text/plain\nContent-Type: image/png"),
                "AcmeBot"
            )),
            "search"
        );
    }

    #[test]
    fn meta_tags_add_up() {
        for (html, expected) in [
            ("<meta name=ROBOTS content='index, NOAI'>", AI),
            ("<meta name=robots content=all><meta name=acmebot content='nofollow noarchive'>", "archive"),
            ("<meta name=robots content=noindex><meta name=robots content=noarchive>", "search, archive"),
            ("<meta name=otherbot content=noai><meta name=keywords content=noai>", ""),
        ] {
            assert_eq!(bound(in_page(&page(html), "AcmeBot")), expected, "{html}");
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn damage_never_undoes_an_earlier_rule(
            rest in damaged("é: none, unavailable_after: Fri, 1 Jan 00:00, acmebot: noai"),
        ) {
            let head = header("x-robots-tag", &[b"noarchive,", &rest[..]].concat());
            prop_assert!(bound(in_head(&head, "AcmeBot")).ends_with("archive"));
        }
    }
}
