//! Keeps the secrets that travel in URLs out of the log.

use std::borrow::Cow;

use regex::regex;

const MASK: &str = "***";

/// A parameter is secret if its name, without case and punctuation, ends in one of these…
const SECRET_ENDINGS: [&str; 11] = [
    "token",
    "secret",
    "apikey",
    "accesskey",
    "accesskeyid",
    "secretkey",
    "privatekey",
    "signature",
    "credential",
    "credentials",
    "sessionid",
];
/// …or is one of these, which are too short to look for inside a longer word.
const SECRET_NAMES: [&str; 11] =
    ["key", "pw", "psw", "pass", "auth", "authorization", "sig", "jwt", "sid", "session", "phpsessid"];

/// `url` with its user name and password, and the values of secret parameters, masked.
pub fn secrets(url: &str) -> Cow<'_, str> {
    if !url.contains(['=', '@']) {
        return url.into();
    }
    let (mut out, rest) = match url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
        Some((scheme, rest)) => match rest[..rest.find(['/', '?']).unwrap_or(rest.len())].rfind('@') {
            Some(at) => (format!("{scheme}://{MASK}"), &rest[at..]),
            None => (String::new(), url),
        },
        None => (String::new(), url),
    };
    let mut pieces = rest.split_inclusive(['?', '&', ';']);
    out.extend(pieces.next());
    for piece in pieces {
        let parameter = piece.trim_end_matches(['?', '&', ';']);
        match parameter.split_once('=') {
            Some((name, value)) if !value.is_empty() && is_secret(name) => {
                out.extend([name, "=", MASK, &piece[parameter.len()..]]);
            }
            _ => out.push_str(piece),
        }
    }
    out.into()
}

/// Whether a field is for a password, by the lower-case letters of its name.
pub fn names_password(letters: &str) -> bool {
    let password = regex!(
        "(?:password|passwd|passphrase|passcode|pwd|pswd|passwort|kennwort|motdepasse|wachtwoord)\
         (?:confirm|confirmation|hash|field|input|text|box|textbox)?$|(?:user|login)(?:pass|pw)$"
    );
    password.is_match(letters)
}

fn is_secret(name: &str) -> bool {
    let decoded = url::form_urlencoded::parse(name.as_bytes()).next().unwrap_or_default().0;
    let name: String = decoded.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let letters = name.replace(|c: char| c.is_ascii_digit(), "");
    names_password(&letters)
        || SECRET_NAMES.contains(&letters.as_str())
        || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_all_else_is_kept() {
        for (url, masked) in [
            ("/a?q=1&token=abc&page=2", "/a?q=1&token=***&page=2"),
            ("/a?API_KEY=abc;user%5Bpassword%5D=x", "/a?API_KEY=***;user%5Bpassword%5D=***"),
            ("/a;jsessionid=1?X-Amz-Signature=2", "/a;jsessionid=***?X-Amz-Signature=***"),
            ("/a?monkey=1&keyword=2&author=3&token=", "/a?monkey=1&keyword=2&author=3&token="),
            ("/a?passcode=1&txtPwd=2&password1=3&pw=4", "/a?passcode=***&txtPwd=***&password1=***&pw=***"),
            ("ftp://me:pw@a.test/@x", "ftp://***@a.test/@x"),
            ("/@me?next=https://a.test/@you", "/@me?next=https://a.test/@you"),
        ] {
            assert_eq!(secrets(url), masked);
        }
    }
}
