//! A response whose body is read as HTML.

use super::{check_evidence, check_reservations, check_target};
use crate::access::paywall::{self, Paywall};
use crate::access::{challenge, personal_data};
use crate::input::{Message, TOKEN, url};
use crate::page::{self, Page};
use crate::signal::{self, rsl};

pub fn drive(input: &[u8]) {
    let (message, target) = (Message::of(input), url("/a"));
    let page = Page::read(message.body, message.content_type());
    challenge::in_page(message.status(), &page).iter().for_each(|evidence| check_evidence(evidence));
    if let Some(Paywall::Locked(evidence) | Paywall::Metered(evidence)) = paywall::in_page(&page) {
        check_evidence(&evidence);
    }
    check_reservations(signal::in_page(&page, TOKEN, &target));
    rsl::named_in_page(&page, &target).iter().flatten().for_each(check_target);
    let kinds = personal_data::kinds(&page::text(message.body, message.content_type()));
    assert!((0..kinds.len()).all(|at| !kinds[..at].contains(&kinds[at])), "{kinds:?}");

    // The full parse may outgrow the tokenizer in a part that holds no fact.
    let whole = Page::read_whole(message.body, message.content_type());
    if whole.unread.is_none() {
        assert_eq!(format!("{page:?}"), format!("{whole:?}"), "the prefilter changed the facts");
    }
}
