//! The user's `no_proxy` list, and its spelling for the clients that do not read it.

use std::net::IpAddr;

pub const VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// The entries of all the lists, each once. Clients disagree on which variable wins, so both get them all.
pub fn hosts(lists: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut hosts: Vec<String> = Vec::new();
    for list in lists {
        for entry in list.split(|c: char| c == ',' || c.is_whitespace()) {
            if !entry.is_empty() && !hosts.iter().any(|host| host.eq_ignore_ascii_case(entry)) {
                hosts.push(entry.into());
            }
        }
    }
    hosts
}

/// The value of `http.nonProxyHosts`. Only an empty one stops Java from exempting loopback.
pub fn for_java(hosts: &[String]) -> String {
    hosts.iter().flat_map(|host| patterns(host)).collect::<Vec<_>>().join("|")
}

/// The value of `--proxy-bypass-list`. Later rules win, so the user can still exempt loopback.
pub fn for_chromium(hosts: &[String]) -> String {
    let rules = hosts.iter().flat_map(|host| patterns(host));
    std::iter::once("<-loopback>".into()).chain(rules).collect::<Vec<_>>().join(";")
}

/// In `no_proxy` a name covers its subdomains; Java and Chromium need that said.
fn patterns(entry: &str) -> Vec<String> {
    match entry.parse() {
        Ok(IpAddr::V6(address)) => vec![format!("[{address}]")],
        Ok(IpAddr::V4(_)) => vec![entry.into()],
        Err(_) if entry == "*" || entry.contains(['/', '[']) => vec![entry.into()],
        Err(_) => {
            let name = entry.trim_start_matches("*.").trim_start_matches('.');
            vec![name.into(), format!("*.{name}")]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_merged_without_repeats() {
        assert_eq!(hosts(["a.test, b.test,,".into(), "B.test c.test".into()]), ["a.test", "b.test", "c.test"]);
    }

    #[test]
    fn the_list_is_respelled_for_java_and_chromium() {
        for (list, java, chromium) in [
            ("", "", "<-loopback>"),
            (".a.test", "a.test|*.a.test", "<-loopback>;a.test;*.a.test"),
            ("10.0.0.1,::1", "10.0.0.1|[::1]", "<-loopback>;10.0.0.1;[::1]"),
            ("*", "*", "<-loopback>;*"),
        ] {
            let hosts = hosts([list.into()]);
            assert_eq!((for_java(&hosts).as_str(), for_chromium(&hosts).as_str()), (java, chromium));
        }
    }
}
