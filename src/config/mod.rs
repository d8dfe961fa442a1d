//! From a policy file and the flags laid over it to a checked, immutable [`Policy`].

mod blocks;
mod clients;
mod content;
mod files;
mod identity;
mod keys;
mod mistake;
mod nesting;
mod pace;
mod payments;
mod retention;
mod scope;
mod sites;
#[cfg(test)]
pub mod tests;
mod values;
mod via;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use self::files::Files;
pub use self::files::Stamps;
use self::keys::{LimitKeys, NetworkKeys, PolicyKeys};
pub use self::mistake::Mistake;
pub use self::retention::Retention;
use self::values::Size;
pub use self::values::{Cidr, ClientName, Place, Scalar, Site, Span};
use crate::policy::address::Network;
use crate::policy::{Limits, Mode, Policy};
use crate::profile::Profile;
use crate::purpose::{Purpose, Purposes};
use crate::target::secrets_in;
use crate::text::{sha256, size};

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

/// The flags that choose a policy and change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct Flags {
    /// The policy file [default: the built-in defaults]
    #[arg(long, env = "POLITEGATE_POLICY", value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// How a site's owner can reach you; sent with every request
    #[arg(long, env = "POLITEGATE_CONTACT", value_name = "EMAIL_OR_URL")]
    pub contact: Option<String>,
    /// The crawler's name, which robots.txt addresses
    #[arg(long, env = "POLITEGATE_NAME", value_name = "TOKEN")]
    pub name: Option<String>,
    /// What the crawl is for. An opt-out binds only the purposes that it names
    #[arg(long, env = "POLITEGATE_PURPOSE", value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    pub purpose: Vec<Purpose>,
    /// Relay this host unread: for the scraper's own services
    #[arg(long, env = "POLITEGATE_PASSTHROUGH", value_name = "HOST", value_delimiter = ',')]
    pub passthrough: Vec<String>,
    /// Let requests reach this non-public range
    #[arg(long, env = "POLITEGATE_ALLOW_PRIVATE", value_name = "CIDR", value_delimiter = ',')]
    pub allow_private: Vec<String>,
    /// Set by `audit` to its name in the log. It observes whatever the policy's `mode` is, and has no `clients`.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<String>,
}

impl Flags {
    /// These flags, with `base` for whatever they leave unsaid.
    pub fn over(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            policy: self.policy.or(base.policy),
            contact: self.contact.or(base.contact),
            name: self.name.or(base.name),
            purpose: if self.purpose.is_empty() { base.purpose } else { self.purpose },
            passthrough: [base.passthrough, self.passthrough].concat(),
            allow_private: [base.allow_private, self.allow_private].concat(),
            audit: self.audit.or(base.audit),
        }
    }
}

pub struct Loaded {
    pub policy: Arc<Policy>,
    pub source: Source,
    pub profile: Profile,
    pub retention: Retention,
    /// The streams whose retention is not a default.
    pub retention_named: Vec<String>,
    /// Whether a site's owner is given a way to reach the operator.
    pub has_contact: bool,
    pub stamps: Stamps,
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
    // It was there for the entries to be compared with. From here on it means a site's own.
    general.payment.max_price = None;
    let blocks = blocks::build(std::mem::take(&mut keys.block), name, &text, files)?;
    let scope = scope::build(std::mem::take(&mut keys.scope), &Default::default(), files)?;
    let registries = keys.registries.build(files)?;
    let network = Network { parents, ..network(&keys.network, files)? };
    let limits = limits(&keys.limits)?;
    let scopes = clients::scopes(&keys, &scope, files)?;

    // Where the file lies is no part of what it says.
    let flags = Flags { policy: None, ..flags.clone() };
    // Password hashes, also those that are commented out.
    let text = regex::regex!("[0-9A-Fa-f]{64}").replace_all(&secrets_in(&logged), "***").into_owned();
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
        successor: Arc::default(),
    };
    via::check_pace(&keys.sites, &policy)?;
    if policy.label.is_none() {
        policy.clients = clients::build(&keys, &policy, &scopes)?;
    }
    Ok(Loaded {
        policy: policy.into(),
        stamps: files.stamps.clone(),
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

fn network(keys: &NetworkKeys, files: &mut Files) -> Result<Network, Mistake> {
    let mut network =
        Network { allow_private: keys.allow_private.iter().map(|cidr| cidr.0).collect(), ..Network::default() };
    let is_single = |net: &IpNet| net.prefix_len() == net.max_prefix_len();
    let spelled = |Cidr(net): &Cidr| if is_single(net) { net.addr().to_string() } else { net.to_string() };
    network.public_ips = keys.public_ips.iter().map(spelled).collect();
    for (Site(host), ip) in &keys.resolve {
        network.resolve.insert(host, *ip);
    }
    for (index, path) in keys.extra_roots.iter().enumerate() {
        let key = format!("network.extra_roots[{index}]");
        let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(files.read(&key, path)?.as_bytes()).collect();
        let usable = |roots: &Vec<CertificateDer>| {
            !roots.is_empty() && roots.iter().all(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok())
        };
        let wrong = || Mistake::at(&key, format!("{} is not a PEM file of certificates", path.display()));
        network.extra_roots.extend(roots.ok().filter(usable).ok_or_else(wrong)?);
    }
    Ok(network)
}

fn limits(keys: &LimitKeys) -> Result<Limits, Mistake> {
    let time = |key: &str, written: Option<Span>, default: Duration| match written {
        Some(Span(Duration::ZERO)) => {
            Err(Mistake::at(format!("limits.{key}"), "nothing is done in no time; write 10s, say"))
        }
        written => Ok(written.map_or(default, |span| span.0)),
    };
    let default = Limits::default();
    let bytes = |written: Option<Size>, default| written.map_or(default, |size| size.0);
    let (page, file) = (bytes(keys.page, default.page), bytes(keys.file, default.file));
    let held = bytes(keys.held, default.held.max(page).max(file));
    if held < page.max(file) {
        let problem = format!(
            "there is no room for one body of {}; raise this, or lower limits.page and limits.file",
            size(page.max(file))
        );
        return Err(Mistake::at("limits.held", problem));
    }
    Ok(Limits {
        page,
        file,
        held,
        connections: keys.connections.map_or(default.connections, usize::from),
        hold: time("hold", keys.hold, default.hold)?,
        connect: time("connect", keys.connect, default.connect)?,
        response_head: time("response_head", keys.response_head, default.response_head)?,
        silence: time("silence", keys.silence, default.silence)?,
    })
}
