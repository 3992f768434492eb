//! One item, as a list of turns. The last turn that passed stands, with its answer and its edits,
//! until a newer one passes.

use std::iter::once;
use std::mem;
use std::sync::Arc;

use super::overrides::OverridesId;
use super::turn::{
    AppliedEdits, ChangesRef, EditState, FailedCheck, FollowUp, Hold, Intent, Offset, Phase,
    Prompt, Turn,
};
use super::usage::UsageTotal;
use crate::domain::changes::{Changes, Edits};
use crate::domain::counts::Status;
use crate::domain::outcome::Reason;
use crate::store::event::AttemptEnd;

#[derive(Debug, Clone, Default)]
pub struct ItemState {
    /// The turns before the current one, oldest first.
    earlier: Vec<Turn>,
    pub turn: Turn,
    /// Follow-ups that their pass never launched, oldest first. The next launch sends them.
    owed: Vec<Arc<str>>,
    /// The number of processes launched for the item, over all its turns.
    pub attempts: u32,
    pub usage: UsageTotal,
    pub overrides: Option<OverridesId>,
    pub records: ItemRecords,
}

/// Where the journal has the item itself, its latest file stamps, and what it inherited.
#[derive(Debug, Clone, Copy, Default)]
pub struct ItemRecords {
    pub item: Offset,
    pub stamps: Option<Offset>,
    pub inheritance: Option<Offset>,
}

/// All that an action such as `apply` can change about an item.
pub type StatusAndEdits = (Status, Option<Edits>);

impl ItemState {
    pub fn status(&self) -> Status {
        match self.turn.phase {
            _ if self.turn.intent == Some(Intent::Requeued) => Status::Pending,
            Phase::Pending => Status::Pending,
            Phase::Running | Phase::Merging | Phase::Retrying(_) => Status::Running,
            Phase::Interrupted(_) | Phase::Failed(_) => Status::Failed,
            Phase::Cancelled => Status::Cancelled,
            Phase::Completed => Status::Completed,
        }
    }

    /// What became of the item's edits, once it has ended.
    pub fn edits(&self) -> Option<Edits> {
        let status = self.status();
        if matches!(status, Status::Running | Status::Pending) {
            return None;
        }
        let held = self.earlier_held_turn();
        let has_passed = held.is_some() || status == Status::Completed;
        match held.or_else(|| self.last_editing_turn())?.edits {
            EditState::None => None,
            EditState::Empty(_) | EditState::Applied(_) if self.branch().is_some() => {
                Some(Edits::Committed)
            }
            EditState::Empty(_) if self.has_applied_edits() => Some(Edits::Applied),
            EditState::Empty(_) => Some(Edits::Unchanged),
            EditState::Saved(_) if has_passed => Some(Edits::Held),
            EditState::Undone(_) if has_passed => Some(Edits::Undone),
            EditState::Saved(_) | EditState::Undone(_) => Some(Edits::NotApplied),
            EditState::Applied(_) => Some(Edits::Applied),
            EditState::Discarded => Some(Edits::Discarded),
        }
    }

    pub fn status_and_edits(&self) -> StatusAndEdits {
        (self.status(), self.edits())
    }

    pub fn failure_reason(&self) -> Option<Reason> {
        if self.status() == Status::Failed { self.turn.phase.reason() } else { None }
    }

    pub fn has_started(&self) -> bool {
        self.attempts > 0 || self.turns().any(|turn| turn.is_reused)
    }

    pub fn was_cancelled_by_name(&self) -> bool {
        self.turn.intent == Some(Intent::Cancelled)
    }

    /// Whether the item's edits have passed and may still land, which a cancel rules out.
    pub fn has_edits_waiting(&self) -> bool {
        self.status_and_edits() == (Status::Completed, Some(Edits::Held))
            && !self.was_cancelled_by_name()
    }

