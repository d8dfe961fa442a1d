//! A request whose first line is its URL.

use http::{HeaderMap, Request, Uri, Version};

use super::{check_evidence, check_target};
use crate::access::credentials;
use crate::input::{Message, url};
use crate::policy::client::Credentials;
use crate::policy::conduct::Persona;
use crate::policy::identity::{Identity, Parts};
use crate::policy::{access, headers, request, websocket};
use crate::proxy::opening::Protocol;
use crate::target::{self, Host, Pattern, Target};
use crate::upstream::loops::Loops;

pub fn drive(input: &[u8]) {
    let early = (0..input.len().min(32)).find_map(|length| Protocol::of(&input[..length]));
    assert!(early.is_none() || early == Protocol::of(input), "it matters how a tunnel's first bytes arrive");

    let message = Message::of(input);
    let text = String::from_utf8_lossy(message.start);
    for target in [Target::typed(&text), url("/a/b?c").join(&text)].iter().flatten() {
        check_normal_form(target);
        check_masking(target, &text);
    }
    if let Ok(host) = text.parse::<Host>() {
        check_host(&host);
    }
    assert!(target::masked(&text).len() < 4096 && !target::without_secrets(&text).contains('\n'));

    credentials::in_body(message.content_type(), message.body).into_iter().for_each(check_evidence);
    Credentials::of(&message.headers).iter().for_each(|given| check_evidence(&given.name));
    let ours = Parts { name: "PoliteBot", version: "1", url: None, contact: None, note: None, append: true };
    let ours = Identity::new(&ours).unwrap();
    Persona::of(&message.headers, &ours).faults.iter().for_each(|fault| check_evidence(&fault.evidence));

    let (mut head, ()) = Request::new(()).into_parts();
    (head.uri, head.headers) = (Uri::try_from(message.start).unwrap_or_default(), message.headers);
    credentials::in_head(&head.uri, &head.headers).into_iter().for_each(check_evidence);
    let site = url("/");
    for tunnel in [None, Some(site.origin())] {
        check_evidence(&request::claimed_url(&head, tunnel));
        check_evidence(&format!("- {}", request::claimed_in_line(input, tunnel)));
        match request::target(&head, tunnel) {
            Err(refusal) => check_evidence(&refusal.evidence),
            Ok(target) => {
                assert!(tunnel.is_none_or(|tunnel| tunnel == target.origin()), "{target} leaves its tunnel");
                check_normal_form(&target);
            }
        }
    }
    check_loops(site.host(), &head.headers);
    assert!(!headers::prefers_json(&head.headers) || head.headers.contains_key("accept"));
    websocket::is_named(&head.headers);
    access::move_userinfo(&mut head);
    headers::forward_request(&mut head.headers, site.origin(), Version::HTTP_11);
    headers::narrow_codings(&mut head.headers);
    ours.apply(&mut head.headers);
    assert!(!head.headers.contains_key("proxy-authorization"));
}

/// Whatever marks a request came with, it is known when it comes back.
fn check_loops(host: &Host, headers: &HeaderMap) {
    let (loops, mut onward) = (Loops::new(), headers.clone());
    let _trail = loops.enter(host, headers).unwrap();
    loops.sign(host, &mut onward);
    assert!(loops.enter(host, &onward).is_err());
}

fn check_normal_form(target: &Target) {
    check_target(target);
    check_host(target.host());
    let normal = target.path();
    if let Ok(again) = Target::new(target.origin().clone(), normal.parse().ok().as_ref()) {
        assert!(again.path() == normal || normal.len() > usize::from(u16::MAX - 1), "{normal} is not settled");
    }
    let path = normal.split('?').next().unwrap();
    assert!(!path.split('/').any(|segment| segment == "." || segment == ".."), "{normal}");
    assert!(target.extension().is_none_or(|last| path.ends_with(last) && !last.contains(['.', '/'])), "{normal}");
    assert!(Pattern::new(format!("{normal}$")).matches(normal), "{normal} escapes a rule that spells it out");
}

fn check_host(host: &Host) {
    assert_eq!(host.as_str().parse().as_ref(), Ok(host));
    assert!(host.and_parents().any(|name| name == host.domain()), "{host} is not under {}", host.domain());
    assert!(host.without_www().ends_with(host.domain()));
}

/// Whatever comes before it, a secret parameter stays out of the log, and so does a password.
fn check_masking(target: &Target, text: &str) {
    const SECRET: &str = "hunter2";
    let separator = if target.written().query().is_some() { '&' } else { '?' };
    let url = format!("{}://me:{SECRET}@{}", target.origin().scheme(), target.origin().authority());
    let url = format!("{url}{}{separator}token={SECRET}", target.written());
    if !text.contains(SECRET) && !target.to_string().contains(SECRET) {
        let parsed = url.parse::<Target>().map_or_else(|error| error.to_string(), |target| target.masked());
        assert!(!parsed.contains(SECRET) && !target::masked(&url).contains(SECRET), "{url}");
    }
}
