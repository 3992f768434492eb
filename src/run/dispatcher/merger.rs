//! Carrying the merge queue's steps out. A check is a job for a worker. A merge is written,
//! recorded, synced and settled, in that order. Each stage that blocks ends in a [`MergeEvent`].

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::event::{Event, Events, MergeEvent};
use super::jobs;
use super::recorder::Recorder;
use crate::config::Settings;
use crate::domain::changes::{Edits, FileChange};
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::template;
use crate::plan::branch_names::BranchNamer;
use crate::run::gate::Gate;
use crate::run::landing::batch::{self, Landed, Landing, MergeBatch};
use crate::run::landing::commit::{self, Committed};
use crate::run::landing::outside_writes::OutsideWrites;
use crate::run::landing::snapshot::{Base, SharedSnapshot, TrialMerge};
use crate::run::scheduler::{self, Check, Checked, MergeOutcome, PassKind, Policy, Start, Step};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::workspace::WorkspaceError;
use crate::workspace::commit::refs;
use crate::workspace::snapshot::{Retired, Snapshot, remove_if_unused};

/// Without this, a subagent could not tell why a check fails that passes in its workspace.
const WITHOUT_LEFTOVERS: &str = "\nIt ran without any ignored files, packages or empty folders that the subagent made, since those never land.";

pub struct Merger {
    /// The commit that the pass began with.
    pub first_commit: String,
    pub snapshot: SharedSnapshot,
    /// By item, the commit on which its edits passed its own `verify`.
    pub verified_on: HashMap<usize, String>,
    pub state: MergerState,
    /// The snapshot of the run's last owner, which its workers still use.
    pub retired: Option<Retired>,
    landed: Landed,
    settings: Arc<Settings>,
    policy: Policy,
    kind: PassKind,
    /// In a run with branches, this names them.
    namer: Option<BranchNamer>,
    /// Where jobs start that build on gathered or committed edits: by branch, or else for all.
    bases: HashMap<Option<String>, Base>,
}

/// What does not depend on the snapshot, and so goes to the run's next owner.
#[derive(Default, Serialize, Deserialize)]
pub struct MergerState {
    /// The tree under the latest check.
    checked_tree: String,
    /// That check is of one item, whose own workspace held more than what lands.
    omits_leftovers: bool,
    /// Trees that pass the check with no further edit.
    good_trees: HashSet<String>,
    outside_writes: OutsideWrites,
    /// The tree and the edits of the latest survey.
    surveyed: Option<(String, Vec<FileChange>)>,
    /// The items whose edits that survey had to leave out.
    clashed: Vec<usize>,
    /// The items that an `apply` is for.
    pub asked: Vec<usize>,
    /// The branch of the latest batch.
    branch: Option<String>,
}

impl Merger {
    pub fn new(
        snapshot: Snapshot,
        journal: &Journal,
        settings: Arc<Settings>,
        policy: Policy,
        kind: PassKind,
    ) -> Result<Self, StoreError> {
        let ledger = &journal.ledger;
        Ok(Self {
            namer: commit::namer(
                &snapshot,
                ledger.pass.spec.branch.as_deref(),
                &ledger.header.columns,
            ),
            first_commit: snapshot.commit.clone(),
            snapshot: SharedSnapshot::new(snapshot),
            verified_on: HashMap::new(),
            state: MergerState::default(),
            retired: None,
            landed: Landed::of(journal, None)?,
            settings,
            policy,
            kind,
            bases: HashMap::new(),
        })
    }

