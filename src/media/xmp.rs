//! An XMP packet. Only its top-level properties speak for the file: those nested in a structure,
//! such as `xmpMM:Pantry`, describe what it was made from.

use super::metadata::{Metadata, Property};
use super::xml::{self, Element, Name, Node};

const RDF: &str = "http://www.w3.org/1999/02/22-rdf-syntax-ns#";
const PROPERTIES: [(Name, Property); 5] = [
    (("http://ns.useplus.org/ldf/xmp/1.0/", "DataMining"), Property::DataMining),
    (("http://www.w3.org/ns/tdmrep/", "reservation"), Property::TdmReservation),
    (("http://www.w3.org/ns/tdmrep/", "policy"), Property::TdmPolicy),
    // TDMRep's namespace everywhere but in XMP, and so an easy slip.
    (("http://www.w3.org/ns/tdmrep#", "reservation"), Property::TdmReservation),
    (("http://www.w3.org/ns/tdmrep#", "policy"), Property::TdmPolicy),
];

/// What an open element is.
#[derive(Clone, Copy)]
enum Place {
    Wrapper,
    Rdf,
    Description,
    Value(Property),
    Elsewhere,
}

pub fn read(packet: &[u8], found: &mut Metadata) {
    // Some writers erase a packet by blanking it.
    if packet.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace()) {
        return;
    }
    let mut open = Vec::new();
    let outcome = xml::walk(packet, "XMP", |node| match node {
        Node::Open(element) => open.push(enter(open.last().copied().unwrap_or(Place::Wrapper), &element, found)),
        Node::Close(text) => {
            if let Some(Place::Value(property)) = open.pop() {
                found.add(property, text);
            }
        }
    });
    outcome.unwrap_or_else(|fault| found.note(fault));
}

/// Places an element, and takes the values that are written as its attributes.
fn enter(parent: Place, element: &Element<'_>, found: &mut Metadata) -> Place {
    let place = match parent {
        Place::Wrapper if element.is((RDF, "RDF")) => Place::Rdf,
        Place::Wrapper => Place::Wrapper,
        Place::Rdf => Place::Description,
        Place::Description => {
            let known = PROPERTIES.iter().find(|(name, _)| element.is(*name));
            known.map_or(Place::Elsewhere, |(_, property)| Place::Value(*property))
        }
        // A value may be wrapped in a list, or stand beside qualifiers.
        Place::Value(_) if ["Alt", "Bag", "Seq", "li", "Description", "value"].contains(&element.local_name()) => {
            parent
        }
        Place::Value(_) | Place::Elsewhere => Place::Elsewhere,
    };
    let attributes: &[_] = match place {
        Place::Description => &PROPERTIES,
        Place::Value(property) => &[((RDF, "resource"), property), ((RDF, "value"), property)],
        _ => &[],
    };
    for (name, property) in attributes {
        found.add(*property, &element.attribute(*name).unwrap_or_default());
    }
    place
}
