//! What the result of a check or a merge means for the items in the queue.

use super::baseline::Baseline;
use super::commits::CommitSplitter;
use super::search::Search;
use super::{
    Check, CheckResult, EndCheckState, MergeOutcome, MergeQueue, Outlook, QueueAction, Step,
};
use crate::domain::check::{CheckReport, CheckStatus};
use crate::domain::outcome::{Failure, Reason};
use crate::domain::text::tail;
use crate::run::gate::Gate;

/// A check that broke for a reason of ours is tried this many times more.
const MAX_BROKEN_CHECKS: u32 = 2;
/// Edits are held once the project has changed under this many of their checks in a row.
const MAX_OUTDATED_CHECKS: u32 = 4;
/// This much of a check's output fits in a warning.
const QUOTED_BYTES: usize = 200;

impl MergeQueue {
    pub fn on_checked(&mut self, checked: CheckResult, outlook: Outlook) -> Vec<QueueAction> {
        let Some(Step::Check(check)) = self.current.take() else { return Vec::new() };
        let is_outdated = match &check {
            Check::Baseline => !self.awaits_baseline(),
            Check::Edits(items) => !items.iter().all(|index| self.items.contains(index)),
            Check::WithoutEdits => self.search.is_none(),
            Check::HeldEdits => self.held_edits_check != EndCheckState::Running,
            // Its result comes through `end_survey`.
            Check::Survey => true,
        };
        if is_outdated {
            return Vec::new();
        }
        if let CheckResult::Broken(Failure { halts_run: false, .. }) = checked
            && self.broken_checks < MAX_BROKEN_CHECKS
        {
            self.broken_checks += 1;
            if check == Check::HeldEdits {
                self.held_edits_check = EndCheckState::Due;
            }
            return Vec::new();
        }
        self.broken_checks = 0;
        match (check, checked) {
            (Check::Baseline, checked) => self.on_baseline(checked),
            (Check::HeldEdits, checked) => self.on_held_edits_checked(checked),
            (Check::Survey, _) => Vec::new(),
            (_, CheckResult::Broken(failure)) => {
                let cause = format!("{} could not be run: {}", self.name(), failure.detail);
                self.take_all_out(&MergeOutcome::HeldUntilApply(cause))
            }
            (_, CheckResult::LeftOut(left_out)) => self.take_out(left_out),
            (Check::Edits(items), CheckResult::Passed) => {
                self.on_edits_passed(items);
                Vec::new()
            }
            (Check::Edits(items), CheckResult::Failed(failure)) => {
                self.on_edits_failed(items, failure, outlook)
            }
            (Check::WithoutEdits, CheckResult::Passed) | (_, CheckResult::NothingToCheck) => {
                self.end_search(outlook)
            }
            (Check::WithoutEdits, CheckResult::Failed(failure)) => {
                let cause = "verify_all now fails on the project without them, which changed during the run";
                self.hold_until_next_pass(cause, &failure)
            }
        }
    }

    pub fn on_merged(&mut self, results: Vec<(usize, MergeOutcome)>) -> Vec<QueueAction> {
        let Some(Step::Merge { items, has_passed_gate, .. }) = self.current.take() else {
            return Vec::new();
        };
        let splitter = self.splitter.take();
        let all_are = |merged: MergeOutcome| results.iter().all(|(_, own)| *own == merged);
        if !has_passed_gate {
            // The write failed, and one item's files may be the cause.
            self.is_one_by_one |=
                results.iter().any(|(_, merged)| *merged == MergeOutcome::StaysQueued);
            return self.take_out(results);
        }
        if all_are(MergeOutcome::StaysQueued) {
            return self.on_project_changed(items);
        }
        if !all_are(MergeOutcome::Landed) {
            return self.take_out(results);
        }
        self.has_landed = true;
        self.outdated_checks = 0;
        self.baseline.mend();
        let search = self.search.take();
        let mut actions = self.take_out(results);
        if let Some(mut splitter) = splitter {
            splitter.committed(items.len());
            self.splitter = Some(splitter);
        }
        if let Some(mut search) = search {
            search.landed(&items);
            if search.items.is_empty() {
                actions.extend(self.on_all_parts_passed(&search));
            } else {
                self.search = Some(search);
            }
        }
        let has_failed_branch = self.branches.as_ref().is_some_and(|it| it.has_failed_one);
        if self.gate.is_verify_command() && !has_failed_branch {
            actions.push(self.passed("with every applied edit"));
        }
        actions
    }

