//! Running an item's `verify` until it has passed on exactly the files that will land.

use super::protocol::ItemJob;
use super::shell::ScriptKind;
use super::workspace::{Workspace, rewrite_failure};
use crate::domain::attempt::AttemptId;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};

/// One fixer may give another something to fix, so one round is not always enough.
const MAX_RECHECKS: usize = 3;

pub struct ItemCheck<'a> {
    pub workspace: &'a mut Workspace,
    pub id: AttemptId,
    pub item: &'a ItemJob,
    pub masker: &'a Masker,
}

impl ItemCheck<'_> {
    /// Sets the outcome's verdict. What `verify` fixed or needed becomes part of the item's edits.
    pub fn run(&mut self, outcome: &mut Outcome, verify: impl FnMut() -> Verdict) {
        let own_changes = outcome.changes.clone();
        outcome.verdict = self.settle(outcome, verify).unwrap_or_else(Verdict::Failed);
        // A further attempt builds on the subagent's work alone.
        if outcome.verdict != Verdict::Completed {
            outcome.changes = own_changes;
        }
    }

    fn settle(
        &mut self,
        outcome: &mut Outcome,
        mut verify: impl FnMut() -> Verdict,
    ) -> Result<Verdict, Failure> {
        let Self { id, item, masker, .. } = *self;
        let mut rechecks = 0;
        loop {
            let hidden = self.workspace.hide_ignored_files()?;
            let mut verdict = verify();
            let mut needed = Vec::new();
            if matches!(&verdict, Verdict::Failed(it) if it.reason == Reason::VerifyFailed)
                && !hidden.is_empty()
            {
                needed = self.workspace.unhide(hidden)?;
                verdict = verify();
            }
            if verdict != Verdict::Completed {
                return Ok(verdict);
            }
            let rewritten = self.workspace.rewritten_by_check(&item.instructions)?;
            if rewritten.is_empty() && needed.is_empty() {
                return Ok(verdict);
            }
            // A check that removes a file may have moved it, and what a check adds never lands.
            let checkout = &self.workspace.checkout;
            let is_gone = |path| checkout.tree.join(path).symlink_metadata().is_err();
            if rechecks == MAX_RECHECKS || rewritten.iter().any(is_gone) {
                let names = checkout.names(&[rewritten, needed].concat());
                return Err(rewrite_failure(ScriptKind::Verify, &names));
            }
            rechecks += 1;
            let names = checkout.names(&rewritten);
            tracing::debug!(rewritten = names.len(), needed = needed.len(), "checking again");
            self.workspace.adopt_check_changes(rewritten, needed, outcome)?;
            let name = format!("{id}-check-{rechecks}");
            if let Err(mut failure) = self.workspace.capture_edits(&name, item, masker, outcome) {
                failure.detail += "\nIts edits include what verify changed as it ran.";
                return Err(failure);
            }
        }
    }
}
