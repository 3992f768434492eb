//! Starting the work that the scheduler orders, and telling it how that work ended: subagents' jobs,
//! the steps of the merge queue, which `merge_steps.rs` carries out, and the rounds of a summary.

use tokio::sync::OwnedSemaphorePermit;

use super::event::{DispatcherEvent, JobEnd, JobKey};
use super::merge_steps::{StepContext, StepProgress, StepResult, failed_step};
use super::merger::Merger;
use super::remote_workers::Setback;
use super::workers::{Assignment, not_started};
use super::{Dispatcher, jobs, reviewing};
use crate::domain::counts::StopReason;
use crate::domain::findings::Findings;
use crate::domain::outcome::{Failure, Outcome, Output, Reason, Usage, Verdict};
use crate::plan::rounds;
use crate::run::RunError;
use crate::run::scheduler::{JobType, Next, SchedulerEvent, Start};
use crate::store::StoreError;
use crate::store::event::JournalEvent;
use crate::store::journal::Journal;
use crate::store::ledger::SummaryStep;
use crate::worker::protocol::Finished;

/// Subagents' jobs.
impl Dispatcher {
    /// Keeps one place in line for the server's capacity, for as long as there is a use for it.
    pub(super) fn wait_for_capacity(&mut self, next: Next) {
        let can_start_remote_job =
            self.scheduler.may_run_jobs() && self.workers.remote.has_job_for_idle_worker();
        if self.departure.is_some() || (next != Next::Launch && !can_start_remote_job) {
            self.stop_waiting_for_capacity();
        } else if self.capacity_wait.is_none() {
            let permit = self.shared.capacity.clone().acquire_owned();
            let wait =
                async { permit.await.map_or(DispatcherEvent::Timer, DispatcherEvent::Capacity) };
            self.capacity_wait = Some(self.events.spawn(wait));
        }
    }

    pub(super) fn stop_waiting_for_capacity(&mut self) {
        if let Some(wait) = self.capacity_wait.take() {
            wait.abort();
        }
    }

    /// A job holds capacity only once it has a worker: a cluster's queue may keep it for hours.
    pub(super) fn on_capacity(&mut self, permit: OwnedSemaphorePermit) {
        self.stop_waiting_for_capacity();
        if self.departure.is_some() {
            return;
        }
        if self.scheduler.may_run_jobs()
            && let Some((mut assignment, worker)) = self.workers.remote.take_job_and_worker()
        {
            assignment.job.allowance = self.scheduler.budget_left();
            self.workers.run(assignment, Ok(worker), Some(permit), &mut self.events);
        } else {
            self.tell_scheduler_with(SchedulerEvent::CapacityGranted, Some(permit));
        }
    }

    pub(super) fn start_job(&mut self, start: Start, permit: Option<OwnedSemaphorePermit>) {
        let id = start.id;
        tracing::debug!(
            item = id.index,
            attempt = id.number,
            job = ?start.job,
            "assigned"
        );
        let journal = self.recorder.journal();
        let (key, job) = match start.job {
            JobType::Attempt => (JobKey::Attempt(id), jobs::for_start(&start, &self.plan, journal)),
            JobType::Recheck => (JobKey::Recheck(id), jobs::for_start(&start, &self.plan, journal)),
            JobType::Review => (JobKey::Review(id), reviewing::job(id, &self.plan, journal)),
        };
        let mut job = match job {
            Ok(job) => job,
            Err(error) => return self.finish_job(key, Outcome::failed(error.into()).into()),
        };
        job.allowance = self.scheduler.budget_left();
        let mut base = None;
        if let Some(merger) = &mut self.merger {
            job.start_commit.clone_from(&merger.first_commit);
            match merger.base_for(&start, self.recorder.journal()) {
                Ok(own) => base = own,
                Err(error) => return self.finish_job(key, not_started(error.to_string())),
            }
        }
        self.workers.assign(Assignment { key, job, base }, permit, &mut self.events);
    }

