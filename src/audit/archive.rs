//! A copy of the log in a bucket or a folder, under the same names. Nothing in it is replaced or removed.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ClientOptions, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use url::Url;

use super::files::LogFile;
use super::location::Location;
use crate::text::printable;

#[derive(Clone)]
pub struct Archive {
    pub location: Location,
    store: Arc<dyn ObjectStore>,
}

/// What became of a file that was offered.
#[derive(Debug, PartialEq, Eq)]
pub enum Stored {
    /// The archive holds these bytes, since now or since an earlier try.
    Confirmed,
    /// It holds others under this name.
    Different,
    /// It holds something under this name that we may not read.
    Unreadable,
}

impl Archive {
    /// Sends nothing yet. Keys and endpoints come from the providers' usual variables.
    pub fn open(location: Location) -> anyhow::Result<Self> {
        let store = match &location {
            Location::Folder(path) => folder(path),
            Location::Bucket(url) => bucket(url),
        };
        Ok(Self { store: store.with_context(|| format!("cannot use the archive {location}"))?, location })
    }

    /// One request, so that an upload which is cut off leaves nothing behind.
    pub async fn create(&self, name: &str, bytes: Bytes) -> io::Result<Stored> {
        let key = Key::from(name);
        match self.store.put_opts(&key, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => return Ok(Stored::Confirmed),
            Err(Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(told(error)),
        }
        match self.store.get(&key).await {
            Ok(there) if there.meta.size != bytes.len() as u64 => Ok(Stored::Different),
            Ok(there) => {
                Ok(if there.bytes().await.map_err(told)? == bytes { Stored::Confirmed } else { Stored::Different })
            }
            Err(Error::PermissionDenied { .. }) => Ok(Stored::Unreadable),
            Err(error) => Err(told(error)),
        }
    }

    /// The names at the top.
    pub async fn folders(&self) -> io::Result<Vec<String>> {
        Ok(self
            .store
            .list_with_delimiter(None)
            .await
            .map_err(told)?
            .common_prefixes
            .iter()
            .map(Key::to_string)
            .collect())
    }

    pub async fn list(&self, stream: &str) -> io::Result<Vec<LogFile>> {
        let objects = self.store.list(Some(&stream.into()));
        let files = objects.try_filter_map(async |object| Ok(LogFile::parse(object.location.as_ref(), object.size)));
        files.try_collect().await.map_err(told)
    }

    /// Into a temporary file, so that a slow reader holds neither memory nor a connection.
    pub async fn download(&self, name: &str) -> io::Result<File> {
        let (mut body, mut file) =
            (self.store.get(&name.into()).await.map_err(told)?.into_stream(), tempfile::tempfile()?);
        while let Some(chunk) = body.try_next().await.map_err(told)? {
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        Ok(file)
    }
}

/// One printable line, since it quotes the server. The error's own text has all but the deepest of its causes.
fn told(error: Error) -> io::Error {
    let kind = if matches!(error, Error::NotFound { .. }) { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
    let (text, cause) = (error.to_string(), anyhow::Error::from(error).root_cause().to_string());
    let text = if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    io::Error::new(kind, printable(&text))
}

fn folder(path: &Path) -> anyhow::Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(PrefixStore::new(LocalFileSystem::new().with_fsync(true), Key::from_absolute_path(path)?)))
}

fn bucket(url: &Url) -> anyhow::Result<Arc<dyn ObjectStore>> {
    // Enough for a hiccup. An outage is for the caller to wait out.
    let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    let (name, prefix) = (url.host_str().unwrap_or_default(), Key::from_url_path(url.path())?);
    if url.scheme() == "gs" {
        let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name);
        return Ok(Arc::new(PrefixStore::new(builder.with_retry(retry).with_http_connector(Direct).build()?, prefix)));
    }
    let builder = AmazonS3Builder::from_env().with_bucket_name(name);
    for endpoint in [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint] {
        let is_web = |text: &str| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let usable = builder.get_config_value(&endpoint).is_none_or(|text| is_web(&text));
        anyhow::ensure!(usable, "AWS_ENDPOINT_URL must be a URL such as https://storage.example");
    }
    Ok(Arc::new(PrefixStore::new(builder.with_retry(retry).with_http_connector(Direct).build()?, prefix)))
}

/// Makes clients that ignore `HTTPS_PROXY` and its kin, which in a scraper's shell name this very proxy.
#[derive(Debug)]
struct Direct;

impl HttpConnector for Direct {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let build = || {
            let mut builder = reqwest::Client::builder().no_proxy().http1_only();
            if let Some(proxy) = options.get_config_value(&ClientConfigKey::ProxyUrl) {
                builder = builder.proxy(reqwest::Proxy::all(proxy)?);
            }
            builder.connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(300)).build()
        };
        build().map(HttpClient::new).map_err(|error| Error::Generic { store: "HTTP", source: error.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_is_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive::open(Location::Folder(folder.path().join("new folder"))).unwrap();
        for (bytes, stored) in [("one", Stored::Confirmed), ("one", Stored::Confirmed), ("two", Stored::Different)] {
            assert_eq!(archive.create("a/b=c", bytes.into()).await.unwrap(), stored);
        }
        assert_eq!(std::fs::read_to_string(folder.path().join("new folder/a/b=c")).unwrap(), "one");
    }
}
