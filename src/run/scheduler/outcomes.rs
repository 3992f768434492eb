//! What the end of a job, a survey or a merge means for the items, and what a cancel or a stop does.

use super::lifecycle::{Input, JobType, Lane, Lifecycle, State};
use super::merge_queue::{MergeOutcome, QueueAction};
use super::messages::{Ending, FirstJob, Instruction, NextRound, PassKind, QueuedItem};
use super::pace::EndedJob;
use super::stop_reason::PassEnd;
use super::summary_stage::SummaryStage;
use super::{ActiveJob, Scheduler, reviews};
use crate::domain::attempt::AttemptId;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Failure, Outcome, Reason, Usage, Verdict};
use crate::store::event::{AttemptEnd, JournalEvent, Launch, Process};
use crate::store::ledger::Ledger;

/// Why the item's edits are held.
pub fn cancelled_after_passing(index: usize) -> String {
    format!("item {index} was cancelled after it passed")
}

/// Whose outcome an item got from the job that has ended.
#[derive(Clone, Copy, PartialEq)]
enum OutcomeOf {
    /// The item had the job to itself.
    OwnJob,
    /// The batch was answered, and the outcome is the item's own.
    OwnAnswer,
    /// The service failed the job, whichever items it had.
    Outage,
    /// The outcome is that of the whole batch, which had this many items.
    WholeBatch { size: usize, is_first: bool },
}

impl Scheduler {
    /// All the items of the job that this one leads. Each keeps its own life cycle.
    fn members(&self, leader: AttemptId) -> Vec<AttemptId> {
        let others = self.jobs.get(&leader.index).into_iter().flat_map(|job| &job.with);
        [leader].into_iter().chain(others.copied()).collect()
    }

    /// The job without its batch, which stands for each member in turn as that one leaves.
    fn job_for_one(&self, leader: AttemptId) -> Option<ActiveJob> {
        let job = self.jobs.get(&leader.index)?;
        Some(ActiveJob { spent: Usage::default(), with: Vec::new(), ..*job })
    }

    fn ended_job(&self, index: usize) -> EndedJob {
        EndedJob {
            index,
            job_type: self.items[index].next_job,
            epoch: self.jobs.get(&index).map_or(0, |job| job.epoch),
            in_flight: self.jobs.len(),
            now: self.now,
        }
    }

    pub(super) fn on_launched(&mut self, leader: AttemptId, process: &Process) {
        for AttemptId { index, number: attempt } in self.members(leader) {
            if self.transition(index, Input::Launch).is_some() {
                self.head_start.launched(index, self.now);
                let joins = index != leader.index;
                let launch = Launch { index, attempt, process: process.clone(), joins };
                self.record(match self.items[index].next_job {
                    JobType::Review => JournalEvent::ReviewLaunched(launch),
                    _ => JournalEvent::Launched(launch),
                });
            }
        }
    }

    pub(super) fn on_withdrawn(&mut self, leader: AttemptId) {
        let Some(job) = self.job_for_one(leader) else { return };
        // The last goes first, since each is put at the front of the queue.
        for id in self.members(leader).into_iter().rev() {
            self.jobs.insert(id.index, job.clone());
            if self.transition(id.index, Input::Withdraw).is_some() {
                continue;
            }
            if self.items[id.index].next_job == JobType::Review {
                self.transition(id.index, Input::Cancel);
            } else {
                self.end_attempt(id, Outcome::cancelled(), OutcomeOf::OwnJob);
            }
        }
    }

