//! The destination guard: where a connection may go, and by which way.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::Dialler;
use crate::policy::address::Network;
use crate::policy::parent::{Dns, Parent};
use crate::policy::{Policy, Reason, Refusal};
use crate::target::Origin;

/// Who came up with a URL. Only the scraper may name the local machine without the policy's leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamedBy {
    Scraper,
    Site,
}

/// A way to an origin that the guard has passed.
pub enum Route {
    /// To any of these addresses.
    Direct(Vec<SocketAddr>),
    /// The parent is given the `pinned` address, if the URL or the policy fixes one, and otherwise the name.
    Via { parent: Arc<Parent>, pinned: Option<SocketAddr> },
}

impl Dialler {
    /// Refuses at once what the guard would refuse anyway, where no look-up is needed to tell.
    pub fn vet_unresolved(&self, policy: &Policy, origin: &Origin, named_by: NamedBy) -> Result<(), Refusal> {
        match policy.network.known_addresses(&origin.host) {
            Some(ips) => self.vet(&policy.network, origin, named_by, ips).map(drop),
            None => policy.network.parents.vet_name(&origin.host),
        }
    }

    pub async fn route(
        &self,
        policy: &Policy,
        origin: &Origin,
        named_by: NamedBy,
        deadline: Instant,
    ) -> Result<Route, Refusal> {
        let Some(parent) = policy.network.parents.of(&origin.host).cloned() else {
            return self.resolve(policy, origin, named_by, deadline).await.map(Route::Direct);
        };
        let is_fixed = policy.network.known_addresses(&origin.host).is_some();
        if parent.dns == Dns::Parent && !is_fixed {
            return policy.network.parents.vet_name(&origin.host).map(|()| Route::Via { parent, pinned: None });
        }
        match self.resolve(policy, origin, named_by, deadline).await {
            Ok(addresses) => Ok(Route::Via { parent, pinned: addresses.first().copied().filter(|_| is_fixed) }),
            Err(refusal) if refusal.reason == Reason::Dns => {
                let evidence = format!("{}; if only the parent proxy has DNS, set `dns: parent`", refusal.evidence);
                Err(Refusal::new(Reason::Dns, evidence).setting(parent.setting))
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// The addresses of `origin` that may be dialled: at least one.
    pub async fn resolve(
        &self,
        policy: &Policy,
        origin: &Origin,
        named_by: NamedBy,
        deadline: Instant,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        self.vet(&policy.network, origin, named_by, look_up(&policy.network, origin, deadline).await?)
    }

    /// The operator named the parent, so it may well be at a private address.
    pub(super) async fn locate(
        &self,
        network: &Network,
        parent: &Origin,
        deadline: Instant,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let ips = look_up(network, parent, deadline).await?;
        let addresses: Vec<_> = ips.into_iter().map(|ip| SocketAddr::new(ip.to_canonical(), parent.port)).collect();
        match addresses.iter().find(|address| self.is_own(**address)) {
            Some(own) => Err(Refusal::new(Reason::Loop, format!("{own} is this proxy itself"))),
            None => Ok(addresses),
        }
    }

    fn vet(
        &self,
        network: &Network,
        origin: &Origin,
        named_by: NamedBy,
        ips: Vec<IpAddr>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let first_try =
            named_by == NamedBy::Scraper && self.own.first().is_none_or(|listener| listener.ip().is_loopback());
        let (mut passed, mut objection) = (Vec::new(), None);
        for address in ips.into_iter().map(|ip| SocketAddr::new(ip.to_canonical(), origin.port)) {
            if self.is_own(address) {
                return Err(Refusal::new(Reason::PrivateAddress, format!("{address} is the proxy itself")));
            }
            match network.vet(&origin.host, address.ip(), first_try) {
                Ok(()) => passed.push(address),
                Err(refusal) => objection = objection.or(Some(refusal)),
            }
        }
        // A parent picks the address itself, so all of them have to pass.
        match objection {
            Some(refusal) if passed.is_empty() || network.parents.of(&origin.host).is_some() => Err(refusal),
            _ if passed.is_empty() => Err(Refusal::new(Reason::Dns, format!("{} has no address", origin.host))),
            _ => Ok(passed),
        }
    }

    fn is_own(&self, address: SocketAddr) -> bool {
        // An address that can be bound is one of this machine's. Nothing is sent.
        let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
        let reaches =
            |own: IpAddr| own == address.ip() || address.ip().is_unspecified() || (own.is_unspecified() && is_local());
        self.own.iter().any(|own| own.port() == address.port() && reaches(own.ip().to_canonical()))
    }
}

async fn look_up(network: &Network, origin: &Origin, deadline: Instant) -> Result<Vec<IpAddr>, Refusal> {
    let host = &origin.host;
    if let Some(ips) = network.known_addresses(host) {
        return Ok(ips);
    }
    match timeout_at(deadline, tokio::net::lookup_host((host.as_str(), origin.port))).await {
        Ok(Ok(found)) => Ok(alternate(found.map(|address| address.ip()).collect())),
        // The resolver does not always say that this is why it failed.
        Ok(Err(_)) if UdpSocket::bind(("127.0.0.1", 0)).is_err_and(|error| crate::disk::is_out_of_files(&error)) => {
            Err(super::dial::out_of_files())
        }
        Ok(Err(error)) => Err(Refusal::new(Reason::Dns, format!("{host} was not found: {error}"))),
        Err(_) => Err(Refusal::new(Reason::Dns, format!("looking up {host} took too long")).setting("limits.connect")),
    }
}

/// IPv6 and IPv4 take turns (RFC 8305), so that one that is broken cannot use up all the time to connect.
fn alternate(ips: Vec<IpAddr>) -> Vec<IpAddr> {
    let (first, other): (Vec<IpAddr>, Vec<IpAddr>) = ips.iter().partition(|ip| ip.is_ipv4() == ips[0].is_ipv4());
    (0..ips.len()).flat_map(|turn| [first.get(turn), other.get(turn)]).flatten().copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|ip| ip.parse().unwrap()).collect()
    }

    #[test]
    fn the_families_take_turns_in_the_systems_order() {
        assert_eq!(alternate(ips("::1 ::2 ::3 10.0.0.1 10.0.0.2")), ips("::1 10.0.0.1 ::2 10.0.0.2 ::3"));
        assert_eq!(alternate(ips("")), ips(""));
    }

    #[test]
    fn one_private_address_is_skipped_by_us_but_could_be_picked_by_a_parent() {
        let (mut network, origin) = (Network::default(), Origin::new(true, &"a.test".parse().unwrap()).unwrap());
        let dialler = Dialler::new(&network, Vec::new()).unwrap();
        let vet = |network: &Network| dialler.vet(network, &origin, NamedBy::Scraper, ips("11.0.0.1 10.0.0.1"));
        assert_eq!(vet(&network).unwrap(), ["11.0.0.1:443".parse().unwrap()]);

        let parent = Parent { origin: origin.clone(), authorization: None, dns: Dns::Local, setting: "network.via" };
        network.parents.general = Some(parent.into());
        assert_eq!(vet(&network).unwrap_err().reason, Reason::PrivateAddress);
    }
}
