//! Whether the rules are applied, or only put on record.

use super::{Findings, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    /// Traffic passes as it is. The destination guard stays enforced and, if `blocks`, the block list too.
    Observe {
        blocks: bool,
    },
}

impl Mode {
    /// As the policy and the log spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe { .. } => "observe",
        }
    }

    pub fn observes(self) -> bool {
        self != Self::Enforce
    }

    pub fn keeps_blocks(self) -> bool {
        self != Self::Observe { blocks: false }
    }

    /// Stops a request that is on the block list, or puts that on record.
    pub fn weigh_block(self, blocked: Refusal, findings: &mut Findings) -> Result<(), Refusal> {
        if self.keeps_blocks() {
            return Err(blocked);
        }
        findings.record([blocked]);
        Ok(())
    }
}
