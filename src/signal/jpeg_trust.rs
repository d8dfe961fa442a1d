//! JPEG Trust (ISO/IEC 21617-1): an ODRL policy in the `jpt.rights` assertion of the active manifest.
//!
//! | Prohibited action | Binds |
//! |---|---|
//! | `use`, which in ODRL includes every other use | all purposes |
//! | `index` | `search` |
//! | `archive` | `archive` |
//! | any other, TDMRep's `mine` among them, or none | `tdm`, `ai-train`, `ai-input` |
//!
//! The last row is broad because no standard says which actions mining or training involves.
//! Constraints and parties are not evaluated. Rights without a prohibition are reported and bind nothing.

use serde_json::Value;

use super::{Reservation, Signal};
use crate::media::{Metadata, Topic};
use crate::purpose::Purpose::{AiInput, AiTrain, Archive, Search, Tdm};
use crate::purpose::Purposes;
use crate::text::excerpt;

pub fn judge(metadata: &Metadata) -> impl Iterator<Item = Reservation> {
    metadata.assertions_on(Topic::Rights).map(|assertion| {
        let actions = prohibited(&assertion.content);
        let binds = actions.iter().fold(Purposes::default(), |binds, action| binds | purposes(action));
        let said = match actions.as_slice() {
            [] if assertion.content.is_null() => "cannot be read".into(),
            [] => "no prohibition".into(),
            actions => format!("prohibits {}", actions.join(", ")),
        };
        let evidence = excerpt(&format!("JPEG Trust assertion {}: {said}", assertion.label));
        Reservation { signal: Signal::JpegTrust, binds, evidence }
    })
}

fn purposes(action: &str) -> Purposes {
    match term(action) {
        "use" => Purposes::ALL,
        "index" => Purposes::of(&[Search]),
        "archive" => Purposes::of(&[Archive]),
        _ => Purposes::of(&[Tdm, AiTrain, AiInput]),
    }
}

/// The actions that the policies in a document prohibit.
fn prohibited(document: &Value) -> Vec<&str> {
    const UNNAMED: &str = "an unnamed action";
    let actions = |node| members(node, "action").map(|action| name(action).unwrap_or(UNNAMED)).collect::<Vec<_>>();
    let mut all = Vec::new();
    for policy in each(document).flat_map(|node| members(node, "@graph").chain([node])) {
        let mut shared = Some(actions(policy));
        for rule in members(policy, "prohibition") {
            let own = actions(rule);
            if !own.is_empty() {
                all.extend(own);
            } else if let Some(shared) = shared.take() {
                // A compact policy states the action once for all its rules.
                all.extend(if shared.is_empty() { vec![UNNAMED] } else { shared });
            }
        }
    }
    all
}

/// An action is a name, a node with an id, or a refinement that has one of these as its value.
fn name(action: &Value) -> Option<&str> {
    let action = members(action, "value").next().unwrap_or(action);
    action.get("@id").unwrap_or(action).as_str()
}

/// The values of a property, however its name is prefixed.
fn members<'a>(node: &'a Value, property: &str) -> impl Iterator<Item = &'a Value> {
    let entries = node.as_object().into_iter().flatten();
    entries.filter(move |(key, _)| term(key) == property).flat_map(|(_, value)| each(value))
}

/// JSON-LD writes a list of one as that one, and a list of none as null.
fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|value| !value.is_null())
}

/// A name of ODRL or RDF without its prefix or namespace.
fn term(name: &str) -> &str {
    let prefixes = ["odrl:", "rdf:", "http://www.w3.org/ns/odrl/2/", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name).trim()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::{self, fixtures::*};

    fn judged(policy: &str) -> Reservation {
        judge(&media::read(&Image::Jpeg.with_assertions(&[rights(policy)]))).next().unwrap()
    }

    #[test]
    fn a_prohibition_binds_by_its_action() {
        let mining = "tdm, ai-train, ai-input";
        for (policy, binds) in [
            (r#"{"prohibition": [{"action": "use"}]}"#, "tdm, ai-train, ai-input, search, archive"),
            (r#"{"prohibition": {"action": "odrl:index"}}"#, "search"),
            (r#"{"prohibition": [{"action": ["index", {"@id": "archive"}]}]}"#, "search, archive"),
            (r#"{"odrl:prohibition": [{"odrl:action": [{"rdf:value": {"@id": "odrl:archive"}}]}]}"#, "archive"),
            (r#"{"@graph": [{"prohibition": [{"action": "http://www.w3.org/ns/odrl/2/index"}]}]}"#, "search"),
            (r#"[{"action": "index", "prohibition": [{"target": "a"}, {"target": "b"}]}]"#, "search"),
            (r#"{"prohibition": [{"action": "tdm:mine"}]}"#, mining),
            (r#"{"prohibition": [{"action": "https://a.test/index"}]}"#, mining),
            (r#"{"prohibition": ["https://a.test/rules/1"]}"#, mining),
            (r#"{"permission": [{"action": "use"}], "obligation": [{"action": "compensate"}]}"#, ""),
            (r#"{"prohibition": [], "note": "prohibition"}"#, ""),
            (r#"{"prohibition": null}"#, ""),
        ] {
            assert_eq!(judged(policy).binds.to_string(), binds, "{policy}");
        }
    }

    #[test]
    fn the_evidence_names_the_actions() {
        let evidence = |policy| judged(policy).evidence;
        let prohibition = r#"{"prohibition": [{"action": ["tdm:mine", "index"]}]}"#;
        assert_eq!(evidence(prohibition), "JPEG Trust assertion jpt.rights: prohibits tdm:mine, index");
        assert_eq!(evidence("{}"), "JPEG Trust assertion jpt.rights: no prohibition");
        assert_eq!(evidence("{"), "JPEG Trust assertion jpt.rights: cannot be read");
    }
}
