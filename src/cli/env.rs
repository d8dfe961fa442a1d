//! `politegate env`

use std::net::SocketAddr;

use anyhow::bail;
use url::Url;

use super::remote::{Remote, proxy_url};
use super::state::{Access, StateFlags};
use super::{Exit, serve, start};
use crate::text::{printable, sha256};
use crate::{disk, launch};

#[derive(clap::Args)]
pub struct Env {
    /// The running proxy [default: the one that owns the state directory]
    #[arg(long, env = "POLITEGATE_PROXY", value_name = "URL", value_parser = proxy_url)]
    proxy: Option<Url>,
    /// The running proxy, by the address that it was given
    #[arg(long, env = "POLITEGATE_LISTEN", value_name = "ADDR", value_parser = serve::address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    state: StateFlags,
}

impl Env {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let address = |address| format!("http://{}", start::reachable(address)).parse();
        let proxy = match (self.proxy, self.listen.filter(|listen| listen.port() != 0)) {
            (Some(proxy), _) => proxy,
            (None, Some(listen)) => address(listen)?,
            (None, None) => match self.state.claim().await? {
                Access::Running(owner) => address(owner.address)?,
                Access::Own(owned) => {
                    bail!(
                        "no proxy is running with {}; start `politegate serve`, or give --proxy URL",
                        owned.folder.display()
                    )
                }
            },
        };
        let ca_pem = match self.state.own_ca()? {
            Some(ca_pem) => ca_pem,
            None => Remote::at(&proxy).status().await?.ca_pem,
        };
        // Shells that were set up for another CA go on using their files.
        let folder = self.state.folder()?.join("client").join(&sha256(ca_pem.as_bytes())[..12]);
        disk::create_private_folder(&folder)?;
        let bypassed = launch::bypassed_hosts();
        mention_bypassed_hosts(&bypassed, false);
        show!("{}", launch::prepare(&proxy, &ca_pem, &folder, bypassed)?.shell_exports().trim_end())?;
        Ok(Exit::FINE)
    }
}

pub fn mention_bypassed_hosts(bypassed: &[String], isolated: bool) {
    if !bypassed.is_empty() {
        let so = if isolated { "which under --isolate leads nowhere" } else { "unchecked and unlogged" };
        say!("NO_PROXY lets these hosts past the proxy, {so}: {}", printable(&bypassed.join(", ")));
    }
}
