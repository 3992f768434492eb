//! A pass's view of the project: the tree that each job starts from, and what has landed so far.
//! `merge_steps.rs` has the methods that check and merge edits.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::surveys::LatestSurvey;
use crate::config::Settings;
use crate::domain::template;
use crate::plan::branch_names::BranchNamer;
use crate::run::landing::commit;
use crate::run::landing::merge_set::{MergeSet, MergedChanges};
use crate::run::landing::outside_writes::OutsideWrites;
use crate::run::landing::snapshot::{Base, SharedSnapshot};
use crate::run::scheduler::{PassKind, Policy, Start};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::{Hold, Ledger};
use crate::workspace::WorkspaceError;
use crate::workspace::snapshot::{Retired, Snapshot, remove_if_unused};

pub struct Merger {
    /// The commit that the pass began with.
    pub first_commit: String,
    pub snapshot: SharedSnapshot,
    /// By item, the commit on which its edits passed its own `verify`.
    pub verified_on: HashMap<usize, String>,
    pub state: MergerState,
    /// The snapshot of the run's last owner, which its workers still use.
    pub retired: Option<Retired>,
    pub merged: MergedChanges,
    pub settings: Arc<Settings>,
    pub policy: Policy,
    pub kind: PassKind,
    /// Where jobs start that build on accumulated or committed edits: by branch, or else for all.
    pub bases: HashMap<Option<String>, Base>,
    /// In a run with branches, this names them.
    namer: Option<BranchNamer>,
}

/// What does not depend on the snapshot, and so goes to the run's next owner.
#[derive(Default, Serialize, Deserialize)]
pub struct MergerState {
    /// The project's tree when the latest check began, without the edits that were being checked.
    pub base_tree_of_check: String,
    /// That check is of one item, whose own workspace had files that do not land.
    pub item_had_leftovers: bool,
    /// Trees that pass the gate with no further edit.
    pub good_trees: HashSet<String>,
    pub outside_writes: OutsideWrites,
    pub survey: LatestSurvey,
    /// Empty, unless the pass is an `apply`.
    pub items_to_apply: Vec<usize>,
    /// The branch of the edits that were last checked or committed.
    pub branch: Option<String>,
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
        let template = ledger.pass.spec.branch.as_deref();
        Ok(Self {
            namer: commit::namer(&snapshot, template, &ledger.header.columns),
            first_commit: snapshot.commit.clone(),
            snapshot: SharedSnapshot::new(snapshot),
            verified_on: HashMap::new(),
            state: MergerState::default(),
            retired: None,
            merged: MergedChanges::of(journal, None)?,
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
        let index = start.id.index;
        if !self.policy.merges_at_end || index >= ledger.items.len() {
            return Ok(start.needs_fresh_snapshot.then(|| Base::Latest(self.snapshot.clone())));
        }
        let has_findings = ledger.findings_command().is_some();
        let branch = if has_findings { None } else { self.branch_of(&[index], journal)? };
        if branch.as_ref().is_some_and(|name| !ledger.merges.branches.contains_key(name)) {
            return Ok(None);
        }
        // An item's own edits are put on top of its base, and must not be in it.
        let is_shared =
            !start.needs_fresh_snapshot && ledger.items[index].earlier_held_turn().is_none();
        if is_shared && let Some(known) = self.bases.get(&branch) {
            return Ok(Some(known.clone()));
        }
        let mut accumulated = Vec::new();
        if has_findings {
            // A round starts from what its survey saw, however often it is cut short and resumed.
            let surveyed_at = ledger.findings.surveys.map(|(_, latest)| latest);
            accumulated = ledger.accumulated();
            accumulated.retain(|index| ledger.items[*index].passed_at() < surveyed_at);
        }
        let set = self.merge_set(&accumulated, branch.as_deref(), journal)?;
        let base = Base::Accumulated(self.snapshot.clone(), Arc::new((set, Mutex::default())));
        if is_shared {
            self.bases.insert(branch, base.clone());
        }
        Ok(Some(base))
    }

    /// `commit` is absent if the job was begun by the run's last owner.
    pub fn note_verified(&mut self, index: usize, commit: Option<String>) {
        match commit {
            Some(commit) => self.verified_on.insert(index, commit),
            None => self.verified_on.remove(&index),
        };
    }

    /// The branch that these items share, in a run with branches.
    pub fn branch_of(
        &self,
        items: &[usize],
        journal: &Journal,
    ) -> Result<Option<String>, StoreError> {
        match (&self.namer, items.first()) {
            (Some(namer), Some(index)) => commit::branch_of(journal, namer, *index).map(Some),
            _ => Ok(None),
        }
    }

    /// In a run with branches, the set goes on top of that branch's commits, or else on those of all.
    pub fn merge_set(
        &self,
        items: &[usize],
        branch: Option<&str>,
        journal: &Journal,
    ) -> Result<MergeSet, StoreError> {
        let ignores_head_change = self.kind == PassKind::Apply { ignores_head_change: true };
        let on_top_of = |merged: &MergedChanges| {
            MergeSet::new(items, journal, merged, &self.settings, ignores_head_change)
        };
        let Some(namer) = &self.namer else { return on_top_of(&self.merged) };
        let set = match branch {
            Some(_) => on_top_of(&MergedChanges::of(journal, branch)?)?,
            None => on_top_of(&MergedChanges::default())?,
        };
        Ok(set.onto(namer.project.clone(), commit::committed(journal, branch)?))
    }

    /// The items whose edits are to land now, in the groups that land together. The last is next.
    pub fn groups(&self, journal: &Journal) -> Result<Vec<Vec<usize>>, StoreError> {
        let ledger = &journal.ledger;
        let mut items = match self.kind {
            PassKind::Items => ledger.accumulated(),
            PassKind::Apply { .. } => self.state.items_to_apply.clone(),
        };
        // A pass for some items lands theirs alone. Fixes of findings were surveyed as a whole.
        if self.kind == PassKind::Items && !self.has_rounds(ledger) {
            items.retain(|index| {
                ledger.pass.covers(*index)
                    || matches!(ledger.items[*index].hold(), Some(Hold::UntilNextPass(_)))
            });
        }
        let mut groups = match &self.namer {
            Some(namer) => commit::by_branch(journal, namer, items)?,
            None => vec![items],
        };
        groups.reverse();
        Ok(groups)
    }

    /// Whether the pass repeats `items_command` until it has no finding left.
    pub fn has_rounds(&self, ledger: &Ledger) -> bool {
        self.kind == PassKind::Items && ledger.findings_command().is_some()
    }

    pub fn has_several_branches(&self) -> bool {
        self.namer.as_ref().is_some_and(|namer| template::names(&namer.template).next().is_some())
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