    /// Where an item's job starts, unless that is the pass's first snapshot.
    pub fn base_for(
        &mut self,
        start: &Start,
        journal: &Journal,
    ) -> Result<Option<Base>, StoreError> {
        let ledger = &journal.ledger;
        if !self.policy.gathers_edits || start.id.index >= ledger.items.len() {
            return Ok(start.needs_fresh_snapshot.then(|| Base::Latest(self.snapshot.clone())));
        }
        let index = start.id.index;
        let mut gathered = Vec::new();
        let mut branch = None;
        if let Some(namer) = self.namer.as_ref().filter(|_| ledger.checker().is_none()) {
            branch = Some(commit::branch_of(journal, namer, index)?);
        }
        if branch.as_ref().is_some_and(|name| !ledger.merges.branches.contains_key(name)) {
            return Ok(None);
        }
        // An item's own edits are put on top of its base, and must not be in it.
        let is_shared = !start.needs_fresh_snapshot && ledger.items[index].held_turn().is_none();
        if is_shared && let Some(known) = self.bases.get(&branch) {
            return Ok(Some(known.clone()));
        }
        if ledger.checker().is_some() {
            // A round starts from what its survey saw, however often it is cut short and resumed.
            let surveyed_at = ledger.findings.surveys.map(|(_, latest)| latest);
            gathered = ledger.gathered();
            gathered.retain(|index| ledger.items[*index].passed_at() < surveyed_at);
        }
        let batch = self.batch(&gathered, branch.as_deref(), journal)?;
        let base = Base::Gathered(self.snapshot.clone(), Arc::new((batch, Mutex::default())));
        if is_shared {
            self.bases.insert(branch, base.clone());
        }
        Ok(Some(base))
    }

    /// In a run with branches, the batch goes on top of that one's commits, or else on all.
    fn batch(
        &self,
        items: &[usize],
        branch: Option<&str>,
        journal: &Journal,
    ) -> Result<MergeBatch, StoreError> {
        let ignores_moves = self.kind == PassKind::Apply { ignores_moves: true };
        let Some(namer) = &self.namer else {
            return MergeBatch::new(items, journal, &self.landed, &self.settings, ignores_moves);
        };
        let landed =
            if branch.is_some() { Landed::of(journal, branch)? } else { Landed::default() };
        let batch = MergeBatch::new(items, journal, &landed, &self.settings, ignores_moves)?;
        Ok(batch.onto(namer.project.clone(), commit::committed(journal, branch)?))
    }

    /// The items whose edits are to land now, in the groups that land together.
    pub fn groups(&self, journal: &Journal) -> Result<Vec<Vec<usize>>, StoreError> {
        let items = if self.kind == PassKind::Items {
            journal.ledger.gathered()
        } else {
            self.state.asked.clone()
        };
        let mut groups = match &self.namer {
            Some(namer) => commit::by_branch(journal, namer, items)?,
            None => vec![items],
        };
        groups.reverse();
        Ok(groups)
    }

    pub fn has_several_branches(&self) -> bool {
        self.namer.as_ref().is_some_and(|namer| template::names(&namer.template).next().is_some())
    }

    /// Notes what a survey is run on. Fails, with the cause, if some edits have to be held.
    pub fn begin_survey(&mut self, trial: &TrialMerge) -> Result<(), String> {
        self.state.clashed.clear();
        for (index, merged) in &trial.left_out {
            match merged {
                MergeOutcome::Held(cause) => return Err(cause.clone()),
                _ => self.state.clashed.push(*index),
            }
        }
        self.state.clashed.sort_unstable();
        self.state.surveyed = Some((trial.base.tree.clone(), trial.steps.clone()));
        Ok(())
    }

    /// Returns the items whose edits clashed.
    pub fn end_round(&mut self) -> Vec<usize> {
        self.bases.clear();
        std::mem::take(&mut self.state.clashed)
    }

    /// Whether the latest survey was of these very files.
    pub fn has_surveyed(&self, trial: &TrialMerge) -> bool {
        let surveyed = self.state.surveyed.as_ref();
        surveyed.is_some_and(|(tree, steps)| *tree == trial.base.tree && *steps == trial.steps)
    }

