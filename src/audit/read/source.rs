//! Where a log is read from.

use std::fs::File;
use std::path::PathBuf;
use std::{fmt, io};

use anyhow::Context;
use indicatif::ProgressBar;
use tokio::runtime::Handle;

use crate::audit::archive::Archive;
use crate::audit::files::{self, Lines, LogFile, TEXTS};
use crate::audit::location::Location;

/// Its methods block, so async code calls them inside [`crate::disk::unblock`].
#[derive(Clone)]
pub enum Source {
    /// `STATE/audit`, or a copy of it.
    Folder(PathBuf),
    Bucket(Archive, Handle),
}

impl Source {
    pub fn at(location: Location) -> anyhow::Result<Self> {
        Ok(match location {
            Location::Folder(path) => Self::Folder(path),
            bucket => Self::Bucket(Archive::open(bucket)?, Handle::current()),
        })
    }

    /// The streams that are there, the checkpoints among them.
    pub fn streams(&self) -> anyhow::Result<Vec<String>> {
        let names = match self {
            Self::Folder(root) => files::entries(root).map(|entries| {
                let folders = entries.iter().filter(|entry| entry.path().is_dir());
                folders.filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }),
            Self::Bucket(archive, runtime) => runtime.block_on(archive.folders()),
        };
        let mut names: Vec<_> = names.with_context(|| format!("cannot list {self}"))?;
        names.retain(|name| name != TEXTS);
        names.sort();
        Ok(names)
    }

    /// A stream's files, each instance's in the order of its chain.
    pub(super) fn files(&self, stream: &str) -> anyhow::Result<Vec<LogFile>> {
        let files = match self {
            Self::Folder(root) => files::list(root, stream),
            Self::Bucket(archive, runtime) => runtime.block_on(archive.list(stream)),
        };
        files.map(files::in_order).with_context(|| format!("cannot list {self}/{stream}"))
    }

    /// The file with this path from the top of the log, if it is there.
    pub(super) fn open(&self, name: &str) -> anyhow::Result<Option<File>> {
        let opened = match self {
            Self::Folder(root) => File::open(root.join(name)),
            Self::Bucket(archive, runtime) => runtime.block_on(archive.download(name)),
        };
        match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).with_context(|| format!("cannot read {self}/{name}")),
        }
    }

    /// The file and whether it is compressed. Since it was listed, a running proxy may have compressed or pruned it.
    pub(super) fn open_listed(&self, file: &LogFile) -> anyhow::Result<Option<(File, bool)>> {
        Ok(match self.open(&file.name())? {
            None if !file.compressed => self.open(&file.as_compressed().name())?.map(|opened| (opened, true)),
            opened => opened.map(|opened| (opened, file.compressed)),
        })
    }

    /// `progress` counts the bytes that are read from the file.
    pub(super) fn lines(&self, file: &LogFile, progress: &ProgressBar) -> anyhow::Result<Option<Lines>> {
        Ok(self.open_listed(file)?.map(|(opened, compressed)| Lines::new(progress.wrap_read(opened), compressed)))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(root) => root.display().fmt(f),
            Self::Bucket(archive, _) => archive.location.fmt(f),
        }
    }
}
