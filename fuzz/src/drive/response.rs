//! A response whose first line is its status.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{Response, Version};

use super::{check_evidence, check_marks, check_target};
use crate::input::{Message, TOKEN, url};
use crate::page::decode::{Codings, End};
use crate::page::links::Links;
use crate::policy::inspect::{self, Inspection, Plan, Sniff};
use crate::policy::pace::Feedback;
use crate::policy::parent::{Dns, Parent};
use crate::policy::{Handling, Policy, headers};
use crate::{config, hosting};

/// Small, so that a compressed body often passes it.
const LIMIT: usize = 64 << 10;
const LIGHT: usize = 4 << 10;

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let mut policy = Policy::clone(&config::load(&config::Flags::default()).unwrap().policy);
    policy.general.access.personal_data = Handling::Record;
    (policy.limits.page, policy.limits.file) = (LIMIT, LIMIT);
    policy.into()
});

pub fn drive(input: &[u8]) {
    let (message, target) = (Message::of(input), url("/a"));
    let (mut head, ()) = Response::new(()).into_parts();
    (head.status, head.headers) = (message.status(), message.headers);
    let body = message.body;

    let shown = inspect::head(TOKEN, &target, &head);
    shown.licences.iter().flatten().for_each(check_target);
    check_marks(shown.marks);
    let feedback = Feedback::of(head.status, &head.headers, Duration::from_secs(1_800_000_000));
    assert!(feedback.retry_after().is_none() || (feedback.asks_for_pause() && !head.status.is_success()));
    assert!(hosting::describe(&hosting::providers(&head.headers)).len() < 4096);
    Links::of_head(&target, head.status, &head.headers).into_links().for_each(|link| check_target(&link.target));

    let parent = Parent { origin: target.origin().clone(), authorization: None, dns: Dns::Parent, setting: "" };
    if let Err(refusal) = parent.screen(target.origin(), head.status, &head.headers) {
        check_evidence(&refusal.evidence);
    }

    if let Ok(codings) = Codings::of(&head.headers) {
        let decoded = codings.decode(body, LIMIT);
        assert!(decoded.bytes.len() <= LIMIT);
        if decoded.end == End::Whole {
            assert!(decoded.bytes.starts_with(&codings.decode(body, 100).bytes));
        }
    }
    let inspection = Inspection::new(POLICY.clone(), TOKEN.into(), target.clone(), &head);
    match inspection.plan().unwrap_or_else(|Sniff(front)| inspection.plan_from(&body[..body.len().min(front)])) {
        Plan::Read(kind, most) => {
            let marks = inspection.read(kind, most, body, None).marks;
            if let Some(light) = inspection.read_if_light(LIGHT, kind, most, body) {
                assert_eq!(format!("{:?}", light.marks), format!("{marks:?}"), "the short way changed the verdict");
            }
            check_marks(marks);
        }
        Plan::Skip(mark) => check_marks(Vec::from_iter(mark)),
    }
    if let Err(refusal) = headers::forward_response(&mut head.headers, target.origin(), Version::HTTP_11) {
        check_evidence(&refusal.evidence);
    }
}
