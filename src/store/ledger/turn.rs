//! One turn of an item: its first prompt or a follow-up, how that ended, and what it changed.

use std::sync::Arc;

use crate::domain::changes::Changes;
use crate::domain::outcome::{Cause, Outcome, Reason, Verdict};
use crate::store::event::AttemptEnd;

/// The place of a record in the journal, in bytes.
pub type Offset = u64;

#[derive(Debug, Clone, Default)]
pub struct Turn {
    pub prompt: Prompt,
    pub phase: Phase,
    pub edits: EditState,
    /// Where the end of the turn's last attempt is recorded.
    pub end_at: Option<Offset>,
    pub intent: Option<Intent>,
    /// The result was copied from the run that this one refreshes.
    pub is_reused: bool,
    /// This is set if the subagent answered, and only a check or the review kept the turn from passing.
    pub failed_check: Option<FailedCheck>,
    /// Why edits that were to land have not, if they are held.
    pub hold: Option<Hold>,
    pub origin: Origin,
}

#[derive(Debug, Clone, Default)]
pub enum Prompt {
    /// The item's task, which starts a conversation.
    #[default]
    Task,
    FollowUp(FollowUp),
}

#[derive(Debug, Clone)]
pub struct FollowUp {
    pub message: Arc<str>,
    /// The subagent has to be told that its earlier edits are gone.
    pub were_edits_discarded: bool,
    /// A follow-up that is still unsent when its pass ends is taken back, and kept for a retry.
    pub is_sent: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    /// The turn passed, and its edits are waiting to land. If the run stops, they are held.
    Merging,
    /// An attempt failed, and another is queued.
    Retrying(Reason),
    /// The run stopped between two attempts.
    Interrupted(Reason),
    Failed(Reason),
    Cancelled,
    Completed,
}

/// What a caller last asked for this item.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Intent {
    /// The item waits for a launch in the current pass. If none comes, its last outcome stands.
    Requeued,
    /// The item was cancelled by name, so only a retry or a follow-up runs it again.
    Cancelled,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Hold {
    /// The pass ended before the merge, so going on with this item lands its edits.
    Interrupted,
    /// The edits wait for `apply`, for this cause.
    UntilApply(Arc<str>),
    /// The edits failed the gate, for this cause. Any later pass checks them again.
    UntilNextPass(Arc<str>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailedCheck {
    VerifyFailed,
    TimedOut,
    CouldNotRun,
    /// All else passed, and the reviewer has given no verdict.
    Unreviewed,
    RejectedByReviewer,
}

/// A subagent works on top of the item's unapplied edits, so a turn's changes include those.
#[derive(Debug, Clone, Default)]
pub enum EditState {
    /// The turn had no workspace, or another turn's changes stand in for its own.
    #[default]
    None,
    /// Nothing changed that could be merged, though ignored files may have been kept.
    Empty(ChangesRef),
    Saved(ChangesRef),
    Applied(AppliedEdits),
    Undone(ChangesRef),
    Discarded,
}

#[derive(Debug, Clone)]
pub enum ChangesRef {
    /// The changes are in the attempt's record at that offset.
    Attempt(Offset),
    /// An undo made one change of several turns. Its record is for many items, so this part is
    /// kept in memory and not parsed again for each of them.
    Squashed(Arc<Changes>),
}

#[derive(Debug, Clone)]
pub struct AppliedEdits {
    pub changes: ChangesRef,
    /// Where the merge is recorded. A later merge has a higher offset.
    pub merge_at: Offset,
    /// Absent if the edits are in the user's tree.
    pub branch: Option<Arc<str>>,
}

/// Who worked on the turn, where, and under which settings. A new turn starts with the last one's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin {
    /// The number of the last launch.
    pub attempt: u32,
    /// Numbers the run's subagent processes. The items of a batch share one.
    pub process: u32,
    /// These four are indexes into the tables of [`super::Provenance`].
    pub agent: Option<u32>,
    pub node: Option<u32>,
    pub settings: Option<u32>,
    pub git_head: u32,
    pub escalation_level: u8,
    /// Why the item last had to leave a batch, if it did.
    pub left_batch: Option<Reason>,
    /// How long the item's attempts have taken.
    pub seconds: f32,
}

impl Turn {
    pub fn is_unsent(&self) -> bool {
        matches!(&self.prompt, Prompt::FollowUp(follow_up) if !follow_up.is_sent)
    }

    pub fn is_applied(&self) -> bool {
        matches!(self.edits, EditState::Applied(_))
    }

    /// The changes that are not in the user's tree, and that a further attempt would build on.
    pub fn unapplied_changes(&self) -> Option<&ChangesRef> {
        match &self.edits {
            EditState::Empty(changes) | EditState::Saved(changes) | EditState::Undone(changes) => {
                Some(changes)
            }
            EditState::None | EditState::Applied(_) | EditState::Discarded => None,
        }
    }
}

impl Phase {
    pub(super) fn after(end: &AttemptEnd) -> Self {
        match &end.outcome.verdict {
            Verdict::Completed => Self::Completed,
            Verdict::Failed(failure) if end.will_retry => Self::Retrying(failure.reason),
            Verdict::Failed(failure) => Self::Failed(failure.reason),
            Verdict::Cancelled => Self::Cancelled,
        }
    }

    /// The reason for which the last attempt failed, if it did.
    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Retrying(reason) | Self::Interrupted(reason) | Self::Failed(reason) => {
                Some(reason)
            }
            _ => None,
        }
    }

    pub fn has_passed(self) -> bool {
        matches!(self, Self::Merging | Self::Completed)
    }

    /// A conflict counts too, since it says nothing against the item's own work.
    pub fn has_passed_its_checks(self) -> bool {
        self.has_passed() || self.reason() == Some(Reason::Conflict)
    }
}

impl FailedCheck {
    pub(super) fn of(outcome: &Outcome) -> Option<Self> {
        let failure = outcome.failure()?;
        match failure.reason {
            Reason::ReviewFailed => Some(Self::Unreviewed),
            Reason::Rejected => Some(Self::RejectedByReviewer),
            _ if outcome.answer.is_empty() => None,
            Reason::VerifyFailed if failure.halts_run => Some(Self::CouldNotRun),
            Reason::VerifyFailed => Some(Self::VerifyFailed),
            Reason::Timeout if failure.cause == Some(Cause::CheckTimeout) => Some(Self::TimedOut),
            _ => None,
        }
    }
}
