//! All that the dashboard's front page shows of the present.

use std::sync::Arc;

use serde::Serialize;

use super::Admin;
use super::hosts::Hosts;
use super::query::parameter;
use super::recent::History;
use super::reply::{Denial, Reply};
use super::row::Row;
use super::spending::Spending;
use super::timeline::SPANS;
use crate::disk::unblock;

#[derive(Serialize)]
struct Overview {
    instance: Arc<str>,
    user_agent: String,
    purposes: String,
    /// Why requests cannot be served.
    problems: Vec<String>,
    timeline: History,
    hosts: Hosts,
    /// Absent while the store is away.
    budgets: Option<Vec<Spending>>,
    queries: Vec<Row>,
}

impl Admin {
    pub(super) async fn overview(&self, query: &str) -> Result<Reply, Denial> {
        let span = parameter(query, "span").map_or(Some(0), |name| SPANS.iter().position(|span| span.name == name));
        let span = span.ok_or_else(|| Denial::bad_request("span: write 5m, 1h or 24h"))?;
        let text = parameter(query, "hosts").unwrap_or_default().to_lowercase();
        let (proxy, mut problems) = (self.door.proxy.clone(), self.readiness.problems(&self.door).await);
        let policy = proxy.policy();

        // What is in memory is worth seeing even while the store is away.
        let stored = tokio::try_join!(proxy.cool_downs(), proxy.budgets(&policy));
        let stored = stored.map(|(cool_downs, budgets)| (cool_downs, Some(budgets)));
        let (cool_downs, budgets) = stored.unwrap_or_else(|failure| {
            problems.push(format!("cool-downs and budgets are not shown: {}", failure.evidence));
            Default::default()
        });
        let counts = self.recent.hosts();
        Reply::json(&Overview {
            instance: proxy.audit.instance.clone(),
            user_agent: policy.identity.user_agent().to_owned(),
            purposes: policy.purposes.to_string(),
            problems,
            timeline: self.recent.history(span, self.log.source()),
            budgets: budgets.map(|budgets| budgets.into_iter().filter_map(Spending::new).collect()),
            queries: self.recent.queries(),
            hosts: unblock(move || {
                let key_of = |host: &str| proxy.pace_key(&policy, &host.parse().ok()?);
                Hosts::new(counts, &proxy.paces(), cool_downs, key_of, &text)
            })
            .await,
        })
    }
}
