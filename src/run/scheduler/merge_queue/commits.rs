//! Splitting a set that has passed into commits. Edits that are known to pass only together share
//! one, so that a history can be bisected.
//!
//! Each check may take minutes. So every commit of a short set is checked, and of a long one
//! only the first, which shows a change such as a rename.

use serde::{Deserialize, Serialize};

use super::{Check, Step};

const LONGEST_CHECKED_IN_FULL: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct CommitSplitter {
    /// The items that are not yet committed, in the order that they passed. Together they pass.
    rest: Vec<usize>,
    /// How many of them are to be tried as the next commit.
    length: usize,
    /// One item has passed as a commit of its own.
    has_passed_alone: bool,
}

impl CommitSplitter {
    pub fn new(items: Vec<usize>) -> Self {
        Self { rest: items, length: 1, has_passed_alone: false }
    }

    pub fn next_step(&self) -> Option<Step> {
        let merge = |is_one_commit| Step::Merge {
            items: self.rest.clone(),
            has_passed_gate: true,
            is_one_commit,
        };
        if self.rest.is_empty() {
            None
        } else if self.length >= self.rest.len() {
            Some(merge(true))
        } else if self.has_passed_alone && self.rest.len() > LONGEST_CHECKED_IN_FULL {
            Some(merge(false))
        } else {
            Some(Step::Check(Check::Edits(self.rest[..self.length].to_vec())))
        }
    }

    pub fn failed(&mut self) {
        self.length += if self.rest.len() > LONGEST_CHECKED_IN_FULL { self.length } else { 1 };
    }

    pub fn committed(&mut self, count: usize) {
        self.rest.drain(..count.min(self.rest.len()));
        self.has_passed_alone = count == 1;
        self.length = 1;
    }
}
