//! What the result of a check or a merge means for the items in the queue.

use super::{Check, Checked, MergeQueue, Merged, QueueAction, Step, Suspects, Vetting};
use crate::domain::check::{CheckReport, CheckStatus};
use crate::domain::outcome::{Failure, Reason};
use crate::domain::text::tail;
use crate::run::gate::Gate;

/// A check that broke for a reason of ours is tried this many times more.
const FREE_BREAKAGES: u32 = 2;
/// What fits in a warning.
const QUOTED_BYTES: usize = 200;

impl MergeQueue {
    pub fn on_checked(&mut self, checked: Checked) -> Vec<QueueAction> {
        let Some(Step::Check(check)) = self.current.take() else { return Vec::new() };
        let is_outdated = match &check {
            Check::Baseline => !self.needs_baseline,
            Check::Batch(items) => !items.iter().all(|index| self.items.contains(index)),
            Check::Control => self.suspects.is_none(),
            Check::Final => std::mem::take(&mut self.is_final_stale) || !self.needs_final,
        };
        let is_broken = matches!(checked, Checked::Broken(_));
        self.breakages = if is_broken { self.breakages + 1 } else { 0 };
        match (check, checked) {
            _ if is_outdated => Vec::new(),
            (_, Checked::Broken(failure))
                if !failure.halts_run && self.breakages <= FREE_BREAKAGES =>
            {
                Vec::new()
            }
            (Check::Baseline, checked) => self.on_baseline(checked),
            (Check::Final, checked) => self.on_final(checked),
            (_, Checked::LeftOut(left_out)) => self.take_out(left_out),
            (_, Checked::Broken(failure)) => {
                self.hold_all(&format!("{} could not be run: {}", self.name(), failure.detail))
            }
            (Check::Batch(items), Checked::Passed) => self.on_batch_passed(items),
            (Check::Batch(items), Checked::Failed(failure)) => self.on_batch_failed(items, failure),
            (Check::Control, Checked::Passed) => self.blame(),
            (Check::Control, Checked::Failed(failure)) => {
                let cause = "verify_all now fails on the project without them, which changed during the run";
                let mut actions = self.hold_all(cause);
                actions.push(report(
                    CheckStatus::Failed,
                    format!("Edits are held: {cause}. {}", failure.detail),
                ));
                actions
            }
        }
    }

    pub fn on_merged(&mut self, results: Vec<(usize, Merged)>) -> Vec<QueueAction> {
        let Some(Step::Merge { vetting, .. }) = self.current.take() else { return Vec::new() };
        let is_deferred = results.iter().any(|(_, merged)| *merged == Merged::Deferred);
        let has_landed = results.iter().all(|(_, merged)| *merged == Merged::Landed);
        match vetting {
            // The write failed, and one item's files may be the cause.
            Vetting::Unchecked => self.is_one_by_one |= is_deferred,
            _ => self.has_rechecked = is_deferred,
        }
        let remaining = if has_landed { self.suspects.take() } else { None };
        let mut actions = self.take_out(results);
        self.suspects = remaining;
        if has_landed && vetting != Vetting::Unchecked {
            actions.push(self.passed("with every applied edit"));
        }
        actions
    }

