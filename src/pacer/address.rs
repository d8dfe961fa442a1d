//! Which address's pace a host shares, for `by: address`.
//!
//! DNS may give another answer each time, and a host that changed lanes with it would leave its
//! deadlines behind. So a host stays with its first address for as long as that pace is in use.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Pacer;
use crate::policy::Refusal;
use crate::target::Host;

/// After an address has not been asked for this long, its hosts are looked up afresh.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

impl Pacer {
    pub(super) async fn address(
        &self,
        host: &Host,
        look_up: impl Future<Output = Result<IpAddr, Refusal>>,
    ) -> Result<Arc<str>, Refusal> {
        let name = host.without_www();
        if let Some(address) = self.addresses.lock().get(name) {
            return Ok(address.clone());
        }
        let (key, now) = (name.to_owned(), self.clock.stamp());
        let long_ago = now.wall.saturating_sub(KEPT_FOR);
        let stored = self.store.call(move |db| {
            let Some(address) = db.paced_address(&key)? else { return Ok(None) };
            Ok(db.pace(&address, now)?.is_some_and(|state| state.is_active_since(long_ago)).then_some(address))
        });
        let address = match stored.await? {
            Some(address) => address,
            None => look_up.await?.to_string(),
        };
        let address = match self.store.fleet() {
            Some(fleet) => fleet.paced_address(name, &address).await?,
            None => address,
        };
        // Of two requests that looked the host up side by side, the first decides.
        let address = self.addresses.lock().entry(name.into()).or_insert_with(|| address.into()).clone();
        let row = (name.to_owned(), address.clone());
        self.store.call(move |db| db.save_paced_address(&row.0, &row.1)).await?;
        Ok(address)
    }
}