    /// Why the item's edits have not landed, if they passed and were meant to.
    pub fn hold(&self) -> Option<&Hold> {
        let is_held = self.turn.phase == Phase::Completed && self.edits() == Some(Edits::Held);
        if is_held { self.turn.hold.as_ref() } else { None }
    }

    pub fn is_owed_follow_up(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Every turn, oldest first.
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = &Turn> + Clone {
        self.earlier.iter().chain(once(&self.turn))
    }

    /// The number of turns since the item was last given a task, that one included.
    pub fn turn_count(&self) -> usize {
        let is_follow_up = |turn: &&Turn| matches!(turn.prompt, Prompt::FollowUp(_));
        1 + self.turns().rev().take_while(is_follow_up).count()
    }

    /// Where the end of the item's last attempt is recorded.
    pub fn last_end_at(&self) -> Option<Offset> {
        self.turns().rev().find_map(|turn| turn.end_at)
    }

    /// Where the first turn that passed, of those whose edits are not applied, is recorded.
    pub fn passed_at(&self) -> Option<Offset> {
        let is_waiting =
            |turn: &&Turn| turn.phase.has_passed() && turn.unapplied_changes().is_some();
        self.turns().find(is_waiting)?.end_at
    }

    /// The last turn that passed, if the current one has not. Its answer stands meanwhile.
    pub fn fallback_turn(&self) -> Option<&Turn> {
        if self.turn.phase == Phase::Completed || self.turn.is_applied() {
            return None;
        }
        Some(&self.earlier[self.last_passed()?])
    }

    /// While a follow-up has not passed, the turn before it whose edits are waiting for `apply`.
    pub fn earlier_held_turn(&self) -> Option<&Turn> {
        let is_held =
            |turn: &&Turn| matches!(turn.edits, EditState::Saved(_) | EditState::Undone(_));
        self.fallback_turn().filter(is_held)
    }

    /// The item's newest changes that are not applied, whether or not they passed.
    pub fn latest_changes(&self) -> Option<&ChangesRef> {
        self.last_editing_turn()?.unapplied_changes()
    }

    /// The changes that a merge of this item would land.
    pub fn changes_to_merge(&self) -> Option<&ChangesRef> {
        match self.earlier_held_turn() {
            Some(held) if matches!(self.status(), Status::Failed | Status::Cancelled) => {
                held.unapplied_changes()
            }
            _ => self.latest_changes(),
        }
    }

    /// The edits of each turn that are in the user's tree, oldest first.
    pub fn applied_edits(&self) -> impl Iterator<Item = &AppliedEdits> {
        self.turns().filter_map(|turn| match &turn.edits {
            EditState::Applied(applied) => Some(applied),
            _ => None,
        })
    }

    pub fn has_applied_edits(&self) -> bool {
        self.turns().any(Turn::is_applied)
    }

    /// The branch that the item's edits are on.
    pub fn branch(&self) -> Option<&str> {
        self.applied_edits().last()?.branch.as_deref()
    }

    pub fn has_applied_earlier_turn(&self) -> bool {
        self.earlier.iter().any(Turn::is_applied)
    }

    /// Whether the item has edits that the user has neither applied nor given up.
    pub fn has_unapplied_edits(&self) -> bool {
        self.earlier_held_turn().is_some()
            || matches!(self.edits(), Some(Edits::Held | Edits::NotApplied))
    }

    pub fn is_discarded(&self) -> bool {
        self.last_editing_turn().is_some_and(|turn| matches!(turn.edits, EditState::Discarded))
    }

    /// Differs whenever a summary would be told something else about the item.
    pub(super) fn result_version(&self) -> impl PartialEq + use<> {
        let is_withdrawn = matches!(self.turn.edits, EditState::Undone(_) | EditState::Discarded);
        (self.turn.phase.has_passed(), self.last_end_at(), is_withdrawn)
    }

    fn last_editing_turn(&self) -> Option<&Turn> {
        self.turns().rev().find(|turn| !matches!(turn.edits, EditState::None))
    }

    fn last_passed(&self) -> Option<usize> {
        self.earlier.iter().rposition(|turn| turn.phase == Phase::Completed)
    }
}

/// What each kind of record does to the item.
impl ItemState {
    pub(super) fn launch(&mut self) {
        self.mark_sent();
        self.attempts = self.attempts.saturating_add(1);
        self.turn.phase = Phase::Running;
        self.turn.origin.attempt = self.attempts;
        self.turn.is_reused = false;
        self.turn.failed_check = None;
        self.turn.intent.take_if(|intent| *intent == Intent::Requeued);
    }

