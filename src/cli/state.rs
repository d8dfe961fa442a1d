//! The state directory. One process owns it at a time, so that a rate is never doubled silently.

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::store::Db;
use crate::store::fleet::Server;

#[derive(clap::Args)]
#[command(next_help_heading = "State")]
pub struct StateFlags {
    /// Holds the audit log, state.db and the CA [default: the user data folder]
    #[arg(long, env = "POLITEGATE_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Holds ca.pem, ca.key and signing.key: made on first start, or your own [default: STATE/certs]
    #[arg(long, env = "POLITEGATE_CERTS", value_name = "DIR")]
    certs: Option<PathBuf>,
    /// This proxy's name in the log [default: the host name at first start]
    #[arg(long, env = "POLITEGATE_INSTANCE", value_name = "NAME")]
    instance: Option<String>,
    /// Share site files, pace, verdicts and budgets with the other instances on this Redis or Valkey
    #[arg(long, env = "POLITEGATE_REDIS", hide_env_values = true, value_name = "URL")]
    redis: Option<String>,
    /// The CA certificates for a rediss:// URL [default: the system's]
    #[arg(long, env = "POLITEGATE_REDIS_CA", value_name = "FILE")]
    redis_ca: Option<PathBuf>,
}

/// A proxy that owns the directory, as it describes itself in `owner.json`.
#[derive(Serialize, Deserialize)]
pub struct Owner {
    pub pid: u32,
    pub address: SocketAddr,
    pub token: String,
    /// The place of its Redis.
    pub redis: Option<String>,
}

pub enum Access {
    Own(Owned),
    Running(Owner),
}

/// The directory while this process owns it. The system releases the lock however the process ends.
pub struct Owned {
    pub folder: PathBuf,
    _lock: File,
}

/// The state directory that was `chosen`, or the usual one.
pub fn folder(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let folder = chosen.or_else(|| Some(dirs::data_local_dir()?.join("politegate")));
    Ok(std::path::absolute(folder.context("this user has no data folder; give --state DIR")?)?)
}

impl StateFlags {
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        folder(self.state.clone())
    }

    pub fn certs(&self) -> anyhow::Result<PathBuf> {
        self.certs.as_ref().map_or_else(|| Ok(self.folder()?.join("certs")), |certs| Ok(std::path::absolute(certs)?))
    }

    /// The URL is read here and not by clap, whose errors would show the password.
    pub fn redis(&self) -> anyhow::Result<Option<Server>> {
        let url = self.redis.as_deref().filter(|url| !url.is_empty());
        url.map(|url| Server::new(url, self.redis_ca.as_deref())).transpose()
    }

    /// The certificate in `--certs`, which is trusted over what a proxy says of itself.
    pub fn own_ca(&self) -> anyhow::Result<Option<String>> {
        let path = self.certs.as_ref().map(|certs| certs.join("ca.pem"));
        path.map(|path| fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display())))
            .transpose()
    }

    /// Takes the directory, or finds the proxy that has it. A command such as `check` is waited for.
    pub async fn claim(&self) -> anyhow::Result<Access> {
        let (folder, redis) = (self.folder()?, self.redis()?.map(|server| server.place));
        let unusable = || format!("cannot use {} as the state directory", folder.display());
        disk::create_private_folder(&folder).with_context(unusable)?;
        let lock = File::options().create(true).append(true).open(folder.join("lock")).with_context(unusable)?;
        for tries in 0.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
                Err(TryLockError::WouldBlock) => {}
            }
            // A pause first, in which a new owner clears away what a crashed one left.
            tokio::time::sleep(Duration::from_millis(20)).await;
            if let Some(owner) =
                fs::read(folder.join("owner.json")).ok().and_then(|json| serde_json::from_slice::<Owner>(&json).ok())
            {
                if let Some(place) = redis.filter(|place| owner.redis.as_ref() != Some(place)) {
                    bail!(
                        "the proxy that owns {} does not use Redis at {place}; give another --state DIR",
                        folder.display()
                    );
                }
                return Ok(Access::Running(owner));
            }
            if tries == 100 {
                say!("waiting for another politegate command to finish with {}", folder.display());
            }
        }
        let owned = Owned { folder, _lock: lock };
        owned.withdraw();
        Ok(Access::Own(owned))
    }

    /// The name is kept, since a host's name may change while its log must go on.
    pub fn instance(&self, db: &Db) -> anyhow::Result<String> {
        let fits_file_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        let stored = db.setting("instance")?;
        let name = self.instance.clone().or_else(|| stored.clone()).unwrap_or_else(|| {
            let host =
                gethostname::gethostname().to_string_lossy().chars().filter(|c| fits_file_name(*c)).take(64).collect();
            Some(host).filter(|host: &String| !host.is_empty()).unwrap_or_else(|| "politegate".to_owned())
        });
        let usable = (1..=64).contains(&name.len()) && name.chars().all(fits_file_name);
        ensure!(usable, "--instance: {name:?} goes into file names; use up to 64 letters, digits, -, _ and .");
        if stored.as_ref() != Some(&name) {
            db.set_setting("instance", &name)?;
        }
        Ok(name)
    }
}

impl Owned {
    /// Tells other commands where this proxy is.
    pub fn announce(&self, owner: &Owner) -> anyhow::Result<()> {
        let path = self.folder.join("owner.json");
        disk::write_whole(&path, &serde_json::to_vec(owner)?, disk::PRIVATE)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn withdraw(&self) {
        fs::remove_file(self.folder.join("owner.json")).ok();
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.withdraw();
    }
}
