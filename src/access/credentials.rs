//! Requests that log in. The evidence is made of our own words only, so it can never hold a secret.

use std::borrow::Cow;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Uri};
use memchr::memmem;
use regex::regex;
use url::form_urlencoded;

use crate::page::{self, field};
use crate::target::names_password;

/// The values of a switch such as `show_password`, and of a field that was left empty.
const NOT_SECRETS: [&str; 10] = ["", "0", "1", "true", "false", "on", "off", "yes", "no", "null"];

/// Evidence of credentials in a request's target or headers.
pub fn in_head(uri: &Uri, headers: &HeaderMap) -> Option<&'static str> {
    if headers.get_all(AUTHORIZATION).iter().any(|value| !value.is_empty()) {
        return Some("the request has an Authorization header");
    }
    if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Some("the URL has a user name or password before its host");
    }
    has_password(form_urlencoded::parse(uri.query()?.as_bytes())).then_some("the query has a password field")
}

/// Whether a request body of this type is worth holding for [`in_body`].
pub fn reads(content_type: Option<&HeaderValue>) -> bool {
    let media_type = field::media_type(content_type);
    matches!(media_type.as_str(), "" | "text/plain" | "application/x-www-form-urlencoded" | "multipart/form-data")
        || media_type.ends_with("json")
}

/// Evidence of a password in a request body, which may be only the start of one.
pub fn in_body(content_type: Option<&HeaderValue>, body: &[u8]) -> Option<&'static str> {
    if !reads(content_type) {
        return None;
    }
    let declared = content_type.map(field::lossy).unwrap_or_default();
    if field::essence(&declared) == "multipart/form-data" {
        let delimiter = format!("--{}", field::parameter(&declared, "boundary")?);
        return has_password(parts(body, &delimiter)).then_some("the multipart form has a password field");
    }
    // Clients send JSON under whatever type their library defaults to.
    let text = page::text(body, content_type);
    if text.trim_start().starts_with(['{', '[']) {
        return has_password(members(&text)).then_some("the JSON body has a password field");
    }
    has_password(form_urlencoded::parse(text.as_bytes())).then_some("the form has a password field")
}

type Field<'a> = (Cow<'a, str>, Cow<'a, str>);

/// `pass` is also a ticket and a mountain road, so it counts only beside a field for the user.
fn has_password<'a>(fields: impl Iterator<Item = Field<'a>>) -> bool {
    let (mut user, mut pass) = (false, false);
    for (name, value) in fields {
        if NOT_SECRETS.iter().any(|plain| plain.eq_ignore_ascii_case(value.trim())) {
            continue;
        }
        let name: String = name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
        user |= regex!("(?:user|username|userid|login|email|account)$|^(?:name|uid|usr|u)$").is_match(&name);
        pass |= matches!(name.as_str(), "pass" | "pw" | "psw");
        if names_password(&name) || (user && pass) {
            return true;
        }
    }
    false
}

/// The named parts of a multipart form that are not files.
fn parts<'a>(body: &'a [u8], delimiter: &'a str) -> impl Iterator<Item = Field<'a>> {
    let mut start = 0;
    memmem::find_iter(body, delimiter).chain([body.len()]).filter_map(move |end| {
        let part = body.get(std::mem::replace(&mut start, end + delimiter.len())..end)?;
        let gap = regex::bytes::regex!(r"\n\r?\n").find(part)?;
        let head = String::from_utf8_lossy(&part[..gap.start()]);
        let mut lines = head.lines().filter_map(|line| line.split_once(':'));
        let (_, disposition) = lines.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"))?;
        let name =
            field::parameter(disposition, "name").filter(|_| field::parameter(disposition, "filename").is_none())?;
        Some((name.to_owned().into(), String::from_utf8_lossy(&part[gap.end()..])))
    })
}

