//! Which passing edits are checked together and merged next, one step at a time.
//!
//! Those that wait are checked as one batch, and land if it passes. A batch that fails is halved:
//! a half that passes lands, which leaves the other as the suspects. The last suspect is blamed
//! only once it has failed twice, on a project that passes without it.

mod results;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::check::CheckReport;
use crate::domain::outcome::Failure;
use crate::run::gate::Gate;

/// Bounds how long one merge holds the project's lock.
const LARGEST_BATCH: usize = 256;
/// While other items run, a check waits this long for the next to join it, and no longer in all
/// than the second.
const DEBOUNCE: Duration = Duration::from_millis(500);
const LONGEST_GATHERING: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Check(Check),
    Merge { items: Vec<usize>, vetting: Vetting },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// The project before any edit.
    Baseline,
    Batch(Vec<usize>),
    /// The project without the last suspect.
    Control,
    /// The project with every held edit, where the check did not gate them.
    Final,
}

/// What a batch went through before its merge.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Vetting {
    Unchecked,
    /// If the project has changed since, it goes back to be checked again.
    Checked,
    /// The batch lands even so, or a user who keeps typing would keep it out for ever.
    CheckedTwice,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Checked {
    Passed,
    Failed(Failure),
    /// Nothing ran, since these could not be put together with the rest.
    LeftOut(Vec<(usize, Merged)>),
    /// The check says nothing about the edits: a worker was lost, or a workspace could not be made.
    Broken(Failure),
}

/// What became of one item's edits.
#[derive(Debug, Clone, PartialEq)]
pub enum Merged {
    Landed,
    /// The edits are held, for this cause.
    Held(String),
    Refused(Failure),
    /// The edits stay in the queue.
    Deferred,
}

#[derive(Debug)]
pub enum QueueAction {
    Leave(usize, Merged),
    Report(CheckReport),
    Warn(String),
    /// No edit could ever be checked, so no subagent should be paid for one.
    Halt,
}

/// Items that fail together, on top of what has landed.
#[derive(Serialize, Deserialize)]
struct Suspects {
    items: Vec<usize>,
    failure: Failure,
    /// How often that tree has failed.
    failures: u32,
    has_failed_alone: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct MergeQueue {
    gate: Gate,
    needs_baseline: bool,
    needs_final: bool,
    /// Some edits are not gated, so the pass ends with a check of all of them.
    has_final: bool,
    /// The final check that is under way is of edits that have changed since.
    is_final_stale: bool,
    /// Why the check cannot gate.
    baseline_failure: Option<Failure>,
    /// Every item in the queue, whatever step it is in.
    items: BTreeSet<usize>,
    /// The first and the latest arrival since the last batch.
    arrivals: Option<(Duration, Duration)>,
    pub current: Option<Step>,
    /// These items passed the check, and are merged next.
    cleared: Vec<usize>,
    suspects: Option<Suspects>,
    /// These items conflict with an item ahead of them, which may yet be refused.
    deferred: BTreeSet<usize>,
    is_one_by_one: bool,
    has_rechecked: bool,
    was_flaky: bool,
    breakages: u32,
}

impl MergeQueue {
    pub fn new(gate: Gate, holds_edits: bool) -> Self {
        let mut queue = Self { gate, needs_baseline: gate == Gate::VerifyAll, ..Self::default() };
        queue.expect_other_edits(holds_edits);
        queue
    }

    /// A final check that has begun no longer counts.
    pub fn expect_other_edits(&mut self, are_held: bool) {
        self.has_final |= self.gate != Gate::None && are_held;
        self.needs_final = self.has_final;
        self.is_final_stale = self.current == Some(Step::Check(Check::Final));
    }

    pub fn push(&mut self, index: usize, now: Duration) {
        self.items.insert(index);
        self.arrivals = Some((self.arrivals.map_or(now, |(first, _)| first), now));
    }

    /// `has_jobs` says that more edits may come soon, and `is_last_call` that none will.
    pub fn start(&mut self, now: Duration, has_jobs: bool, is_last_call: bool) -> Option<Step> {
        if self.current.is_some() {
            return None;
        }
        let step = match &self.suspects {
            _ if self.needs_baseline => Step::Check(Check::Baseline),
            _ if !self.cleared.is_empty() => Step::Merge {
                items: std::mem::take(&mut self.cleared),
                vetting: if self.has_rechecked { Vetting::CheckedTwice } else { Vetting::Checked },
            },
            Some(Suspects { items, failures: 2.., .. }) if items.len() == 1 => {
                Step::Check(Check::Control)
            }
            Some(Suspects { items, .. }) => {
                Step::Check(Check::Batch(items[..items.len().div_ceil(2)].to_vec()))
            }
            None if self.items.is_empty() && self.needs_final && is_last_call => {
                Step::Check(Check::Final)
            }
            None if self.items.is_empty() => return None,
            None if has_jobs && self.gathers_until().is_some_and(|until| now < until) => {
                return None;
            }
            None => self.next_batch(),
        };
        self.current = Some(step.clone());
        Some(step)
    }

    fn next_batch(&mut self) -> Step {
        self.arrivals = None;
        if self.items.is_subset(&self.deferred) {
            self.deferred.clear();
        }
        let size = if self.is_one_by_one { 1 } else { LARGEST_BATCH };
        let items = self.items.difference(&self.deferred).take(size).copied().collect();
        if self.is_gating() {
            Step::Check(Check::Batch(items))
        } else {
            Step::Merge { items, vetting: Vetting::Unchecked }
        }
    }

    pub fn gathers_until(&self) -> Option<Duration> {
        let (first, latest) = self.arrivals?;
        let is_waiting = self.is_gating() && self.current.is_none() && !self.items.is_empty();
        is_waiting.then_some((latest + DEBOUNCE).min(first + LONGEST_GATHERING))
    }

    fn is_gating(&self) -> bool {
        self.gate != Gate::None && self.baseline_failure.is_none()
    }

    /// Takes an item out, unless it is being written. What was checked with it no longer counts.
    pub fn withdraw(&mut self, index: usize) -> bool {
        if matches!(&self.current, Some(Step::Merge { items, .. }) if items.contains(&index)) {
            return false;
        }
        self.cleared.clear();
        self.suspects = None;
        self.items.remove(&index)
    }

    /// Gives up on every step that is not under way.
    pub fn close(&mut self) -> Vec<usize> {
        self.needs_baseline = false;
        self.needs_final = false;
        let items: Vec<_> = self.items.iter().copied().collect();
        items.into_iter().filter(|index| self.withdraw(*index)).collect()
    }

    /// A check that cannot run is found out before any subagent is paid.
    pub fn holds_launches(&self) -> bool {
        self.needs_baseline
    }

    pub fn is_idle(&self) -> bool {
        self.current.is_none() && self.items.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.is_idle() && !self.needs_baseline && !self.needs_final
    }

    /// Whether a worker may yet be needed for a check.
    pub fn expects_checks(&self) -> bool {
        self.needs_final || self.is_gating()
    }
}
