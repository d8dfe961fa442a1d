//! The URLs that sites have named, and those that were delivered. Times are seconds since the Unix epoch.

use jiff::Timestamp;
use rusqlite::OptionalExtension;

use super::Store;
use crate::policy::Refusal;
use crate::policy::scope::{Delivery, Key, Past, Scope};
use crate::target::Target;

/// Links stored in one transaction. Between two, the pacer gets its turn at the database.
const BATCH: usize = 500;

impl Store {
    pub async fn past(&self, scope: &Scope, target: &Target) -> Result<Past, Refusal> {
        let (key, names): (_, Vec<_>) =
            (scope.stored(Key::of(target)), Key::naming(target).map(|name| scope.stored(name)).collect());
        let own = self.own_past(key, names.clone()).await?;
        match self.fleet() {
            Some(fleet) => fleet.past(own, key, &names).await,
            None => Ok(own),
        }
    }

    async fn own_past(&self, Key(key): Key, names: Vec<Key>) -> Result<Past, Refusal> {
        self.call(move |db| {
            let mut linked = false;
            for Key(name) in names {
                linked = linked || db.0.prepare_cached("SELECT 1 FROM linked WHERE url = ?")?.exists([name])?;
            }
            let mut query = db.0.prepare_cached("SELECT time, harvest FROM delivered WHERE url = ?")?;
            let delivery = query.query_row([key], |row| {
                Ok(Delivery { time: Timestamp::from_second(row.get(0)?).unwrap_or_default(), harvest: row.get(1)? })
            });
            Ok(Past { linked, delivery: delivery.optional()? })
        })
        .await
    }

    pub async fn add_links(&self, mut keys: Vec<Key>) -> Result<(), Refusal> {
        keys.sort_unstable();
        for batch in keys.chunks(BATCH).map(<[Key]>::to_vec) {
            self.call(move |db| {
                let transaction = db.0.transaction()?;
                for Key(key) in batch {
                    transaction.prepare_cached("INSERT OR IGNORE INTO linked VALUES (?)")?.execute([key])?;
                }
                transaction.commit()
            })
            .await?;
        }
        match self.fleet() {
            Some(fleet) => fleet.add_links(&keys).await,
            None => Ok(()),
        }
    }

    pub async fn add_delivery(&self, key: Key, delivery: Delivery) -> Result<(), Refusal> {
        let row = (key.0, delivery.time.as_second(), delivery.harvest.clone());
        self.call(move |db| db.0.prepare_cached("REPLACE INTO delivered VALUES (?, ?, ?)")?.execute(row)).await?;
        match self.fleet() {
            Some(fleet) => fleet.add_delivery(key, &delivery).await,
            None => Ok(()),
        }
    }
}
