//! A file that is read as each site file but robots.txt and ai.txt, and as what each registry gives.

use super::{check_evidence, check_reservations};
use crate::input::url;
use crate::signal::rsl::{self, NamedBy};
use crate::signal::{do_not_train, llms_txt, tdm_ai, tdmrep};

pub fn drive(input: &[u8]) {
    let (target, text) = (url("/a/b.html?c"), String::from_utf8_lossy(input));
    check_reservations(tdmrep::File::read(input).reservation(&target));
    match rsl::Document::read(input, &url("/license.xml")) {
        Ok(document) => {
            check_reservations(document.reservations(&target, NamedBy::Site));
            check_reservations(document.reservations(&target, NamedBy::Response));
        }
        Err(invalid) => check_evidence(&invalid.to_string()),
    }
    if let Some(guide) = llms_txt::Guide::read(input) {
        check_evidence(&format!("{}: {}", guide.title, guide.summary.unwrap_or_default()));
    }
    match do_not_train::reply(input, 1) {
        Ok(answers) => assert_eq!(answers.len(), 1),
        Err(bad) => check_evidence(&bad.to_string()),
    }
    match tdm_ai::Declarations::parse(&text) {
        Ok(declarations) => check_reservations(declarations.judge(b"hello world")),
        Err(bad) => check_evidence(&bad.to_string()),
    }
}
