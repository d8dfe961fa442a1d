//! The XML forms: `urlset`, `sitemapindex`, RSS and Atom. Sites get namespaces wrong, so names alone count.

use std::io::BufRead;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::{Entry, Fault, Hints, located};
use crate::target::Target;
use crate::text::excerpt;

const DEEPEST: usize = 64;

/// Every relative URL repeats its base. The repeats may come to this many times the document so far, and a little more.
const MOST_SWELLING: u64 = 8;
const SPARE: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Pages,
    Index,
    Rss,
    Atom,
}

struct Document {
    form: Form,
    /// The root's prefix, with its colon. Extensions such as `image:loc` have another.
    prefix: String,
    /// Each open element's name, and what a relative URL in it starts from if it changes that.
    open: Vec<(String, Option<Target>)>,
    draft: Option<Draft>,
    /// The bytes of the bases that relative URLs have repeated.
    repeated: u64,
}

/// An entry whose end has not come yet.
#[derive(Default)]
struct Draft {
    depth: usize,
    location: Option<Result<Target, String>>,
    hints: Hints,
}

pub fn read(url: &Target, xml: impl BufRead, mut visit: impl FnMut(Entry)) -> Result<(), Fault> {
    let mut reader = Reader::from_reader(xml);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    let (mut document, mut buffer, mut text) = (None::<Document>, Vec::new(), String::new());
    loop {
        if document.as_ref().is_some_and(|it| it.repeated > SPARE + MOST_SWELLING * reader.buffer_position()) {
            return Err(Fault::Swollen);
        }
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(|error| Fault::Damaged(excerpt(&error.to_string())))?;
        match (event, &mut document) {
            (Event::Start(root), None) => document.insert(Document::new(&root)?).open(url, &root)?,
            (Event::Start(tag), Some(document)) => {
                text.clear();
                document.open(url, &tag)?;
            }
            (Event::End(_), Some(document)) => {
                document.close(url, text.trim()).into_iter().for_each(&mut visit);
                text.clear();
                // Caching plug-ins append their remarks to a sitemap.
                if document.open.is_empty() {
                    return Ok(());
                }
            }
            (Event::Text(part), _) => text.push_str(&part),
            (Event::CData(part), _) => text.push_str(&part),
            (Event::GeneralRef(name), _) => match (name.resolve_char_ref(), resolve_xml_entity(&name)) {
                (Ok(Some(character)), _) => text.push(character),
                (_, Some(known)) => text.push_str(known),
                // An ampersand that was never escaped, in a query that has a semicolon further on.
                _ => text.extend(["&", &name, ";"]),
            },
            (Event::DocType(dtd), _) if dtd.contains("<!ENTITY") => return Err(Fault::Entities),
            (Event::Eof, None) => return Err(Fault::Empty),
            (Event::Eof, Some(_)) => return Err(Fault::Damaged("it ends inside an element".to_owned())),
            _ => {}
        }
    }
}

impl Document {
    fn new(root: &BytesStart<'_>) -> Result<Self, Fault> {
        let (name, local) = (root.name().into_inner(), root.local_name().into_inner());
        let form = match local.to_ascii_lowercase().as_str() {
            "urlset" => Form::Pages,
            "sitemapindex" => Form::Index,
            "rss" | "rdf" => Form::Rss,
            "feed" => Form::Atom,
            _ => return Err(Fault::Foreign(excerpt(&format!("<{name}>")))),
        };
        Ok(Self {
            form,
            prefix: name.strip_suffix(local).unwrap_or_default().to_owned(),
            open: Vec::new(),
            draft: None,
            repeated: 0,
        })
    }

    fn open(&mut self, url: &Target, tag: &BytesStart<'_>) -> Result<(), Fault> {
        if self.open.len() >= DEEPEST {
            return Err(Fault::Damaged(format!("its elements are nested more than {DEEPEST} deep")));
        }
        let name = tag.name().into_inner();
        let name = name.strip_prefix(&self.prefix).unwrap_or(name).to_ascii_lowercase();
        let base = attribute(tag, "xml:base").and_then(|base| self.resolve(url, &base));
        let starts_entry = matches!(
            (self.form, name.as_str()),
            (Form::Pages, "url") | (Form::Index, "sitemap") | (Form::Rss, "item") | (Form::Atom, "entry")
        );
        let is_own_link =
            self.form == Form::Atom && name == "link" && attribute(tag, "rel").is_none_or(|rel| rel == "alternate");
        self.open.push((name, base));

        let (depth, href) = (self.open.len(), is_own_link.then(|| attribute(tag, "href")).flatten());
        let link = href.map(|href| located(&href, self.resolve(url, &href)));
        match &mut self.draft {
            None if starts_entry => self.draft = Some(Draft { depth, ..Draft::default() }),
            Some(draft) if depth == draft.depth + 1 && draft.location.is_none() => draft.location = link,
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, url: &Target, text: &str) -> Option<Entry> {
        let depth = self.open.len();
        let (name, _) = self.open.pop()?;
        if let Some(draft) = self.draft.take_if(|draft| draft.depth == depth) {
            return Some(match draft.location {
                Some(Ok(sitemap)) if self.form == Form::Index => Entry::Sitemap(sitemap),
                Some(Ok(page)) => Entry::Page(page, draft.hints),
                Some(Err(written)) => Entry::Unusable(written),
                None => Entry::Unusable(format!("<{name}> without a URL")),
            });
        }
        let draft = self.draft.as_mut().filter(|draft| depth == draft.depth + 1)?;
        // URLs should be absolute. A path from the root is plain enough, but any words would pass for a relative one.
        let locate = || located(text, if text.starts_with('/') { from_root(url, text) } else { text.parse().ok() });
        match (self.form, name.as_str()) {
            (Form::Pages | Form::Index, "loc") | (Form::Rss, "link") => draft.location = Some(locate()),
            (Form::Rss, "guid") if draft.location.is_none() => draft.location = Some(locate()),
            (_, name) => draft.hints.note(name, text),
        }
        None
    }

    fn resolve(&mut self, url: &Target, reference: &str) -> Option<Target> {
        let base = self.open.iter().rev().find_map(|(_, base)| base.as_ref()).unwrap_or(url);
        if ["/", "http://", "https://"].iter().any(|start| reference.starts_with(start)) {
            return from_root(base, reference);
        }
        self.repeated += base.written().as_str().len() as u64;
        base.join(reference).ok()
    }
}

/// For a reference that takes nothing from the path of `base`, however long that is.
fn from_root(base: &Target, reference: &str) -> Option<Target> {
    base.origin().file("/").join(reference).ok()
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let mut attributes = tag.attributes();
    let found = attributes.with_checks(false).flatten().find(|attribute| attribute.key.into_inner() == name)?;
    Some(found.normalized_value(XmlVersion::Implicit1_0).unwrap_or_else(|_| found.value.clone()).trim().to_owned())
}
