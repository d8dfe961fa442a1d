//! TDMRep inside a document: in XMP, as a PDF has it, or in an EPUB's package metadata.
//!
//! A `tdm:reservation` of 1 binds `tdm`, `ai-train` and `ai-input`. Any other value says nothing.

use super::{Reservation, Signal};
use crate::media::{Metadata, Property};
use crate::purpose::Purpose::{AiInput, AiTrain, Tdm};
use crate::purpose::Purposes;
use crate::text::excerpt;

pub fn judge(metadata: &Metadata) -> Option<Reservation> {
    metadata.values(Property::TdmReservation).find(|value| *value == "1")?;
    let policy = metadata.values(Property::TdmPolicy).next().map(|url| format!(", tdm:policy: {}", excerpt(url)));
    let evidence = format!("file metadata tdm:reservation: 1{}", policy.unwrap_or_default());
    Some(Reservation { signal: Signal::Tdmrep, binds: Purposes::of(&[Tdm, AiTrain, AiInput]), evidence })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::{self, fixtures::*};

    #[test]
    fn only_a_one_reserves() {
        for (value, binds) in [("1", Some("tdm, ai-train, ai-input")), ("0", None), ("yes", None), ("10", None)] {
            let book = epub(&format!(r#"<meta property="tdm:reservation">{value}</meta>"#));
            for file in [book, pdf(Some(&tdm_reservation(value)), "")] {
                let found = judge(&media::read(&file));
                assert_eq!(found.map(|found| found.binds.to_string()).as_deref(), binds, "{value}");
            }
        }
    }

    #[test]
    fn a_policy_is_quoted_but_reserves_nothing_alone() {
        let judged = |properties: &str| judge(&media::read(&pdf(Some(&xmp(properties)), "")));
        let policy = "<tdm:policy>https://a.test/terms?a&amp;b</tdm:policy>";
        assert_eq!(judged(policy), None);
        let found = judged(&format!("{policy}<tdm:reservation>1</tdm:reservation>")).unwrap();
        assert_eq!(found.evidence, "file metadata tdm:reservation: 1, tdm:policy: https://a.test/terms?a&b");
    }
}
