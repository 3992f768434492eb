//! Carrying out the scheduler's instructions that start work, and telling it how that work ended.

use std::collections::HashSet;

use tokio::sync::OwnedSemaphorePermit;

use super::event::{Event, JobEnd, JobKey, MergeEvent};
use super::fleet::Setback;
use super::jobs::Commands;
use super::merger::{broken, withhold_output};
use super::workers::{Assignment, not_started};
use super::{Dispatcher, jobs, reviewing};
use crate::agent::spec::AgentSpec;
use crate::domain::counts::StopReason;
use crate::domain::findings::Findings;
use crate::domain::findings::report::Report;
use crate::domain::outcome::{Failure, Outcome, Output, Reason, Usage, Verdict};
use crate::plan::rounds;
use crate::run::RunError;
use crate::run::landing::snapshot::TrialMerge;
use crate::run::scheduler::{
    self, Check, Checked, JobType, MergeOutcome, Next, PassKind, Start, Step,
};
use crate::store::StoreError;
use crate::store::event::Event as JournalEvent;
use crate::store::journal::Journal;
use crate::store::ledger::SummaryStep;
use crate::worker::protocol::Finished;

/// Subagents' jobs.
impl Dispatcher {
    /// Keeps one place in line for the server's capacity, for as long as there is a use for it.
    pub(super) fn wait_for_capacity(&mut self, next: Next) {
        let has_pair = self.scheduler.may_run_jobs() && self.workers.fleet.has_pair();
        if self.departure.is_some() || (next != Next::Launch && !has_pair) {
            self.stop_waiting_for_capacity();
        } else if self.capacity_wait.is_none() {
            let permit = self.shared.capacity.clone().acquire_owned();
            let wait = async { permit.await.map_or(Event::Timer, Event::Capacity) };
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
            && let Some((mut assignment, slot)) = self.workers.fleet.next_pair()
        {
            assignment.job.allowance = self.scheduler.budget_left();
            self.workers.run(assignment, Ok(slot), Some(permit), &mut self.events);
        } else {
            self.schedule_with(scheduler::Event::SlotFree, Some(permit));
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
            job.snapshot.clone_from(&merger.first_commit);
            match merger.base_for(&start, self.recorder.journal()) {
                Ok(own) => base = own,
                Err(error) => return self.finish_job(key, not_started(error.to_string())),
            }
        }
        self.workers.assign(Assignment { key, job, base }, permit, &mut self.events);
    }

    pub(super) fn on_job_ended(&mut self, JobEnd { job, commit, finished, slot, .. }: JobEnd) {
        let Some(finished) = finished else {
            if let (Some(departure), Some(slot)) = (self.leaving(), slot) {
                departure.jobs.push((job, slot));
            }
            return;
        };
        self.workers.job_ended(job.key, slot);
        if let Some(id) = job.key.attempt() {
            self.live.remove(id.index);
            if let (Some(merger), Verdict::Completed) =
                (&mut self.merger, &finished.outcome.verdict)
                && job.key != JobKey::Review(id)
            {
                merger.verified_on.remove(&id.index);
                merger.verified_on.extend(commit.map(|commit| (id.index, commit)));
            }
        }
        self.finish_job(job.key, finished);
        // Workers with a workspace are kept: it is slow to make again, and a merge may yet conflict.
        if !self.scheduler.has_queued_work() && self.merger.is_none() {
            self.workers.close_idle(&mut self.events);
        }
    }

    fn finish_job(
        &mut self,
        key: JobKey,
        Finished { outcome, mut output, report, each }: Finished,
    ) {
        let (id, mut outcome) = match key {
            JobKey::Attempt(id) => (id, outcome),
            JobKey::Recheck(id) => match jobs::last_outcome(self.recorder.journal(), id.index) {
                // The stored attempt's usage is already counted.
                Ok(stored) => (
                    id,
                    Outcome {
                        verdict: outcome.verdict,
                        usage: Usage::default(),
                        plan_resets_at: None,
                        ..stored
                    },
                ),
                Err(error) => {
                    self.interrupt(error.into());
                    (id, Outcome::default())
                }
            },
            JobKey::Review(id) => {
                let reviewer = format!("{}\n{}", output.stdout, output.stderr).trim().to_owned();
                output = Output { reviewer, ..Output::default() };
                let judged = reviewing::judged(self.recorder.journal(), id.index, outcome);
                (
                    id,
                    judged.unwrap_or_else(|error| {
                        self.interrupt(error.into());
                        Outcome::default()
                    }),
                )
            }
            JobKey::Check { has_edits } => return self.on_check_ended(outcome, report, has_edits),
        };
        if let Some(report) = report {
            self.judge_item(id.index, &report.findings, &mut outcome);
        }
        let mut outputs = vec![(id, output)];
        let mut outcomes = Vec::new();
        for (id, own) in each {
            outputs.push((id, own.output));
            outcomes.push(own.outcome);
        }
        self.schedule(scheduler::Event::Finished {
            id,
            outcome: Box::new(outcome),
            each: outcomes,
        });
        for (id, output) in outputs.into_iter().filter(|(_, output)| *output != Output::default()) {
            self.write(|journal| journal.append_output(id, output));
        }
    }

    /// Takes back jobs that wait for a worker. The last goes first, since each is put at the front.
    pub(super) fn withdraw(&mut self, is_meant: impl Fn(JobKey) -> bool) {
        let withdrawn = self.workers.fleet.withdraw(|job| is_meant(job.key));
        for Assignment { key, .. } in withdrawn.into_iter().rev() {
            match (key.attempt(), self.leaving()) {
                (Some(id), _) => self.schedule(scheduler::Event::Withdrawn(id)),
                (None, Some(departure)) => departure.owes_step = true,
                (None, None) => self.finish_job(key, Finished::default()),
            }
        }
    }

    /// Asks for remote workers that are needed, and gives back those that are not.
    pub(super) fn resize_fleet(&mut self) {
        if self.scheduler.may_run_jobs()
            && let Some(setback) = self.workers.request_remote(&mut self.events)
        {
            self.on_setback(setback);
        }
        if self.scheduler.is_halted() {
            let is_killed = self.scheduler.is_killed();
            self.withdraw(|key| is_killed || key.attempt().is_some());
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
            ) if is_halted => self.schedule(scheduler::Event::Withdrawn(id)),
            Setback::Halt(Some(Assignment { key, .. }), detail) => {
                let failure =
                    Failure { halts_run: true, ..Failure::new(Reason::SpawnError, detail) };
                self.finish_job(key, Outcome::failed(failure).into());
            }
            Setback::Halt(None, _) if is_halted => {}
            Setback::Halt(None, text) => {
                self.schedule(scheduler::Event::Stop(StopReason::RepeatedFailure));
                self.record(JournalEvent::Warning { text });
            }
        }
    }
}

