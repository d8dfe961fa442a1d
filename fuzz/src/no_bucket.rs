//! Stands in for the product's archive, whose client for buckets is slow to build. A log is fuzzed in a folder.

use std::fs::File;
use std::io;

use crate::audit::files::LogFile;
use crate::audit::location::Location;

#[derive(Clone)]
pub struct Archive {
    pub location: String,
}

impl Archive {
    pub fn open(_: Location) -> anyhow::Result<Self> {
        anyhow::bail!("there is no bucket")
    }

    pub async fn folders(&self) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub async fn list(&self, _stream: &str) -> io::Result<Vec<LogFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub async fn download(&self, _name: &str) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
