//! Which passing edits are checked together and merged next, one step at a time.
//!
//! Edits that wait are checked as one set, and land if it passes. A set that fails stays queued,
//! since it may need edits that are still to come, as a rename does. Once every item has ended, all
//! that wait are checked together, and only if that fails does a [`Search`] look for the cause.

mod baseline;
mod commits;
mod results;
mod search;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::baseline::Baseline;
use self::commits::CommitSplitter;
use self::search::Search;
use super::lifecycle::Policy;
use crate::domain::check::CheckReport;
use crate::domain::outcome::Failure;
use crate::run::gate::Gate;

/// This bounds how long one merge holds the project's lock, unless edits pass only together.
const MAX_SET_SIZE: usize = 256;
/// While other items run, a check waits `DEBOUNCE` for the next to join it, up to `MAX_DEBOUNCE`.
const DEBOUNCE: Duration = Duration::from_millis(500);
const MAX_DEBOUNCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Check(Check),
    /// A set that has passed the gate lands only on the very files that it was checked on.
    Merge {
        items: Vec<usize>,
        has_passed_gate: bool,
        /// On a branch, the items share a commit.
        is_one_commit: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// The project before any edit.
    Baseline,
    /// The project with the edits of these items.
    Edits(Vec<usize>),
    /// The project without the edits that fail, in case it has broken by itself.
    WithoutEdits,
    /// The project with every held edit of a run with `hold`.
    HeldEdits,
    /// `items_command`, on the project with every edit that has accumulated.
    Survey,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CheckResult {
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
    /// The edits leave the queue, for this cause, and land only if a caller sends `apply`.
    HeldUntilApply(String),
    /// The edits leave the queue, and the run's next pass checks them again beside its own.
    HeldUntilNextPass(String),
    Refused(Failure),
    /// The edits are tried again: they conflict with an item that may yet be refused, the project
    /// changed after their check, or another item of their set could not be written.
    StaysQueued,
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
    pub no_more_edits_coming: bool,
    /// Some items have not run or are held, and the edits that fail may only be lacking theirs.
    pub has_items_elsewhere: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct MergeQueue {
    gate: Gate,
    /// The user asked for these edits, so a check that was already failing does not keep them out.
    is_apply: bool,
    baseline: Baseline,
    held_edits_check: EndCheckState,
    survey: EndCheckState,
    /// Every item in the queue, whatever step it is in.
    items: BTreeSet<usize>,
    /// The first and the latest arrival since the last set.
    arrivals: Option<(Duration, Duration)>,
    /// These items failed the check, and wait for the others to end.
    awaiting_more_edits: BTreeSet<usize>,
    /// These items came back as [`MergeOutcome::StaysQueued`], and let the others go first.
    postponed: BTreeSet<usize>,
    pub current: Option<Step>,
    /// The step that the last result calls for.
    upcoming: Option<Step>,
    search: Option<Search>,
    /// Only with `branch`: this splits a set that has passed into commits.
    splitter: Option<CommitSplitter>,
    /// Absent if edits go to the user's tree.
    branches: Option<Branches>,
    /// Edits are merged one item at a time, since sets of them fail for no fault of any item.
    is_one_by_one: bool,
    /// Some edits of the run have landed.
    has_landed: bool,
    /// Some edits are held until the next pass.
    has_held: bool,
    /// The check has both failed and passed on the same files.
    was_flaky: bool,
    /// How many times in a row the project changed under a check, and a check could not be run.
    outdated_checks: u32,
    broken_checks: u32,
}

/// The queue takes the edits of one branch at a time.
#[derive(Default, Serialize, Deserialize)]
struct Branches {
    /// The items of the present branch, in the order that they passed.
    order: Vec<usize>,
    /// Since the latest survey, the edits of some branch have failed the check.
    has_failed_one: bool,
}

/// How far a check of all the held or accumulated edits has got. Such a check waits until no item is left to run.
#[derive(Default, PartialEq, Serialize, Deserialize)]
enum EndCheckState {
    #[default]
    NotWanted,
    Due,
    Running,
    Done,
}

impl MergeQueue {
    pub fn new(policy: &Policy, is_apply: bool, has_landed: bool) -> Self {
        Self {
            gate: policy.gate,
            branches: policy.commits_edits.then(Branches::default),
            is_apply,
            has_landed,
            baseline: if policy.gate == Gate::VerifyAll {
                Baseline::Due
            } else {
                Baseline::NotFailing
            },
            ..Self::default()
        }
    }

    /// A run with `hold` ends each pass with a check of its held edits. One that has begun no longer counts.
    pub fn schedule_held_edits_check(&mut self) {
        if self.gate.is_verify_command() {
            self.held_edits_check = EndCheckState::Due;
        }
    }

    /// The held edits have changed, so any check of them has to be made again.
    pub fn outdate_held_edits_check(&mut self) {
        if self.held_edits_check != EndCheckState::NotWanted {
            self.held_edits_check = EndCheckState::Due;
        }
    }

    /// A survey that has begun no longer counts.
    pub fn schedule_survey(&mut self) {
        self.survey = EndCheckState::Due;
    }

    pub fn awaits_survey(&self) -> bool {
        self.survey == EndCheckState::Running
    }

    pub fn end_survey(&mut self) {
        self.current = None;
        if let Some(branches) = &mut self.branches {
            branches.has_failed_one = false;
        }
        if self.awaits_survey() {
            self.survey = EndCheckState::Done;
        }
    }

    /// What happened on one branch says nothing about the next.
    pub fn start_group(&mut self, group: Vec<usize>) {
        if let Some(branches) = &mut self.branches {
            branches.order = group;
            self.has_held = false;
            self.baseline.start_branch();
        }
    }

    pub fn push(&mut self, index: usize, now: Duration) {
        self.items.insert(index);
        self.arrivals = Some((self.arrivals.map_or(now, |(first, _)| first), now));
    }

    /// Makes the next step the current one, and says whether one was due.
    pub fn start_next_step(&mut self, now: Duration, outlook: Outlook) -> bool {
        if self.current.is_some() {
            return false;
        }
        self.current = self.next_step(now, outlook);
        self.current.is_some()
    }

    fn next_step(&mut self, now: Duration, outlook: Outlook) -> Option<Step> {
        if self.awaits_baseline() {
            return Some(Step::Check(Check::Baseline));
        }
        if let Some(step) = self.upcoming.take() {
            return Some(step);
        }
        if let Some(step) = self.splitter.as_ref().and_then(CommitSplitter::next_step) {
            return Some(step);
        }
        self.splitter = None;
        if let Some(search) = &mut self.search {
            return Some(Step::Check(search.next_part().map_or(Check::WithoutEdits, Check::Edits)));
        }
        if self.items.is_empty() && outlook.no_more_edits_coming {
            self.arrivals = None;
            return self.next_end_check().map(Step::Check);
        }
        if outlook.has_jobs && self.debounce_until().is_some_and(|until| now < until) {
            return None;
        }
        let items = self.next_set(outlook);
        if items.is_empty() {
            None
        } else if self.gate == Gate::None {
            Some(Step::Merge { items, has_passed_gate: false, is_one_commit: false })
        } else {
            Some(Step::Check(Check::Edits(items)))
        }
    }

    fn next_end_check(&mut self) -> Option<Check> {
        if self.survey == EndCheckState::Due {
            self.survey = EndCheckState::Running;
            return Some(Check::Survey);
        }
        if self.held_edits_check == EndCheckState::Due {
            self.held_edits_check = EndCheckState::Running;
            return Some(Check::HeldEdits);
        }
        None
    }

    /// The items whose edits are checked and merged together next.
    fn next_set(&mut self, outlook: Outlook) -> Vec<usize> {
        self.arrivals = None;
        let takes_everything = self.gate == Gate::VerifyAll && outlook.no_more_edits_coming;
        if takes_everything {
            self.awaiting_more_edits.clear();
        } else if self.baseline.failure().is_some() {
            // The baseline fails, so all edits wait to be checked together.
            self.awaiting_more_edits.clone_from(&self.items);
        }
        let candidates = self.items.difference(&self.awaiting_more_edits).copied();
        // Postponed items have their turn once no other is left.
        if candidates.clone().all(|index| self.postponed.contains(&index)) {
            self.postponed.clear();
        }
        let limit = if takes_everything { usize::MAX } else { self.max_set_size() };
        candidates.filter(|index| !self.postponed.contains(index)).take(limit).collect()
    }

    fn max_set_size(&self) -> usize {
        if self.is_one_by_one {
            1
        } else if self.survey == EndCheckState::NotWanted {
            MAX_SET_SIZE
        } else {
            // Edits that have accumulated were surveyed as a whole.
            usize::MAX
        }
    }

    pub fn debounce_until(&self) -> Option<Duration> {
        let (first, latest) = self.arrivals?;
        let is_waiting = self.gate != Gate::None && self.current.is_none() && !self.is_idle();
        is_waiting.then_some((latest + DEBOUNCE).min(first + MAX_DEBOUNCE))
    }

    /// Takes an item out, unless it is being written. What was checked with it no longer counts.
    pub fn withdraw(&mut self, index: usize) -> bool {
        if matches!(&self.current, Some(Step::Merge { items, .. }) if items.contains(&index)) {
            return false;
        }
        if !self.items.remove(&index) {
            return false;
        }
        self.awaiting_more_edits.remove(&index);
        self.upcoming = None;
        self.splitter = None;
        self.search = None;
        true
    }

    /// Gives up on every step that is not under way.
    pub fn close(&mut self) -> Vec<usize> {
        if self.awaits_baseline() {
            self.baseline = Baseline::NotFailing;
        }
        self.held_edits_check = EndCheckState::NotWanted;
        self.survey = EndCheckState::NotWanted;
        let items: Vec<_> = self.items.iter().copied().collect();
        items.into_iter().filter(|index| self.withdraw(*index)).collect()
    }

    /// Nothing is launched meanwhile, so that a check that cannot run is found out before any subagent is paid.
    pub fn awaits_baseline(&self) -> bool {
        self.baseline == Baseline::Due
    }

    pub fn expects_checks(&self) -> bool {
        self.gate != Gate::None
    }

    /// Whether nothing will land before another item has ended.
    pub fn is_idle(&self) -> bool {
        self.current.is_none() && self.items.len() == self.awaiting_more_edits.len()
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.items.is_empty()
    }

    pub fn is_done(&self) -> bool {
        let owes_check = self.awaits_baseline()
            || self.held_edits_check == EndCheckState::Due
            || self.survey == EndCheckState::Due;
        self.is_empty() && !owes_check
    }
}
