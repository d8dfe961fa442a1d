//! Checkpoints: signed statements of where each stream ends, and of what retention has taken from its start.
//!
//! They form a chain of their own, so that a later one cannot make up for an earlier one that no longer fits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::chain::Mark;
use super::key::PublicKey;

/// By stream.
pub type Marks = BTreeMap<String, Mark>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub instance: String,
    /// The end of each stream.
    pub heads: Marks,
    /// The end of the last file that retention has removed.
    pub pruned: Marks,
    pub key: PublicKey,
}