    pub(super) fn on_job_ended(&mut self, JobEnd { job, commit, finished, worker, .. }: JobEnd) {
        let Some(finished) = finished else {
            if let (Some(departure), Some(worker)) = (self.leaving(), worker) {
                departure.jobs.push((job, worker));
            }
            return;
        };
        self.workers.job_ended(job.key, worker);
        if let Some(id) = job.key.attempt() {
            self.live.remove(id.index);
            // A reviewer does not run `verify`.
            let has_passed_verify =
                finished.outcome.verdict == Verdict::Completed && job.key != JobKey::Review(id);
            if has_passed_verify && let Some(merger) = &mut self.merger {
                merger.note_verified(id.index, commit);
            }
        }
        self.finish_job(job.key, finished);
        // Workers with a workspace are kept: it is slow to make again, and a merge may yet conflict.
        if !self.scheduler.has_queued_work() && self.merger.is_none() {
            self.workers.close_idle(&mut self.events);
        }
    }

    fn finish_job(&mut self, key: JobKey, finished: Finished) {
        let Finished { outcome, mut output, report, each } = finished;
        let findings = report.map(|report| report.findings);
        let journal = self.recorder.journal();
        let (id, item_outcome) = match key {
            JobKey::GateCheck { has_edits } => {
                return self.advance_step(|merger, context| {
                    merger.on_check_ended(outcome, findings, has_edits, context)
                });
            }
            JobKey::Attempt(id) => (id, Ok(outcome)),
            JobKey::Recheck(id) => (id, rechecked(journal, id.index, outcome.verdict)),
            JobKey::Review(id) => {
                let reviewer = format!("{}\n{}", output.stdout, output.stderr).trim().to_owned();
                output = Output { reviewer, ..Output::default() };
                (id, reviewing::judged(journal, id.index, outcome))
            }
        };
        let mut outcome = item_outcome.unwrap_or_else(|error| {
            self.interrupt(error.into());
            Outcome::cancelled()
        });
        if let Some(findings) = findings {
            self.judge_findings(id.index, &findings, &mut outcome);
        }
        let mut outputs = vec![(id, output)];
        let mut outcomes = Vec::new();
        for (id, own) in each {
            outputs.push((id, own.output));
            outcomes.push(own.outcome);
        }
        self.tell_scheduler(SchedulerEvent::Finished {
            id,
            outcome: Box::new(outcome),
            each: outcomes,
        });
        for (id, output) in outputs.into_iter().filter(|(_, output)| *output != Output::default()) {
            self.write(|journal| journal.append_output(id, output));
        }
    }

    fn judge_findings(&mut self, index: usize, findings: &Findings, outcome: &mut Outcome) {
        let Some(merger) = &mut self.merger else { return };
        let journal = self.recorder.journal();
        if let Err(error) = merger.state.survey.judge_item(index, findings, outcome, journal) {
            outcome.verdict = Verdict::Cancelled;
            self.interrupt(error.into());
        }
    }

    /// Takes back jobs that wait for a worker. The last goes first, since each is put at the front.
    pub(super) fn withdraw(&mut self, is_meant: impl Fn(JobKey) -> bool) {
        let withdrawn = self.workers.remote.withdraw(|job| is_meant(job.key));
        for Assignment { key, .. } in withdrawn.into_iter().rev() {
            match (key.attempt(), self.leaving()) {
                (Some(id), _) => self.tell_scheduler(SchedulerEvent::Withdrawn(id)),
                (None, Some(departure)) => departure.owes_step = true,
                (None, None) => self.finish_job(key, Outcome::cancelled().into()),
            }
        }
    }

    /// Asks for remote workers that are needed, and gives back those that are not.
    pub(super) fn resize_remote_workers(&mut self) {
        if self.scheduler.may_run_jobs()
            && let Some(setback) = self.workers.request_remote(&mut self.events)
        {
            self.on_setback(setback);
        }
        if self.scheduler.is_halted() {
            let is_killed = self.scheduler.is_killed();
            self.withdraw(|key| is_killed || !key.is_gate_check());
        }
        let expects_work = self.scheduler.has_queued_work() || self.scheduler.expects_checks();
        self.workers.release_remote(expects_work, &mut self.events);
    }

