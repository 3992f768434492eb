//! Finding the concurrency that a provider allows: halve on a rate limit, regain by ones.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Throttle {
    ceiling: usize,
    limit: usize,
    /// The number of slowdowns so far.
    epoch: u32,
    pauses_in_a_row: u32,
    paused_until: Duration,
    successes: usize,
}

impl Throttle {
    pub fn new(ceiling: usize) -> Self {
        Self {
            ceiling,
            limit: ceiling,
            epoch: 0,
            pauses_in_a_row: 0,
            paused_until: Duration::ZERO,
            successes: 0,
        }
    }

    pub fn slow_down(&mut self, in_flight: usize, until: Duration) {
        self.limit = self.limit.min(in_flight).div_ceil(2).max(1);
        self.epoch += 1;
        self.pauses_in_a_row += 1;
        self.successes = 0;
        self.pause(until);
    }

    pub fn pause(&mut self, until: Duration) {
        self.paused_until = self.paused_until.max(until);
    }

    pub fn succeeded(&mut self) {
        self.pauses_in_a_row = 0;
        self.successes += 1;
        // Each slowdown makes the next probe wait longer, so a fixed limit is not hit over and over.
        if self.limit < self.ceiling && self.successes >= self.limit * self.epoch.min(8) as usize {
            self.limit += 1;
            self.successes = 0;
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn pauses_in_a_row(&self) -> u32 {
        self.pauses_in_a_row
    }

    pub fn paused_until(&self) -> Duration {
        self.paused_until
    }
}
