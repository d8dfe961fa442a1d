//! What a URL or its response has shown about itself, and what a policy makes of that.
//!
//! Marks are facts, not verdicts. They are what is remembered, so a later request is weighed by its own purposes.

use serde::{Deserialize, Serialize};

use super::{Findings, Handling, Limits, Reason, Refusal, SiteRules, cool_down, optout};
use crate::access::personal_data;
use crate::purpose::Purposes;
use crate::signal::{Reservation, Signal};
use crate::text::size;

/// Each with its evidence. The names are stored in `state.db`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    Challenge(String),
    OptOut(Reservation),
    Paywall(String),
    Metered(String),
    Login(String),
    PersonalData(Vec<personal_data::Kind>),
    /// Only this many bytes of the body were read.
    TooLarge {
        limit: usize,
    },
    /// The body is damaged, or too intricate to be read to its end.
    Unreadable(String),
    /// The body was not read in full this time.
    Unread(String),
    /// A range of an HTML page, whose paywall marker could lie in the rest.
    PartOfPage(String),
}

impl Mark {
    /// Whether asking again under these `limits` would show it again.
    pub fn lasts(&self, limits: &Limits) -> bool {
        match self {
            Self::TooLarge { limit } => [limits.page, limits.file].contains(limit),
            _ => matches!(self, Self::OptOut(_) | Self::Paywall(_) | Self::PersonalData(_) | Self::Unreadable(_)),
        }
    }

    /// What the policy does about this, unless it is no concern of this crawl.
    pub fn objection(&self, rules: &SiteRules, purposes: Purposes) -> Option<(Handling, Refusal)> {
        let access = &rules.access;
        let refusal = |reason, evidence: &str, setting| Refusal::new(reason, evidence).setting(setting);
        Some(match self {
            Self::Challenge(evidence) => (access.challenges, cool_down::challenged(evidence.clone())),
            Self::OptOut(reserved) => (rules.signals[reserved.signal], optout::objection(reserved, purposes)?),
            Self::Paywall(evidence) => (access.paywalls, refusal(Reason::Paywall, evidence, "access.paywalls")),
            Self::PersonalData(kinds) => {
                let kinds: Vec<_> = kinds.iter().map(ToString::to_string).collect();
                let evidence = format!("the body holds personal data: {}", kinds.join(", "));
                (access.personal_data, refusal(Reason::PersonalData, &evidence, "access.personal_data"))
            }
            Self::Unreadable(evidence) | Self::Unread(evidence) => {
                (access.uninspected, refusal(Reason::Uninspected, evidence, "access.uninspected"))
            }
            Self::TooLarge { limit } => {
                let evidence = format!("only the first {} of the body were inspected", size(*limit));
                let setting = "access.uninspected, limits.page, limits.file";
                (access.uninspected, refusal(Reason::Uninspected, &evidence, setting))
            }
            Self::PartOfPage(evidence) => (Handling::Enforce, Refusal::new(Reason::Uninspected, evidence)),
            Self::Metered(_) | Self::Login(_) => return None,
        })
    }

    /// What is put on record although it never stops a request.
    fn remark(&self, rules: &SiteRules) -> Option<Refusal> {
        let heeded = |signal: Signal| rules.signals[signal] != Handling::Ignore;
        match self {
            Self::OptOut(Reservation { signal, binds, evidence }) if binds.is_empty() && heeded(*signal) => {
                Some(optout::about(*signal, Reason::OptOut, evidence.clone()))
            }
            Self::Metered(evidence) if rules.access.paywalls != Handling::Ignore => {
                Some(Refusal::new(Reason::Paywall, evidence))
            }
            Self::Login(evidence) => Some(Refusal::new(Reason::Credentials, evidence)),
            _ => None,
        }
    }
}

/// Puts `marks` on record, and stops the request if the policy enforces any of them.
pub fn weigh(marks: &[Mark], rules: &SiteRules, purposes: Purposes, findings: &mut Findings) -> Result<(), Refusal> {
    marks.iter().filter_map(|mark| mark.remark(rules)).for_each(|remark| findings.advise(&remark));
    findings.weigh_all(marks.iter().filter_map(|mark| mark.objection(rules, purposes)))
}

/// Whether [`weigh`] would stop the request.
pub fn stop(marks: &[Mark], rules: &SiteRules, purposes: Purposes) -> bool {
    marks.iter().filter_map(|mark| mark.objection(rules, purposes)).any(|(handling, _)| handling == Handling::Enforce)
}

/// The kinds of personal data among `marks`.
pub fn personal_data(marks: &[Mark]) -> impl Iterator<Item = personal_data::Kind> {
    marks.iter().flat_map(|mark| if let Mark::PersonalData(kinds) = mark { &kinds[..] } else { &[] }).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Action;
    use crate::purpose::Purpose::{self, AiTrain, Search, Tdm};

    fn reserved(signal: Signal, binds: &[Purpose]) -> Mark {
        Mark::OptOut(Reservation { signal, binds: Purposes::of(binds), evidence: "said so".into() })
    }

    #[test]
    fn an_opt_out_binds_only_the_purposes_that_it_names() {
        let weighed = |purposes: &[Purpose]| {
            let mut findings = Findings::default();
            let marks = [reserved(Signal::AiTxt, &[AiTrain])];
            (weigh(&marks, &SiteRules::default(), Purposes::of(purposes), &mut findings), findings.iter().count())
        };
        assert_eq!(weighed(&[Tdm, Search]), (Ok(()), 0));
        let refusal = weighed(&[Tdm, AiTrain]).0.unwrap_err();
        assert_eq!(refusal.evidence, "said so. That rules out ai-train; this crawl is for tdm, ai-train");
        assert_eq!(refusal.setting, Some("purposes (or --purpose), signals.ai-txt"));
    }

    #[test]
    fn the_first_enforced_mark_decides_and_all_are_on_record() {
        let (mut rules, mut findings) = (SiteRules::default(), Findings::default());
        (rules.signals[Signal::Rsl], rules.signals[Signal::Iptc]) = (Handling::Record, Handling::Ignore);
        let marks = [Signal::Iptc, Signal::Rsl, Signal::C2pa, Signal::Tdmrep].map(|signal| reserved(signal, &[Tdm]));
        let refusal = weigh(&marks, &rules, Purposes::ALL, &mut findings).unwrap_err();
        findings.conclude(&refusal, Action::Withhold);
        assert_eq!(
            findings.iter().map(|found| (found.signal.unwrap(), found.action)).collect::<Vec<_>>(),
            [(Signal::C2pa, Action::Withhold), (Signal::Rsl, Action::Record), (Signal::Tdmrep, Action::Withhold)]
        );
    }
}
