//! A run whose items are findings. Edits that pass gather, and a survey follows each round. It
//! gives the next round's items, and says what becomes of the edits if no item runs after all.

use super::Scheduler;
use super::lifecycle::{Lane, Lifecycle, State};
use super::merge_queue::MergeOutcome;
use super::messages::{Ending, Instruction, NextRound};

impl Scheduler {
    /// Whether the survey that is under way still describes the run.
    pub fn awaits_survey(&self) -> bool {
        self.merges.awaits_survey()
    }

    /// The run's edits have changed, or are about to.
    pub(super) fn outdate_survey(&mut self) {
        if self.policy.gathers_edits {
            self.ending = None;
            self.merges.schedule_survey();
        }
    }

    pub(super) fn on_surveyed(&mut self, round: Option<NextRound>) {
        self.merges.end_survey();
        let Some(NextRound { total, launch, ending }) = round else { return };
        if total > self.item_count {
            self.items.truncate(self.item_count);
            self.items.resize_with(total, Lifecycle::default);
            self.item_count = total;
        }
        for item in launch {
            if self.is_settled(item.index) {
                self.enqueue(item, Lane::Back);
            }
        }
        self.ending = Some(ending).filter(|_| !self.policy.holds_edits);
    }

    /// Once nothing more will run, the gathered edits join the merge queue or are held.
    pub(super) fn end_rounds(&mut self) {
        if self.ending.is_none() || !self.outlook().is_last_call {
            return;
        }
        let Some(Ending { gathered, obstacle }) = self.ending.take() else { return };
        for index in gathered {
            if let Some(cause) = &obstacle {
                let merged = MergeOutcome::Held(cause.clone());
                self.instructions.push(Instruction::RecordLeftOut {
                    index,
                    merged,
                    tried_again: false,
                });
            } else {
                self.items[index].state = State::Merging;
                self.enter(index, State::Merging);
            }
        }
    }
}
