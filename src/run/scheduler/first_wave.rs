//! Noticing that a run is set up wrong before it has paid for every item.

use std::collections::HashSet;

use crate::domain::outcome::{Failure, Reason};
use crate::domain::text::head;

/// With fewer, a bad item or two would stop a good run.
const SMALLEST_WAVE: usize = 3;
/// Request ids and paths, which differ between like failures, tend to come later.
const COMPARED_BYTES: usize = 48;

pub struct FirstWave {
    size: usize,
    signature: Option<(Reason, String)>,
    failed: HashSet<usize>,
    is_cleared: bool,
}

impl FirstWave {
    pub fn new(max_parallel: usize) -> Self {
        Self {
            size: max_parallel.max(SMALLEST_WAVE),
            signature: None,
            failed: HashSet::new(),
            is_cleared: false,
        }
    }

    /// Something succeeded, or failed in another way: the items matter, not the set-up.
    pub fn clear(&mut self) {
        self.is_cleared = true;
    }

    pub fn failed(&mut self, index: usize, failure: &Failure) {
        if self.is_cleared {
            return;
        }
        let summary = head(failure.detail.lines().next().unwrap_or_default(), COMPARED_BYTES);
        let signature = (failure.reason, summary.to_owned());
        self.is_cleared = *self.signature.get_or_insert_with(|| signature.clone()) != signature;
        self.failed.insert(index);
    }

    /// New items wait while this holds. Running ones and retries may still clear it.
    pub fn is_suspect(&self) -> bool {
        !self.is_cleared && self.failed.len() >= self.size
    }
}
