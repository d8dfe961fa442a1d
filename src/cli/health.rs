//! `politegate health`

use std::time::Duration;

use anyhow::Context;
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::{Exit, serve, start};
use crate::text::printable;

const PATIENCE: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Health {
    /// The running proxy's admin port
    #[arg(long, env = "POLITEGATE_ADMIN", value_name = "ADDR", default_value = serve::DEFAULT_ADMIN)]
    admin: String,
}

impl Health {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let admin = serve::address(&self.admin).map_err(anyhow::Error::msg).context("--admin")?;
        let url = format!("http://{}/readyz", start::reachable(admin));
        let ask = async {
            let client = Client::builder(TokioExecutor::new()).build_http::<String>();
            let (head, body) = client.get(url.parse()?).await?.into_parts();
            let body = Limited::new(body, 4096).collect().await.map_err(anyhow::Error::from_boxed)?;
            anyhow::Ok((head.status.is_success(), String::from_utf8_lossy(&body.to_bytes()).into_owned()))
        };
        let answer = tokio::time::timeout(PATIENCE, ask).await.map_err(anyhow::Error::from).flatten();
        let (ready, why) = answer.unwrap_or_else(|error| (false, format!("no answer from {url}: {error:#}")));
        show!("{}", printable(why.trim()))?;
        Ok(if ready { Exit::FINE } else { Exit::FINDING })
    }
}
