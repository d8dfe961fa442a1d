//! `politegate forget`

use super::console::counted;
use super::remote::Remote;
use super::state::{Access, StateFlags};
use super::{Exit, Session};
use crate::config::{Place, Scalar};
use crate::proxy::control::Command;
use crate::site::{self, Forgotten};
use crate::verdicts::Verdicts;

#[derive(clap::Args)]
pub struct Forget {
    /// The host, with its subdomains
    #[arg(value_name = "HOST", value_parser = Place::parse)]
    place: Place,
    #[command(flatten)]
    state: StateFlags,
}

impl Forget {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let host = self.place.host;
        let Forgotten { files, verdicts } = match self.state.claim().await? {
            Access::Running(owner) => Remote::owner(owner).call(&Command::Forget { host: host.to_string() }).await?,
            Access::Own(owned) => {
                let (store, audit) = session.join(owned, &self.state).await?;
                site::forget_stored(&store, &Verdicts::new(store.clone()), &audit, &host).await?
            }
        };
        show!("forgot {} and {} of {host}", counted(files, "site file"), counted(verdicts, "verdict"))?;
        Ok(Exit::FINE)
    }
}
