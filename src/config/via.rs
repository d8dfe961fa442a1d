//! `network.via` and `sites[].via`: the parent proxies, and their passwords.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use http::HeaderValue;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::files::Files;
use super::keys::{PolicyKeys, SiteKeys};
use super::values::Site;
use super::{Mistake, secrets};
use crate::policy::pace::By;
use crate::policy::parent::{Dns, Parent, Parents};
use crate::policy::{Policy, SiteRules, basic};
use crate::target::Origin;

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum Via {
    /// A parent proxy's URL, or `direct`.
    Short(String),
    Long(ViaKeys),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ViaKeys {
    /// Such as `http://USER@egress.example:3128`.
    url: String,
    /// The environment variable that holds the user's password.
    password_env: Option<String>,
    /// The file that holds the user's password.
    password_file: Option<PathBuf>,
    /// Who looks up the names of sites.
    #[serde(default)]
    dns: Dns,
}

/// Also takes the user names and passwords out of `text`, the policy as it will be logged.
pub fn build(keys: &PolicyKeys, files: &mut Files, text: &mut String) -> Result<Parents, Mistake> {
    let mut userinfos = Vec::new();
    let mut parent = |via: &Via, key: &str, setting| {
        let keys = match via {
            Via::Short(word) if word.trim() == "direct" => return Ok(None),
            Via::Short(url) => ViaKeys { url: url.clone(), ..ViaKeys::default() },
            Via::Long(keys) => keys.clone(),
        };
        let (origin, userinfo) = split(keys.url.trim()).map_err(|problem| Mistake::at(key, problem))?;
        let written = userinfo.map(|userinfo| format!("://{userinfo}@"));
        if written.as_ref().is_some_and(|written| !text.contains(written)) {
            let problem = "a password written with YAML's escapes cannot be kept out of the log; percent-encode it";
            return Err(Mistake::at(key, problem));
        }
        userinfos.extend(written);
        let authorization = keys.authorization(userinfo, key, files)?;
        Ok(Some(Arc::new(Parent { origin, authorization, dns: keys.dns, setting })))
    };

    let general = keys.network.via.as_ref().map_or(Ok(None), |via| parent(via, "network.via", "network.via"))?;
    let mut parents = Parents { general, ..Parents::default() };
    for (index, entry) in keys.sites.iter().enumerate() {
        let key = format!("sites[{index}].via");
        let own = entry.via.as_ref().map(|via| parent(via, &key, "sites[].via")).transpose()?;
        if matches!(own, Some(Some(_))) && entry.hosts.iter().any(|site| site.0.is_loopback()) {
            return Err(Mistake::at(key, "this machine is always reached directly; take it out of `match`"));
        }
        let chosen = own.unwrap_or_else(|| parents.general.clone());
        if looks_up(&chosen) && !looks_up(&parents.general) && entry.because.is_none() {
            let problem = "this loosens the destination guard; give your grounds in this entry with `because: \"…\"`";
            return Err(Mistake::at(format!("{key}.dns"), problem));
        }
        for site in &entry.hosts {
            parents.sites.insert(&site.0, chosen.clone());
        }
    }
    // One may be the start of another, if that has an @ in it.
    userinfos.sort_by_key(|written| std::cmp::Reverse(written.len()));
    *text = userinfos.iter().fold(text.clone(), |text, it| text.replace(it, secrets::USERINFO));
    Ok(parents)
}

/// Pacing by address needs the addresses that `dns: parent` does without.
pub fn check_pace(entries: &[SiteKeys], policy: &Policy) -> Result<(), Mistake> {
    let (parents, by_address) = (&policy.network.parents, |rules: &SiteRules| rules.pace.by == By::Address);
    let clashes = |Site(host): &Site| {
        looks_up(&parents.of(host).cloned())
            && by_address(policy.rules_for(host))
            && policy.network.known_addresses(host).is_none()
    };
    let key = match entries.iter().position(|entry| entry.hosts.iter().any(clashes)) {
        _ if looks_up(&parents.general) && by_address(&policy.general) => "pace.by".to_owned(),
        Some(index) => format!("sites[{index}].pace.by"),
        None => return Ok(()),
    };
    Err(Mistake::at(key, "with `dns: parent` no site's address is known here; pace by `domain`, or use `dns: local`"))
}

fn looks_up(parent: &Option<Arc<Parent>>) -> bool {
    parent.as_ref().is_some_and(|parent| parent.dns == Dns::Parent)
}

/// The proxy, and what stands before the `@`. An error never quotes the URL.
fn split(url: &str) -> Result<(Origin, Option<&str>), &'static str> {
    const FORM: &str = "write the parent proxy as http://HOST:PORT or https://HOST:PORT, or write `direct`";
    let (scheme, rest) = url.split_once("://").ok_or(FORM)?;
    let tls = match scheme.to_ascii_lowercase().as_str() {
        "http" => false,
        "https" => true,
        _ => return Err(FORM),
    };
    let (userinfo, place) = rest.rsplit_once('@').map_or((None, rest), |(userinfo, place)| (Some(userinfo), place));
    let authority = place.strip_suffix('/').unwrap_or(place).parse().map_err(|_| FORM)?;
    Ok((Origin::new(tls, &authority).map_err(|_| FORM)?, userinfo))
}

impl ViaKeys {
    fn authorization(
        &self,
        userinfo: Option<&str>,
        key: &str,
        files: &mut Files,
    ) -> Result<Option<HeaderValue>, Mistake> {
        let (user, inline) = match userinfo.map(|userinfo| userinfo.split_once(':').ok_or(userinfo)) {
            Some(Ok((user, password))) => (user, Some(password)),
            Some(Err(user)) => (user, None),
            None if self.password_env.is_none() && self.password_file.is_none() => return Ok(None),
            None => return Err(Mistake::at(key, "a password needs its user; in the URL, put USER@ before the host")),
        };
        let kept = |password: Option<String>, name: &str, place: String| {
            let password = password.map(|password| password.trim().to_owned()).filter(|password| !password.is_empty());
            let problem = format!("{place} does not hold a password; put the parent proxy's there");
            password.map(String::into_bytes).ok_or_else(|| Mistake::at(format!("{key}.{name}"), problem))
        };
        let password = match (inline, &self.password_env, &self.password_file) {
            (inline, None, None) => percent_decode_str(inline.unwrap_or_default()).collect(),
            // The name is not quoted, since it may be the password itself, at the wrong key.
            (None, Some(name), None) => kept(std::env::var(name).ok(), "password_env", "that variable".to_owned())?,
            (None, None, Some(path)) => {
                let text = files.read_secret(&format!("{key}.password_file"), path)?;
                kept(Some(text), "password_file", path.display().to_string())?
            }
            _ => return Err(Mistake::at(key, "give the password once: in the URL, password_env or password_file")),
        };
        let mut value = HeaderValue::try_from(basic::encode(percent_decode_str(user), password))
            .map_err(|error| Mistake::at(key, error.to_string()))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

/// By hand, since serde's untagged enums hide what was wrong with a key.
impl<'de> Deserialize<'de> for Via {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Via;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a URL such as http://egress.example:3128, `direct`, or keys such as `url`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Via, E> {
                Ok(Via::Short(text.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Via, A::Error> {
                ViaKeys::deserialize(MapAccessDeserializer::new(map)).map(Via::Long)
            }
        }

        deserializer.deserialize_any(Either)
    }
}
