//! The links and deliveries of the whole fleet. There are too many to copy to every instance, so they are looked up.

use jiff::Timestamp;

use super::{Fleet, json, key};
use crate::policy::Refusal;
use crate::policy::scope::{Delivery, Key, Past};

/// Links in one command, since the server does nothing else meanwhile.
const BATCH: usize = 5000;

impl Fleet {
    /// Adds what the fleet knows of the URL `of` to this instance's `own` knowledge. A link to any of `names` counts.
    pub(in crate::store) async fn past(&self, own: Past, of: Key, names: &[Key]) -> Result<Past, Refusal> {
        let mut read = redis::pipe();
        read.cmd("SMISMEMBER").arg(key("linked")).arg(bytes(names)).cmd("HGET").arg(key("delivered")).arg(&of.0[..]);
        let (linked, delivery): (Vec<bool>, Option<String>) = self.link()?.send(&read).await?;
        let delivery = delivery.and_then(|delivery| serde_json::from_str(&delivery).ok());
        let delivery = delivery.map(|(time, harvest): (Timestamp, _)| Delivery { time, harvest });
        Ok(Past {
            linked: own.linked || linked.contains(&true),
            delivery: own.delivery.into_iter().chain(delivery).max_by_key(|delivery| delivery.time),
        })
    }

    pub(in crate::store) async fn add_links(&self, links: &[Key]) -> Result<(), Refusal> {
        for batch in links.chunks(BATCH) {
            self.link()?.send::<()>(redis::pipe().cmd("SADD").arg(key("linked")).arg(bytes(batch))).await?;
        }
        Ok(())
    }

    pub(in crate::store) async fn add_delivery(&self, of: Key, delivery: &Delivery) -> Result<(), Refusal> {
        let delivery = json(&(delivery.time, &delivery.harvest));
        self.link()?.send(redis::pipe().cmd("HSET").arg(key("delivered")).arg(&of.0[..]).arg(delivery)).await
    }
}

fn bytes(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key.0[..]).collect()
}