/// The members of a JSON text that hold a string or a number. Going by its strings alone finds them at
/// any depth, and in a text that is cut off.
fn members(json: &str) -> impl Iterator<Item = Field<'_>> {
    let string = regex!(r#"(?s)("(?:[^"\\]|\\.)*")(?:[ \t\r\n]*:[ \t\r\n]*(?:"((?:[^"\\]|\\.)*)"?|([0-9]+)))?"#);
    string.captures_iter(json).filter_map(|member| {
        let value = member.get(2).or(member.get(3))?.as_str();
        Some((serde_json::from_str::<String>(&member[1]).ok()?.into(), value.into()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{damaged, headers};
    use crate::testing::seeded;

    const FORM: &str = "application/x-www-form-urlencoded";
    const MULTIPART: &str = "multipart/form-data; boundary=\"b\"";
    const PART: &str = "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\nhunter2\r\n--b--\r\n";

    fn found(content_type: &'static str, body: impl AsRef<[u8]>) -> bool {
        in_body(Some(&HeaderValue::from_static(content_type)), body.as_ref()).is_some()
    }

    #[test]
    fn a_head_can_carry_credentials_in_three_places() {
        for (uri, lines, expected) in [
            ("/", "Authorization: Bearer abc", true),
            ("http://ann:x@a.test/", "", true),
            ("/in?user=ann&password=x", "", true),
            ("http://a.test/@ann/password?q=password", "Proxy-Authorization: Basic eA==\nCookie: consent=yes", false),
        ] {
            assert_eq!(in_head(&uri.parse().unwrap(), &headers(lines)).is_some(), expected, "{uri}");
        }
    }

    #[test]
    fn a_log_in_form_is_told_from_other_forms() {
        for form in ["user%5BPassword%5D=x", "log=a&pwd=x", "ctl00%24txtPassword1=x", "pass=x&email=a", "p%61sswd=x"] {
            assert!(found(FORM, form), "{form}");
        }
        for form in [
            "consent=accept&csrf_token=abc",
            "q=reset+password%3Dx",
            "q=shoes&username=&password=",
            "show_password=1&password_length=12",
            "pass=weekly&passengers=2&passport=x&compass=n",
            "user=ann&bypass=cache",
        ] {
            assert!(!found(FORM, form), "{form}");
        }
    }

    #[test]
    fn json_is_searched_at_any_depth_and_under_any_likely_type() {
        for json in [r#"{"variables": [{"a": "\"", "pass\u0077ord" : "x"}]}"#, r#"{"pwd":1234}"#, r#"{"password":"cu"#]
        {
            assert!(
                ["application/json", "application/vnd.api+json", FORM, ""].iter().all(|kind| found(kind, json)),
                "{json}"
            );
            assert!(!found("application/octet-stream", json));
        }
        for json in
            [r#"{"q": "\"password\": \"x\""}"#, r#"["password", "x"]"#, r#"{"password": null, "hasPassword": true}"#]
        {
            assert!(!found("application/json", json), "{json}");
        }
    }

    #[test]
    fn a_multipart_field_counts_and_a_file_does_not() {
        assert!(found(MULTIPART, PART) && found(MULTIPART, PART.replace(['\r', '"'], "")));
        assert!(!found(MULTIPART, PART.replace("hunter2", "")));
        assert!(!found(MULTIPART, PART.replace("word\"", "word\"; filename=\"a.txt\"")));
        assert!(!found(
            MULTIPART,
            PART.replace("password", "comment").replace("hunter2", "name=\"password\"\r\n\r\nx")
        ));
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn damage_does_not_hide_a_later_or_an_earlier_password(
            noise in damaged(PART), json in damaged(r#"{"é\"": [1, "\\"]}"#),
        ) {
            prop_assert!(found(MULTIPART, [&noise, PART.as_bytes()].concat()));
            let body = [br#"{"password": "x", "more": "#, &json[..]].concat();
            prop_assert!(found("application/json", body));
        }
    }
}
