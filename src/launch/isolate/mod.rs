//! A command whose only way out is the proxy. Linux only, and without root.
//!
//! Only a process with one thread can enter a user namespace, so we start our own binary again. That one builds
//! the [`cell`], sends us a socket that listens inside it, and becomes the command. A socket stays in the network
//! that it was made in, so whoever connects to it in there reaches us out here.

#[cfg(target_os = "linux")]
mod cell;
#[cfg(target_os = "linux")]
mod hatch;

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub use self::hatch::supervise_isolated;

/// Where the command finds the proxy. Every port is free in a new network.
pub const INSIDE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128);

/// What our second process is told.
#[derive(clap::Args)]
pub struct Cell {
    /// The socket that takes the listener, or the reason why there is none.
    #[arg(long)]
    hatch: PathBuf,
    #[arg(long)]
    hide: Vec<PathBuf>,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

#[cfg(not(target_os = "linux"))]
impl Cell {
    pub fn enter(self) -> anyhow::Result<()> {
        anyhow::bail!("--isolate needs Linux")
    }
}

#[cfg(not(target_os = "linux"))]
pub async fn supervise_isolated(
    _: super::Job<'_>,
    _: &url::Url,
    _: &[PathBuf],
    _: &std::path::Path,
) -> anyhow::Result<u8> {
    anyhow::bail!("--isolate needs Linux, so the command was not run")
}
