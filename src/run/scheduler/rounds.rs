//! A run whose edits gather until no item is left to run: one with findings, or with branches. A
//! survey then gives any further items, and says what becomes of the edits if none runs after all.

use super::Scheduler;
use super::lifecycle::{Lane, Lifecycle, State};
use super::merge_queue::MergeOutcome;
use super::messages::{Ending, Instruction, NextRound, PassKind};

impl Scheduler {
    /// Whether the survey that is under way still describes the run.
    pub fn awaits_survey(&self) -> bool {
        self.merges.awaits_survey()
    }

    /// The run's edits have changed, or are about to.
    pub(super) fn outdate_survey(&mut self) {
        if self.policy.gathers_edits && self.kind == PassKind::Items {
            self.ending = None;
            self.merges.schedule_survey();
        }
    }

    pub(super) fn on_surveyed(&mut self, round: Option<NextRound>) {
        self.merges.end_survey();
        let Some(NextRound { total, launch, ending }) = round else { return };
        if total > self.item_count {
            self.items.truncate(self.item_count);
            self.items.resize(total, Lifecycle::new(0, self.policy.reviews));
            self.item_count = total;
        }
        for item in launch {
            if self.is_settled(item.index) {
                self.enqueue(item, Lane::Back);
            }
        }
        self.ending =
            Some(ending).filter(|_| !self.policy.holds_edits || self.kind != PassKind::Items);
    }

    pub(super) fn has_edits_to_commit(&self) -> bool {
        self.policy.commits_edits && (self.ending.is_some() || !self.merges.is_done())
    }

    /// Once nothing more will run, the gathered edits are held, or join the merge queue a group at a time.
    pub(super) fn end_rounds(&mut self) {
        if self.ending.is_none() || !self.merges.is_empty() || !self.outlook().is_last_call {
            return;
        }
        let Some(Ending { mut groups, obstacle }) = self.ending.take() else { return };
        if let Some(cause) = obstacle {
            for index in groups.concat() {
                let merged = MergeOutcome::Held(cause.clone());
                self.instructions.push(Instruction::RecordLeftOut {
                    index,
                    merged,
                    tried_again: false,
                });
            }
        } else if let Some(group) = groups.pop() {
            self.merges.start_group(group.clone());
            for index in group {
                self.items[index].state = State::Merging;
                self.enter(index, State::Merging);
            }
            self.ending = (!groups.is_empty()).then_some(Ending { groups, obstacle: None });
        }
    }
}
