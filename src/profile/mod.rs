//! What a crawler publishes about itself, as files for a static host.

mod page;

use ipnet::IpNet;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::policy::Policy;
use crate::signature::Key;
use crate::target::Target;

/// Stands in the page and the server settings, which is how a later export knows that it may replace them.
pub const MARK: &str = "politegate identity export";

const DIRECTORY: &str = "/.well-known/http-message-signatures-directory";
const ADDRESSES: &str = "/crawler-ips.json";

/// What a policy says of its operator.
#[derive(Default)]
pub struct Profile {
    pub operator: Option<String>,
    pub contact: Option<String>,
    pub url: Option<String>,
    pub about: Option<String>,
    pub legal_deposit: Option<String>,
    pub addresses: Vec<IpNet>,
}

pub struct File {
    /// From the site's root, with no leading `/`.
    pub path: String,
    pub text: String,
}

/// The headers that a path has to be served with.
type Rule = (&'static str, Vec<(&'static str, String)>);

#[derive(Debug, thiserror::Error)]
#[error("identity.url has a path that cannot be a file's; use one such as /bot/ or /bot.html")]
pub struct UnusableUrl;

impl Profile {
    /// The directory lists `keys`, and its signatures hold until `expires`.
    pub fn files(
        &self,
        policy: &Policy,
        keys: &[Key],
        now: Timestamp,
        expires: Timestamp,
    ) -> Result<Vec<File>, UnusableUrl> {
        let file = |path: &str, text| File { path: path.trim_start_matches('/').to_owned(), text };
        let (mut files, mut rules) = (vec![file(&self.page_path()?, page::render(self, policy))], Vec::<Rule>::new());
        let mut heading = format!("# Written by `{MARK}`.\n");
        if let Some(agent) = &policy.signing {
            let mut directory = agent.directory(keys, now.as_second(), expires.as_second());
            directory.headers.push(("Cache-Control", "max-age=86400, no-transform".to_owned()));
            files.push(file(DIRECTORY, directory.body));
            rules.push((DIRECTORY, directory.headers));
            heading += &format!("# The signatures hold for {} only, until {expires:.0}.\n", agent.origin);
        }
        if !self.addresses.is_empty() {
            files.push(file(ADDRESSES, self.address_list(now)));
            rules.push((ADDRESSES, vec![("Content-Type", "application/jafar+json".to_owned())]));
        }
        if !rules.is_empty() {
            files.push(file("_headers", rules.iter().map(headers_rule).fold(heading.clone(), |all, one| all + &one)));
            files
                .push(file("politegate.nginx.conf", rules.iter().map(nginx_rule).fold(heading, |all, one| all + &one)));
        }
        Ok(files)
    }

    /// Where a static host looks for `identity.url`.
    fn page_path(&self) -> Result<String, UnusableUrl> {
        let url = self.url.as_ref().and_then(|url| url.parse::<Target>().ok());
        let path = percent_decode_str(url.as_ref().map_or("/bot", |url| url.written().path())).decode_utf8_lossy();
        let mut names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
        if names
            .iter()
            .any(|name| name.starts_with('.') || name.contains(|c: char| c.is_control() || "\\:".contains(c)))
        {
            return Err(UnusableUrl);
        }
        if !path.ends_with(".html") && !path.ends_with(".htm") {
            names.push("index.html");
        }
        Ok(names.join("/"))
    }

    /// In the JAFAR format.
    fn address_list(&self, now: Timestamp) -> String {
        let prefix = |net: &IpNet| match net.trunc() {
            IpNet::V4(net) => json!({"ipv4Prefix": net}),
            IpNet::V6(net) => json!({"ipv6Prefix": net}),
        };
        let (token, prefixes) = (now.as_second().to_string(), self.addresses.iter().map(prefix).collect::<Vec<_>>());
        format!("{:#}\n", json!({"synctoken": token, "creationTime": format!("{now:.0}"), "prefixes": prefixes}))
    }
}

/// For Cloudflare Pages and Netlify.
fn headers_rule((path, headers): &Rule) -> String {
    let lines: String = headers.iter().map(|(name, value)| format!("  {name}: {value}\n")).collect();
    format!("\n{path}\n{lines}")
}

/// For a `server` block. No value holds a `'` or a `$`.
fn nginx_rule((path, headers): &Rule) -> String {
    let line = |(name, value): &(&str, String)| match *name {
        "Content-Type" => format!("    types {{ }}\n    default_type {value};\n"),
        _ => format!("    add_header {name} '{value}';\n"),
    };
    format!("\nlocation = {path} {{\n    gzip off;\n{}}}\n", headers.iter().map(line).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_lies_where_its_url_leads_and_never_outside() {
        for (path, expected) in [
            ("", Some("index.html")),
            ("/bot?lang=en", Some("bot/index.html")),
            ("/about/our%20bot.html", Some("about/our bot.html")),
            ("/a/../../bot/", Some("bot/index.html")),
            ("/..%2F..%2Fbot", None),
            ("/a%5Cb", None),
        ] {
            let profile = Profile { url: Some(format!("https://a.test{path}")), ..Profile::default() };
            assert_eq!(profile.page_path().ok().as_deref(), expected, "{path}");
        }
    }
}
