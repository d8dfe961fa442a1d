//! `isAccessibleForFree` in JSON-LD, and the schema.org words that it shares with microdata.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// How the names of the schema.org types end that a page can be or show. On any other type (an event, a
/// place, a data set, an app) the flag speaks of a fee for the thing, and the page about it is public.
const WORKS: &str = "article posting page pageelement creativework blog comment course howto recipe message \
    review report guide question answer book chapter thesis document story episode clip issue newspaper \
    mediaobject videoobject audioobject imageobject gallery";
const MOST_WORDS: usize = 8;

/// The type of the first item that `script` says is not free, if it is the page's subject or a part of it.
/// A script that does not parse says nothing.
pub fn locked(script: &str) -> Option<String> {
    // Sites paste text with its line breaks into strings, and leave a `;` after the value.
    let script = script.replace(['\n', '\r', '\t'], " ");
    Summary::deserialize(&mut serde_json::Deserializer::from_str(&script)).ok()?.locked
}

pub fn is_false(value: &str) -> bool {
    local_name(value).eq_ignore_ascii_case("false")
}

/// The first of `types` that is a work. An item with no type counts as one.
pub fn work<'a>(types: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut names = types.map(local_name).peekable();
    if names.peek().is_none() {
        return Some("an item");
    }
    names.find(|name| {
        let name = name.to_ascii_lowercase();
        WORKS.split(' ').any(|ending| name.ends_with(ending))
    })
}

fn is_media(kind: &str) -> bool {
    kind.to_ascii_lowercase().ends_with("object")
}

/// `False`, from `https://schema.org/False` or `schema:False`.
fn local_name(term: &str) -> &str {
    term.trim().trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default()
}

/// All that is kept of a JSON value. A tree of a large script would take many times its size.
#[derive(Default)]
struct Summary {
    /// Its first few strings and truth values.
    words: Vec<String>,
    locked: Option<String>,
    /// The same, leaving out works that stand alone: as parts, those are a list of other pages.
    locked_part: Option<String>,
    /// Whether it is a work, other than a video or the like, that is said to be free.
    is_free: bool,
    /// The length of a list.
    items: usize,
}

impl<'de> Deserialize<'de> for Summary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Summary {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let (mut types, mut flags, mut stands_alone, mut inner) = (Vec::new(), Vec::new(), false, None);
        while let Some(key) = map.next_key::<String>()? {
            let mut value = || map.next_value::<Self>();
            match local_name(&key).to_ascii_lowercase().as_str() {
                "@type" => types = value()?.words,
                "@id" | "@value" => self.words = value()?.words,
                "isaccessibleforfree" => flags = value()?.words,
                "url" | "headline" => stands_alone |= !value()?.words.is_empty(),
                "@graph" | "mainentityofpage" => inner = inner.or(value()?.locked),
                "mainentity" => {
                    inner = inner.or(value().map(|main| if main.items > 1 { main.locked_part } else { main.locked })?)
                }
                "haspart" => inner = inner.or(value()?.locked_part),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        let kind = work(types.iter().map(String::as_str));
        let own = kind.filter(|_| flags.iter().any(|flag| is_false(flag)));
        self.is_free = kind.is_some_and(|kind| !is_media(kind)) && !flags.is_empty() && own.is_none();
        self.locked = own.map(str::to_owned).or(inner);
        self.locked_part = self.locked.clone().filter(|_| !stands_alone || own == Some("WebPageElement"));
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut media = None;
        while let Some(mut item) = items.next_element::<Self>()? {
            (self.items, self.is_free) = (self.items + 1, self.is_free || item.is_free);
            media = media.or(item.locked.take_if(|kind| is_media(kind)));
            self.words.extend(item.words);
            self.words.truncate(MOST_WORDS);
            self.locked = self.locked.or(item.locked);
            self.locked_part = self.locked_part.or(item.locked_part);
        }
        // A free article that embeds a paid video is still free.
        self.locked = self.locked.or(media.filter(|_| !self.is_free));
        Ok(self)
    }

    fn visit_str<E>(self, word: &str) -> Result<Self, E> {
        Ok(Self { words: vec![word.into()], ..self })
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Self, E> {
        Ok(Self { words: vec![truth.to_string()], ..self })
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}
