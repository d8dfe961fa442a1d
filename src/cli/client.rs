//! `politegate client`

use base64::prelude::*;

use super::Exit;
use crate::config::{ClientName, Scalar};
use crate::text::sha256;

#[derive(clap::Subcommand)]
pub enum ClientCommand {
    /// Make a proxy password, and print the lines to put under `clients:` in the policy
    Add {
        /// The client's name, which is also its proxy user name
        #[arg(value_parser = ClientName::parse)]
        name: ClientName,
    },
}

impl ClientCommand {
    pub fn run(self) -> anyhow::Result<Exit> {
        let Self::Add { name: ClientName(name) } = self;
        // With this much chance in it, a password needs no slow hash. These characters need no escape in a URL.
        let mut chance = [0; 24];
        aws_lc_rs::rand::fill(&mut chance)?;
        let password = BASE64_URL_SAFE_NO_PAD.encode(chance);
        show!("  - name: \"{name}\"\n    password_sha256: \"{}\"", sha256(password.as_bytes()))?;
        say!("password: {password}");
        say!(
            "It is shown only now. Put the lines above under `clients:`, and give the team http://{name}:{password}@HOST:PORT"
        );
        Ok(Exit::FINE)
    }
}
