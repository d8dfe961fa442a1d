//! Site files, fetched by one instance for all.

use std::sync::Arc;

use super::link::Link;
use super::news::News;
use super::{Fleet, KEPT_FOR, json, key, millis};
use crate::hosting::Provider;
use crate::policy::Refusal;
use crate::store::SiteFileRecord;
use crate::target::{Host, Target};
use crate::text::sha256;

script!(FILE, "file.lua");
script!(RELEASE, "release.lua");

/// What came of asking for a file.
pub enum Look {
    /// A record that the caller has not seen, and its text. A record that cannot be read counts as none.
    Found(Option<(SiteFileRecord, Vec<u8>)>),
    /// Another instance is fetching it.
    Coming,
    Ours(Loader),
}

/// The right to fetch one file, until it is dropped.
pub struct Loader {
    fleet: Arc<Fleet>,
    link: Arc<Link>,
    key: String,
}

impl Fleet {
    /// `seen` stands for the record that was last found. Asking again says that it will not do.
    pub async fn look_for(self: &Arc<Self>, url: &Target, seen: &mut String) -> Result<Look, Refusal> {
        let (link, key) = (self.link()?, file_key(url));
        let (is_ours, record, text): (bool, Option<String>, Option<Vec<u8>>) =
            link.run(link.call(&FILE, &key).arg(&*seen).arg(millis(KEPT_FOR))).await?;
        Ok(match record {
            Some(record) => {
                *seen = record;
                Look::Found(serde_json::from_str(seen).ok().zip(text))
            }
            None if is_ours => Look::Ours(Loader { fleet: self.clone(), link, key }),
            None => Look::Coming,
        })
    }

    pub async fn site_file(&self, url: &Target) -> Result<Option<(SiteFileRecord, Vec<u8>)>, Refusal> {
        let mut read = redis::pipe();
        read.cmd("HMGET").arg(file_key(url)).arg(&["record", "text"]);
        let ((record, text),): ((Option<String>, Option<Vec<u8>>),) = self.link()?.send(&read).await?;
        Ok(record.and_then(|record| serde_json::from_str(&record).ok()).zip(text))
    }

    pub async fn save_site_file(&self, urls: &[Target], record: &SiteFileRecord, text: &[u8]) -> Result<(), Refusal> {
        let mut save = redis::pipe();
        for key in urls.iter().map(file_key) {
            save.cmd("HSET").arg(&key).arg("record").arg(json(record)).arg("text").arg(text);
            save.cmd("PEXPIRE").arg(&key).arg(millis(KEPT_FOR));
        }
        self.link()?.send(save.atomic()).await
    }

    /// Who served the robots.txt at `url`.
    pub async fn hosting(&self, url: &Target) -> Result<Option<Vec<Provider>>, Refusal> {
        let (hosting,): (Option<String>,) =
            self.link()?.send(redis::pipe().cmd("HGET").arg(file_key(url)).arg("hosting")).await?;
        Ok(hosting.and_then(|hosting| serde_json::from_str(&hosting).ok()))
    }

    pub async fn save_hosting(&self, url: &Target, providers: &[Provider]) -> Result<(), Refusal> {
        let (key, mut save) = (file_key(url), redis::pipe());
        save.cmd("HSET").arg(&key).arg("hosting").arg(json(&providers)).cmd("PEXPIRE").arg(&key).arg(millis(KEPT_FOR));
        self.link()?.send(&save).await
    }

    /// Drops the files of `host` and its subdomains and counts them. Then has every instance drop what it knows.
    pub async fn forget(&self, host: &Host) -> Result<usize, Refusal> {
        let (link, mut cursor, mut files) = (self.link()?, 0_u64, 0);
        let is_under = |name: &String| {
            let of = name.strip_prefix(&key("file:")).and_then(|rest| rest.rsplit_once(':')?.0.parse::<Host>().ok());
            of.is_some_and(|of| of.is_under(host))
        };
        // An IPv6 address has brackets, which would mean something in a pattern.
        let pattern = key(format!("file:*{}:*", host.to_string().replace(['[', ']'], "?")));
        loop {
            let mut scan = redis::pipe();
            scan.cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(10_000);
            let ((next, mut keys),): ((u64, Vec<String>),) = link.send(&scan).await?;
            keys.retain(is_under);
            if !keys.is_empty() {
                files += link.send::<(usize,)>(redis::pipe().cmd("DEL").arg(keys)).await?.0;
            }
            if next == 0 {
                break;
            }
            cursor = next;
        }
        self.announce_on(&link, &News::Forget { host: host.to_string() }, None).await?;
        Ok(files)
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        let (link, key) = (self.link.clone(), std::mem::take(&mut self.key));
        self.fleet.owing.spawn(async move { link.run::<()>(&link.call(&RELEASE, key)).await });
    }
}

fn file_key(url: &Target) -> String {
    key(format!("file:{}:{}", url.host(), sha256(url.to_string().as_bytes())))
}