    /// `each` is empty, unless a batch's answer could be taken apart.
    pub(super) fn on_finished(&mut self, leader: AttemptId, whole: Outcome, each: Vec<Outcome>) {
        let Some(job) = self.job_for_one(leader) else { return };
        let shows_cost = whole.verdict == Verdict::Completed || whole.usage.tokens() > Some(0);
        if shows_cost && self.items[leader.index].next_job != JobType::Recheck {
            self.spending.learn(job.class, whole.usage);
        }
        let is_outage = self.pace.watch_service(self.ended_job(leader.index), &whole);
        if let Some(until) = whole.plan_resets_at
            && self.pace.leave_rest_of_plan(until)
        {
            self.record(JournalEvent::Waiting { until });
        }
        let members = self.members(leader);
        let size = members.len();
        let seed = self.pace.jitter.u64(..);
        if size == 1 {
            let source = if is_outage { OutcomeOf::Outage } else { OutcomeOf::OwnJob };
            return self.end_attempt(leader, whole, source);
        }
        let mut each = each.into_iter();
        for (position, id) in members.into_iter().enumerate() {
            // The members wait for the same time, so that they can be batched again.
            self.pace.jitter.seed(seed);
            self.jobs.insert(id.index, job.clone());
            let is_first = position == 0;
            let (outcome, source) = match each.next() {
                Some(own) => (own, OutcomeOf::OwnAnswer),
                // The batch's answer is left out, since it holds those of the other items too.
                None => {
                    let failed = whole.failure().cloned().map(Outcome::failed);
                    let source = if is_outage {
                        OutcomeOf::Outage
                    } else {
                        OutcomeOf::WholeBatch { size, is_first }
                    };
                    (failed.unwrap_or_else(Outcome::cancelled), source)
                }
            };
            let outcome = Outcome {
                usage: whole.usage.share(position, size),
                plan_resets_at: whole.plan_resets_at,
                answered_by: whole.answered_by.clone(),
                warnings: if is_first { whole.warnings.clone() } else { Vec::new() },
                ..outcome
            };
            self.end_attempt(id, outcome, source);
        }
    }

    /// The result is recorded before its merge, so that a crash between them loses nothing.
    fn end_attempt(&mut self, id: AttemptId, mut outcome: Outcome, source: OutcomeOf) {
        let index = id.index;
        let is_lost = outcome.failure().is_some_and(|failure| failure.reason == Reason::WorkerLost);
        if is_lost && self.transition(index, Input::LoseWorker).is_some() {
            return;
        }
        if index < self.item_count {
            self.outdate_survey_if_any();
        }
        let job = self.items[index].next_job;
        // A check that was cut short says nothing new about the stored result.
        if job == JobType::Recheck && outcome.verdict == Verdict::Cancelled {
            self.transition(index, Input::Cancel);
            return;
        }
        self.spending.spent.add(outcome.usage);
        let input = self.input_for(index, &outcome, source);
        let left_batch = matches!(input, Input::LeaveBatch);
        let awaits_review = matches!(input, Input::AwaitReview);
        let state = self.transition(index, input);
        let will_retry = matches!(state, Some(State::Queued(_)));
        if awaits_review {
            outcome = reviews::awaiting_review(outcome);
        } else if job == JobType::Review {
            outcome.verdict = reviews::as_recorded(outcome.verdict);
        }
        self.record(JournalEvent::AttemptEnded(Box::new(AttemptEnd {
            index,
            attempt: id.number,
            will_retry,
            replaces_verdict: job != JobType::Attempt,
            reused: false,
            left_batch,
            escalation_level: self.items[index].profile.escalation_level as u8,
            outcome,
        })));
        if self.items[index].is_cancelled {
            self.hold_cancelled(index);
        }
    }

