//! Naming one attempt at one item.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub index: usize,
    /// Counts the item's launches from 1, over all of the run's passes. An attempt that never
    /// launched shares its number with the next.
    #[serde(rename = "attempt")]
    pub number: u32,
}

impl std::fmt::Display for AttemptId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.index, self.number)
    }
}
