//! Site files in a fleet: one instance fetches each, and the others take its copy.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::Services;
use super::file::SiteFile;
use super::load::Order;
use crate::disk::unblock;
use crate::policy::Refusal;
use crate::store::SiteFileRecord;
use crate::store::fleet::{Loader, Look};
use crate::target::Target;

/// Between two looks for a file that another instance is fetching.
const PAUSE: Duration = Duration::from_millis(50);

impl Services {
    /// A fresh copy from the fleet, or else the right to fetch one. `previous` becomes the latest stale copy.
    pub(super) async fn ask_fleet(
        &self,
        order: &Order,
        previous: &mut Option<SiteFile>,
    ) -> Result<ControlFlow<SiteFile, Option<Loader>>, Refusal> {
        let Some(fleet) = self.store.fleet() else { return Ok(Continue(None)) };
        let mut seen = String::new();
        loop {
            match fleet.look_for(&order.url, &mut seen).await? {
                Look::Ours(loader) => return Ok(Continue(Some(loader))),
                Look::Coming => self.stopping.run_until_cancelled(sleep(PAUSE)).await.ok_or_else(Refusal::stopping)?,
                Look::Found(found) => match self.adopt(&order.url, found).await? {
                    Some(file) if file.is_fresh(order.ttl) => return Ok(Break(file)),
                    Some(file) if previous.as_ref().is_none_or(|own| own.record.checked < file.record.checked) => {
                        *previous = Some(file);
                    }
                    _ => {}
                },
            }
        }
    }

    /// The fleet's copy, fresh or not.
    pub(super) async fn shared(&self, url: &Target) -> Result<Option<SiteFile>, Refusal> {
        let Some(fleet) = self.store.fleet() else { return Ok(None) };
        self.adopt(url, fleet.site_file(url).await?).await
    }

    pub(super) async fn share(&self, urls: &[Target], file: &SiteFile) {
        let Some(fleet) = self.store.fleet() else { return };
        if let Err(failure) = fleet.save_site_file(urls, &file.record, &file.body).await {
            tracing::warn!("other instances will fetch a site file again: {}", failure.evidence);
        }
    }

    /// The text goes into this instance's own log, whose records will cite it. One that is damaged counts as none.
    async fn adopt(&self, url: &Target, found: Option<(SiteFileRecord, Vec<u8>)>) -> Result<Option<SiteFile>, Refusal> {
        let Some((record, text)) = found else { return Ok(None) };
        let file = SiteFile { record, body: Bytes::from(text) };
        if let Some(hash) = file.hash() {
            let (audit, text) = (self.audit.clone(), file.body.clone());
            if unblock(move || audit.keep_text(&text)).await? != hash {
                return Ok(None);
            }
        }
        let (url, record) = (url.clone(), file.record.clone());
        self.store.call(move |db| db.save_site_file(&url, &record)).await?;
        Ok(Some(file))
    }
}