    fn on_baseline(&mut self, checked: Checked) -> Vec<QueueAction> {
        self.needs_baseline = false;
        match checked {
            Checked::Passed if self.needs_final => Vec::new(),
            Checked::Passed | Checked::LeftOut(_) => {
                vec![self.passed("as it stood, with no further edit")]
            }
            Checked::Failed(failure) => {
                let warning = format!(
                    "verify_all fails before any edit, so it cannot keep a bad one out, and is run again at the end: {}",
                    tail(&failure.detail, QUOTED_BYTES)
                );
                let detail = format!("Before any edit, {}", failure.detail);
                self.baseline_failure = Some(failure);
                self.expect_other_edits(true);
                vec![QueueAction::Warn(warning), report(CheckStatus::Failed, detail)]
            }
            Checked::Broken(failure) => {
                self.has_final = false;
                self.needs_final = false;
                let mut actions = self.hold_all(&failure.detail);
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

    fn on_final(&mut self, checked: Checked) -> Vec<QueueAction> {
        self.needs_final = false;
        let before = self.baseline_failure.as_ref().map(|failure| {
            format!(
                "\nIt also failed before any edit:\n{}",
                tail(&failure.detail, 2 * QUOTED_BYTES)
            )
        });
        vec![match checked {
            Checked::Passed => self.passed("with every applied and held edit"),
            Checked::Failed(failure) => report(
                CheckStatus::Failed,
                format!(
                    "With every applied and held edit, {}{}",
                    failure.detail,
                    before.unwrap_or_default()
                ),
            ),
            Checked::LeftOut(left_out) if left_out.is_empty() => {
                report(CheckStatus::NotRun, "No edit is held.")
            }
            Checked::LeftOut(_) => report(
                CheckStatus::NotRun,
                "The held edits do not fit together in the project as it is now. `apply` checks those that it is given.",
            ),
            Checked::Broken(failure) => report(CheckStatus::NotRun, failure.detail),
        }]
    }

    fn on_batch_passed(&mut self, items: Vec<usize>) -> Vec<QueueAction> {
        if let Some(suspects) = &mut self.suspects {
            suspects.items.retain(|index| !items.contains(index));
        }
        self.cleared = items;
        let Some(acquitted) = self.suspects.take_if(|suspects| suspects.items.is_empty()) else {
            return Vec::new();
        };
        if self.gate == Gate::Verify && !acquitted.has_failed_alone {
            // The command reads an item's answer or diff, and so would fail every batch.
            self.is_one_by_one = true;
            return Vec::new();
        }
        self.was_flaky = true;
        vec![QueueAction::Warn(format!(
            "{} is flaky: it failed and then passed on the same files, so no item was blamed. The failure: {}",
            self.name(),
            tail(&acquitted.failure.detail, QUOTED_BYTES)
        ))]
    }

    fn on_batch_failed(&mut self, items: Vec<usize>, failure: Failure) -> Vec<QueueAction> {
        let again = self.suspects.take().filter(|suspects| suspects.items == items);
        let failures = again.map_or(1, |before| before.failures + 1);
        let is_alone = items.len() == 1;
        self.suspects = Some(Suspects { items, failure, failures, has_failed_alone: is_alone });
        if is_alone && failures > 1 && self.gate == Gate::Verify {
            self.blame()
        } else {
            Vec::new()
        }
    }

    fn blame(&mut self) -> Vec<QueueAction> {
        let Some(Suspects { items, failure, .. }) = self.suspects.take() else { return Vec::new() };
        let detail = format!("on top of the edits that have landed, {}", failure.detail);
        let refused = Merged::Refused(Failure::new(Reason::VerifyFailed, detail));
        self.take_out(items.into_iter().map(|index| (index, refused.clone())).collect())
    }

    fn hold_all(&mut self, cause: &str) -> Vec<QueueAction> {
        self.breakages = 0;
        let held = self.items.iter().map(|index| (*index, Merged::Held(cause.to_owned())));
        self.take_out(held.collect())
    }

    fn take_out(&mut self, results: Vec<(usize, Merged)>) -> Vec<QueueAction> {
        let (stay, leave): (Vec<_>, Vec<_>) =
            results.into_iter().partition(|(_, merged)| *merged == Merged::Deferred);
        if !leave.is_empty() {
            self.deferred.clear();
        }
        self.suspects = None;
        self.deferred.extend(stay.into_iter().map(|(index, _)| index));
        let leave = leave.into_iter().filter(|(index, _)| self.items.remove(index));
        leave.map(|(index, merged)| QueueAction::Leave(index, merged)).collect()
    }

    fn passed(&self, how: &str) -> QueueAction {
        let flaky = if self.was_flaky {
            " It is flaky: it also failed once on files that it passed."
        } else {
            ""
        };
        report(CheckStatus::Passed, format!("{} passed on the project {how}.{flaky}", self.name()))
    }

    fn name(&self) -> &'static str {
        if self.gate == Gate::Verify { "verify" } else { "verify_all" }
    }
}

fn report(status: CheckStatus, detail: impl Into<String>) -> QueueAction {
    QueueAction::Report(CheckReport::new(status, detail))
}