    /// Begins the step. Returns its result at once if there is nothing to run.
    pub fn start(
        &mut self,
        step: &Step,
        journal: &Journal,
        events: &mut Events,
    ) -> Result<Option<Checked>, StoreError> {
        let items = match step {
            Step::Check(Check::Batch(items)) | Step::Merge { items, .. } => items.clone(),
            Step::Check(Check::Baseline | Check::Control) => Vec::new(),
            Step::Check(Check::Final) => journal.ledger.with_edits(Edits::Held),
            Step::Check(Check::Survey) => journal.ledger.gathered(),
        };
        match (step, &self.namer) {
            (Step::Check(Check::Control), _) => {}
            (Step::Check(Check::Batch(_)) | Step::Merge { .. }, Some(namer)) => {
                self.state.branch =
                    items.first().map(|at| commit::branch_of(journal, namer, *at)).transpose()?;
            }
            _ => self.state.branch = None,
        }
        let mut batch = self.batch(&items, self.state.branch.as_deref(), journal)?;
        let snapshot = self.snapshot.clone();
        if let Step::Merge { is_checked, is_one_commit, .. } = *step {
            batch.is_gated = is_checked;
            if let Some(branch) = self.state.branch.clone() {
                let journal = journal.clone();
                events.spawn_blocking(move || {
                    let committed =
                        commit::commit(&snapshot, &batch, &journal, branch, is_one_commit);
                    Event::Merge(MergeEvent::Committed(committed))
                });
                return Ok(None);
            }
            let checked_tree = is_checked.then(|| self.state.checked_tree.clone());
            events.spawn_blocking(move || {
                let landing = Box::new(snapshot.land(&batch, checked_tree.as_deref()));
                Event::Merge(MergeEvent::Written { batch, landing })
            });
            return Ok(None);
        }
        if self.policy.gate == Gate::Verify
            && items.is_empty()
            && *step != Step::Check(Check::Survey)
        {
            return Ok(Some(Checked::NothingToCheck));
        }
        batch.is_gated = true;
        self.state.omits_leftovers = false;
        let mut verified_on = None;
        if let [index] = items[..] {
            self.state.omits_leftovers = jobs::last_outcome(journal, index)?.has_leftovers;
            let own_verify = journal.ledger.spec_for(index).verify.clone();
            let is_same_check = self.policy.gate == Gate::Verify
                && !self.policy.gathers_edits
                && jobs::combined_check_spec(&journal.ledger, index).verify == own_verify;
            if is_same_check && !self.state.omits_leftovers {
                verified_on = self.verified_on.get(&index).cloned();
            }
        }
        events.spawn_blocking(move || {
            let trial = snapshot.try_merge(&batch, verified_on);
            Event::Merge(MergeEvent::TrialReady { last: items.last().copied(), trial })
        });
        Ok(None)
    }

    /// The check's result, if that is known without running it.
    pub fn begin_check(&mut self, trial: &TrialMerge, has_edits: bool) -> Option<Checked> {
        self.state.checked_tree.clone_from(&trial.base.tree);
        if !has_edits && !trial.steps.is_empty() {
            // The steps are commits, so the snapshot's tree alone does not say what is checked.
            self.state.checked_tree = uuid::Uuid::new_v4().to_string();
        }
        if !trial.left_out.is_empty() {
            return Some(Checked::LeftOut(trial.left_out.clone()));
        }
        let is_known_good = !has_edits && self.state.good_trees.contains(&self.state.checked_tree);
        let is_surveyed = self.policy.gate == Gate::Findings && self.has_surveyed(trial);
        (trial.is_verified || is_known_good || is_surveyed).then_some(Checked::Passed)
    }

    pub fn end_check(&mut self, verdict: Verdict, has_edits: bool) -> Checked {
        match verdict {
            Verdict::Completed => {
                if !has_edits {
                    self.state.good_trees.insert(self.state.checked_tree.clone());
                }
                Checked::Passed
            }
            Verdict::Failed(mut failure)
                if matches!(failure.reason, Reason::VerifyFailed | Reason::Timeout) =>
            {
                if self.state.omits_leftovers {
                    failure.detail += WITHOUT_LEFTOVERS;
                }
                Checked::Failed(failure)
            }
            Verdict::Failed(failure) => Checked::Broken(failure),
            Verdict::Cancelled => broken("the run was stopped"),
        }
    }

