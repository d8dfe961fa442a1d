//! `network`: how origins are reached. Its `via` has [a module of its own](super::via).

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Mistake;
use super::files::Files;
use super::values::{Cidr, Site};
use super::via::Via;
use crate::policy::address::Network;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `allow_private: [10.20.0.0/16]`")]
pub struct NetworkKeys {
    /// Non-public addresses that may be reached.
    pub allow_private: Vec<Cidr>,
    /// Addresses to use instead of DNS. A host covers its subdomains.
    #[schemars(with = "BTreeMap<String, IpAddr>")]
    pub resolve: BTreeMap<Site, IpAddr>,
    /// PEM files of certificate authorities to trust besides the system's.
    pub extra_roots: Vec<PathBuf>,
    /// The parent proxy that sites are reached through.
    pub via: Option<Via>,
    /// The addresses that sites see, behind NAT or a parent proxy. They go into the records and `identity export`.
    pub public_ips: Vec<Cidr>,
}

pub fn build(keys: &NetworkKeys, files: &mut Files) -> Result<Network, Mistake> {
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
