//! How far a pass has got with its summary, which is made in rounds once its items have ended.

use serde::{Deserialize, Serialize};

use super::messages::Instruction;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SummaryStage {
    /// There is to be no summary, or no more can be done for it.
    Over,
    /// A summary is to follow the items.
    Due,
    Planning,
    /// A part of the round was too large for the model, and is to be split once the others end.
    TooLarge,
    Round {
        unfinished: usize,
    },
}

impl SummaryStage {
    /// Whether parts are being planned or run. They read the items' results, which must not change.
    pub fn is_under_way(self) -> bool {
        !matches!(self, Self::Due | Self::Over)
    }

    /// Moves on, now that the pass has nothing else to do.
    pub fn on_idle(&mut self) -> Option<Instruction> {
        let instruction = match self {
            Self::Due | Self::Round { unfinished: 0 } => Instruction::PlanRound,
            Self::TooLarge => Instruction::SplitParts,
            Self::Planning | Self::Over => return None,
            // A part has failed for good.
            Self::Round { .. } => {
                *self = Self::Over;
                return None;
            }
        };
        *self = Self::Planning;
        Some(instruction)
    }

    pub fn on_round_planned(&mut self, parts: usize) {
        *self = if parts == 0 { Self::Over } else { Self::Round { unfinished: parts } };
    }

    pub fn on_job_passed(&mut self) {
        if let Self::Round { unfinished } = self {
            *unfinished = unfinished.saturating_sub(1);
        }
    }
}
