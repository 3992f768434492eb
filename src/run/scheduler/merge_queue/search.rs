//! Finding the parts that pass, in a set of edits that fails the check as a whole.
//!
//! The set is halved down to single items, and each part that passes lands. What is left is tried
//! as a whole again, since it may have needed what landed. If nothing landed, the set is tried
//! without each item in turn, which finds one bad edit beside several that need each other.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::domain::outcome::Failure;

/// Each check may take minutes, so a search that finds nothing in this many gives up.
const MAX_FAILURES_IN_A_ROW: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Search {
    /// The items that have not landed.
    pub items: Vec<usize>,
    /// How those items last failed together.
    pub failure: Failure,
    /// How each item last failed on its own.
    pub failed_alone: BTreeMap<usize, Failure>,
    /// The parts that are still to be tried. The last is next.
    parts: Vec<Vec<usize>>,
    stage: Stage,
    failures_in_a_row: usize,
    leaves_one_out: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Stage {
    Halving,
    /// A part has landed, so the rest may pass now.
    HalvingAfterLanding,
    LeavingOneOut,
}

impl Search {
    /// `items` have just failed together. Without `leaves_one_out`, none of them can need another.
    pub fn new(items: Vec<usize>, failure: Failure, leaves_one_out: bool) -> Self {
        let mut search = Self {
            items: items.clone(),
            failure: failure.clone(),
            failed_alone: BTreeMap::new(),
            parts: Vec::new(),
            stage: Stage::Halving,
            failures_in_a_row: 0,
            leaves_one_out,
        };
        search.failed(&items, failure);
        search
    }

    /// The part to check next, or `None` if no part of what is left passes.
    pub fn next_part(&mut self) -> Option<Vec<usize>> {
        if self.has_given_up() {
            return None;
        }
        if self.parts.is_empty() {
            if self.stage == Stage::HalvingAfterLanding {
                self.parts.push(self.items.clone());
                self.stage = Stage::Halving;
            } else if self.stage == Stage::Halving && self.leaves_one_out && self.items.len() > 2 {
                let without =
                    |out: &usize| self.items.iter().copied().filter(|it| it != out).collect();
                self.parts = self.items.iter().take(MAX_FAILURES_IN_A_ROW).map(without).collect();
                self.stage = Stage::LeavingOneOut;
            }
        }
        self.parts.last().cloned()
    }

    pub fn failed(&mut self, part: &[usize], failure: Failure) {
        self.parts.pop();
        self.failures_in_a_row += 1;
        if part == self.items {
            self.failure = failure.clone();
        }
        if let [index] = *part {
            // An item is blamed only after two failures, in case the check is flaky.
            if self.failed_alone.insert(index, failure).is_none() && part == self.items {
                self.parts.push(vec![index]);
            }
        } else if self.stage != Stage::LeavingOneOut {
            let (first, second) = part.split_at(part.len().div_ceil(2));
            self.parts.extend([second.to_vec(), first.to_vec()]);
        }
    }

    pub fn landed(&mut self, part: &[usize]) {
        self.parts.pop();
        if self.stage == Stage::LeavingOneOut {
            self.parts.clear();
        }
        let part: BTreeSet<_> = part.iter().collect();
        self.items.retain(|index| !part.contains(index));
        self.stage = Stage::HalvingAfterLanding;
        self.failures_in_a_row = 0;
    }

    /// Whether the part that is being tried has items that each failed in a smaller part.
    pub fn is_trying_failed_items(&self) -> bool {
        self.stage == Stage::LeavingOneOut
    }

    pub fn has_given_up(&self) -> bool {
        self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW
    }

    /// Whether the items that are left may need each other: what the check said of one of them
    /// alone is gone when they are together. Faults of their own would still be there.
    pub fn may_need_each_other(&self) -> bool {
        let together = lines(&self.failure);
        let alone: Vec<_> =
            self.items.iter().filter_map(|index| self.failed_alone.get(index)).map(lines).collect();
        // A check that stops at its first error says the same of all as it does of one.
        if alone.contains(&together) {
            return false;
        }
        alone.iter().any(|own| {
            let distinct =
                own.iter().filter(|line| !alone.iter().all(|other| other.contains(*line)));
            let (kept, gone): (Vec<_>, Vec<_>) =
                distinct.partition(|line| together.contains(*line));
            gone.len() > kept.len()
        })
    }
}

/// The lines of the check's output, less the digits, which change with timings and counts.
fn lines(failure: &Failure) -> BTreeSet<String> {
    failure.detail.lines().map(|line| line.replace(|c: char| c.is_ascii_digit(), "")).collect()
}
