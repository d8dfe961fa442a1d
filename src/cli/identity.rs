//! `politegate identity`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::state::StateFlags;
use super::{Exit, start};
use crate::config::{Flags, Scalar, Span};
use crate::policy::Policy;
use crate::profile::{File, MARK};
use crate::text::printable;
use crate::{disk, signing_key};

#[derive(clap::Subcommand)]
pub enum IdentityCommand {
    /// Write the public bot page, key directory and address list
    Export {
        /// Stands for the root of your web site
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// How long the key directory's signatures hold
        #[arg(long, value_name = "TIME", default_value = "90d", value_parser = Span::parse)]
        valid_for: Span,
        #[command(flatten)]
        policy: Flags,
        #[command(flatten)]
        state: StateFlags,
    },
}

impl IdentityCommand {
    pub fn run(self) -> anyhow::Result<Exit> {
        let Self::Export { folder, valid_for: Span(valid_for), policy, state } = self;
        ensure!(valid_for.as_secs() > 0, "--valid-for: the signatures would have expired already; write 90d, say");
        let loaded = start::load_policy(&policy)?;
        // On a gateway it may be only a client that signs.
        let signing = loaded.policy.and_clients().find_map(|policy| policy.signing.clone());
        let policy = Policy { signing, ..Policy::clone(&loaded.policy) };
        let (profile, signing) = (&loaded.profile, policy.signing.as_ref());
        let keys = if signing.is_some() { signing_key::published(&state.certs()?)? } else { Vec::new() };
        let now = Timestamp::now();
        let expires = now.checked_add(valid_for)?;

        let files = profile.files(&policy, &keys, now, expires)?;
        files.iter().try_for_each(|file| may_replace(&folder, file))?;
        for File { path, text } in &files {
            let path = folder.join(path);
            disk::write_whole(&path, text.as_bytes(), disk::PUBLIC)
                .with_context(|| format!("cannot write {}", path.display()))?;
            show!("{}", printable(&path.to_string_lossy()))?;
        }

        keys.iter().for_each(|key| say!("key: {}", key.id));
        if let Some(agent) = signing {
            say!("serve the files at {}, and export them again before {expires:.0}", agent.origin);
        }
        let gaps = [
            (signing.is_none(), "identity.signing there is no key directory"),
            (profile.addresses.is_empty(), "network.public_ips there is no address list"),
            (profile.contact.is_none(), "identity.contact the page gives no way to reach you"),
            (profile.url.is_none(), "identity.url the User-Agent does not lead to the page"),
        ];
        gaps.iter().filter(|(missing, _)| *missing).for_each(|(_, gap)| say!("note: without {gap}"));
        Ok(Exit::FINE)
    }
}

/// The folder may be a web site, with a page or a `_headers` of its own.
fn may_replace(folder: &Path, file: &File) -> anyhow::Result<()> {
    let path = folder.join(&file.path);
    let is_another = fs::read(&path).is_ok_and(|old| !String::from_utf8_lossy(&old).contains(MARK));
    ensure!(
        !(is_another && file.text.contains(MARK)),
        "{} was not written by this command, so nothing was changed; export to another folder and merge the two",
        path.display()
    );
    Ok(())
}
