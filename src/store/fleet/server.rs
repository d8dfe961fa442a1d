//! The server that `--redis` names. Its URL may hold a password, so only its place is ever shown.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, InfoDict, IntoConnectionInfo, ProtocolVersion, RedisResult,
    TlsCertificates,
};

use crate::policy::{Reason, Refusal};

/// For a connection, and for each reply.
pub const PATIENCE: Duration = Duration::from_secs(3);

pub struct Server {
    client: Client,
    /// The address and the database.
    pub place: String,
}

/// What a server says of itself.
pub struct Nature {
    /// Another after each restart or fail-over.
    pub run: String,
    /// Why a write that it has confirmed might yet be lost.
    pub frailty: Option<&'static str>,
    /// Whether all that was confirmed before this run began is still there, if the last run was not frail either.
    pub is_durable: bool,
}

impl Server {
    /// `roots` are trusted in place of the system's.
    pub fn new(url: &str, roots: Option<&Path>) -> anyhow::Result<Self> {
        let info = url.trim().into_connection_info().map_err(|_| {
            anyhow!("--redis: write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS")
        })?;
        let is_tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        ensure!(is_tls || roots.is_none(), "--redis-ca needs a rediss:// URL");
        let place = format!("{}/{}", info.addr(), info.redis_settings().db());
        // RESP3 lets the server push to the connection that the commands use.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let info = info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let client = match roots {
            None => Client::open(info)?,
            Some(path) => {
                let unusable = || format!("--redis-ca: cannot use {}", path.display());
                let root_cert = Some(std::fs::read(path).with_context(unusable)?);
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert }).with_context(unusable)?
            }
        };
        Ok(Self { client, place })
    }

    pub(super) async fn connect(&self, pushes: impl AsyncPushSender) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE))
            .set_push_sender(pushes);
        self.client.get_multiplexed_async_connection_with_config(&config).await
    }

    pub(super) fn unavailable(&self, cause: impl std::fmt::Display) -> Refusal {
        unavailable(&self.place, cause)
    }
}

pub(super) fn unavailable(place: &str, cause: impl std::fmt::Display) -> Refusal {
    let refusal = Refusal::new(Reason::StoreUnavailable, format!("Redis at {place} cannot be used: {cause}"));
    refusal.setting("--redis").retry_after(Duration::from_secs(5))
}

impl Nature {
    pub(super) async fn of(connection: &mut MultiplexedConnection) -> RedisResult<Self> {
        let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        // Hosted servers often forbid CONFIG.
        let fsync = redis::cmd("CONFIG").arg("GET").arg("appendfsync").query_async(connection).await;
        let fsync: Option<std::collections::HashMap<String, String>> = fsync.ok();
        let frailty = match fsync.as_ref().and_then(|config| config.get("appendfsync")) {
            _ if field("aof_enabled") != "1" => Some("it does not have `appendonly yes`"),
            None => Some("it does not say whether it has `appendfsync always`"),
            Some(fsync) if fsync != "always" => Some("it does not have `appendfsync always`"),
            _ if field("maxmemory") != "0" && field("maxmemory_policy") != "noeviction" => {
                Some("it does not have `maxmemory-policy noeviction`")
            }
            _ => None,
        };
        // A replica may have been behind when it took over.
        let was_replica = field("master_replid2").contains(|digit| digit != '0');
        Ok(Self { run: field("run_id"), frailty, is_durable: frailty.is_none() && !was_replica })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_shown_whether_or_not_the_url_is_right() {
        let shown = |url| Server::new(url, None).map_or_else(|error| format!("{error:?}"), |server| server.place);
        assert_eq!(shown("rediss://gate:s3cret@cache.test/2"), "cache.test:6379/2");
        for url in ["redis://:s3cret@a.test:port", "http://:s3cret@a.test", ":s3cret@a.test", "redis://a.test/s3cret"] {
            assert!(shown(url).starts_with("--redis: write it as") && !shown(url).contains("s3cret"), "{url}");
        }
    }
}
