//! Carrying out the steps of the merge queue, one at a time. The functions are in the order of a step:
//!
//! - A check: `dry_run_merge`, `prepare_check`, a worker runs the command, `on_check_ended`.
//! - A merge: `start_landing`, then `record_write` or `record_commits`, and last the write is kept
//!   or rolled back. The files are written by `SharedSnapshot::land`, through `MergeSet::write`,
//!   `ProjectLock::write` and `Tree::apply`.
//!
//! Whatever blocks runs on another thread, and comes back as a [`MergeEvent`].

use std::collections::{HashMap, HashSet};

use super::backlog;
use super::event::{DispatcherEvent, Events, JobKey, MergeEvent};
use super::jobs::{self, CheckCommands};
use super::merger::Merger;
use super::recorder::Recorder;
use super::workers::Assignment;
use crate::agent::spec::AgentSpec;
use crate::domain::changes::Edits;
use crate::domain::findings::Findings;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::plan::Plan;
use crate::run::decision::PassItems;
use crate::run::gate::Gate;
use crate::run::landing::commit::{self, Committed};
use crate::run::landing::merge_set::{self, MergeSet, WriteResult};
use crate::run::landing::snapshot::DryRun;
use crate::run::scheduler::{
    Check, CheckResult, Ending, MergeOutcome, NextRound, PassKind, Scheduler, SchedulerEvent, Step,
};
use crate::run::{RunError, findings};
use crate::store::event::JournalEvent;
use crate::store::ledger::Ledger;
use crate::workspace::commit::refs;

/// Without this, a subagent could not tell why a check fails that passes in its workspace.
const WITHOUT_LEFTOVERS: &str = "\nIt ran without any ignored files, packages or empty folders that the subagent made, since those never land.";
const STOPPED: &str = "the run was stopped";

/// The parts of the dispatcher that a step works with.
pub struct StepContext<'a> {
    pub step: &'a Step,
    pub plan: &'a Plan,
    pub scheduler: &'a Scheduler,
    pub recorder: &'a mut Recorder,
    pub events: &'a mut Events,
}

pub enum StepProgress {
    /// Work has begun on another thread, and will end in a [`MergeEvent`].
    InBackground,
    NeedsWorker(Box<Assignment>),
    Ended(SchedulerEvent),
}

/// An error means that the journal cannot be used, so the run has to stop.
pub type StepResult = Result<StepProgress, RunError>;

impl Merger {
    pub fn start_step(&mut self, context: StepContext) -> StepResult {
        match *context.step {
            // A run with branches and no findings has nothing to run, and only groups its edits.
            Step::Check(Check::Survey) if !self.has_rounds(&context.recorder.journal().ledger) => {
                self.plan_next_round(Vec::new(), None, context)
            }
            Step::Check(ref check) => self.dry_run_merge(check, context),
            Step::Merge { ref items, has_passed_gate, is_one_commit } => {
                self.start_landing(items, has_passed_gate, is_one_commit, context)
            }
        }
    }

    pub fn on_event(&mut self, event: MergeEvent, context: StepContext) -> StepResult {
        match event {
            MergeEvent::DryRunReady { last_item, dry_run: Ok(dry_run) } => {
                self.prepare_check(last_item, dry_run, context)
            }
            MergeEvent::DryRunReady { dry_run: Err(error), .. } => {
                self.give_up_check(error, context)
            }
            MergeEvent::Written { set, result } => Ok(self.record_write(&set, *result, context)),
            MergeEvent::Committed(committed) => Ok(self.record_commits(committed, context)),
            MergeEvent::KeptOrRolledBack { results, recorded, good_tree } => {
                recorded?;
                self.state.good_trees.extend(good_tree);
                Ok(StepProgress::Ended(SchedulerEvent::Merged(results)))
            }
        }
    }

    /// Works out what the project would be with the check's edits, and writes nothing.
    fn dry_run_merge(&mut self, check: &Check, context: StepContext) -> StepResult {
        let journal = context.recorder.journal();
        let items = match check {
            Check::Edits(items) => items.clone(),
            Check::Baseline | Check::WithoutEdits => Vec::new(),
            Check::HeldEdits => journal.ledger.with_edits(Edits::Held),
            Check::Survey => journal.ledger.accumulated(),
        };
        match check {
            Check::Edits(items) => self.state.branch = self.branch_of(items, journal)?,
            // This is about the edits that have just failed, so it stays on their branch.
            Check::WithoutEdits => {}
            Check::Baseline | Check::HeldEdits | Check::Survey => self.state.branch = None,
        }
        if self.policy.gate == Gate::Verify && items.is_empty() && *check != Check::Survey {
            return Ok(checked(CheckResult::NothingToCheck));
        }
        let mut set = self.merge_set(&items, self.state.branch.as_deref(), journal)?;
        set.goes_through_gate = true;
        self.state.item_had_leftovers = false;
        let mut verified_on = None;
        if let [index] = items[..] {
            self.state.item_had_leftovers = jobs::last_outcome(journal, index)?.has_leftovers;
            if !self.state.item_had_leftovers && self.gate_is_own_verify(index, &journal.ledger) {
                verified_on = self.verified_on.get(&index).cloned();
            }
        }
        let snapshot = self.snapshot.clone();
        context.events.spawn_blocking(move || {
            let dry_run = snapshot.dry_run(&set, verified_on);
            let last_item = items.last().copied();
            DispatcherEvent::Merge(MergeEvent::DryRunReady { last_item, dry_run })
        });
        Ok(StepProgress::InBackground)
    }

