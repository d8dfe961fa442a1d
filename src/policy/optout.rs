//! The one place where what a site reserves is weighed against what the crawl is for.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use http::HeaderValue;

use super::{Handling, Reason, Refusal};
use crate::purpose::Purposes;
use crate::signal::tdm_ai::Declarations;
use crate::signal::{Reservation, Signal};
use crate::target::Target;

/// The policy's `signals`.
#[derive(Clone, Copy, Debug)]
pub struct Settings([Handling; Signal::ALL.len()]);

/// The signals that sites do not publish themselves.
#[derive(Debug, Default)]
pub struct Registries {
    pub do_not_train: Option<Registry>,
    pub tdm_ai: Option<Declarations>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Registry {
    pub url: Target,
    pub authorization: Option<HeaderValue>,
}

impl Settings {
    /// Whether `signal` could make a difference to a crawl for `purposes`. If not, nothing is fetched for it.
    pub fn matters(&self, signal: Signal, purposes: Purposes) -> bool {
        self[signal] != Handling::Ignore && !(signal.can_bind() & purposes).is_empty()
    }
}

/// What `reservation` holds against a crawl for `purposes`, if anything.
pub fn objection(reservation: &Reservation, purposes: Purposes) -> Option<Refusal> {
    let Reservation { signal, binds, evidence } = reservation;
    let bound = *binds & purposes;
    (!bound.is_empty()).then(|| {
        let evidence = format!("{evidence}. That rules out {bound}; this crawl is for {purposes}");
        about(*signal, Reason::OptOut, evidence).setting(signal.settings())
    })
}

/// For a licence or a registry that has a say but cannot be read.
pub fn unavailable(signal: Signal, cause: impl fmt::Display, retry_in: Duration) -> Refusal {
    about(signal, Reason::SignalUnavailable, cause.to_string()).setting(signal.key()).retry_after(retry_in)
}

pub fn about(signal: Signal, reason: Reason, evidence: String) -> Refusal {
    Refusal { signal: Some(signal), ..Refusal::new(reason, evidence) }
}

impl Default for Settings {
    fn default() -> Self {
        Self([Handling::Enforce; Signal::ALL.len()])
    }
}

impl Index<Signal> for Settings {
    type Output = Handling;

    fn index(&self, signal: Signal) -> &Handling {
        &self.0[signal as usize]
    }
}

impl IndexMut<Signal> for Settings {
    fn index_mut(&mut self, signal: Signal) -> &mut Handling {
        &mut self.0[signal as usize]
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.masked())
    }
}
