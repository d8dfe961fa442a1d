//! Why a scraper does not get what it asked for. A refusal is a value with a stable code, not a fault.

use std::fmt;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use crate::signal::Signal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {evidence}")]
pub struct Refusal {
    pub reason: Reason,
    /// The rule and where it came from, or the failure and its cause.
    pub evidence: String,
    /// The policy key or flag that governs the rule.
    pub setting: Option<&'static str>,
    /// Present when the cause is temporary.
    pub retry_after: Option<Duration>,
    /// The signal that opted out, or that could not be read.
    pub signal: Option<Signal>,
    /// Headers of the site's that the scraper gets all the same.
    pub kept: Box<[(HeaderName, HeaderValue)]>,
}

/// The codes of `Politegate-Reason` and of the log's `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    BadRequest,
    HostMismatch,
    PaymentOff,
    OverPrice,
    OverBudget,
    AlreadyBought,
    PaymentUnsupported,
    PaymentFailed,
    RobotsDisallow,
    Blocklist,
    PrivateAddress,
    Credentials,
    Paywall,
    Challenge,
    PersonalData,
    Uninspected,
    OutOfScope,
    NotLinked,
    Revisit,
    Unsupported,
    ProxyAuth,
    Pace,
    DailyLimit,
    OutsideHours,
    ClientRate,
    OptOut,
    Dns,
    Connect,
    Tls,
    BadResponse,
    Loop,
    Timeout,
    RobotsUnreachable,
    SignalUnavailable,
    AuditUnavailable,
    StoreUnavailable,
    Overloaded,
    /// The scraper left. Only the log ever sees this one.
    Abandoned,
    // Faults of an observed tool, which enforcement puts right and never refuses for.
    Unidentified,
    Impersonation,
    RetryAfterIgnored,
}

impl Refusal {
    #[cold]
    pub fn new(reason: Reason, evidence: impl Into<String>) -> Self {
        Self { reason, evidence: evidence.into(), setting: None, retry_after: None, signal: None, kept: Box::default() }
    }

    pub fn setting(self, setting: &'static str) -> Self {
        Self { setting: Some(setting), ..self }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn keeping(self, headers: impl Iterator<Item = (HeaderName, HeaderValue)>) -> Self {
        Self { kept: headers.collect(), ..self }
    }

    /// For a request that was still waiting when the proxy was told to stop.
    pub fn stopping() -> Self {
        Self::new(Reason::Overloaded, "the proxy is stopping").retry_after(Duration::from_secs(5))
    }
}

impl Reason {
    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest | Self::HostMismatch | Self::Abandoned => StatusCode::BAD_REQUEST,
            Self::RobotsDisallow
            | Self::Blocklist
            | Self::PrivateAddress
            | Self::Credentials
            | Self::Paywall
            | Self::Challenge
            | Self::PersonalData
            | Self::Uninspected
            | Self::OutOfScope
            | Self::NotLinked
            | Self::Revisit
            | Self::Unsupported => StatusCode::FORBIDDEN,
            Self::PaymentOff
            | Self::OverPrice
            | Self::OverBudget
            | Self::AlreadyBought
            | Self::PaymentUnsupported
            | Self::PaymentFailed => StatusCode::PAYMENT_REQUIRED,
            Self::Unidentified | Self::Impersonation | Self::RetryAfterIgnored => StatusCode::FORBIDDEN,
            Self::ProxyAuth => StatusCode::PROXY_AUTHENTICATION_REQUIRED,
            Self::Pace | Self::DailyLimit | Self::OutsideHours | Self::ClientRate => StatusCode::TOO_MANY_REQUESTS,
            Self::OptOut => StatusCode::UNAVAILABLE_FOR_LEGAL_REASONS,
            Self::Dns | Self::Connect | Self::Tls | Self::BadResponse | Self::Loop => StatusCode::BAD_GATEWAY,
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Self::RobotsUnreachable
            | Self::SignalUnavailable
            | Self::AuditUnavailable
            | Self::StoreUnavailable
            | Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// Whether something failed, as against a rule saying no.
    pub fn is_failure(self) -> bool {
        matches!(self.status(), StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)
            || matches!(self, Self::AuditUnavailable | Self::StoreUnavailable | Self::Abandoned)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
