//! What the ledger knows of `items_command`: how its findings have fallen, round by round.

use std::collections::{HashMap, HashSet};

use super::turn::Offset;
use crate::store::event::{RoundsEnding, Survey};

const SHOWN_COUNTS: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct FindingsState {
    /// The number of findings at the start, and after each round.
    pub counts: Vec<usize>,
    /// Where the first survey and the latest are recorded. The run has findings if it has these.
    pub surveys: Option<(Offset, Offset)>,
    pub rounds: usize,
    /// The rounds since a caller last asked for more.
    pub rounds_in_a_row: usize,
    /// A caller has asked for more since the latest survey.
    pub is_restarted: bool,
    pub has_launched_since_survey: bool,
    /// Edits have come or gone since the latest survey.
    pub is_stale: bool,
    pub ending: Option<RoundsEnding>,
    /// The items that have not completed, and whose files have no finding.
    pub cleared: HashSet<usize>,
    /// For each item that a later survey stated, where that survey is recorded.
    pub stated_at: HashMap<usize, Offset>,
    /// For each further item, where the survey that added it is recorded.
    pub found_at: HashMap<usize, Offset>,
    /// The items that wait for their survey's record, each with the place of its own.
    pub(super) staged: Vec<(usize, Offset)>,
}

impl FindingsState {
    /// The counts as people are shown them, such as `120 → 31 → 0`.
    pub fn trend(&self) -> Option<String> {
        self.surveys?;
        let mut counts: Vec<_> = self.counts.iter().map(usize::to_string).collect();
        if counts.len() > SHOWN_COUNTS {
            counts.splice(1..=counts.len() - SHOWN_COUNTS + 1, ["…".to_owned()]);
        }
        Some(counts.join(" → "))
    }

    pub(super) fn add_survey(&mut self, offset: Offset, survey: &Survey) {
        let count = survey.findings.count();
        if self.has_launched_since_survey || self.counts.last() != Some(&count) {
            self.counts.push(count);
        }
        self.surveys = Some((self.surveys.map_or(offset, |(first, _)| first), offset));
        self.is_restarted = false;
        self.has_launched_since_survey = false;
        self.is_stale = false;
        self.ending = survey.ending;
        self.cleared = survey.cleared.iter().copied().collect();
    }

    pub(super) fn note_launch(&mut self) {
        if !std::mem::replace(&mut self.has_launched_since_survey, true) {
            self.rounds += 1;
            self.rounds_in_a_row += 1;
        }
    }

    /// A pass that only resumes one that was cut short goes on exactly as that one would have.
    pub(super) fn start_pass(&mut self, is_resumed: bool) {
        self.staged.clear();
        if !is_resumed {
            self.rounds_in_a_row = 0;
            self.is_restarted = true;
            self.ending = None;
        }
    }
}
