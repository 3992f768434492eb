//! How a job goes and ends, or is cancelled, and what that means for its items and for the run's pace.

use std::time::Duration;

use jiff::Timestamp;

use super::lifecycle::{Input, JobType, State, is_about_the_work};
use super::merge_queue::{MergeOutcome, QueueAction};
use super::messages::{FirstJob, Instruction, PassKind, QueuedItem};
use super::{ActiveJob, LONGEST_DELAY, Scheduler, SummaryStage, reviews};
use crate::domain::attempt::AttemptId;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Cause, Failure, Outcome, Reason, Usage, Verdict};
use crate::store::event::{AttemptEnd, Event as JournalEvent, Launch, Process};

/// Whose outcome an item got from the job that has ended.
#[derive(Clone, Copy, PartialEq)]
enum Source {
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

    pub(super) fn on_launched(&mut self, leader: AttemptId, process: &Process) {
        for AttemptId { index, number: attempt } in self.members(leader) {
            if self.advance(index, Input::Launch).is_some() {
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
            if self.advance(id.index, Input::Withdraw).is_some() {
                continue;
            }
            if self.items[id.index].next_job == JobType::Review {
                self.advance(id.index, Input::Cancel);
            } else {
                self.end_attempt(id, Outcome::default(), Source::OwnJob);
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
        let is_outage = self.watch_service(leader.index, &whole);
        if let Some(until) = whole.plan_resets_at {
            self.leave_rest_of_plan(until);
        }
        let members = self.members(leader);
        let size = members.len();
        let seed = self.jitter.u64(..);
        if size == 1 {
            let source = if is_outage { Source::Outage } else { Source::OwnJob };
            return self.end_attempt(leader, whole, source);
        }
        let mut each = each.into_iter();
        for (position, id) in members.into_iter().enumerate() {
            // The members wait for the same time, so that they can be batched again.
            self.jitter.seed(seed);
            self.jobs.insert(id.index, job.clone());
            let is_first = position == 0;
            let (outcome, source) = match each.next() {
                Some(own) => (own, Source::OwnAnswer),
                // The batch's answer is left out, since it holds those of the other items too.
                None => {
                    let failed = whole.failure().cloned().map(Outcome::failed);
                    let source = if is_outage {
                        Source::Outage
                    } else {
                        Source::WholeBatch { size, is_first }
                    };
                    (failed.unwrap_or_default(), source)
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
    fn end_attempt(&mut self, id: AttemptId, mut outcome: Outcome, source: Source) {
        let index = id.index;
        let is_lost = outcome.failure().is_some_and(|failure| failure.reason == Reason::WorkerLost);
        if is_lost && self.advance(index, Input::LoseWorker).is_some() {
            return;
        }
        if index < self.item_count {
            self.outdate_survey();
        }
        let job = self.items[index].next_job;
        // A check that was cut short says nothing new about the stored result.
        if job == JobType::Recheck && outcome.verdict == Verdict::Cancelled {
            self.advance(index, Input::Cancel);
            return;
        }
        self.spending.spent.add(outcome.usage);
        if outcome.verdict == Verdict::Completed
            && self.items[index].is_reviewed
            && job != JobType::Review
        {
            return self.await_review(id, outcome, job == JobType::Recheck);
        }
        let input = match &outcome.verdict {
            Verdict::Completed => {
                self.note_success();
                Input::Succeed { has_edits: outcome.has_edits() }
            }
            Verdict::Failed(_) if source == Source::Outage && !self.items[index].is_cancelled => {
                Input::WaitForService
            }
            Verdict::Failed(failure) if index >= self.item_count && failure.is_about_size() => {
                self.summary = SummaryStage::TooLarge;
                Input::Fail { failure, may_retry: false }
            }
            Verdict::Failed(failure) if self.wait_for_quota(index, failure) => Input::WaitForQuota,
            Verdict::Failed(failure) => {
                let is_batchs_fault = self.shrink_batch(index, failure, source);
                let may_retry = self.slow_or_stop(index, failure, source);
                if may_retry && is_batchs_fault {
                    Input::LeaveBatch
                } else {
                    Input::Fail { failure, may_retry }
                }
            }
            Verdict::Cancelled => {
                self.has_cancelled_attempt = true;
                Input::Cancel
            }
        };
        let left_batch = matches!(input, Input::LeaveBatch);
        let tried_again = matches!(self.advance(index, input), Some(State::Queued(_)));
        if job == JobType::Review {
            outcome.verdict = reviews::as_recorded(outcome.verdict);
        }
        self.record(JournalEvent::AttemptEnded(Box::new(AttemptEnd {
            index,
            attempt: id.number,
            tried_again,
            amends: job != JobType::Attempt,
            reused: false,
            left_batch,
            escalation_level: self.items[index].profile.escalation_level as u8,
            outcome,
        })));
        if self.items[index].is_cancelled {
            self.hold_cancelled(index);
        }
    }

    /// Pauses the run while the service is down, and says whether this job failed for that reason.
    fn watch_service(&mut self, index: usize, outcome: &Outcome) -> bool {
        let job = self.items[index].next_job;
        match &outcome.verdict {
            Verdict::Failed(failure) if failure.cause == Some(Cause::Unavailable) => {}
            Verdict::Failed(_) if outcome.answer.is_empty() => return false,
            // The answer is the author's, and says nothing of the service now.
            Verdict::Failed(failure) if job == JobType::Review && !is_about_the_work(failure) => {
                return false;
            }
            Verdict::Cancelled => return false,
            _ => {
                if job != JobType::Recheck {
                    self.outage.answered();
                }
                return false;
            }
        }
        let is_services_fault = self.outage.failed(index);
        // The next probe is timed from the end of the last job that was under way.
        if self.outage.is_on() && self.jobs.len() == 1 {
            self.outage.pauses += 1;
            let pause = self.backoff(self.outage.pauses);
            self.throttle.pause(self.now + pause);
            if self.outage.pauses > self.policy.rate_limit_retries + 1 {
                self.halt(StopReason::RepeatedFailure);
            }
        }
        is_services_fault
    }

    fn note_success(&mut self) {
        self.breaker.passed();
        self.throttle.succeeded();
        self.quota.waits_in_a_row = 0;
        if let SummaryStage::Round { unfinished } = &mut self.summary {
            *unfinished = unfinished.saturating_sub(1);
        }
    }

    /// Has a failed item go on in a smaller batch, and says whether that costs it no attempt.
    fn shrink_batch(&mut self, index: usize, failure: &Failure, source: Source) -> bool {
        use Reason::*;
        let (size, is_free) = match (source, failure.reason) {
            (Source::OwnJob | Source::Outage, _) => return false,
            (Source::WholeBatch { .. }, Auth | Quota | RateLimited | WorkerLost) => return false,
            (Source::OwnAnswer, reason) => (1, matches!(reason, NoAnswer | InvalidResult)),
            // The batch's size, or one item in it, may be the cause. A broken agent is not worth the search.
            (Source::WholeBatch { size, .. }, _) => {
                (size.div_ceil(2), failure.is_about_size() || !self.breaker.is_tripped())
            }
        };
        let item = &mut self.items[index];
        item.profile.batch_size = size;
        is_free && !failure.halts_run && !item.is_cancelled
    }

    /// Slows or stops the run, and says whether the failure leaves room for another attempt.
    fn slow_or_stop(&mut self, index: usize, failure: &Failure, source: Source) -> bool {
        // A batch fails once, and what batching caused is put right by smaller batches.
        let is_due_to_batching = match source {
            Source::OwnJob | Source::Outage => false,
            Source::OwnAnswer => matches!(failure.reason, Reason::NoAnswer | Reason::InvalidResult),
            Source::WholeBatch { is_first, .. } => !is_first || failure.is_about_size(),
        };
        let job = self.items[index].next_job;
        match failure.reason {
            Reason::Auth => self.halt(StopReason::Auth),
            Reason::Quota => {
                self.quota.refused.push(index);
                self.quota.resets_at = self.quota.resets_at.max(failure.resets_at);
                self.halt(StopReason::Quota)
            }
            Reason::VerifyFailed if failure.halts_run => {
                return self.breaker.verify_could_not_run();
            }
            _ if failure.halts_run => self.halt(StopReason::RepeatedFailure),
            Reason::RateLimited => self.slow_down(index, failure),
            // An audit may well have most of its findings rejected.
            Reason::Rejected => self.breaker.passed(),
            _ if job == JobType::Recheck || failure.is_items_own || is_due_to_batching => {}
            _ if job == JobType::Review => self
                .breaker
                .failed(index, &Failure { reason: Reason::ReviewFailed, ..failure.clone() }),
            _ => self.breaker.failed(index, failure),
        }
        !failure.halts_run
    }

    fn slow_down(&mut self, index: usize, failure: &Failure) {
        // Launches from before the last slowdown say nothing about the new pace.
        if self.jobs.get(&index).is_some_and(|job| job.epoch == self.throttle.epoch()) {
            let pause = self.backoff(self.throttle.pauses_in_a_row() + 1);
            self.throttle.slow_down(self.jobs.len(), self.now + pause);
        }
        if let Some(asked) = failure.retry_after_seconds.map(Duration::from_secs) {
            self.throttle.pause(self.now + asked.min(5 * LONGEST_DELAY));
        }
        if self.throttle.pauses_in_a_row() > self.policy.rate_limit_retries {
            self.halt(StopReason::RepeatedFailure);
        }
    }

    /// Stops launches, so that the user's own host can go on working. A detached run waits instead.
    fn leave_rest_of_plan(&mut self, until: Timestamp) {
        if self.quota.is_allowed {
            self.quota.is_waiting = true;
            self.record(JournalEvent::Waiting { until });
        } else {
            self.quota.resets_at = self.quota.resets_at.max(Some(until));
            self.halt(StopReason::Quota);
        }
    }

    /// Pauses a detached run until a spent account resets, and says whether it did.
    fn wait_for_quota(&mut self, index: usize, failure: &Failure) -> bool {
        let (Reason::Quota, Some(until)) = (failure.reason, failure.resets_at) else {
            return false;
        };
        if !self.quota.is_allowed || self.is_halted() || self.items[index].is_cancelled {
            return false;
        }
        if !self.quota.is_waiting {
            // A provider that keeps naming a time that has passed must not be asked for ever.
            if self.quota.waits_in_a_row > self.policy.rate_limit_retries {
                return false;
            }
            self.quota.waits_in_a_row += 1;
            let pause = self.backoff(self.quota.waits_in_a_row);
            self.throttle.pause(self.now + pause);
        }
        self.quota.is_waiting = true;
        self.record(JournalEvent::Waiting { until });
        true
    }

    pub(super) fn on_detached(&mut self) {
        self.quota.is_allowed = true;
        self.cancel_at = None;
        // A kill that was ordered while the jobs changed hands is ordered again.
        let is_doomed = |index: &usize| self.is_killed() || self.cancelled_job_of(*index).is_some();
        let doomed: Vec<_> = self.jobs.keys().copied().filter(is_doomed).collect();
        self.instructions.extend(doomed.into_iter().map(Instruction::Kill));

        // The run goes on as if it had been detached when the account refused its items.
        let (Some(StopReason::Quota), Some(until)) = (self.halt, self.quota.resets_at) else {
            return;
        };
        if !matches!(self.summary, SummaryStage::Due | SummaryStage::Over) {
            return;
        }
        self.halt = None;
        self.quota.is_waiting = true;
        let mut indexes = std::mem::take(&mut self.quota.refused);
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

    /// Each item is stopped in the way that suits its state, and the run goes on.
    pub(super) fn cancel(&mut self, mut indexes: Vec<usize>) {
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
                self.advance(index, Input::Cancel);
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
            let cause = format!("item {index} was cancelled after it passed");
            self.leave_merge_queue(index, MergeOutcome::Held(cause));
        }
    }

    pub(super) fn carry_out(&mut self, actions: Vec<QueueAction>) {
        for action in actions {
            match action {
                QueueAction::Leave(index, merged) => self.leave_merge_queue(index, merged),
                QueueAction::Report(report) => self.record(JournalEvent::Checked(report)),
                QueueAction::Warn(text) => self.record(JournalEvent::Warning { text }),
                QueueAction::Halt => self.halt(StopReason::RepeatedFailure),
            }
        }
    }

    fn leave_merge_queue(&mut self, index: usize, merged: MergeOutcome) {
        let input = match &merged {
            MergeOutcome::Refused(failure) => {
                self.outdate_survey();
                let may_retry = self.kind == PassKind::Items && !self.unasked.contains(&index);
                Input::Fail { failure, may_retry }
            }
            _ => Input::LeaveMergeQueue,
        };
        let tried_again = matches!(self.advance(index, input), Some(State::Queued(_)));
        if merged != MergeOutcome::Landed {
            self.instructions.push(Instruction::RecordLeftOut { index, merged, tried_again });
        }
    }
}