/// The steps of the merge queue.
impl Dispatcher {
    pub(super) fn start_step(&mut self, step: Step) {
        if let Some(departure) = self.leaving() {
            departure.owes_step = true;
            return;
        }
        tracing::debug!(?step, "merge queue");
        if step == Step::Check(Check::Survey) && !self.has_rounds() {
            return self.on_surveyed(Ok(Findings::new()));
        }
        let started = match &mut self.merger {
            Some(merger) => {
                merger.start(&step, self.recorder.journal(), &mut self.events).map_err(Into::into)
            }
            None => Err(RunError::ReadOnly),
        };
        match (started, step) {
            (Ok(None), _) => {}
            (Ok(Some(checked)), _) => self.on_checked(checked),
            (Err(error), Step::Check(_)) => {
                let checked = broken(&error);
                self.interrupt(error);
                self.on_checked(checked);
            }
            (Err(error), Step::Merge { items, .. }) => self.fail_merge(
                items.into_iter().map(|index| (index, MergeOutcome::Landed)).collect(),
                error,
            ),
        }
    }

    pub(super) fn on_merge_event(&mut self, event: MergeEvent) {
        let Some(merger) = &mut self.merger else { return };
        let next = match event {
            MergeEvent::TrialReady { last, trial: Ok(trial) } => {
                if let Some(checked) = self.start_check(last, trial) {
                    self.on_checked(checked);
                }
                None
            }
            MergeEvent::TrialReady { trial: Err(error), .. } => {
                return self.on_checked(broken(error));
            }
            MergeEvent::Written { batch, landing } => {
                merger.record(batch, *landing, &mut self.recorder, &mut self.events)
            }
            MergeEvent::Committed(committed) => {
                merger.record_commits(committed, &mut self.recorder, &mut self.events);
                None
            }
            MergeEvent::Settled { results, recorded: Err(error), .. } => {
                return self.fail_merge(results, error);
            }
            MergeEvent::Settled { results, recorded: Ok(()), good_tree } => {
                if let Some(tree) = good_tree {
                    merger.note_good_tree(tree);
                }
                Some(scheduler::Event::Merged(results))
            }
        };
        if let Some(event) = next {
            self.schedule(event);
        }
    }