    /// What the outcome means for the item's life cycle. This also tells the pace of it.
    fn input_for<'a>(
        &mut self,
        index: usize,
        outcome: &'a Outcome,
        source: OutcomeOf,
    ) -> Input<'a> {
        match &outcome.verdict {
            Verdict::Completed => {
                self.pace.note_answer();
                let item = &self.items[index];
                if item.is_reviewed && item.next_job != JobType::Review {
                    return Input::AwaitReview;
                }
                self.pace.breaker.passed();
                self.summary.on_job_passed();
                Input::Succeed { has_edits: outcome.has_edits() }
            }
            Verdict::Failed(failure) => self.input_for_failure(index, failure, source),
            Verdict::Cancelled => {
                self.has_cancelled_attempt = true;
                Input::Cancel
            }
        }
    }

    fn input_for_failure<'a>(
        &mut self,
        index: usize,
        failure: &'a Failure,
        source: OutcomeOf,
    ) -> Input<'a> {
        let is_cancelled = self.items[index].is_cancelled;
        if source == OutcomeOf::Outage && !is_cancelled {
            return Input::WaitForService;
        }
        if index >= self.item_count && failure.is_about_size() {
            self.summary = SummaryStage::TooLarge;
            return Input::Fail { failure, may_retry: false };
        }
        if !is_cancelled && let Some(until) = self.pace.wait_for_quota(failure, self.now) {
            self.record(JournalEvent::Waiting { until });
            return Input::WaitForQuota;
        }
        let is_batchs_fault = self.shrink_batch(index, failure, source);
        // A batch fails once, and what batching caused is put right by smaller batches.
        let is_due_to_batching = match source {
            OutcomeOf::OwnJob | OutcomeOf::Outage => false,
            OutcomeOf::OwnAnswer => {
                matches!(failure.reason, Reason::NoAnswer | Reason::InvalidResult)
            }
            OutcomeOf::WholeBatch { is_first, .. } => !is_first || failure.is_about_size(),
        };
        let may_retry = self.pace.on_failure(self.ended_job(index), failure, is_due_to_batching);
        if may_retry && is_batchs_fault {
            Input::LeaveBatch
        } else {
            Input::Fail { failure, may_retry }
        }
    }

    /// Has a failed item go on in a smaller batch, and says whether that costs it no attempt.
    fn shrink_batch(&mut self, index: usize, failure: &Failure, source: OutcomeOf) -> bool {
        use Reason::*;
        let (size, is_free) = match (source, failure.reason) {
            (OutcomeOf::OwnJob | OutcomeOf::Outage, _) => return false,
            (OutcomeOf::WholeBatch { .. }, Auth | Quota | RateLimited | WorkerLost) => {
                return false;
            }
            (OutcomeOf::OwnAnswer, reason) => (1, matches!(reason, NoAnswer | InvalidResult)),
            // The batch's size, or one item in it, may be the cause. A broken agent is not worth the search.
            (OutcomeOf::WholeBatch { size, .. }, _) => {
                (size.div_ceil(2), failure.is_about_size() || !self.pace.breaker.is_tripped())
            }
        };
        let item = &mut self.items[index];
        item.profile.batch_size = size;
        is_free && !failure.halts_run && !item.is_cancelled
    }

    pub(super) fn on_detached(&mut self) {
        self.pace.quota.is_allowed = true;
        self.cancel_at = None;
        // A kill that was ordered while the jobs changed hands is ordered again.
        let is_doomed = |index: &usize| self.is_killed() || self.cancelled_job_of(*index).is_some();
        let doomed: Vec<_> = self.jobs.keys().copied().filter(is_doomed).collect();
        self.instructions.extend(doomed.into_iter().map(Instruction::Kill));

        // The run goes on as if it had been detached when the account refused its items.
        let (Some(StopReason::Quota), Some(until)) = (self.pace.halt, self.pace.quota.resets_at)
        else {
            return;
        };
        if self.summary.is_under_way() {
            return;
        }
        self.pace.halt = None;
        self.pace.quota.is_waiting = true;
        let mut indexes = std::mem::take(&mut self.pace.quota.refused);
        indexes.retain(|index| !self.items[*index].is_cancelled && self.is_settled(*index));
        let again = |&index: &usize| QueuedItem {
            index,
            profile: self.items[index].profile,
            first_job: match self.items[index].next_job {
                JobType::Review => FirstJob::Review,
                _ => FirstJob::Attempt,
            },
        };
        self.requeue(indexes.iter().map(again).collect());
        self.record(JournalEvent::Requeued { indexes });
        self.record(JournalEvent::Waiting { until });
    }

    /// Stops launches. The first reason stands, unless a later one kills what is running.
    pub(super) fn halt(&mut self, reason: StopReason) {
        let kills = reason.is_from_outside();
        if kills && !self.is_killed() {
            self.pace.halt = Some(reason);
            self.instructions.push(Instruction::KillAll);
        }
        self.pace.stop_launches(reason);
    }

    /// Why the pass ended early, once it is done.
    pub fn stop_reason(&self, ledger: &Ledger) -> Option<StopReason> {
        if self.kind != PassKind::Items {
            return ledger.status.earlier_stop_reason;
        }
        let end = PassEnd {
            halt: self.pace.halt,
            has_unfinished_item: !self.ready.is_empty() || self.has_cancelled_attempt,
            has_untried_item: self.ready.iter().any(|at| self.items[at].last_failure.is_none()),
            owes_summary: self.summary != SummaryStage::Over
                && !ledger.summary.is_current(&ledger.pass),
            owes_merge: self.policy.merges_at_end && self.is_killed(),
        };
        end.stop_reason(ledger)
    }

    /// Each item is stopped in the way that suits its state, and the run goes on.
    pub(super) fn cancel(&mut self, mut indexes: Vec<usize>) {
        // An `apply` to several branches has the later ones' items waiting here.
        if let Some(Ending { groups, .. }) = &mut self.ending {
            for group in groups.iter_mut() {
                group.retain(|index| indexes.binary_search(index).is_err());
            }
            groups.retain(|group| !group.is_empty());
        }
        indexes.retain(|index| *index < self.item_count && !self.is_settled(*index));
        let is_queued = |index: &usize| matches!(self.items[*index].state, State::Queued(_));
        let (queued, busy): (Vec<_>, Vec<_>) = indexes.into_iter().partition(is_queued);
        if !busy.is_empty() {
            self.record(JournalEvent::CancelAsked { indexes: busy.clone() });
        }
        for index in busy {
            if self.items[index].state == State::Merging {
                self.hold_cancelled(index);
            } else {
                self.items[index].is_cancelled = true;
                self.instructions.extend(self.cancelled_job_of(index).map(Instruction::Kill));
            }
        }
        if !queued.is_empty() {
            for &index in &queued {
                self.transition(index, Input::Cancel);
            }
            self.ready.retain(|index| self.items[index].state != State::Settled);
            self.record(JournalEvent::ItemsCancelled { indexes: queued });
        }
    }

    /// The leader of the item's job, if every item of that job has been cancelled.
    fn cancelled_job_of(&self, index: usize) -> Option<usize> {
        let has_item = |(leader, job): &(&usize, &ActiveJob)| {
            **leader == index || job.with.iter().any(|id| id.index == index)
        };
        let (leader, job) = self.jobs.iter().find(has_item)?;
        let mut members = job.with.iter().map(|id| id.index).chain([*leader]);
        members.all(|index| self.items[index].is_cancelled).then_some(*leader)
    }

    fn hold_cancelled(&mut self, index: usize) {
        if self.merges.withdraw(index) {
            let cause = cancelled_after_passing(index);
            self.leave_merge_queue(index, MergeOutcome::HeldUntilApply(cause));
        }
    }

    pub(super) fn carry_out(&mut self, actions: Vec<QueueAction>) {
        for action in actions {
            match action {
                QueueAction::Leave(index, merged) => self.leave_merge_queue(index, merged),
                QueueAction::Report(report) => self.record(JournalEvent::Checked(report)),
                QueueAction::Warn(text) => self.record(JournalEvent::Warning { text }),
                QueueAction::Halt => self.pace.stop_launches(StopReason::RepeatedFailure),
            }
        }
    }

    fn leave_merge_queue(&mut self, index: usize, merged: MergeOutcome) {
        let input = match &merged {
            MergeOutcome::Refused(failure) => {
                self.outdate_survey_if_any();
                let may_retry = self.kind == PassKind::Items && !self.unasked.contains(&index);
                Input::Fail { failure, may_retry }
            }
            _ => Input::LeaveMergeQueue,
        };
        let state = self.transition(index, input);
        let will_retry = matches!(state, Some(State::Queued(_)));
        if merged != MergeOutcome::Landed {
            self.instructions.push(Instruction::RecordLeftOut { index, merged, will_retry });
        }
    }
}