    fn gate_is_own_verify(&self, index: usize, ledger: &Ledger) -> bool {
        self.policy.gate == Gate::Verify
            && !self.policy.merges_at_end
            && jobs::gate_spec(ledger, index).verify == ledger.spec_for(index).verify
    }

    /// Makes the job for a worker, unless the result is known without one.
    fn prepare_check(
        &mut self,
        last_item: Option<usize>,
        dry_run: DryRun,
        context: StepContext,
    ) -> StepResult {
        let journal = context.recorder.journal();
        let has_edits = last_item.is_some();
        let commands = if *context.step == Step::Check(Check::Survey) {
            if let Err(cause) = self.state.survey.begin(&dry_run) {
                return self.give_up_check(cause, context);
            }
            CheckCommands { gate: false, items_command: true }
        } else {
            self.note_base_tree(&dry_run, has_edits);
            if let Some(known) = self.known_result(&dry_run, has_edits) {
                return Ok(checked(known));
            }
            // One of several branches has only some of the fixes, so its findings prove nothing.
            let needs_findings = matches!(context.step, Step::Check(Check::Edits(_)))
                && self.has_rounds(&journal.ledger)
                && !self.has_several_branches()
                && !self.state.survey.was_run_on(&dry_run);
            CheckCommands {
                gate: self.policy.gate.is_verify_command(),
                items_command: needs_findings,
            }
        };
        if context.scheduler.is_killed() {
            return self.give_up_check(STOPPED, context);
        }
        if !commands.gate && !commands.items_command {
            return Ok(checked(CheckResult::Passed));
        }
        match jobs::gate_check(last_item, dry_run, commands, context.plan, journal) {
            Ok(job) => {
                let assignment =
                    Assignment { key: JobKey::GateCheck { has_edits }, job, base: None };
                Ok(StepProgress::NeedsWorker(Box::new(assignment)))
            }
            Err(error) => self.give_up_check(error, context),
        }
    }

    /// If the check passes, its edits land only if the project is still this tree.
    fn note_base_tree(&mut self, dry_run: &DryRun, has_edits: bool) {
        self.state.base_tree_of_check = if !has_edits && !dry_run.file_changes.is_empty() {
            // The changes are a branch's commits, so the snapshot's tree does not say what is checked.
            uuid::Uuid::new_v4().to_string()
        } else {
            dry_run.base.tree.clone()
        };
    }

    fn known_result(&self, dry_run: &DryRun, has_edits: bool) -> Option<CheckResult> {
        if !dry_run.left_out.is_empty() {
            return Some(CheckResult::LeftOut(dry_run.left_out.clone()));
        }
        let is_known_good =
            !has_edits && self.state.good_trees.contains(&self.state.base_tree_of_check);
        let is_surveyed =
            self.policy.gate == Gate::Findings && self.state.survey.was_run_on(dry_run);
        if dry_run.passed_on_same_tree || is_known_good || is_surveyed {
            return Some(CheckResult::Passed);
        }
        None
    }

    /// `findings` are there if `items_command` ran to its end.
    pub fn on_check_ended(
        &mut self,
        mut outcome: Outcome,
        findings: Option<Findings>,
        has_edits: bool,
        context: StepContext,
    ) -> StepResult {
        let journal = context.recorder.journal();
        match (context.step, findings) {
            (Step::Check(Check::Survey), Some(left)) => return self.end_survey(&left, context),
            (Step::Check(Check::Survey), None) => {
                let cause = outcome.failure().map_or(STOPPED, |failure| &failure.detail);
                return self.give_up_check(cause, context);
            }
            (Step::Check(Check::Edits(items)), Some(left)) => {
                outcome.verdict = match findings::obstacle_to_landing(journal, items, &left) {
                    Ok(None) => Verdict::Completed,
                    Ok(Some(cause)) => Verdict::Failed(Failure::new(Reason::VerifyFailed, cause)),
                    Err(error) => return self.give_up_check(error, context),
                };
            }
            _ => {}
        }
        if self.kind != PassKind::Items && !has_authors_keys(context.plan, &journal.ledger) {
            withhold_output(&mut outcome);
        }
        for text in outcome.warnings {
            let ledger = &context.recorder.journal().ledger;
            if !ledger.warnings.texts().any(|said| said.ends_with(&text)) {
                context.recorder.append_all([JournalEvent::Warning { text }])?;
            }
        }
        let result = self.result_of(outcome.verdict);
        if result == CheckResult::Passed && !has_edits {
            self.state.good_trees.insert(self.state.base_tree_of_check.clone());
        }
        tracing::debug!(passed = result == CheckResult::Passed, "combined check ended");
        Ok(checked(result))
    }

