//! Copies closed files to the archive, each after all that it refers to, so that the archive verifies at any moment.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;

use super::{Keeper, texts};
use crate::audit::archive::{Archive, Stored};
use crate::audit::checkpoint::Checkpoint;
use crate::audit::files::{self, CHECKPOINTS, LogFile, Tail, text_name};
use crate::disk::unblock;
use crate::text::sha256;

impl Keeper {
    /// `closed` has each chain in its order, and an instance's checkpoints after its streams.
    pub(super) async fn ship(self: &Arc<Self>, archive: &Archive, closed: Vec<LogFile>) -> anyhow::Result<usize> {
        let (keeper, location) = (self.clone(), archive.location.to_string());
        let due = unblock(move || keeper.due(&location, closed)).await?;
        for file in &due {
            let (root, citing) = (self.root().to_owned(), file.clone());
            let texts = unblock(move || {
                let cited = texts::cited_by(&root, &citing)?.into_iter().map(|hash| text_name(&hash));
                io::Result::Ok(cited.filter(|name| root.join(name).exists()).collect::<Vec<_>>())
            });
            for name in texts.await.with_context(|| file.name())?.into_iter().chain([file.name()]) {
                self.send(archive, &name).await.with_context(|| name)?;
            }
        }
        Ok(due.len())
    }

    fn due(&self, archive: &str, closed: Vec<LogFile>) -> anyhow::Result<Vec<LogFile>> {
        let (mut due, mut waiting) = (Vec::new(), None);
        for file in &closed {
            if waiting == Some(&file.instance) || self.store.lock().is_archived(archive, &file.name())? {
                continue;
            }
            if file.stream == CHECKPOINTS && self.signs_an_open_file(file, &closed)? {
                waiting = Some(&file.instance);
            } else {
                due.push(file.clone());
            }
        }
        Ok(due)
    }

    /// As when a crash has ended a file of checkpoints before its day was over.
    fn signs_an_open_file(&self, checkpoints: &LogFile, closed: &[LogFile]) -> io::Result<bool> {
        let last = Tail::of(File::open(self.root().join(checkpoints.name()))?, checkpoints.compressed)?.line;
        let Some(Checkpoint { heads, .. }) = last.and_then(|line| serde_json::from_slice(&line).ok()) else {
            return Ok(false);
        };
        for (stream, head) in heads {
            let is_head = |file: &LogFile| {
                (&file.instance, &file.stream, file.sequence) == (&checkpoints.instance, &stream, head.file)
            };
            if !closed.iter().any(is_head) && files::list(self.root(), &stream)?.iter().any(is_head) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn send(&self, archive: &Archive, name: &str) -> anyhow::Result<()> {
        let (row, path) = (Arc::new((archive.location.to_string(), name.to_owned())), self.root().join(name));
        let asked = row.clone();
        if self.store.call(move |db| db.is_archived(&asked.0, &asked.1)).await? {
            return Ok(());
        }
        let bytes = Bytes::from(unblock(move || fs::read(path)).await?);
        let mut stored = archive.create(name, bytes.clone()).await?;
        // With write-only access, our own upload from before a crash looks like a stranger's. A name that
        // holds the hash is proof enough by being taken.
        if stored == Stored::Unreadable && !name.contains(&sha256(&bytes)) {
            let spare = format!("spare/{}/{name}", sha256(&bytes));
            stored = archive.create(&spare, bytes).await?;
            tracing::warn!("the archive already has {name} and does not let us compare it; ours is kept as {spare}");
        }
        ensure!(
            stored != Stored::Different,
            "the archive has other content under this name, and is never overwritten; \
             give each state directory its own --instance or its own prefix"
        );
        Ok(self.store.call(move |db| db.confirm_archived(&row.0, &row.1)).await?)
    }
}
