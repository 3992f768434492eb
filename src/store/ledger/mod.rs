//! A run's state, folded from its journal. The owner and every reader use this one fold, so their
//! counts cannot differ. It keeps offsets in place of text, to stay small.

mod findings;
mod fold;
mod item;
mod merges;
mod overrides;
mod provenance;
mod summary;
mod turn;
mod usage;
mod warnings;

use std::collections::HashMap;

use jiff::Timestamp;

use self::findings::FindingsState;
pub use self::item::{ItemState, StatusAndEdits};
use self::merges::Merges;
use self::overrides::{Overrides, OverridesId};
pub use self::provenance::{Provenance, TaskSettings};
pub use self::summary::{SummaryState, SummaryStep};
pub use self::turn::{AppliedEdits, ChangesRef, FailedCheck, Hold, Offset, Phase, Prompt};
use self::usage::UsageTotal;
use self::warnings::Warnings;
use super::event::{Header, Pass};
use crate::domain::changes::Edits;
use crate::domain::counts::{Counts, RunState, Status, StopReason};
use crate::domain::request::{Source, TaskSpec, is_selected};

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub header: Header,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// What the latest pass was asked to do.
    pub pass: Pass,
    pub status: PassStatus,
    pub items: Vec<ItemState>,
    pub summary: SummaryState,
    pub merges: Merges,
    pub findings: FindingsState,
    pub overrides: Overrides,
    pub provenance: Provenance,
    /// The id in `provenance` of the settings that go with an item's overrides, as things stand.
    /// Comparing a large schema for each record would take longer than all else.
    settings_ids: HashMap<Option<OverridesId>, u32>,
    pub usage: UsageTotal,
    /// The number of processes started.
    subagents: usize,
    pub warnings: Warnings,
    /// The owner's answer to each request from its mailbox, by the request's id.
    pub receipts: HashMap<String, Receipt>,
    /// The names of the folders under `work/` that the run's passes have used.
    pub work_dirs: Vec<String>,
}

/// How the latest pass is going, or how it ended.
#[derive(Debug, Clone, Default)]
pub struct PassStatus {
    state: PassState,
    pub is_detached: bool,
    /// Why the run had stopped before this pass.
    pub earlier_stop_reason: Option<StopReason>,
    /// The latest time that a provider has named for the reset of a spent account.
    pub resets_at: Option<Timestamp>,
    /// The pass's `verify` has passed for some item, so it is known to run.
    pub verify_has_passed: bool,
}

#[derive(Debug, Clone)]
enum PassState {
    Running(Running),
    Ended(Option<StopReason>),
}

impl Default for PassState {
    fn default() -> Self {
        Self::Running(Running::default())
    }
}