    fn result_of(&self, verdict: Verdict) -> CheckResult {
        let mut failure = match verdict {
            Verdict::Completed => return CheckResult::Passed,
            Verdict::Cancelled => return broken(STOPPED),
            Verdict::Failed(failure) => failure,
        };
        if !matches!(failure.reason, Reason::VerifyFailed | Reason::Timeout) {
            return CheckResult::Broken(failure);
        }
        if self.state.item_had_leftovers {
            failure.detail += WITHOUT_LEFTOVERS;
        }
        CheckResult::Failed(failure)
    }

    /// Ends a check that says nothing about the edits. After such a survey, they are held.
    fn give_up_check(&mut self, cause: impl ToString, context: StepContext) -> StepResult {
        if *context.step != Step::Check(Check::Survey) {
            return Ok(checked(broken(cause)));
        }
        let text = cause.to_string();
        let obstacle = text.lines().next().unwrap_or_default().to_owned();
        if context.scheduler.awaits_survey() {
            context.recorder.append_all([JournalEvent::Warning { text }])?;
        }
        self.plan_next_round(Vec::new(), Some(obstacle), context)
    }

    fn end_survey(&mut self, left: &Findings, context: StepContext) -> StepResult {
        if !context.scheduler.awaits_survey() {
            return Ok(StepProgress::Ended(SchedulerEvent::Surveyed(None)));
        }
        self.bases.clear();
        let max_rounds = self.settings.limits.rounds.get();
        let due = self.state.survey.end(left, max_rounds, context.recorder)?;
        let journal = context.recorder.journal();
        let obstacle = findings::obstacle_to_landing(journal, &journal.ledger.accumulated(), left)?;
        self.plan_next_round(due, obstacle, context)
    }

    /// `obstacle` is why the accumulated edits may not land, if no further item runs.
    fn plan_next_round(
        &self,
        mut due: Vec<usize>,
        obstacle: Option<String>,
        context: StepContext,
    ) -> StepResult {
        if !context.scheduler.awaits_survey() {
            return Ok(StepProgress::Ended(SchedulerEvent::Surveyed(None)));
        }
        let journal = context.recorder.journal();
        let ledger = &journal.ledger;
        // A pass for some items leaves the others pending, as does a run that has outgrown its limit.
        due.retain(|index| ledger.pass.covers(*index));
        let item_limit = self.settings.limits.item_limit(&ledger.pass.spec);
        let asked_for = if ledger.pass.only.is_empty() { ledger.items.len() } else { due.len() };
        if asked_for > item_limit {
            due.clear();
        }
        let due = PassItems { to_launch: due, ..PassItems::default() };
        let round = NextRound {
            total: ledger.items.len(),
            launch: backlog::queued_items(journal, context.plan, &due)?,
            ending: Ending { groups: self.groups(journal)?, obstacle },
        };
        Ok(StepProgress::Ended(SchedulerEvent::Surveyed(Some(round))))
    }

    /// Writes the items' edits to the user's tree, or commits them to their branch.
    fn start_landing(
        &mut self,
        items: &[usize],
        has_passed_gate: bool,
        is_one_commit: bool,
        context: StepContext,
    ) -> StepResult {
        let journal = context.recorder.journal();
        self.state.branch = self.branch_of(items, journal)?;
        let mut set = self.merge_set(items, self.state.branch.as_deref(), journal)?;
        set.goes_through_gate = has_passed_gate;
        let snapshot = self.snapshot.clone();
        if let Some(branch) = self.state.branch.clone() {
            let journal = journal.clone();
            context.events.spawn_blocking(move || {
                let committed = commit::commit(&snapshot, &set, &journal, branch, is_one_commit);
                DispatcherEvent::Merge(MergeEvent::Committed(committed))
            });
        } else {
            let base_tree_of_check = has_passed_gate.then(|| self.state.base_tree_of_check.clone());
            context.events.spawn_blocking(move || {
                let result = Box::new(snapshot.land(&set, base_tree_of_check.as_deref()));
                DispatcherEvent::Merge(MergeEvent::Written { set, result })
            });
        }
        Ok(StepProgress::InBackground)
    }

