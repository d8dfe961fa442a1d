//! `/metrics`. Every label's values come from a fixed list or from the policy: a label set is never dropped, so one
//! for each host would grow without end, here and in Prometheus.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use serde::Serialize;

use super::Admin;
use super::reply::{Denial, Reply};
use crate::audit::Witness;
use crate::audit::events::{Decision, Initiator, Record};
use crate::disk::unblock;
use crate::ledger::Standing;
use crate::policy::Reason;
use crate::policy::pace::Status;
use crate::policy::payment::budget::OwnedBudget;
use crate::proxy::Capacity;

const PREFIX: &str = "politegate";
const SECONDS: [f64; 13] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 150.0];

type Labels<const N: usize> = [(&'static str, String); N];
type Gauges<const N: usize> = Family<Labels<N>, Gauge<f64, AtomicU64>>;

/// What is added up as queries end.
pub struct Metrics {
    registry: Registry,
    queries: Family<Ending, Counter>,
    findings: Family<Labels<3>, Counter>,
    responses: Family<[(&'static str, StatusClass); 1], Counter>,
    bytes: Counter,
    waits: Histogram,
    exchanges: Histogram,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Ending {
    initiator: Code<Initiator>,
    decision: Code<Decision>,
    reason: Code<Option<Reason>>,
}

/// Spelled out at each scrape, which is far rarer than a query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Code<T>(T);

impl<T: Serialize> EncodeLabelValue for Code<T> {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        EncodeLabelValue::encode(&code(&self.0), encoder)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum StatusClass {
    TooManyRequests,
    Hundreds(u16),
}

impl EncodeLabelValue for StatusClass {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        match self {
            Self::TooManyRequests => fmt::Write::write_str(encoder, "429"),
            Self::Hundreds(digit) => fmt::Write::write_fmt(encoder, format_args!("{digit}xx")),
        }
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix(PREFIX),
            queries: Family::default(),
            findings: Family::default(),
            responses: Family::default(),
            bytes: Counter::default(),
            waits: Histogram::new(SECONDS),
            exchanges: Histogram::new(SECONDS),
        };
        let Self { registry, queries, findings, responses, bytes, waits, exchanges } = &mut metrics;
        registry.register("queries", "Requests that have ended", queries.clone());
        registry.register("findings", "Rules that applied to a request, enforced or only recorded", findings.clone());
        registry.register("origin_responses", "Responses from sites to the scrapers' requests", responses.clone());
        registry.register("origin_bytes", "Bytes of body from sites", bytes.clone());
        registry.register("wait_seconds", "From a scraper's request to its first send", waits.clone());
        registry.register("origin_seconds", "From the first send to the end of the response", exchanges.clone());
        registry.register("build", "The release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register(
            "start_time_seconds",
            "When the proxy started",
            ConstGauge::new(Timestamp::now().as_second()),
        );
        metrics
    }
}

impl Witness for Metrics {
    fn saw(&self, record: &Arc<Record>) {
        let Record { initiator, decision, reason, .. } = **record;
        let ending = Ending { initiator: Code(initiator), decision: Code(decision), reason: Code(reason) };
        self.queries.get_or_create(&ending).inc();
        for found in record.findings.iter() {
            let labels =
                [("reason", code(&found.reason)), ("signal", code(&found.signal)), ("action", code(&found.action))];
            self.findings.get_or_create(&labels).inc();
        }
        self.bytes.inc_by(record.bytes);
        if let Some(status) = record.origin_status.filter(|_| initiator == Initiator::Client) {
            let class = if status == 429 { StatusClass::TooManyRequests } else { StatusClass::Hundreds(status / 100) };
            self.responses.get_or_create(&[("status", class)]).inc();
            self.waits.observe(record.wait_ms as f64 / 1000.0);
            self.exchanges.observe(record.duration_ms.saturating_sub(record.wait_ms) as f64 / 1000.0);
        }
    }
}

impl Admin {
    pub(super) async fn metrics(&self) -> Result<Reply, Denial> {
        let mut text = String::new();
        let gauges = self.gauges().await;
        encode_registry(&mut text, &self.metrics.registry)?;
        encode_registry(&mut text, &gauges)?;
        encode_eof(&mut text)?;
        Ok(Reply::new("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
    }

    /// What is read off at each scrape. What the store cannot tell is left out, and not given as zero.
    async fn gauges(&self) -> Registry {
        let (proxy, surveyed) = (&self.door.proxy, self.door.proxy.clone());
        let (policy, paces) = (proxy.policy(), unblock(move || surveyed.paces()).await);
        let sum = |of: fn(&Status) -> usize| paces.values().map(of).sum::<usize>();
        let is_ready = self.readiness.problems(&self.door).await.is_empty();

        let mut registry = Registry::with_prefix(PREFIX);
        for (name, help, value) in [
            ("ready", "1 while /readyz says ok", usize::from(is_ready)),
            ("connections", "Connections from scrapers", proxy.capacity.open()),
            ("connections_limit", "The cap on connections", Capacity::most(&policy.limits)),
            ("requests_waiting", "Requests that wait for a site's pace", sum(|pace| pace.waiting)),
            ("requests_open", "Requests that are open to sites", sum(|pace| pace.open as usize)),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        let expires = self.door.authority.expires().unix_timestamp();
        registry.register("ca_expiry_time_seconds", "When the CA expires", ConstGauge::new(expires));
        registry.register("policy", "The policy in force", Info::new([("hash", policy.hash.to_string())]));

        let hosts = Gauges::default();
        let count = |state: &str, count: usize| hosts.get_or_create(&[("state", state.to_owned())]).set(count as f64);
        count("active", paces.len());
        count("back-off", sum(|pace| usize::from(!pace.back_off.is_zero())));
        count("paused", sum(|pace| usize::from(pace.is_paused())));
        if let Ok(cool_downs) = proxy.cool_downs().await {
            count("cool-down", cool_downs.len());
        }
        registry.register("hosts", "Hosts in each state; one can be in several", hosts);
        register_budgets(&mut registry, &policy.budgets(), &proxy.budgets(&policy).await.unwrap_or_default());
        registry
    }
}

fn register_budgets(registry: &mut Registry, budgets: &[OwnedBudget], standings: &[Vec<Standing>]) {
    let (amounts, spending) = (Gauges::default(), Gauges::default());
    let mut fullest: Vec<_> = budgets.iter().zip(standings.iter().filter_map(|standings| standings.first())).collect();
    // Of two budgets with the same labels, the one that binds is set last.
    fullest.sort_by_key(|(owned, _)| std::cmp::Reverse(owned.budget.amount.micros));
    for (OwnedBudget { budget, client }, Standing { spent, .. }) in fullest {
        let labels = [
            ("currency", spent.currency.to_string()),
            ("per", code(&budget.per)),
            ("each", code(&budget.each)),
            ("client", code(client)),
        ];
        amounts.get_or_create(&labels).set(budget.amount.micros as f64 / 1e6);
        spending.get_or_create(&labels).set(spent.micros as f64 / 1e6);
    }
    registry.register("budget_amount", "What a budget allows", amounts);
    registry.register("budget_spent", "Of a budget in its present period, by whoever has spent most", spending);
}

/// As the log spells it, or empty for none.
fn code(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(code)) => code,
        _ => String::new(),
    }
}