    fn on_checked(&mut self, checked: Checked) {
        match checked {
            Checked::Broken(failure) if self.is_surveying() => {
                self.on_surveyed(Err(failure.detail))
            }
            checked => self.schedule(scheduler::Event::Checked(checked)),
        }
    }

    /// The journal cannot be used, so the edits that were to land are held, and the run stops.
    fn fail_merge(&mut self, mut results: Vec<(usize, MergeOutcome)>, error: RunError) {
        for (_, merged) in results.iter_mut().filter(|(_, merged)| *merged == MergeOutcome::Landed)
        {
            *merged = MergeOutcome::Held(error.to_string());
        }
        self.interrupt(error);
        self.schedule(scheduler::Event::Merged(results));
    }

    /// Gives the check to a worker, or returns its result if it need not or cannot run. `last` is
    /// the item whose answer and variables the command gets.
    fn start_check(&mut self, last: Option<usize>, trial: TrialMerge) -> Option<Checked> {
        if let Some(departure) = self.leaving() {
            departure.owes_step = true;
            return None;
        }
        let has_edits = last.is_some();
        let policy = self.scheduler.policy;
        let has_rounds = self.has_rounds();
        let step = self.scheduler.current_step();
        let merger = self.merger.as_mut()?;
        let mut runs = Commands { gate: policy.gate.has_command(), items_command: false };
        if step == Some(Step::Check(Check::Survey)) {
            runs = Commands { gate: false, items_command: true };
            if let Err(cause) = merger.begin_survey(&trial) {
                return Some(broken(cause));
            }
        } else if let Some(known) = merger.begin_check(&trial, has_edits) {
            return Some(known);
        } else if matches!(step, Some(Step::Check(Check::Batch(_)))) {
            // One of several branches has only some of the fixes.
            runs.items_command =
                has_rounds && !merger.has_several_branches() && !merger.has_surveyed(&trial);
        }
        if self.scheduler.is_killed() {
            return Some(broken("the run was stopped"));
        }
        if !runs.gate && !runs.items_command {
            return Some(Checked::Passed);
        }
        let job = match jobs::combined_check(last, trial, runs, &self.plan, self.recorder.journal())
        {
            Ok(job) => job,
            Err(error) => return Some(broken(error)),
        };
        let assignment = Assignment { key: JobKey::Check { has_edits }, job, base: None };
        self.workers.assign(assignment, None, &mut self.events);
        None
    }

    fn on_check_ended(&mut self, mut outcome: Outcome, report: Option<Report>, has_edits: bool) {
        if self.is_surveying() {
            let cause = outcome.failure().map_or("the run was stopped", |failure| &failure.detail);
            return self.on_surveyed(report.map(|it| it.findings).ok_or_else(|| cause.to_owned()));
        }
        if let Some(report) = report {
            outcome.verdict = self.judge_batch(&report.findings);
        }
        if self.scheduler.kind != PassKind::Items && !self.has_authors_keys() {
            withhold_output(&mut outcome);
        }
        for text in outcome.warnings {
            if !self.recorder.journal().ledger.warnings.texts().any(|said| said.ends_with(&text)) {
                self.record(JournalEvent::Warning { text });
            }
        }
        let Some(merger) = &mut self.merger else { return };
        let checked = merger.end_check(outcome.verdict, has_edits);
        tracing::debug!(passed = checked == Checked::Passed, "combined check ended");
        self.schedule(scheduler::Event::Checked(checked));
    }

    /// Whether the plan can mask the keys of the agents whose edits the pass is to land.
    fn has_authors_keys(&self) -> bool {
        let ledger = &self.recorder.journal().ledger;
        let author = |index: &usize| ledger.provenance.agent_name(&ledger.items[*index]);
        let authors: HashSet<_> = ledger.pass.merging.iter().map(author).collect();
        let is_author = |name: &str| authors.contains(&Some(name)) || authors.contains(&None);
        ledger.pass.agents.iter().filter(|before| is_author(&before.name)).all(|before| {
            let keys = self.plan.agents.get(&before.name).map(AgentSpec::key_list);
            self.plan.pairings.iter().any(|(name, _)| *name == before.name)
                && keys.is_some_and(|keys| before.keys.iter().all(|key| keys.contains(key)))
        })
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
        self.events.spawn_blocking(move || Event::RoundPlanned(plan(&journal, limit)));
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
        self.schedule(scheduler::Event::Round(parts.into_iter().map(launches).collect()));
    }
}