    fn on_edits_passed(&mut self, items: Vec<usize>) {
        let is_one_commit = self.splitter.is_some()
            || self.search.as_ref().is_some_and(Search::is_trying_failed_items);
        // Under any other gate, each item has passed alone.
        if let Some(branches) = &self.branches
            && self.gate == Gate::VerifyAll
            && self.splitter.is_none()
            && self.search.is_none()
        {
            let in_order =
                branches.order.iter().copied().filter(|index| items.binary_search(index).is_ok());
            self.splitter = Some(CommitSplitter::new(in_order.collect()));
        } else {
            self.upcoming = Some(Step::Merge { items, has_passed_gate: true, is_one_commit });
        }
    }

    /// The set passed on files that the project no longer has, so it is checked again.
    fn on_project_changed(&mut self, items: Vec<usize>) -> Vec<QueueAction> {
        self.outdated_checks += 1;
        if self.outdated_checks < MAX_OUTDATED_CHECKS {
            return Vec::new();
        }
        self.outdated_checks = 0;
        let cause = format!(
            "the project changed during each of {MAX_OUTDATED_CHECKS} runs of {}, so they have not passed on it as it is. Apply them when it is at rest",
            self.name()
        );
        self.take_out(
            items
                .into_iter()
                .map(|index| (index, MergeOutcome::HeldUntilApply(cause.clone())))
                .collect(),
        )
    }

    fn on_baseline(&mut self, checked: CheckResult) -> Vec<QueueAction> {
        self.baseline = Baseline::NotFailing;
        match checked {
            CheckResult::Passed if self.held_edits_check == EndCheckState::Due => Vec::new(),
            CheckResult::Passed | CheckResult::NothingToCheck | CheckResult::LeftOut(_) => {
                vec![self.passed("as it stood, with no further edit")]
            }
            CheckResult::Failed(failure) => {
                let mut actions = vec![report(
                    CheckStatus::Failed,
                    format!("Before any edit, {}", failure.detail),
                )];
                if !self.is_apply {
                    actions.push(QueueAction::Warn(format!(
                        "verify_all fails before any edit, so edits land only once it passes on all of them together: {}",
                        tail(&failure.detail, QUOTED_BYTES)
                    )));
                }
                self.baseline = Baseline::Failing(failure);
                actions
            }
            CheckResult::Broken(failure) => {
                self.held_edits_check = EndCheckState::NotWanted;
                let mut actions =
                    self.take_all_out(&MergeOutcome::HeldUntilApply(failure.detail.clone()));
                let warning = format!(
                    "Nothing was launched, since verify_all could not be run: {}",
                    failure.detail
                );
                actions.extend([
                    QueueAction::Halt,
                    QueueAction::Warn(warning),
                    report(CheckStatus::NotRun, failure.detail),
                ]);
                actions
            }
        }
    }

    fn on_held_edits_checked(&mut self, checked: CheckResult) -> Vec<QueueAction> {
        self.held_edits_check = EndCheckState::Done;
        vec![match checked {
            CheckResult::Passed => self.passed("with every applied and held edit"),
            CheckResult::Failed(failure) => {
                self.failed("With every applied and held edit", &failure)
            }
            CheckResult::NothingToCheck => report(CheckStatus::NotRun, "No edit is held."),
            CheckResult::LeftOut(_) => report(
                CheckStatus::NotRun,
                "The held edits do not fit together in the project as it is now. `apply` checks those that it is given.",
            ),
            CheckResult::Broken(failure) => report(CheckStatus::NotRun, failure.detail),
        }]
    }

    fn on_edits_failed(
        &mut self,
        items: Vec<usize>,
        failure: Failure,
        outlook: Outlook,
    ) -> Vec<QueueAction> {
        if let Some(splitter) = &mut self.splitter {
            splitter.failed();
            return Vec::new();
        }
        let is_everything = outlook.no_more_edits_coming
            && self
                .items
                .iter()
                .all(|index| items.binary_search(index).is_ok() || self.postponed.contains(index));
        if let Some(search) = &mut self.search {
            search.failed(&items, failure);
        } else if self.gate == Gate::Findings {
            let cause = failure.detail.lines().next().unwrap_or_default();
            return self.take_all_out(&MergeOutcome::HeldUntilApply(cause.to_owned()));
        } else if self.gate == Gate::Verify {
            // Each item has passed this command alone, so none can be waiting for another.
            self.search = Some(Search::new(items, failure, false));
        } else if !is_everything {
            self.awaiting_more_edits.extend(items);
        } else if self.baseline.failure().is_none() {
            self.search = Some(Search::new(items, failure, true));
        } else if self.is_apply {
            self.upcoming =
                Some(Step::Merge { items, has_passed_gate: false, is_one_commit: false });
            self.note_failed_branch();
            return vec![self.failed("With the applied edits", &failure)];
        } else {
            let cause = "verify_all failed before any edit, and fails with them too. `apply` lands them even so";
            return self.hold_until_next_pass(cause, &failure);
        }
        Vec::new()
    }

