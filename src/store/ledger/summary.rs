//! What the ledger knows of `combine`. A summary is made in rounds, and a round has one part for
//! each of its subagents. Parts take the indexes after the run's last item.

use std::ops::Range;

use super::item::ItemState;
use super::turn::Phase;
use crate::domain::counts::Counts;
use crate::domain::request::is_selected;
use crate::store::event::{PartInput, Pass, Round};

#[derive(Debug, Clone, Default)]
pub struct SummaryState {
    /// The parts of every summary that the run has had.
    pub(super) parts: Vec<Part>,
    /// The index of the first of those parts.
    first_index: usize,
    /// The positions in `parts` at which the latest summary, and its latest round, begin.
    summary_start: usize,
    round_start: usize,
    instruction: Option<String>,
    /// The items that the latest summary was asked to cover. An empty list means all.
    items: Vec<usize>,
    /// Those items as they stood at its first round.
    pub counts: Counts,
    /// The result of one of them has changed since.
    pub is_stale: bool,
    /// The most bytes that a part may have, once one has proved too large for the model.
    pub part_limit: Option<usize>,
    /// Why the last round's answers could not be combined any further.
    pub dead_end: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Part {
    pub input: PartInput,
    pub state: ItemState,
}

/// What has to run next for a summary of the run as it stands.
#[derive(Debug, PartialEq)]
pub enum SummaryStep {
    FirstRound,
    /// These parts of the latest round have not completed.
    Parts(Vec<usize>),
    /// A round over the answers of the latest one.
    NextRound,
    Nothing,
}

impl SummaryState {
    pub fn part(&self, index: usize) -> Option<&Part> {
        self.parts.get(index.checked_sub(self.first_index)?)
    }

    /// The indexes of the latest round's parts. No index is past them.
    pub fn round(&self) -> Range<usize> {
        self.first_index + self.round_start..self.first_index + self.parts.len()
    }

    pub fn unfinished_parts(&self) -> Vec<usize> {
        let is_unfinished = |index: &usize| {
            self.part(*index).is_some_and(|part| part.state.turn.phase != Phase::Completed)
        };
        self.round().filter(is_unfinished).collect()
    }

    /// The number of subagents that were launched for the latest summary.
    pub fn launches(&self) -> u32 {
        self.parts[self.summary_start..].iter().map(|part| part.state.attempts).sum()
    }

    /// Whether the latest summary has the instruction and the items that this pass has.
    pub fn is_for(&self, pass: &Pass) -> bool {
        self.instruction == pass.spec.combine && self.items == pass.summary_items
    }

    /// Whether the summary that this pass asks for was finished, however long ago.
    pub fn is_finished(&self, pass: &Pass) -> bool {
        let round = &self.parts[self.round_start..];
        self.is_for(pass) && matches!(round, [last] if last.state.turn.phase == Phase::Completed)
    }

    pub fn is_current(&self, pass: &Pass) -> bool {
        self.is_finished(pass) && !self.is_stale
    }

    /// Whether a later pass ends with a summary unasked. A finished one is paid for again only on
    /// request, unless it was of a pilot.
    pub fn is_due(&self, pass: &Pass) -> bool {
        pass.spec.combine.is_some() && (!self.is_finished(pass) || self.counts.pending > 0)
    }

    /// `counts` are those of the items that the summary is to cover.
    pub fn next_step(&self, pass: &Pass, counts: Counts) -> SummaryStep {
        if !self.is_for(pass) || self.is_stale || self.dead_end.is_some() {
            return if counts.completed > 0 {
                SummaryStep::FirstRound
            } else {
                SummaryStep::Nothing
            };
        }
        let unfinished = self.unfinished_parts();
        if !unfinished.is_empty() {
            SummaryStep::Parts(unfinished)
        } else if self.round().len() > 1 {
            SummaryStep::NextRound
        } else {
            SummaryStep::Nothing
        }
    }

    pub(super) fn add_round(&mut self, round: Round, total: usize, pass: &Pass, counts: Counts) {
        self.first_index = total;
        self.round_start = self.parts.len();
        if round.instruction.is_some() {
            self.summary_start = self.round_start;
            self.instruction = round.instruction;
            self.items.clone_from(&pass.summary_items);
            self.counts = counts;
            self.is_stale = false;
            self.part_limit = None;
            self.dead_end = None;
        }
        let new_part = |input| Part { input, state: ItemState::default() };
        self.parts.extend(round.parts.into_iter().map(new_part));
    }

    pub(super) fn note_changed_result(&mut self, index: usize) {
        self.is_stale |= is_selected(&self.items, index);
    }
}
