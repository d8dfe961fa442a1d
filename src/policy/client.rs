//! Who may use a gateway, and under which policy.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, header};
use ipnet::IpNet;

use super::{Policy, Reason, Refusal, basic};
use crate::text::excerpt;

/// An entry of `clients`.
#[derive(Debug)]
pub struct Account {
    pub name: Arc<str>,
    /// Its place in the list, from 1.
    pub team: usize,
    pub password: Option<Digest>,
    pub from: Vec<IpNet>,
    /// Its `rate`, as the gap that keeps to it.
    pub gap: Option<Duration>,
    /// The gateway's policy, with this client's keys laid over it.
    pub policy: Arc<Policy>,
}

/// The SHA-256 of a password. Two are compared in constant time.
#[derive(Clone, Copy)]
pub struct Digest(pub [u8; 32]);

/// What a client gave as its proxy user name and password.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub name: Arc<str>,
    password: Digest,
}

impl Credentials {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let (name, password) = basic::decode(headers.get(header::PROXY_AUTHORIZATION)?.to_str().ok()?)?;
        let name = str::from_utf8(&name).ok().filter(|name| !name.is_empty())?;
        Some(Self { name: excerpt(name).into(), password: Digest::of(&password) })
    }
}

impl Digest {
    pub fn of(password: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, password).as_ref());
        Self(bytes)
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        verify_slices_are_equal(&self.0, &other.0).is_ok()
    }
}

impl std::fmt::Debug for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}

/// The first of `accounts` that matches. Whoever names an account and fails its password matches no later one
/// either, or a typing error would have one team crawl as another.
pub fn identify<'a>(accounts: &'a [Account], ip: IpAddr, given: Option<&Credentials>) -> Result<&'a Account, Refusal> {
    let is_near = |account: &Account| account.from.is_empty() || account.from.iter().any(|net| net.contains(&ip));
    let is_named = |account: &Account| given.is_some_and(|given| given.name == account.name);
    let candidate =
        accounts.iter().find(|account| if account.password.is_some() { is_named(account) } else { is_near(account) });
    let proven =
        |account: &&Account| account.password.is_none_or(|known| given.is_some_and(|given| given.password == known));
    candidate.filter(proven).filter(|account| is_near(account)).ok_or_else(|| {
        // The name is not repeated: it may be a password that was typed in the wrong place.
        let evidence = match given {
            Some(_) => format!("no client has that name and password, and may come from {ip}"),
            None => format!("{ip} needs a client's name and password, as in http://NAME:PASSWORD@HOST:PORT"),
        };
        Refusal::new(Reason::ProxyAuth, evidence).setting("clients")
    })
}
