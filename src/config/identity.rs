//! `identity`, with `--contact` and `--name` laid over it.

use super::keys::{IdentityKeys, PolicyKeys, UserAgent};
use super::values::{Email, Prose, Scalar, Token, WebAddress};
use super::{Flags, Mistake};
use crate::policy::identity::{Identity, Parts, other_collector};
use crate::profile::Profile;
use crate::signature::Agent;

/// Lays the flags over the keys.
pub fn apply_flags(keys: &mut IdentityKeys, flags: &Flags) -> Result<(), Mistake> {
    if let Some(name) = &flags.name {
        keys.name = Some(Token::parse(name).map_err(|problem| Mistake::at("--name", problem))?);
    }
    if let Some(contact) = &flags.contact {
        match (WebAddress::parse(contact), Email::parse(contact.trim_start_matches("mailto:"))) {
            (Ok(url), _) => keys.url = Some(url),
            (_, Ok(email)) => keys.contact = Some(email),
            _ => {
                return Err(Mistake::at(
                    "--contact",
                    format!("{}, or {}", Email::not_this(contact), WebAddress::EXPECTED),
                ));
            }
        }
    }
    Ok(())
}

impl IdentityKeys {
    /// These keys, with `base` for whatever they leave unsaid.
    pub fn over(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            // Grounds for one name are none for another.
            authorized: self.authorized.or(base.authorized.filter(|_| self.name.is_none())),
            name: self.name.or(base.name),
            version: self.version.or(base.version),
            operator: self.operator.or(base.operator),
            contact: self.contact.or(base.contact),
            url: self.url.or(base.url),
            note: self.note.or(base.note),
            user_agent: self.user_agent.or(base.user_agent),
            signing: self.signing.or(base.signing),
            ..base
        }
    }
}

pub fn build(keys: &IdentityKeys, flags: &Flags) -> Result<Identity, Mistake> {
    let parts = Parts {
        name: keys.name.as_ref().map_or("Politegate", |name| &name.0),
        version: keys.version.as_ref().map_or(env!("CARGO_PKG_VERSION"), |version| &version.0),
        url: keys.url.as_ref().map(|url| &*url.0),
        contact: keys.contact.as_ref().map(|contact| &*contact.0),
        note: keys.note.as_ref().map(|note| &*note.0),
        append: keys.user_agent == Some(UserAgent::Append),
    };
    let texts = [
        (if flags.name.is_some() { "--name" } else { "identity.name" }, Some(parts.name)),
        ("identity.version", Some(parts.version)),
        ("identity.url", parts.url),
        ("identity.contact", parts.contact),
        ("identity.note", parts.note),
    ];
    let borrowed = texts.into_iter().find_map(|(key, text)| Some((key, other_collector(text?)?)));
    if let Some((key, name)) = borrowed.filter(|_| keys.authorized.is_none()) {
        let problem = format!(
            "{name} is another collector's name; use your own or, if it is yours, say so in identity.authorized"
        );
        return Err(Mistake::at(key, problem));
    }
    Identity::new(&parts).map_err(|error| Mistake::at("identity", error.to_string()))
}

pub fn signing(keys: &IdentityKeys) -> Option<Agent> {
    keys.signing.as_ref().map(|signing| Agent { origin: signing.agent.0.clone(), form: signing.form })
}

pub fn profile(PolicyKeys { identity, network, .. }: &PolicyKeys) -> Profile {
    let text = |prose: &Option<Prose>| prose.as_ref().map(|prose| prose.0.clone());
    Profile {
        operator: text(&identity.operator),
        contact: identity.contact.as_ref().map(|contact| contact.0.clone()),
        url: identity.url.as_ref().map(|url| url.0.clone()),
        about: text(&identity.about),
        legal_deposit: text(&identity.legal_deposit),
        addresses: network.public_ips.iter().map(|cidr| cidr.0).collect(),
    }
}
