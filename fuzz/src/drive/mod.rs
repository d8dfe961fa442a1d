//! Each `drive` hands one input to a group of parsers, and panics if what they give breaks a promise.

pub mod admin;
pub mod document;
pub mod image;
pub mod links;
pub mod log;
pub mod page;
pub mod payment;
pub mod policy;
pub mod request;
pub mod response;
pub mod robots;
pub mod settings;
pub mod site_files;

use crate::policy::mark::Mark;
use crate::signal::Reservation;
use crate::target::Target;
use crate::text::printable;

/// Evidence goes into a header, the log and the terminal, so it is one short line.
#[track_caller]
fn check_evidence(evidence: &str) {
    assert!((1..4096).contains(&evidence.len()) && printable(evidence) == evidence, "{evidence:?}");
}

#[track_caller]
fn check_reservations(reservations: impl IntoIterator<Item = Reservation>) {
    for found in reservations {
        check_evidence(&found.evidence);
        assert_eq!(found.binds & found.signal.can_bind(), found.binds, "{found:?}");
    }
}

#[track_caller]
fn check_marks(marks: Vec<Mark>) {
    assert!(marks.len() < 100, "{} marks", marks.len());
    for mark in marks {
        match mark {
            Mark::OptOut(found) => check_reservations([found]),
            Mark::Challenge(evidence)
            | Mark::Paywall(evidence)
            | Mark::Metered(evidence)
            | Mark::Login(evidence)
            | Mark::Unreadable(evidence)
            | Mark::Unread(evidence)
            | Mark::PartOfPage(evidence) => check_evidence(&evidence),
            Mark::PersonalData(_) | Mark::TooLarge { .. } => {}
        }
    }
}

/// A URL that is stored is the same URL when it is read back.
#[track_caller]
fn check_target(target: &Target) {
    let stored = serde_json::to_string(target).unwrap();
    assert_eq!(serde_json::from_str::<Target>(&stored).ok().as_ref(), Some(target));
    assert!(target.path().starts_with('/') && target.path().is_ascii(), "{target:?}");
}
