//! `politegate log`

pub mod flags;
mod search;
mod time;
mod upkeep;
mod verify;

pub use self::upkeep::{ArchiveFlag, adopt_retention};
use super::{Exit, Session};

#[derive(clap::Subcommand)]
pub enum LogCommand {
    /// Find records by time, host, URL, client, decision, reason or id
    Search(Box<search::Search>),
    /// Prove that nothing was changed or removed, or name the file and line where it was
    Verify(verify::Verify),
    /// Remove the files that audit.retention no longer keeps
    Prune(upkeep::Prune),
    /// Close today's files, and copy to the archive all that it lacks
    Archive(upkeep::Archive),
}

impl LogCommand {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        match self {
            Self::Search(search) => search.run().await,
            Self::Verify(verify) => verify.run().await,
            Self::Prune(prune) => prune.run(session).await,
            Self::Archive(archive) => archive.run(session).await,
        }
    }
}
