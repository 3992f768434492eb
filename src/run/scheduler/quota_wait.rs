//! Waiting for a spent account to reset, which only a detached run does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct QuotaWait {
    pub is_allowed: bool,
    pub is_waiting: bool,
    /// The number of waits with no completed item in between.
    pub waits_in_a_row: u32,
    /// The items that a spent account failed while no wait was allowed.
    pub refused: Vec<usize>,
    /// The latest time that the provider named when it refused them.
    pub resets_at: Option<Timestamp>,
}
