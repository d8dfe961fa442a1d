//! What the licences for one piece of content leave to a crawler that pays nothing and proves nothing.

use super::BINDS;
use crate::purpose::Purpose::{AiInput, AiTrain, Search};
use crate::purpose::Purposes;
use crate::text::excerpt;

/// One `<license>`.
#[derive(Debug, Default)]
pub struct Licence {
    /// The words of `<permits type="usage">`. Without that element, every use is permitted.
    pub permits: Option<String>,
    pub prohibits: String,
    /// The first thing that it asks which a proxy cannot give or vouch for.
    pub condition: Option<String>,
    pub wants_attribution: bool,
}

/// The purposes that `licences` withhold, each with the reason. They are offers, so one that grants a use
/// outright is enough; but a prohibition in any of them wins.
pub fn withheld(licences: &[Licence]) -> Vec<(Purposes, String)> {
    let unconditional = || licences.iter().filter(|licence| licence.condition.is_none());
    let granted = unconditional().fold(Purposes::default(), |all, licence| all | licence.permitted());

    let prohibited = licences
        .iter()
        .map(|licence| (purposes(&licence.prohibits), format!("prohibits {}", excerpt(licence.prohibits.trim()))));
    let conditional =
        licences.iter().filter_map(|licence| Some((without(licence.permitted(), granted), licence.condition.clone()?)));
    let offered = licences.iter().fold(Purposes::default(), |all, licence| all | licence.permitted());
    let unlisted = (
        without(BINDS, offered),
        if offered.is_empty() { "permits no known use".into() } else { format!("permits only {offered}") },
    );

    let mut reasons: Vec<_> = prohibited.chain(conditional).chain([unlisted]).collect();
    reasons.retain(|(binds, _)| !binds.is_empty());
    if reasons.is_empty() && unconditional().any(|licence| licence.wants_attribution) {
        reasons.push((Purposes::default(), "asks for attribution".into()));
    }
    reasons
}

impl Licence {
    fn permitted(&self) -> Purposes {
        self.permits.as_deref().map_or(BINDS, purposes)
    }
}

/// Version 0.9 put commas between the words.
fn purposes(usages: &str) -> Purposes {
    let each = usages.split([' ', ',', '\t', '\r', '\n']).map(|usage| match usage.to_ascii_lowercase().as_str() {
        "all" => BINDS,
        "ai-all" => Purposes::of(&[AiTrain, AiInput]),
        "ai-train" => Purposes::of(&[AiTrain]),
        "ai-input" | "ai-index" => Purposes::of(&[AiInput]),
        "search" => Purposes::of(&[Search]),
        _ => Purposes::default(),
    });
    each.fold(Purposes::default(), |all, one| all | one)
}

fn without(all: Purposes, some: Purposes) -> Purposes {
    all.iter().filter(|purpose| !some.contains(*purpose)).collect::<Vec<_>>().into()
}
