//! Which passing edits are checked together and merged next, one step at a time.
//!
//! Edits that wait are checked as one batch, and land if it passes. A batch that fails is parked,
//! since it may need edits that are still to come, as a rename does. Once every item has ended, all
//! that wait are checked together, and only if that fails does a [`Search`] look for the cause.

mod commits;
mod results;
mod search;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::commits::Cutting;
use self::search::Search;
use super::lifecycle::Policy;
use crate::domain::check::CheckReport;
use crate::domain::outcome::Failure;
use crate::run::gate::Gate;

/// This bounds how long one merge holds the project's lock, unless edits pass only together.
const LARGEST_BATCH: usize = 256;
/// While other items run, a check waits `DEBOUNCE` for the next to join it, up to `LONGEST_GATHERING`.
const DEBOUNCE: Duration = Duration::from_millis(500);
const LONGEST_GATHERING: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Check(Check),
    /// A batch that `is_checked` lands only on the very files that it was checked on.
    Merge {
        items: Vec<usize>,
        is_checked: bool,
        /// On a branch, the items share a commit.
        is_one_commit: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// The project before any edit.
    Baseline,
    Batch(Vec<usize>),
    /// The project without the edits that fail, in case it has broken by itself.
    Control,
    /// The project with every edit of a run that holds them.
    Final,
    /// `items_command`, on the project with every edit that has gathered.
    Survey,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Checked {
    Passed,
    Failed(Failure),
    /// Nothing ran, since a `verify` needs an item and there was none.
    NothingToCheck,
    /// Nothing ran, since these could not be put together with the rest.
    LeftOut(Vec<(usize, MergeOutcome)>),
    /// The check says nothing about the edits: a worker was lost, or a workspace could not be made.
    Broken(Failure),
}

/// What became of one item's edits.
#[derive(Debug, Clone, PartialEq)]
pub enum MergeOutcome {
    Landed,
    /// The edits are held, for this cause.
    Held(String),
    /// The edits are held, and the run's next pass checks them again beside its own.
    HeldForOthers(String),
    Refused(Failure),
    /// The edits stay in the queue.
    Deferred,
}

#[derive(Debug)]
pub enum QueueAction {
    Leave(usize, MergeOutcome),
    Report(CheckReport),
    Warn(String),
    /// No edit could ever be checked, so no subagent should be paid for one.
    Halt,
}

/// What the scheduler knows of the edits that are not in the queue.
#[derive(Clone, Copy)]
pub struct Outlook {
    /// Items are running, so more edits may come soon.
    pub has_jobs: bool,
    /// No more edits will come in this pass, unless one goes back to its subagent.
    pub is_last_call: bool,
    /// Some items have not run or are held, and the edits that fail may only be lacking theirs.
    pub has_items_elsewhere: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct MergeQueue {
    gate: Gate,
    /// The user asked for these edits, so a check that was already failing does not keep them out.
    is_apply: bool,
    needs_baseline: bool,
    /// How the check failed before any edit, until edits have mended that.
    baseline_failure: Option<Failure>,
    final_check: LastCheck,
    survey: LastCheck,
    /// Every item in the queue, whatever step it is in.
    items: BTreeSet<usize>,
    /// The first and the latest arrival since the last batch.
    arrivals: Option<(Duration, Duration)>,
    /// These items failed the check, and wait for the others to end.
    parked: BTreeSet<usize>,
    /// These items conflict with an item ahead of them, which may yet be refused.
    deferred: BTreeSet<usize>,
    pub current: Option<Step>,
    /// The step that the last result calls for.
    upcoming: Option<Step>,
    search: Option<Search>,
    commits_edits: bool,
    cutting: Option<Cutting>,
    /// The items of the present branch, in the order that they passed.
    group: Vec<usize>,
    /// How the check failed before any edit, which holds anew for each branch.
    failure_at_start: Option<Failure>,
    /// Since the latest survey, the edits of some branch have failed the check.
    has_failed_group: bool,
    is_one_by_one: bool,
    has_landed: bool,
    has_held: bool,
    was_flaky: bool,
    /// How many times in a row the project changed under a check, and a check could not be run.
    outdated_checks: u32,
    broken_checks: u32,
}

/// A check of all the edits that are held or gathered, which waits until no item is left to run.
#[derive(Default, PartialEq, Serialize, Deserialize)]
enum LastCheck {
    #[default]
    NotWanted,
    Due,
    Running,
    Done,
}

impl MergeQueue {
    pub fn new(policy: &Policy, is_apply: bool, has_landed: bool) -> Self {
        let Policy { gate, commits_edits, .. } = *policy;
        Self {
            gate,
            commits_edits,
            is_apply,
            has_landed,
            needs_baseline: gate == Gate::VerifyAll,
            ..Self::default()
        }
    }

    /// The run's held edits are about to change, so the pass has to end with a check of them. One
    /// that has begun no longer counts.
    pub fn schedule_final_check(&mut self, are_held: bool) {
        if self.gate.has_command() && (are_held || self.final_check != LastCheck::NotWanted) {
            self.final_check = LastCheck::Due;
        }
    }

    /// A survey that has begun no longer counts.
    pub fn schedule_survey(&mut self) {
        self.survey = LastCheck::Due;
    }

    pub fn awaits_survey(&self) -> bool {
        self.survey == LastCheck::Running
    }

    pub fn end_survey(&mut self) {
        self.current = None;
        self.has_failed_group = false;
        if self.awaits_survey() {
            self.survey = LastCheck::Done;
        }
    }

    /// What happened on one branch says nothing about the next.
    pub fn start_group(&mut self, group: Vec<usize>) {
        self.group = group;
        if self.commits_edits {
            self.has_held = false;
            self.baseline_failure.clone_from(&self.failure_at_start);
        }
    }

    pub fn push(&mut self, index: usize, now: Duration) {
        self.items.insert(index);
        self.arrivals = Some((self.arrivals.map_or(now, |(first, _)| first), now));
    }

    /// Begins the next step, if one is due.
    pub fn start(&mut self, now: Duration, outlook: Outlook) -> Option<Step> {
        if self.current.is_none() {
            self.current = self.next_step(now, outlook);
            return self.current.clone();
        }
        None
    }

    fn next_step(&mut self, now: Duration, outlook: Outlook) -> Option<Step> {
        if self.needs_baseline {
            return Some(Step::Check(Check::Baseline));
        }
        if let Some(step) = self.upcoming.take() {
            return Some(step);
        }
        if let Some(step) = self.cutting.as_ref().and_then(Cutting::next_step) {
            return Some(step);
        }
        self.cutting = None;
        if let Some(search) = &mut self.search {
            return Some(Step::Check(search.next_part().map_or(Check::Control, Check::Batch)));
        }
        if self.items.is_empty() && self.survey == LastCheck::Due && outlook.is_last_call {
            self.survey = LastCheck::Running;
            return Some(Step::Check(Check::Survey));
        }
        if self.items.is_empty() && self.final_check == LastCheck::Due && outlook.is_last_call {
            self.final_check = LastCheck::Running;
            return Some(Step::Check(Check::Final));
        }
        if outlook.has_jobs && self.gathers_until().is_some_and(|until| now < until) {
            return None;
        }
        self.arrivals = None;
        let mut size = if self.is_one_by_one { 1 } else { LARGEST_BATCH };
        if self.survey != LastCheck::NotWanted && !self.is_one_by_one {
            size = usize::MAX;
        }
        if self.gate == Gate::VerifyAll && outlook.is_last_call {
            self.parked.clear();
            size = usize::MAX;
        } else if self.baseline_failure.is_some() {
            // A check that is red already would fail each batch but the last.
            self.parked.clone_from(&self.items);
        }
        if self.items.difference(&self.parked).all(|index| self.deferred.contains(index)) {
            self.deferred.clear();
        }
        let is_ready =
            |index: &usize| !self.parked.contains(index) && !self.deferred.contains(index);
        let items: Vec<_> = self.items.iter().copied().filter(is_ready).take(size).collect();
        match self.gate {
            _ if items.is_empty() => None,
            Gate::None => Some(Step::Merge { items, is_checked: false, is_one_commit: false }),
            _ => Some(Step::Check(Check::Batch(items))),
        }
    }

    pub fn gathers_until(&self) -> Option<Duration> {
        let (first, latest) = self.arrivals?;
        let is_waiting = self.gate != Gate::None && self.current.is_none() && !self.is_idle();
        is_waiting.then_some((latest + DEBOUNCE).min(first + LONGEST_GATHERING))
    }

    /// Takes an item out, unless it is being written. What was checked with it no longer counts.
    pub fn withdraw(&mut self, index: usize) -> bool {
        if matches!(&self.current, Some(Step::Merge { items, .. }) if items.contains(&index)) {
            return false;
        }
        if !self.items.remove(&index) {
            return false;
        }
        self.parked.remove(&index);
        self.upcoming = None;
        self.cutting = None;
        self.search = None;
        true
    }

    /// Gives up on every step that is not under way.
    pub fn close(&mut self) -> Vec<usize> {
        self.needs_baseline = false;
        self.final_check = LastCheck::NotWanted;
        self.survey = LastCheck::NotWanted;
        let items: Vec<_> = self.items.iter().copied().collect();
        items.into_iter().filter(|index| self.withdraw(*index)).collect()
    }

    /// A check that cannot run is found out before any subagent is paid.
    pub fn holds_launches(&self) -> bool {
        self.needs_baseline
    }

    pub fn expects_checks(&self) -> bool {
        self.gate != Gate::None
    }

    /// Whether nothing will land before another item has ended.
    pub fn is_idle(&self) -> bool {
        self.current.is_none() && self.items.len() == self.parked.len()
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.items.is_empty()
    }

    pub fn is_done(&self) -> bool {
        let owes_check = self.needs_baseline
            || self.final_check == LastCheck::Due
            || self.survey == LastCheck::Due;
        self.is_empty() && !owes_check
    }
}
