//! From a policy file and the flags laid over it to a checked, immutable [`Policy`].

mod blocks;
mod clients;
mod content;
mod files;
mod flags;
mod identity;
mod keys;
mod limits;
mod mistake;
mod nesting;
mod network;
mod pace;
mod payments;
mod retention;
mod scope;
mod secrets;
mod sites;
#[cfg(test)]
pub mod tests;
mod values;
mod via;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use self::files::Files;
pub use self::files::Stamps;
pub use self::flags::Flags;
use self::keys::PolicyKeys;
pub use self::mistake::Mistake;
pub use self::retention::Retention;
pub use self::values::{Cidr, ClientName, Place, Scalar, Site, Span};
use crate::policy::address::Network;
use crate::policy::{Mode, Policy};
use crate::profile::Profile;
use crate::purpose::{Purpose, Purposes};
use crate::text::sha256;

/// The policies that `policy init` writes.
pub const PRESETS: &[(&str, &str)] = &[
    ("default", include_str!("../../policies/default.yaml")),
    ("ai-training", include_str!("../../policies/ai-training.yaml")),
    ("research", include_str!("../../policies/research.yaml")),
    ("legal-deposit", include_str!("../../policies/legal-deposit.yaml")),
    ("gateway", include_str!("../../policies/gateway.yaml")),
    ("audit", include_str!("../../policies/audit.yaml")),
];

const DEFAULT_PURPOSES: Purposes = Purposes::of(&[Purpose::Tdm, Purpose::AiTrain, Purpose::AiInput]);

pub struct Loaded {
    pub policy: Arc<Policy>,
    pub source: Source,
    pub profile: Profile,
    pub retention: Retention,
    /// The streams whose retention is not a default.
    pub retention_named: Vec<String>,
    /// Whether a site's owner is given a way to reach the operator.
    has_contact: bool,
    pub stamps: Stamps,
    /// What is allowed, but may not be meant.
    pub warnings: Vec<String>,
}

impl Loaded {
    /// Whether it would crawl in our name with no way to reach us. An observed tool keeps its own.
    pub fn lacks_contact(&self) -> bool {
        !self.has_contact && !self.policy.and_clients().all(|policy| policy.mode.observes())
    }
}

/// All that a policy was made from. The log keeps it, and the policy's hash is the hash of this.
#[derive(Serialize)]
pub struct Source {
    /// Without passwords.
    text: String,
    flags: Flags,
    /// The SHA-256 of each file that the policy names.
    files: BTreeMap<String, String>,
    /// The defaults belong to a release.
    politegate: &'static str,
}

impl Source {
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }
}

pub fn load(flags: &Flags) -> Result<Loaded, Mistake> {
    load_stamped(flags).0
}

/// Also tells which files were read, or tried, whether or not that went well.
pub fn load_stamped(flags: &Flags) -> (Result<Loaded, Mistake>, Stamps) {
    let mut files = Files::beside(flags.policy.as_deref());
    let loaded = match &flags.policy {
        None => build(String::new(), "the built-in policy", flags, &mut files),
        Some(path) => {
            files::read_text(path, files::LARGEST_POLICY).map_err(|problem| Mistake::at("", problem)).and_then(|text| {
                let name = path.display().to_string();
                build(text.clone(), &name, flags, &mut files).map_err(|mistake| mistake.placed(&name, &text))
            })
        }
    };
    (loaded, files.stamps)
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(PolicyKeys)
}

fn build(text: String, name: &str, flags: &Flags, files: &mut Files) -> Result<Loaded, Mistake> {
    nesting::check(&text)?;
    let mut keys: PolicyKeys = serde_yaml::from_str::<Option<_>>(&text)?.unwrap_or_default();
    if let Some(version) = keys.version.filter(|version| *version != 1) {
        return Err(Mistake::at("version", format!("this release reads version 1, not {version}")));
    }
    identity::apply_flags(&mut keys.identity, flags)?;
    keys.network.allow_private.extend(from_flag::<Cidr>("--allow-private", &flags.allow_private)?);

    let label = flags.audit.as_deref().map(Arc::from);
    let observes = label.is_some() || keys.mode == Some(keys::Mode::Observe);
    let identity = identity::build(&keys.identity, flags)?;
    let purposes = purposes("purposes", keys.purposes.as_deref())?.unwrap_or(DEFAULT_PURPOSES);
    let purposes = if flags.purpose.is_empty() { purposes } else { Purposes::of(&flags.purpose) };
    let (signing, profile) = (identity::signing(&keys.identity), identity::profile(&keys));
    let payments = payments::build(&keys)?;
    let mut general = sites::general(&keys)?;
    let sites = sites::exceptions(&keys.sites, &from_flag::<Site>("--passthrough", &flags.passthrough)?, &general)?;
    let mut logged = text.clone();
    let parents = via::build(&keys, files, &mut logged)?;
    // The top-level price stood here so that an entry which raises it needs grounds. From here on only a site's own does.
    general.payment.max_price = None;
    let blocks = blocks::build(std::mem::take(&mut keys.block), name, &text, files)?;
    let scope = scope::build(std::mem::take(&mut keys.scope), &Default::default(), files)?;
    let registries = keys.registries.build(files)?;
    let network = Network { parents, ..network::build(&keys.network, files)? };
    let limits = limits::build(&keys.limits)?;
    let scopes = clients::scopes(&keys, &scope, files)?;

    // Where the file lies is no part of what it says.
    let flags = Flags { policy: None, ..flags.clone() };
    let text = secrets::masked(&logged);
    let source = Source { text, flags, files: files.digests.clone(), politegate: env!("CARGO_PKG_VERSION") };
    let hash = sha256(&serde_json::to_vec(&source).unwrap_or_default()).into();
    let mut policy = Policy {
        hash,
        mode: if observes { Mode::Observe { blocks: false } } else { Mode::Enforce },
        because: None,
        authenticates: keys.clients.is_some() && label.is_none(),
        label,
        gateway_name: identity.name.clone(),
        identity,
        signing,
        purposes,
        general,
        sites: sites.into(),
        blocks: blocks.into(),
        scope: scope.into(),
        registries: registries.into(),
        payments,
        network: network.into(),
        limits,
        clients: Arc::default(),
    };
    via::check_pace(&keys.sites, &policy)?;
    if policy.label.is_none() {
        policy.clients = clients::build(&keys, &policy, &scopes)?;
    }
    Ok(Loaded {
        policy: policy.into(),
        stamps: files.stamps.clone(),
        warnings: files.warnings.iter().cloned().chain(keys.audit.retention().warning()).collect(),
        source,
        retention: keys.audit.retention(),
        retention_named: keys.audit.named(),
        has_contact: keys.identity.contact.is_some() || keys.identity.url.is_some(),
        profile,
    })
}

fn from_flag<T: Scalar>(flag: &str, values: &[String]) -> Result<Vec<T>, Mistake> {
    values.iter().map(|value| T::parse(value.trim()).map_err(|problem| Mistake::at(flag, problem))).collect()
}

fn purposes(key: &str, listed: Option<&[Purpose]>) -> Result<Option<Purposes>, Mistake> {
    match listed {
        Some([]) => Err(Mistake::at(key, format!("the list cannot be empty; choose from {}", Purposes::ALL))),
        listed => Ok(listed.map(Purposes::of)),
    }
}
