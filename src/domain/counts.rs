//! Where a run and its items stand.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    Failed,
    Cancelled,
    Running,
    Pending,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Finished,
    Stopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Cancelled,
    Interrupted,
    Pilot,
    Auth,
    Quota,
    Budget,
    RepeatedFailure,
}

impl StopReason {
    /// Whether the run was stopped from outside, which kills the attempts that are under way.
    pub fn is_from_outside(self) -> bool {
        matches!(self, Self::Cancelled | Self::Interrupted)
    }
}

/// `total` is the sum of the five statuses. `launched` counts items, not attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub total: usize,
    pub launched: usize,
    pub completed: usize,
    pub failed: usize,
    pub cancelled: usize,
    pub running: usize,
    pub pending: usize,
    /// Completed in the run that this one refreshes, and not launched.
    #[serde(default)]
    pub reused: usize,
    /// Processes started: for attempts, for batches and for `combine`.
    #[serde(default)]
    pub subagents: usize,
}

impl Counts {
    pub fn add(&mut self, status: Status, launched: bool) {
        self.total += 1;
        self.launched += usize::from(launched);
        match status {
            Status::Completed => self.completed += 1,
            Status::Failed => self.failed += 1,
            Status::Cancelled => self.cancelled += 1,
            Status::Running => self.running += 1,
            Status::Pending => self.pending += 1,
        }
    }

    pub fn settled(&self) -> usize {
        self.completed + self.failed + self.cancelled
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "launched {}, completed {}, failed {}",
            self.launched, self.completed, self.failed
        )?;
        let others = [
            ("cancelled", self.cancelled),
            ("running", self.running),
            ("pending", self.pending),
            ("reused", self.reused),
        ];
        for (name, count) in others.into_iter().filter(|(_, count)| *count > 0) {
            write!(f, ", {name} {count}")?;
        }
        write!(f, ", total {}", self.total)
    }
}
