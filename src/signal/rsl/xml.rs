//! The XML of an RSL document as a tree, of bounded size and with no entity expanded.

use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{Namespace, ResolveResult};
use quick_xml::{NsReader, XmlVersion};

use crate::text::excerpt;

const NAMESPACE: &str = "https://rslstandard.org/rsl";
const LARGEST: usize = 512 << 10;
const DEEPEST: usize = 32;

/// An XML element. One from another namespace has no name, so that nothing looks inside it.
#[derive(Default)]
pub struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Self>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the document is not an <rsl> element in the namespace {NAMESPACE}")]
    NotRsl,
    #[error("the document is not well-formed XML: {0}")]
    Xml(String),
    #[error("the document declares entities, which are not expanded")]
    Entities,
    #[error("the document is larger than {} KiB, or nested deeper than {DEEPEST} elements", LARGEST >> 10)]
    TooLarge,
    #[error("the document lacks {0}")]
    Lacks(&'static str),
}

impl Element {
    pub fn root(xml: &str) -> Result<Self, Invalid> {
        if xml.len() > LARGEST {
            return Err(Invalid::TooLarge);
        }
        let mut reader = NsReader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            let (namespace, event) = reader.read_resolved_event().map_err(malformed)?;
            let is_ours = namespace == ResolveResult::Bound(Namespace(NAMESPACE));
            match (event, open.last_mut()) {
                (Event::Start(tag), None) if !is_ours || tag.local_name().into_inner() != "rsl" => {
                    return Err(Invalid::NotRsl);
                }
                (Event::Start(tag), _) => open.push(Self::new(&tag, is_ours)?),
                (Event::End(_), _) => match (open.pop(), open.last_mut()) {
                    (Some(child), Some(parent)) => parent.children.push(child),
                    (root, _) => return root.ok_or(Invalid::NotRsl),
                },
                (Event::Text(text), Some(element)) => element.text.push_str(&text),
                (Event::CData(text), Some(element)) => element.text.push_str(&text),
                (Event::GeneralRef(name), Some(element)) => {
                    element.text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(malformed)?);
                }
                (Event::DocType(declaration), _) if declaration.contains("<!ENTITY") => return Err(Invalid::Entities),
                (Event::Eof, Some(_)) => return Err(malformed("it ends inside an element")),
                (Event::Eof, None) => return Err(Invalid::NotRsl),
                _ => {}
            }
            if open.len() > DEEPEST {
                return Err(Invalid::TooLarge);
            }
        }
    }

    fn new(tag: &BytesStart<'_>, is_ours: bool) -> Result<Self, Invalid> {
        let mut element = Self::default();
        if is_ours {
            element.name = tag.local_name().into_inner().into();
            for attribute in tag.attributes() {
                let attribute = attribute.map_err(malformed)?;
                let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(malformed)?;
                element.attributes.push((attribute.key.into_inner().into(), value.trim().into()));
            }
        }
        Ok(element)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn children(&self, name: &'static str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }
}

fn malformed(cause: impl ToString) -> Invalid {
    Invalid::Xml(excerpt(&cause.to_string()))
}
