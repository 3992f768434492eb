//! Where an item's values stand in a long task.

use serde::{Deserialize, Serialize};

/// Below this size, shared text is not worth a change in how the task reads.
pub const LONG_TEXT_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// The values replace their placeholders.
    #[default]
    InPlace,
    /// The values follow the task, if much of the task would otherwise follow them.
    ValuesLast,
    /// The values follow any long task, so that the CLI can be given the task separately.
    Apart,
}
