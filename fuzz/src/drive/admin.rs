//! A request to the admin port whose first line is its query. Its body is read as the token file.

use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderValue, header};

use crate::admin::guard::{Guard, Token};
use crate::admin::query;
use crate::input::Message;
use crate::text::printable;

/// In no file that the dictionary is made from.
const TOKEN: &str = "5c0f7e1d9a3b48f2a6e4d8c1b7093f5e";

pub fn drive(input: &[u8]) {
    let message = Message::of(input);
    let query = String::from_utf8_lossy(message.start);
    match query::filter(&query) {
        Ok(filter) => assert_eq!(filter.id.is_some(), query::parameter(&query, "id").is_some()),
        Err(denial) => assert_eq!(printable(&denial.why), denial.why),
    }

    let admits = |listening: Ipv4Addr, token, headers| Guard::new(listening.into(), token).admit(headers).is_ok();
    assert!(!admits(Ipv4Addr::UNSPECIFIED, None, &message.headers));
    for listening in [Ipv4Addr::UNSPECIFIED, Ipv4Addr::LOCALHOST] {
        assert!(!admits(listening, Token::parse(TOKEN).ok(), &message.headers));
    }
    assert!(!admits(Ipv4Addr::LOCALHOST, None, &message.headers) || message.headers.contains_key(header::HOST));

    // A token that is accepted can be shown.
    let file = String::from_utf8_lossy(message.body);
    if let Ok(token) = Token::parse(&file) {
        let shown = format!("Bearer {}", file.trim_start_matches('\u{feff}').trim());
        let shown = HeaderValue::from_bytes(shown.as_bytes()).unwrap();
        assert!(admits(Ipv4Addr::UNSPECIFIED, Some(token), &HeaderMap::from_iter([(header::AUTHORIZATION, shown)])));
    }
}