    /// The write is kept if its records reach the disk, and is rolled back if not.
    fn record_write(
        &mut self,
        set: &MergeSet,
        WriteResult { written, left_out }: WriteResult,
        context: StepContext,
    ) -> StepProgress {
        let Some((written, changes_by_item)) = written else {
            return StepProgress::Ended(SchedulerEvent::Merged(left_out));
        };
        let patches: HashMap<_, _> =
            set.candidates.iter().map(|it| (it.index, &it.files)).collect();
        let mut results = Vec::new();
        for (index, changes) in &changes_by_item {
            self.merged.add(*index, patches[index]);
            self.state.outside_writes.note_merge(patches[index], changes);
            results.push((*index, MergeOutcome::Landed));
        }
        results.extend(left_out);
        let recorded = context
            .recorder
            .write(|journal| merge_set::record_merge(journal, &written, changes_by_item));
        let sync = context.recorder.sync_job();
        let snapshot = self.snapshot.clone();
        let passed_verify_all = set.goes_through_gate && self.policy.gate == Gate::VerifyAll;
        context.events.spawn_blocking(move || {
            let recorded = merge_set::keep_or_roll_back(written, recorded.and_then(|()| sync()));
            // Knowing that this tree passes saves the `WithoutEdits` check if a later set fails.
            let mut good_tree = None;
            if passed_verify_all && recorded.is_ok() {
                good_tree = snapshot.resnapshot().ok().map(|revision| revision.tree);
            }
            DispatcherEvent::Merge(MergeEvent::KeptOrRolledBack { results, recorded, good_tree })
        });
        StepProgress::InBackground
    }

    fn record_commits(&mut self, committed: Committed, context: StepContext) -> StepProgress {
        let Committed { branch, records, results } = committed;
        self.bases.clear();
        let has_commits = !records.is_empty();
        let recorded = context.recorder.append_all(records);
        let sync = context.recorder.sync_job();
        let run_dir = context.recorder.journal().dir.clone();
        context.events.spawn_blocking(move || {
            let recorded = recorded.and_then(|()| sync()).map_err(Into::into);
            if recorded.is_ok() && has_commits {
                refs::forget_unrecorded(&run_dir, &branch);
            }
            let event = MergeEvent::KeptOrRolledBack { results, recorded, good_tree: None };
            DispatcherEvent::Merge(event)
        });
        StepProgress::InBackground
    }
}

/// How a step ends that the journal could not record. Edits that were to land are held.
pub fn failed_step(step: Step, error: &RunError) -> SchedulerEvent {
    match step {
        Step::Check(Check::Survey) => SchedulerEvent::Surveyed(None),
        Step::Check(_) => SchedulerEvent::Checked(broken(error)),
        Step::Merge { items, .. } => {
            let held = |index| (index, MergeOutcome::HeldUntilApply(error.to_string()));
            SchedulerEvent::Merged(items.into_iter().map(held).collect())
        }
    }
}

fn checked(result: CheckResult) -> StepProgress {
    StepProgress::Ended(SchedulerEvent::Checked(result))
}

fn broken(cause: impl ToString) -> CheckResult {
    CheckResult::Broken(Failure::new(Reason::SpawnError, cause.to_string()))
}

/// Whether the plan can mask the keys of the agents whose edits the pass is to land.
fn has_authors_keys(plan: &Plan, ledger: &Ledger) -> bool {
    let author = |index: &usize| ledger.provenance.agent_name(&ledger.items[*index]);
    let authors: HashSet<_> = ledger.pass.merging.iter().map(author).collect();
    let is_author = |name: &str| authors.contains(&Some(name)) || authors.contains(&None);
    ledger.pass.agents.iter().filter(|stored| is_author(&stored.name)).all(|stored| {
        let keys = plan.agents.get(&stored.name).map(AgentSpec::key_list);
        plan.agent_models.iter().any(|(name, _)| *name == stored.name)
            && keys.is_some_and(|keys| stored.keys.iter().all(|key| keys.contains(key)))
    })
}

/// An `apply` needs no key, but without the key it cannot mask what a check prints.
fn withhold_output(outcome: &mut Outcome) {
    if let Verdict::Failed(Failure { detail, .. }) = &mut outcome.verdict
        && let Some((summary, _)) = detail.split_once('\n')
    {
        *detail = format!(
            "{summary}\nIts output is withheld, since the run's keys are not at hand here to be masked in it. To see it, run the command yourself with the patch."
        );
    }
}