#[derive(Debug, Clone, Default)]
pub struct Running {
    /// When each running attempt was launched.
    pub launch_times: HashMap<usize, Timestamp>,
    /// For each item whose reviewer is running, the id of that agent.
    pub reviewers: HashMap<usize, Option<u32>>,
    /// For items that joined later, the id of the project's HEAD at that time.
    git_heads: HashMap<usize, u32>,
    pub queued_slots: usize,
    /// Nothing is launched before this time, since the account is spent.
    pub waiting_until: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Receipt {
    Acknowledged,
    Declined,
}

impl Ledger {
    pub fn running(&self) -> Option<&Running> {
        match &self.status.state {
            PassState::Running(running) => Some(running),
            PassState::Ended(_) => None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.running().is_some()
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        match self.status.state {
            PassState::Running(_) => None,
            PassState::Ended(reason) => reason,
        }
    }

    pub fn state(&self) -> RunState {
        match self.status.state {
            PassState::Running(_) => RunState::Running,
            PassState::Ended(Some(_)) => RunState::Stopped,
            PassState::Ended(None) => RunState::Finished,
        }
    }

    /// Whether the run was stopped from outside, so that an identical call picks it up again.
    pub fn was_cut_short(&self) -> bool {
        self.stop_reason().is_some_and(StopReason::is_from_outside)
    }

    pub fn waiting_until(&self) -> Option<Timestamp> {
        self.running()?.waiting_until
    }

    /// When the item's attempt was launched, if one is running.
    pub fn launch_time(&self, index: usize) -> Option<Timestamp> {
        self.running()?.launch_times.get(&index).copied()
    }

    /// The run's `items_command`, if its edits accumulate until that has no finding left.
    pub fn findings_command(&self) -> Option<&str> {
        match &self.header.source {
            Some(Source::Command(command)) if self.pass.spec.edit && !self.items.is_empty() => {
                self.findings.surveys.map(|_| command.as_str())
            }
            _ => None,
        }
    }

    /// Whether edits that pass wait until every item has ended.
    pub fn merges_at_end(&self) -> bool {
        self.findings_command().is_some() || self.pass.spec.branch.is_some()
    }

    /// The items whose edits have passed and wait for the rounds to end, in the order that they passed.
    pub fn accumulated(&self) -> Vec<usize> {
        let mut indexes = self.indexes_where(ItemState::has_edits_waiting);
        indexes.sort_by_key(|index| self.items[*index].passed_at());
        indexes
    }

    /// An item, or a part of a summary.
    pub fn item_or_part(&self, index: usize) -> Option<&ItemState> {
        self.items.get(index).or_else(|| Some(&self.summary.part(index)?.state))
    }

    /// The run's spec, with any overrides that retries have sent for this item alone.
    pub fn spec_for(&self, index: usize) -> &TaskSpec {
        match self.items.get(index).and_then(|item| item.overrides) {
            Some(id) => self.overrides.spec(id),
            None => &self.pass.spec,
        }
    }

    /// The settings under which the item got its last result.
    pub fn settings_of(&self, index: usize) -> Option<&TaskSettings> {
        self.provenance.settings(self.items.get(index)?.turn.origin)
    }

    /// Whether the item completed a task, or fitted a schema, that has since been replaced.
    pub fn answers_earlier_task(&self, index: usize) -> bool {
        let item = &self.items[index];
        let present_id = self.settings_ids.get(&item.overrides).copied();
        if item.status() != Status::Completed || item.turn.origin.settings == present_id {
            return false;
        }
        let now = self.spec_for(index);
        self.settings_of(index).is_some_and(|TaskSettings { spec, .. }| {
            spec.task != now.task || spec.result_schema != now.result_schema
        })
    }

    /// Whether the item is running, or waits for a launch in a pass that is.
    pub fn is_under_way(&self, index: usize) -> bool {
        match self.items.get(index).map(ItemState::status) {
            Some(Status::Running) => true,
            Some(Status::Pending) => {
                self.is_running() && self.pass.covers(index) && !self.pass.only_combines
            }
            _ => false,
        }
    }

    /// Why edits that were to land are held, if any are.
    pub fn hold_cause(&self) -> Option<&str> {
        self.items.iter().find_map(|item| match item.hold()? {
            Hold::UntilApply(cause) | Hold::UntilNextPass(cause) => Some(&**cause),
            Hold::Interrupted => None,
        })
    }

    pub fn indexes_where(&self, test: impl Fn(&ItemState) -> bool) -> Vec<usize> {
        (0..self.items.len()).filter(|index| test(&self.items[*index])).collect()
    }

    pub fn with_edits(&self, edits: Edits) -> Vec<usize> {
        self.indexes_where(|item| item.edits() == Some(edits))
    }

    /// Every turn's edits that are in the user's tree, with its item, in the order of landing.
    pub fn applied_edits(&self) -> Vec<(usize, &AppliedEdits)> {
        let mut all = Vec::new();
        for (index, item) in self.items.iter().enumerate() {
            all.extend(item.applied_edits().map(|applied| (index, applied)));
        }
        all.sort_by_key(|(_, applied)| applied.merge_at);
        all
    }

    /// The number of items whose result is from the agent at that index of `Provenance::agents`.
    pub fn completed_by(&self, agent: usize) -> usize {
        let own = self.items.iter().filter(|item| item.turn.origin.agent == Some(agent as u32));
        own.filter(|item| item.status() == Status::Completed && !item.turn.is_reused).count()
    }

    pub fn counts(&self) -> Counts {
        self.counts_of(&[])
    }

    /// The counts of the items that the run's summary is to cover.
    pub fn summary_counts(&self) -> Counts {
        self.counts_of(&self.pass.summary_items)
    }

    fn counts_of(&self, only: &[usize]) -> Counts {
        let mut counts = Counts { subagents: self.subagents, ..Counts::default() };
        for (_, item) in self.items.iter().enumerate().filter(|(at, _)| is_selected(only, *at)) {
            counts.add(item.status(), item.attempts > 0);
            counts.reused += usize::from(item.turn.is_reused);
        }
        counts
    }
}
