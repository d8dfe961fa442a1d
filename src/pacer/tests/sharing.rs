//! When an instance reports to its fleet, and what it makes of the answers.

use std::time::Duration;

use serde_json::{Value, json};

use crate::pacer::share::{Load, Next, Share};
use crate::policy::pace::{Claim, Daily, Kind, Now, Settings, State, Ticket};
use crate::store::fleet::Report;

const IDLE: Load = Load { open: 0, first: None, is_sending: false };
const WAITING: Load = Load { first: Some(Kind::Page), ..IDLE };
const OPEN: Load = Load { open: 1, ..IDLE };

/// Far from the server's clock, which reads 5000 ms in every view.
fn at(millis: u64) -> Now {
    let steady = Duration::from_secs(1_800_000_000) + Duration::from_millis(millis);
    Now { steady, wall: steady }
}

fn claim(settings: Settings) -> Claim {
    Claim {
        ticket: Ticket { kind: Kind::Page, team: 0, number: 0 },
        settings: settings.into(),
        asked: Default::default(),
    }
}

fn next(share: &mut Share, load: Load, millis: u64) -> Next {
    share.next(&"a.test".into(), &State::default(), load, at(millis).steady)
}

fn see(share: &mut Share, fields: Value) -> Option<State> {
    let mut view = json!({
        "key": "a.test", "serial": 2, "version": 1, "turn": "us", "open": {}, "line": {}, "closed_for": 0, "news": 0,
        "now": 5000,
    });
    view.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    share.see(&serde_json::from_value(view).unwrap(), "us", at(0))
}

fn granted(fields: Value) -> (Share, State) {
    let mut share = Share::default();
    let Next::Report(asking) = next(&mut share, WAITING, 0) else { unreachable!() };
    share.answered(&asking, true);
    let state = see(&mut share, fields).unwrap();
    (share, state)
}

fn releases(next: Next) -> bool {
    matches!(next, Next::Report(Report { release: true, .. }))
}

#[test]
fn a_gap_runs_on_whatever_the_clocks_read_and_from_a_send_that_may_be_unreported() {
    let (page, mut theirs) = (claim(Settings::default()), State::default());
    theirs.knocked(Duration::from_millis(77_000));
    let state = Report::state(theirs, Duration::from_millis(77_100));
    for (fields, wait) in [
        (json!({"state": state, "written": 4800}), 725),
        (json!({"state": state, "written": 9000}), 925),
        (json!({"state": state, "written": 0, "lapsed": 4900}), 925),
        (json!({"lost": 4500}), 525),
        (json!({"state": "damaged", "written": 4500}), 525),
        (json!({}), 0),
    ] {
        assert_eq!(granted(fields.clone()).1.wait(&page, at(0)).0.as_millis(), wait, "{fields}");
    }
    let daily = claim(Settings { daily: Some(Daily::Requests(1)), ..Settings::default() });
    let (share, state) = granted(json!({"lapsed": 0}));
    assert!(state.wait(&daily, share.adjust(at(0))).0 > Duration::from_hours(23), "it counts, on the server's day");
}

#[test]
fn the_turn_is_kept_until_the_send_and_handed_on_within_the_gap_if_another_waits() {
    let (mut share, page) = (granted(json!({"line": {"them": {"rank": 2}}})).0, claim(Settings::default()));
    assert!(share.lets_go(&page, WAITING) && matches!(next(&mut share, WAITING, 0), Next::Nothing));
    share.went(true, at(0).steady);
    assert!(!share.lets_go(&page, OPEN));
    assert!(matches!(next(&mut share, Load { is_sending: true, ..OPEN }, 9000), Next::Nothing));
    share.sent(Duration::from_secs(1), at(9000).steady);
    assert!(matches!(next(&mut share, OPEN, 9000), Next::At(due) if due == at(9500).steady));
    assert!(releases(next(&mut share, OPEN, 9500)));
}

#[test]
fn an_unused_turn_goes_to_a_site_file_or_back_and_is_not_used_past_the_fleets_concurrency() {
    assert!(releases(next(&mut granted(json!({"line": {"them": {"rank": 1}}})).0, WAITING, 0)));
    assert!(releases(next(&mut granted(json!({})).0, IDLE, 0)));
    let (mut share, page) = (granted(json!({"open": {"us": 1, "them": 1}})).0, claim(Settings::default()));
    assert!(share.lets_go(&page, WAITING) && !share.lets_go(&page, Load { open: 1, ..WAITING }));
    assert!(see(&mut share, json!({"serial": 1, "turn": "them"})).is_none(), "an older view is passed over");
}

#[test]
fn a_change_that_redis_lacks_is_made_again_on_each_newer_state() {
    let (mut share, page) = (granted(json!({"turn": "them"})).0, claim(Settings::default()));
    share.changed(Box::new(|state| state.presume_page(at(0).steady)), false);
    let Next::Report(report) = next(&mut share, IDLE, 0) else { unreachable!() };
    share.answered(&report, false);
    let state = see(&mut share, json!({"turn": "them", "version": 2})).unwrap();
    assert_eq!(state.wait(&page, at(0)).0.as_millis(), 1025);
    assert!(matches!(next(&mut share, IDLE, 0), Next::Report(Report { version: 2, state: Some(_), .. })));
}