    pub(super) fn launch_reviewer(&mut self) {
        self.turn.phase = Phase::Retrying(Reason::ReviewFailed);
        self.turn.intent.take_if(|intent| *intent == Intent::Requeued);
    }

    pub(super) fn end_attempt(&mut self, offset: Offset, end: &AttemptEnd, is_held: bool) {
        let phase = Phase::after(end);
        if !end.replaces_verdict && phase != Phase::Cancelled {
            self.mark_sent();
        }
        if phase == Phase::Completed {
            // A disk that was full for a moment may have refused the record of the launch.
            self.attempts = self.attempts.max(end.attempt);
        }
        if end.replaces_verdict && is_held && phase.reason() == Some(Reason::Conflict) {
            // The whole patch passed, and can land once the user has cleared its way.
            self.drop_earlier_unapplied_edits();
        }
        let changes = ChangesRef::Attempt(offset);
        if end.outcome.has_edits() {
            self.turn.edits = EditState::Saved(changes);
        } else if end.outcome.changes.is_some() {
            self.turn.edits = EditState::Empty(changes);
        } else if matches!(self.turn.prompt, Prompt::Task) {
            // A follow-up that never reached its workspace keeps the edits that it was to build on.
            self.turn.edits = EditState::None;
        }
        let is_to_merge = phase == Phase::Completed && end.outcome.has_edits() && !is_held;
        self.turn.phase = if is_to_merge { Phase::Merging } else { phase };
        self.turn.end_at = Some(offset);
        self.turn.is_reused = end.reused;
        self.turn.failed_check = FailedCheck::of(&end.outcome);
        self.turn.hold = None;
        if end.left_batch {
            self.turn.origin.left_batch = phase.reason();
        }
        self.turn.origin.escalation_level = end.escalation_level;
        self.turn.intent.take_if(|intent| *intent == Intent::Requeued);
    }

    pub(super) fn requeue(&mut self) {
        if self.is_owed_follow_up() {
            self.queue_owed_follow_ups();
        } else {
            self.turn.intent = Some(Intent::Requeued);
        }
    }

    /// The item is to run from the start, on findings that may have changed.
    pub(super) fn reopen(&mut self) {
        self.earlier.retain(Turn::is_applied);
        self.owed.clear();
        self.turn = Turn { origin: self.turn.origin, ..Turn::default() };
    }

    pub(super) fn follow_up(&mut self, message: Arc<str>) {
        self.owed.push(message);
        self.queue_owed_follow_ups();
    }

    fn queue_owed_follow_ups(&mut self) {
        for message in mem::take(&mut self.owed) {
            let were_edits_discarded = self.is_discarded() && !self.turn.is_unsent();
            let follow_up = FollowUp { message, were_edits_discarded, is_sent: false };
            let next = Turn {
                prompt: Prompt::FollowUp(follow_up),
                origin: self.turn.origin,
                ..Turn::default()
            };
            self.earlier.push(mem::replace(&mut self.turn, next));
        }
    }

    fn mark_sent(&mut self) {
        self.queue_owed_follow_ups();
        for turn in self.earlier.iter_mut().chain(once(&mut self.turn)) {
            if let Prompt::FollowUp(follow_up) = &mut turn.prompt {
                follow_up.is_sent = true;
            }
        }
    }