    pub(super) fn on_setback(&mut self, setback: Setback<Assignment>) {
        let is_halted = self.scheduler.is_halted();
        match setback {
            Setback::Warning(text) => self.record(JournalEvent::Warning { text }),
            Setback::Halt(
                Some(Assignment { key: JobKey::Attempt(id) | JobKey::Review(id), .. }),
                _,
            ) if is_halted => self.tell_scheduler(SchedulerEvent::Withdrawn(id)),
            Setback::Halt(Some(Assignment { key, .. }), detail) => {
                let failure =
                    Failure { halts_run: true, ..Failure::new(Reason::SpawnError, detail) };
                self.finish_job(key, Outcome::failed(failure).into());
            }
            Setback::Halt(None, _) if is_halted => {}
            Setback::Halt(None, text) => {
                self.tell_scheduler(SchedulerEvent::Stop(StopReason::RepeatedFailure));
                self.record(JournalEvent::Warning { text });
            }
        }
    }
}

/// The steps of the merge queue.
impl Dispatcher {
    pub(super) fn start_step(&mut self) {
        if let Some(departure) = self.leaving() {
            departure.owes_step = true;
            return;
        }
        tracing::debug!(step = ?self.scheduler.current_step(), "merge queue");
        self.advance_step(Merger::start_step);
    }

    /// Has the merger do the next part of the current step, and acts on how far that got.
    pub(super) fn advance_step(
        &mut self,
        next_part: impl FnOnce(&mut Merger, StepContext) -> StepResult,
    ) {
        let Some(step) = self.scheduler.current_step() else { return };
        let context = StepContext {
            step: &step,
            plan: &self.plan,
            scheduler: &self.scheduler,
            recorder: &mut self.recorder,
            events: &mut self.events,
        };
        let progress = match &mut self.merger {
            Some(merger) => next_part(merger, context),
            None => Err(RunError::ReadOnly),
        };
        match progress {
            Ok(StepProgress::InBackground) => {}
            Ok(StepProgress::NeedsWorker(assignment)) => match self.leaving() {
                Some(departure) => departure.owes_step = true,
                None => self.workers.assign(*assignment, None, &mut self.events),
            },
            Ok(StepProgress::Ended(event)) => self.tell_scheduler(event),
            Err(error) => {
                let event = failed_step(step, &error);
                self.interrupt(error);
                self.tell_scheduler(event);
            }
        }
    }
}

/// The rounds of `combine`, each planned from the journal as the one before left it.
impl Dispatcher {
    pub(super) fn plan_round(&mut self) {
        let ledger = &self.recorder.journal().ledger;
        match ledger.summary.next_step(&ledger.pass, ledger.summary_counts()) {
            SummaryStep::Nothing => self.launch_parts(Vec::new()),
            SummaryStep::Parts(parts) => self.launch_parts(parts),
            SummaryStep::FirstRound => self.plan_with(rounds::first),
            SummaryStep::NextRound => self.plan_with(rounds::next),
        }
    }

    pub(super) fn split_parts(&mut self) {
        self.plan_with(rounds::split);
    }

    fn plan_with(&mut self, plan: fn(&Journal, usize) -> Result<Vec<JournalEvent>, StoreError>) {
        let journal = self.recorder.journal().clone();
        let limit = self.shared.settings.limits.combine_bytes.get();
        self.events.spawn_blocking(move || DispatcherEvent::RoundPlanned(plan(&journal, limit)));
    }

    pub(super) fn on_round_planned(&mut self, planned: Result<Vec<JournalEvent>, StoreError>) {
        let before = self.recorder.journal().ledger.summary.round();
        match planned {
            Ok(records) => records.into_iter().for_each(|record| self.record(record)),
            Err(error) => self.interrupt(error.into()),
        }
        let mut parts = self.recorder.journal().ledger.summary.unfinished_parts();
        parts.retain(|index| *index >= before.end);
        self.launch_parts(parts);
    }

    fn launch_parts(&mut self, parts: Vec<usize>) {
        let ledger = &self.recorder.journal().ledger;
        let launches = |index| (index, ledger.item_or_part(index).map_or(0, |part| part.attempts));
        self.tell_scheduler(SchedulerEvent::Round(parts.into_iter().map(launches).collect()));
    }
}

/// The item's stored outcome, with the verdict of its new check.
fn rechecked(journal: &Journal, index: usize, verdict: Verdict) -> Result<Outcome, StoreError> {
    let stored = jobs::last_outcome(journal, index)?;
    // The stored attempt's usage is already counted.
    Ok(Outcome { verdict, usage: Usage::default(), plan_resets_at: None, ..stored })
}
