//! Walks an XML document without building it. Entities that a DTD declares are never expanded.

use std::borrow::Cow;

use quick_xml::NsReader;
use quick_xml::escape::{resolve_xml_entity, unescape};
use quick_xml::events::attributes::Attribute;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{NamespaceResolver, QName, ResolveResult};

use super::metadata::Unread;

const LONGEST: usize = 8 << 20;

/// A namespace and a local name.
pub type Name = (&'static str, &'static str);

pub enum Node<'a> {
    Open(Element<'a>),
    /// With the text since the last tag, which for a leaf is its content.
    Close(&'a str),
}

pub struct Element<'a> {
    tag: &'a BytesStart<'a>,
    namespaces: &'a NamespaceResolver,
}

/// Visits every node up to the end or the first fault. `what` names the document in an error.
pub fn walk(bytes: &[u8], what: &'static str, mut visit: impl FnMut(Node<'_>)) -> Result<(), Unread> {
    let (document, _, _) = encoding_rs::UTF_8.decode(bytes.get(..LONGEST).unwrap_or(bytes));
    let mut reader = NsReader::from_str(&document);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    let too_long = (bytes.len() > LONGEST).then_some(Unread::Limit("8 MiB of XML in one piece"));
    let damaged = too_long.unwrap_or(Unread::Damaged(what));
    let (mut text, mut depth, mut rooted, mut fault) = (String::new(), 0_usize, false, too_long);
    loop {
        match reader.read_event().map_err(|_| damaged)? {
            Event::Start(tag) => {
                visit(Node::Open(Element { tag: &tag, namespaces: reader.resolver() }));
                text.clear();
                (depth, rooted) = (depth + 1, true);
            }
            Event::End(_) => {
                visit(Node::Close(&text));
                text.clear();
                depth = depth.saturating_sub(1);
            }
            Event::Text(part) => text.push_str(&part),
            Event::CData(part) => text.push_str(&part),
            Event::GeneralRef(reference) => match reference.resolve_char_ref() {
                Ok(Some(character)) => text.push(character),
                _ => text.push_str(resolve_xml_entity(&reference).unwrap_or("\u{fffd}")),
            },
            Event::DocType(dtd) if dtd.contains("<!ENTITY") => fault = Some(Unread::Unsupported("XML with a DTD")),
            Event::Eof if depth > 0 || !rooted => return Err(damaged),
            Event::Eof => return fault.map_or(Ok(()), Err),
            _ => {}
        }
    }
}

impl Element<'_> {
    pub fn is(&self, name: Name) -> bool {
        self.resolves(self.tag.name(), true, name)
    }

    /// The name without its prefix, whatever the namespace.
    pub fn local_name(&self) -> &str {
        self.tag.local_name().into_inner()
    }

    /// An attribute without a prefix is in the namespace `""`.
    pub fn attribute(&self, name: Name) -> Option<String> {
        let mut attributes = self.tag.attributes();
        let mut attributes = attributes.with_checks(false).flatten();
        let Attribute { value, .. } = attributes.find(|attribute| self.resolves(attribute.key, false, name))?;
        Some(unescape(&value).map_or_else(|_| value.to_string(), Cow::into_owned))
    }

    fn resolves(&self, written: QName<'_>, is_element: bool, (namespace, local): Name) -> bool {
        written.local_name().into_inner() == local
            && match self.namespaces.resolve_prefix(written.prefix(), is_element) {
                ResolveResult::Bound(bound) => bound.into_inner() == namespace,
                ResolveResult::Unbound => namespace.is_empty(),
                ResolveResult::Unknown(_) => false,
            }
    }
}