/// In a run with findings or branches, edits accumulate until no item is left to run. A survey then
/// gives any further items, and says what becomes of the edits if none runs after all.
impl Scheduler {
    /// The run's edits have changed, or are about to.
    pub(super) fn outdate_survey_if_any(&mut self) {
        if self.policy.merges_at_end && self.kind == PassKind::Items {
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
        let waits_for_apply = self.policy.holds_edits && self.kind == PassKind::Items;
        self.ending = if waits_for_apply { None } else { Some(ending) };
    }

    /// Once nothing more will run, the accumulated edits join the merge queue a group at a time, or are held.
    pub(super) fn merge_next_group(&mut self) {
        if self.ending.is_none() || !self.merges.is_empty() || !self.outlook().no_more_edits_coming
        {
            return;
        }
        let Some(Ending { mut groups, obstacle }) = self.ending.take() else { return };
        if let Some(cause) = obstacle {
            for index in groups.concat() {
                let merged = MergeOutcome::HeldUntilApply(cause.clone());
                self.instructions.push(Instruction::RecordLeftOut {
                    index,
                    merged,
                    will_retry: false,
                });
            }
        } else if let Some(group) = groups.pop() {
            self.merges.start_group(group.clone());
            for index in group {
                self.queue_merge(index);
            }
            if !groups.is_empty() {
                self.ending = Some(Ending { groups, obstacle: None });
            }
        }
    }
}
