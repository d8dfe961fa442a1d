//! How other `politegate` commands talk to a running proxy: JSON on the proxy's own port.
//!
//! This is no public interface. All but the status needs the token that lies in the state directory.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::Door;
use super::sitemap::Step;
use crate::audit::{Keeper, Location, PruneOrder, Tally};
use crate::config::{self, Flags};
use crate::disk::unblock;
use crate::policy::Policy;

pub const PATH: &str = "/.politegate/control";
const LARGEST_COMMAND: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Answered with a [`Status`].
    Status,
    /// Answered with a [`super::Checked`]. `flags` are laid over the proxy's own, once for each `batch`.
    Check { batch: Uuid, flags: Flags, url: String, fetch: bool },
    /// Answered as the step says, under the same policy as a check.
    Sitemap { batch: Uuid, flags: Flags, step: Step },
    /// Answered with a [`crate::site::Forgotten`].
    Forget { host: String },
    /// Answered with a [`crate::audit::Pruned`].
    Prune(PruneOrder),
    /// Answered with the number of files.
    Archive(Option<Location>),
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub ca_pem: String,
    pub tally: Tally,
}

pub struct Control {
    pub token: String,
    flags: Flags,
    keeper: Arc<Keeper>,
    /// The policy of the latest batch of checks.
    guest: Mutex<Option<(Uuid, Arc<Policy>)>>,
}

impl Control {
    pub fn new(flags: Flags, keeper: Arc<Keeper>) -> Self {
        Self { token: Uuid::new_v4().to_string(), flags, keeper, guest: Mutex::default() }
    }

    pub(super) fn is_for_us(request: &Request<Incoming>) -> bool {
        request.uri().authority().is_none() && request.uri().path() == PATH
    }

    pub(super) async fn answer(&self, door: &Door, request: Request<Incoming>) -> Response<Bytes> {
        let (status, body) = match self.obey(door, request).await {
            Ok(json) => (StatusCode::OK, json),
            Err(error) => (StatusCode::BAD_REQUEST, format!("{error:#}")),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response
    }

    async fn obey(&self, door: &Door, request: Request<Incoming>) -> anyhow::Result<String> {
        let shown = request.headers().get(header::AUTHORIZATION).map_or(&[][..], |token| token.as_bytes());
        let trusted = aws_lc_rs::constant_time::verify_slices_are_equal(shown, self.token.as_bytes()).is_ok();
        let body = Limited::new(request.into_body(), LARGEST_COMMAND).collect();
        let body =
            tokio::time::timeout(door.proxy.policy().limits.silence, body).await?.map_err(|error| anyhow!(error))?;
        let command = serde_json::from_slice(&body.to_bytes())?;
        ensure!(trusted || matches!(command, Command::Status), "this proxy does not own that state directory");
        Ok(match command {
            Command::Status => {
                serde_json::to_string(&Status { ca_pem: door.authority.pem(), tally: door.proxy.audit.tally() })
            }
            Command::Forget { host } => serde_json::to_string(&door.proxy.sites.forget(&host.parse()?).await?),
            Command::Prune(order) => serde_json::to_string(&self.keeper.prune(order, jiff::Timestamp::now()).await?),
            Command::Archive(location) => serde_json::to_string(&self.keeper.archive_all(location).await?),
            Command::Check { batch, flags, url, fetch } => {
                serde_json::to_string(&door.proxy.check(self.guest(batch, flags).await?.as_ref(), url, fetch).await)
            }
            Command::Sitemap { batch, flags, step } => {
                serde_json::to_string(&door.proxy.sitemap_step(self.guest(batch, flags).await?.as_ref(), step).await?)
            }
        }?)
    }

    async fn guest(&self, batch: Uuid, flags: Flags) -> anyhow::Result<Option<Arc<Policy>>> {
        if flags == Flags::default() {
            return Ok(None);
        }
        let mut guest = self.guest.lock().await;
        if let Some((_, policy)) = guest.as_ref().filter(|(latest, _)| *latest == batch) {
            return Ok(Some(policy.clone()));
        }
        let flags = flags.over(&self.flags);
        let loaded = unblock(move || config::load(&flags)).await?;
        Ok(Some(guest.insert((batch, loaded.policy)).1.clone()))
    }
}
