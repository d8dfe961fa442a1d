//! The training and data mining assertion of C2PA 1.x and of CAWG, in a file's active manifest.
//!
//! | Entry | Binds |
//! |---|---|
//! | `data_mining` | `tdm` |
//! | `ai_training`, `ai_generative_training` | `ai-train` |
//! | `ai_inference` | `ai-input` |
//!
//! `constrained` counts as `notAllowed`, since its terms are prose. A missing entry says nothing.

use serde_json::Value;

use super::{Reservation, Signal};
use crate::media::{Assertion, Metadata, Topic};
use crate::purpose::{Purpose, Purposes};
use crate::text::excerpt;

pub fn judge(metadata: &Metadata) -> impl Iterator<Item = Reservation> {
    metadata.assertions_on(Topic::TrainingMining).flat_map(|assertion| {
        // Older schemas have no `entries` around the entries.
        let entries = assertion.content.get("entries").unwrap_or(&assertion.content).as_object();
        entries.into_iter().flatten().filter_map(|(name, entry)| reservation(assertion, name, entry))
    })
}

fn reservation(assertion: &Assertion, name: &str, entry: &Value) -> Option<Reservation> {
    let purpose = match name.strip_prefix("c2pa.").or(name.strip_prefix("cawg."))? {
        "data_mining" => Purpose::Tdm,
        "ai_training" | "ai_generative_training" => Purpose::AiTrain,
        "ai_inference" => Purpose::AiInput,
        _ => return None,
    };
    let usage = entry.get("use")?.as_str().filter(|usage| matches!(*usage, "notAllowed" | "constrained"))?;
    let evidence = format!("C2PA assertion {}: {name} is {usage}", excerpt(&assertion.label));
    Some(Reservation { signal: Signal::C2pa, binds: Purposes::of(&[purpose]), evidence })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::media::{self, fixtures::*};

    fn judged(assertions: &[Vec<u8>]) -> Vec<Reservation> {
        judge(&media::read(&Image::Png.with_assertions(assertions))).collect()
    }

    fn bound(assertions: &[Vec<u8>]) -> String {
        judged(assertions).iter().fold(Purposes::default(), |all, one| all | one.binds).to_string()
    }

    #[test]
    fn each_entry_binds_its_own_purpose() {
        for prefix in ["c2pa", "cawg"] {
            for (name, usage, binds) in [
                ("ai_generative_training", "notAllowed", "ai-train"),
                ("ai_training", "notAllowed", "ai-train"),
                ("ai_inference", "notAllowed", "ai-input"),
                ("data_mining", "constrained", "tdm"),
                ("data_mining", "allowed", ""),
                ("data_mining", "maybe", ""),
                ("printing", "notAllowed", ""),
            ] {
                assert_eq!(bound(&[training_mining(prefix, &[(name, usage)])]), binds, "{prefix}.{name} {usage}");
            }
        }
    }

    #[test]
    fn every_shape_of_the_assertion_is_read_and_nothing_else() {
        let entries =
            json!({"cawg.ai_inference": {"use": "notAllowed"}, "com.example.data_mining": {"use": "notAllowed"}});
        let wrapped = json!({"entries": entries});
        for (assertion, binds) in [
            (cbor_assertion("cawg.training-mining", &entries), "ai-input"),
            (cbor_assertion("c2pa.training-mining__1", &wrapped), "ai-input"),
            (json_assertion("cawg.training-mining", &wrapped.to_string()), "ai-input"),
            (cbor_assertion("com.example.training-mining", &wrapped), ""),
            (cbor_assertion("c2pa.actions", &wrapped), ""),
        ] {
            assert_eq!(bound(&[assertion]), binds);
        }
        assert_eq!(bound(&[]), "");
    }

    #[test]
    fn a_permission_under_one_label_does_not_lift_a_refusal_under_the_other() {
        let both = [("c2pa", "notAllowed"), ("cawg", "allowed")];
        let found = judged(&both.map(|(prefix, usage)| training_mining(prefix, &[("ai_training", usage)])));
        let evidence: Vec<_> = found.iter().map(|reservation| &reservation.evidence).collect();
        assert_eq!(evidence, ["C2PA assertion c2pa.training-mining: c2pa.ai_training is notAllowed"]);
    }
}
