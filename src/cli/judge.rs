//! Who fetches and judges for `check` and `sitemap`.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::remote::Remote;
use super::state::{Access, StateFlags};
use super::{Session, start};
use crate::config::Flags;
use crate::proxy::control::Command;
use crate::proxy::sitemap::Step;
use crate::proxy::{Checked, Proxy};

pub enum Judge {
    Own(Arc<Proxy>),
    /// Fetching beside a running proxy would double the rate, so it is asked to do the work.
    Running(Box<Remote>, Uuid, Flags),
}

impl Judge {
    pub async fn find(session: &mut Session, state: &StateFlags, flags: Flags) -> anyhow::Result<Self> {
        Ok(match state.claim().await? {
            Access::Own(owned) => {
                Self::Own(session.start(owned, state, &start::load_policy(&flags)?, Vec::new()).await?)
            }
            Access::Running(owner) => {
                let policy = flags.policy.as_ref().map(std::path::absolute).transpose()?;
                Self::Running(Remote::owner(owner).into(), Uuid::now_v7(), Flags { policy, ..flags })
            }
        })
    }

    pub async fn check(&self, url: String, fetch: bool) -> anyhow::Result<Checked> {
        match self {
            Self::Own(proxy) => Ok(proxy.check(None, url, fetch).await),
            Self::Running(remote, batch, flags) => {
                remote.call(&Command::Check { batch: *batch, flags: flags.clone(), url, fetch }).await
            }
        }
    }

    pub async fn ask<T: DeserializeOwned>(&self, step: Step) -> anyhow::Result<T> {
        match self {
            Self::Own(proxy) => Ok(serde_json::from_value(proxy.sitemap_step(None, step).await?)?),
            Self::Running(remote, batch, flags) => {
                remote.call(&Command::Sitemap { batch: *batch, flags: flags.clone(), step }).await
            }
        }
    }
}