    /// Records a batch that is in the tree, and has it synced and settled. If nothing was written,
    /// the step is over, and its event is returned.
    pub fn record(
        &mut self,
        batch: MergeBatch,
        Landing { written, left_out }: Landing,
        recorder: &mut Recorder,
        events: &mut Events,
    ) -> Option<scheduler::Event> {
        let Some((written, steps)) = written else {
            return Some(scheduler::Event::Merged(left_out));
        };
        let files: HashMap<_, _> =
            batch.candidates.iter().map(|it| (it.index, &it.files)).collect();
        for (index, steps) in &steps {
            self.landed.add(*index, files[index]);
            self.state.outside_writes.note_merge(files[index], steps);
        }
        let results =
            steps.iter().map(|(index, _)| (*index, MergeOutcome::Landed)).chain(left_out).collect();
        let recorded = recorder.write(|journal| batch::record_merge(journal, &written, steps));
        let sync = recorder.sync_job();
        let snapshot = self.snapshot.clone();
        let passed_verify_all = batch.is_gated && self.policy.gate == Gate::VerifyAll;
        events.spawn_blocking(move || {
            let recorded = batch::keep_or_roll_back(written, recorded.and_then(|()| sync()));
            // Knowing that this tree passes saves a check when the next suspect is to be blamed.
            let good =
                if passed_verify_all && recorded.is_ok() { snapshot.latest().ok() } else { None };
            Event::Merge(MergeEvent::Settled {
                results,
                recorded,
                good_tree: good.map(|it| it.tree),
            })
        });
        None
    }

    pub fn record_commits(
        &mut self,
        committed: Committed,
        recorder: &mut Recorder,
        events: &mut Events,
    ) {
        let Committed { branch, records, results } = committed;
        self.bases.clear();
        let has_commits = !records.is_empty();
        let recorded =
            recorder.write(|journal| records.into_iter().try_for_each(|it| journal.append(it)));
        let sync = recorder.sync_job();
        let run_dir = recorder.journal().dir.clone();
        events.spawn_blocking(move || {
            let recorded = recorded.and_then(|()| sync()).map_err(Into::into);
            if recorded.is_ok() && has_commits {
                refs::forget_unrecorded(&run_dir, &branch);
            }
            Event::Merge(MergeEvent::Settled { results, recorded, good_tree: None })
        });
    }

    pub fn note_good_tree(&mut self, tree: String) {
        self.state.good_trees.insert(tree);
    }

    /// A warning about files that changed in the project, but not by this pass.
    pub fn outside_writes(&mut self) -> Result<Option<String>, WorkspaceError> {
        self.state.outside_writes.take_warning(&mut self.snapshot.lock())
    }

    /// Removes the snapshots, and returns the last warning of outside writes.
    pub fn finish(mut self) -> Result<Option<String>, WorkspaceError> {
        if let Some(retired) = &self.retired {
            remove_if_unused(&retired.work_dir);
        }
        self.outside_writes()
    }
}

/// A check that says nothing about the edits.
pub fn broken(cause: impl ToString) -> Checked {
    Checked::Broken(Failure::new(Reason::SpawnError, cause.to_string()))
}

/// An `apply` needs no key, but without the key it cannot mask what a check prints.
pub fn withhold_output(outcome: &mut Outcome) {
    if let Verdict::Failed(Failure { detail, .. }) = &mut outcome.verdict
        && let Some((summary, _)) = detail.split_once('\n')
    {
        *detail = format!(
            "{summary}\nIts output is withheld, since the run's keys are not at hand here to be masked in it. To see it, run the command yourself with the patch."
        );
    }
}