    /// A new task starts a new conversation, on top of the edits that passed.
    pub(super) fn restart_conversation(&mut self) {
        self.owed.clear();
        if self.turn.phase == Phase::Completed {
            return;
        }
        self.turn.prompt = Prompt::Task;
        if let Some(passed) = self.earlier_held_turn().and(self.last_passed()) {
            self.earlier.truncate(passed + 1);
            self.turn.edits = EditState::None;
        }
    }

    /// Drops the turns after the last one that passed. What they cost stays counted.
    pub(super) fn return_to_last_passed(&mut self) {
        let Some(passed) = self.last_passed() else { return };
        self.earlier.truncate(passed + 1);
        self.turn = self.earlier.remove(passed);
        self.owed.clear();
    }

    /// With `is_forced`, the item had failed its checks, and stays failed.
    pub(super) fn apply(&mut self, merge_at: Offset, branch: Option<&str>, is_forced: bool) {
        if let Some(changes) = self.latest_changes().cloned() {
            self.drop_earlier_unapplied_edits();
            self.turn.edits = EditState::Applied(AppliedEdits {
                changes,
                merge_at,
                branch: branch.map(Arc::from),
            });
        }
        if !is_forced {
            self.turn.phase = Phase::Completed;
        }
    }

    /// `squashed` is there if an earlier turn was applied, since later edits build on that one.
    pub(super) fn undo(&mut self, squashed: Option<Changes>) {
        let Some(squashed) = squashed else {
            if let EditState::Applied(applied) = &self.turn.edits {
                self.turn.edits = EditState::Undone(applied.changes.clone());
            }
            return;
        };
        let follows_applied = self.last_passed().is_some_and(|at| self.earlier[at].is_applied());
        if self.turn.phase == Phase::Completed && self.is_discarded() && follows_applied {
            // The discarded turn has left nothing, now that the turn before it is undone too.
            self.return_to_last_passed();
        }
        let fallback = self.fallback_turn().and(self.last_passed());
        for turn in self.earlier.iter_mut().chain(once(&mut self.turn)) {
            turn.edits = EditState::None;
        }
        let standing = fallback.map_or(&mut self.turn, |at| &mut self.earlier[at]);
        standing.edits = EditState::Undone(ChangesRef::Squashed(Arc::new(squashed)));
    }

    pub(super) fn discard(&mut self) {
        let had_earlier_held_turn = self.earlier_held_turn().is_some();
        if let Prompt::FollowUp(follow_up) = &mut self.turn.prompt {
            // If this follow-up is sent again, it must not count on the edits that were held.
            follow_up.were_edits_discarded |= had_earlier_held_turn;
            follow_up.is_sent = true;
        }
        self.drop_earlier_unapplied_edits();
        self.turn.edits = EditState::Discarded;
    }

    fn drop_earlier_unapplied_edits(&mut self) {
        for turn in self.earlier.iter_mut().filter(|turn| !turn.is_applied()) {
            turn.edits = EditState::None;
        }
    }

    /// Whatever was still under way when its pass ended did not finish.
    pub(super) fn end_pass(&mut self) {
        let was_cancelled = self.was_cancelled_by_name();
        while self.turn.is_unsent()
            && let Some(before) = self.earlier.pop()
        {
            if let Prompt::FollowUp(unsent) = mem::replace(&mut self.turn, before).prompt
                && !was_cancelled
            {
                self.owed.insert(0, unsent.message);
            }
        }
        self.turn.intent.take_if(|intent| *intent == Intent::Requeued);
        if self.turn.phase == Phase::Merging {
            self.turn.hold.get_or_insert(Hold::Interrupted);
        }
        self.turn.phase = match self.turn.phase {
            Phase::Running => Phase::Cancelled,
            Phase::Pending if was_cancelled || !self.earlier.is_empty() => Phase::Cancelled,
            Phase::Merging => Phase::Completed,
            Phase::Retrying(reason) => Phase::Interrupted(reason),
            other => other,
        };
    }
}