    /// Every part has landed, so the files that failed as a whole have now passed.
    fn on_all_parts_passed(&mut self, search: &Search) -> Option<QueueAction> {
        if self.gate == Gate::Verify && search.failed_alone.is_empty() {
            // The command reads an item's answer or diff, and so would fail every set.
            self.is_one_by_one = true;
            return None;
        }
        self.was_flaky = true;
        Some(QueueAction::Warn(format!(
            "{} is flaky: it failed and then passed on the same files, so no item was blamed. The failure: {}",
            self.name(),
            tail(&search.failure.detail, QUOTED_BYTES)
        )))
    }

    /// No part of what is left passes, on a project that passes without it.
    fn end_search(&mut self, outlook: Outlook) -> Vec<QueueAction> {
        let Some(search) = self.search.take() else { return Vec::new() };
        if self.gate == Gate::VerifyAll && !outlook.no_more_edits_coming {
            // A caller has sent more work since the search began.
            self.awaiting_more_edits.extend(search.items);
            return Vec::new();
        }
        let cause = if search.has_given_up() {
            "they fail the check together, and a long search found no part of them that passes"
        } else if self.gate == Gate::Verify {
            return self.blame(&search);
        } else if outlook.has_items_elsewhere || self.has_held {
            "they fail verify_all, and may need the edits of items that have not run or are held"
        } else if search.items.len() > 1 && (!self.has_landed || search.may_need_each_other()) {
            "they fail verify_all together and no part of them passes alone, so no item is blamed. After a follow-up to the one that is wrong, all are checked again"
        } else {
            return self.blame(&search);
        };
        self.hold_until_next_pass(cause, &search.failure)
    }

    fn blame(&mut self, search: &Search) -> Vec<QueueAction> {
        let refuse = |index: &usize| {
            let failure = search.failed_alone.get(index).unwrap_or(&search.failure);
            let detail = format!("on top of the edits that have landed, {}", failure.detail);
            (*index, MergeOutcome::Refused(Failure::new(Reason::VerifyFailed, detail)))
        };
        self.take_out(search.items.iter().map(refuse).collect())
    }

    fn hold_until_next_pass(&mut self, cause: &str, failure: &Failure) -> Vec<QueueAction> {
        self.has_held = true;
        self.note_failed_branch();
        let mut actions = self.take_all_out(&MergeOutcome::HeldUntilNextPass(cause.to_owned()));
        actions.push(self.failed("With the edits that are held", failure));
        actions
    }

    fn note_failed_branch(&mut self) {
        if let Some(branches) = &mut self.branches {
            branches.has_failed_one = true;
        }
    }

    fn take_all_out(&mut self, merged: &MergeOutcome) -> Vec<QueueAction> {
        self.take_out(self.items.iter().map(|index| (*index, merged.clone())).collect())
    }

    /// Any search is over, since the set that it was about has changed.
    fn take_out(&mut self, results: Vec<(usize, MergeOutcome)>) -> Vec<QueueAction> {
        self.search = None;
        self.splitter = None;
        let (stay, leave): (Vec<_>, Vec<_>) =
            results.into_iter().partition(|(_, merged)| *merged == MergeOutcome::StaysQueued);
        if !leave.is_empty() {
            self.postponed.clear();
        }
        self.postponed.extend(stay.into_iter().map(|(index, _)| index));
        let mut actions = Vec::new();
        for (index, merged) in leave {
            self.awaiting_more_edits.remove(&index);
            if self.items.remove(&index) {
                actions.push(QueueAction::Leave(index, merged));
            }
        }
        actions
    }

    fn passed(&self, how: &str) -> QueueAction {
        let flaky = if self.was_flaky {
            " It is flaky: it also failed once on files that it passed."
        } else {
            ""
        };
        report(CheckStatus::Passed, format!("{} passed on the project {how}.{flaky}", self.name()))
    }

    fn failed(&self, how: &str, failure: &Failure) -> QueueAction {
        let mut detail = format!("{how}, {}", failure.detail);
        if let Some(before) = self.baseline.failure() {
            detail += "\nIt also failed before any edit:\n";
            detail += tail(&before.detail, 2 * QUOTED_BYTES);
        }
        report(CheckStatus::Failed, detail)
    }

    fn name(&self) -> &'static str {
        match self.gate {
            Gate::Verify => "verify",
            Gate::Findings => "items_command",
            Gate::VerifyAll | Gate::None => "verify_all",
        }
    }
}

fn report(status: CheckStatus, detail: impl Into<String>) -> QueueAction {
    QueueAction::Report(CheckReport::new(status, detail))
}
