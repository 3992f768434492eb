//! Drives one pass of one run. It turns what happens into events for the scheduler, and carries
//! out the instructions that come back.
//!
//! This file has the loop, the callers' commands and the end of the pass. `launching.rs` starts
//! jobs and the steps of the merge queue.

mod backlog;
mod event;
mod handover;
mod jobs;
mod launching;
mod live_view;
mod merge_steps;
mod merger;
mod recorder;
mod remote_workers;
mod requests;
mod reviewing;
mod setup;
mod successor;
mod surveys;
mod workers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tracing::Instrument;

pub use self::backlog::record_file_stamps;
pub use self::event::Handle;
use self::event::{DispatcherEvent, Events, JobKey};
use self::handover::Departure;
pub use self::handover::{Handover, adopt};
use self::live_view::LiveView;
use self::merger::Merger;
use self::recorder::Recorder;
use self::requests::Answer;
pub use self::setup::worker_setup;
pub use self::successor::{STARTER_COMMAND, SnapshotRequest};
use self::workers::Workers;
use super::decision::{Decision, Effect, PassItems};
use super::gate::Gate;
use super::landing::merge_set;
use super::scheduler::{Instruction, Next, PassKind, Scheduler, SchedulerEvent};
use super::worker_handle::JobControl;
use super::{RunError, blocking};
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::domain::refusal::Refusal;
use crate::plan::{Plan, paths};
use crate::store::StoreError;
use crate::store::call_log::{CallEvent, CallLog};
use crate::store::event::JournalEvent;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::live::activity;
use crate::store::live::mailbox::{self, Control, OwnerRequest};
use crate::store::views::export;
use crate::sys::process;
use crate::workspace::git::head;
use crate::workspace::snapshot::Snapshot;

/// Results are synced and reported in groups, and the mailbox is read, this far apart.
const TICK: Duration = Duration::from_millis(200);

/// What all of a server's runs share.
#[derive(Clone)]
pub struct Shared {
    /// Permits go to the first who asks, and each run asks for one at a time, so runs take turns.
    pub capacity: Arc<Semaphore>,
    pub settings: Arc<Settings>,
    pub log: CallLog,
    pub open_files: Option<u64>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        // If a worker is killed, its subagents come here, to be ended.
        process::adopt_orphans();
        let slots = settings.limits.max_parallel.get().min(Semaphore::MAX_PERMITS);
        Self {
            capacity: Arc::new(Semaphore::new(slots)),
            log: CallLog::new(&settings.state_dir, settings.variant_name(), settings.label.clone()),
            settings: Arc::new(settings),
            open_files: process::raise_open_files(),
        }
    }
}

/// A pass whose start is recorded, and that is ready to be run.
pub struct OpenPass {
    pub journal: OwnedJournal,
    pub plan: Plan,
    pub pass_items: PassItems,
    pub snapshot: Option<Snapshot>,
    pub gate: Gate,
    pub kind: PassKind,
}

struct Dispatcher {
    shared: Shared,
    plan: Plan,
    scheduler: Scheduler,
    recorder: Recorder,
    workers: Workers,
    /// A pass with no workspaces has no merger.
    merger: Option<Merger>,
    events: Events,
    /// The requests from callers that could not be served yet.
    requests: Vec<OwnerRequest>,
    live: LiveView,
    departure: Option<Departure>,
    capacity_wait: Option<AbortHandle>,
    /// Carrying out one instruction can lead to more, which wait here so that records keep their order.
    instructions: VecDeque<Instruction>,
    started: Instant,
}

/// With `detach`, nothing is launched before the pass has its own process.
pub fn start(
    pass: OpenPass,
    detach: Option<OwnerRequest>,
    caller: oneshot::Sender<Journal>,
    shared: Shared,
) -> Result<Handle, RunError> {
    let policy =
        setup::policy(&pass.plan, &pass.journal.ledger, pass.gate, pass.kind, &shared.settings);
    let OpenPass { journal, plan, pass_items, snapshot, kind, .. } = pass;
    let backlog = backlog::backlog(&journal, &plan, &pass_items, policy.budget)?;
    let scheduler = Scheduler::new(policy, kind, &journal.ledger, backlog, fastrand::u64(..));
    shared.log.record(CallEvent::RunStarted {
        run_id: journal.id.clone(),
        agents: plan.agents.keys().cloned().collect(),
        env_names: plan.variable_names(),
    });
    let (mut dispatcher, handle) = Dispatcher::new(journal, plan, scheduler, snapshot, shared)?;
    dispatcher.requests.extend(detach);
    dispatcher.recorder.caller = Some(caller);
    if let (PassKind::Apply { .. }, Some(merger)) = (kind, &mut dispatcher.merger) {
        merger.state.items_to_apply.clone_from(&pass_items.to_merge);
    }
    dispatcher.span().in_scope(|| trace_queued(&pass_items));
    dispatcher.spawn();
    Ok(handle)
}

fn trace_queued(pass_items: &PassItems) {
    for index in pass_items.indexes() {
        tracing::debug!(item = index, "queued");
    }
}

impl Dispatcher {
    fn new(
        mut journal: OwnedJournal,
        plan: Plan,
        scheduler: Scheduler,
        snapshot: Option<Snapshot>,
        shared: Shared,
    ) -> Result<(Self, Handle), RunError> {
        let workers = setup::workers(
            &journal,
            &plan,
            snapshot.as_ref(),
            &shared.settings,
            shared.open_files,
        )?;
        let mut merger = None;
        if let Some(snapshot) = snapshot {
            let name =
                snapshot.source.work_dir.file_name().unwrap_or_default().to_string_lossy().into();
            journal.append(JournalEvent::WorkDirCreated { name })?;
            let settings = shared.settings.clone();
            merger =
                Some(Merger::new(snapshot, &journal, settings, scheduler.policy, scheduler.kind)?);
        }
        let (recorder, progress) = Recorder::new(journal);
        let events = Events::new();
        let handle = Handle { events: events.sender.clone(), progress };
        let dispatcher = Self {
            shared,
            plan,
            scheduler,
            recorder,
            workers,
            merger,
            events,
            requests: Vec::new(),
            live: LiveView::default(),
            departure: None,
            capacity_wait: None,
            instructions: VecDeque::new(),
            started: Instant::now(),
        };
        Ok((dispatcher, handle))
    }

    fn span(&self) -> tracing::Span {
        tracing::error_span!(parent: None, "run", id = %self.recorder.journal().id)
    }

    fn spawn(self) {
        let span = self.span();
        tokio::spawn(self.run().instrument(span));
    }

    async fn run(mut self) {
        let mut next_tick = self.started;
        let _masks_logs = self.plan.masker.mask_logs();
        self.tell_scheduler(SchedulerEvent::TimePassed);
        loop {
            if next_tick <= Instant::now() {
                next_tick = Instant::now() + TICK;
                self.on_tick();
            }
            if self.leaving().is_some() {
                return handover::hand_over(self).await;
            }
            self.resize_remote_workers();
            let next = self.scheduler.next_action(self.started.elapsed());
            self.wait_for_capacity(next);
            let may_go_on = self.scheduler.is_halted() && !self.scheduler.is_killed();
            let wake_at = match next {
                // The next owner may wait out what halted the pass.
                Next::Done if self.departure.is_some() && may_go_on => next_tick,
                Next::Done => break,
                Next::WaitUntil(due) => next_tick.min(self.started + due),
                // A permit has been asked for above. The launch is in `on_capacity`, once that comes.
                Next::Launch => next_tick,
                Next::Wait => next_tick,
            };
            let event = self.events.next(wake_at).await;
            self.handle(event);
        }
        self.finish().await;
    }

    fn handle(&mut self, event: DispatcherEvent) {
        match event {
            DispatcherEvent::Timer => self.tell_scheduler(SchedulerEvent::TimePassed),
            DispatcherEvent::Control(control) => self.on_control(control),
            DispatcherEvent::Capacity(permit) => self.on_capacity(permit),
            DispatcherEvent::Job(event) => {
                if let SchedulerEvent::Spent { id, so_far } = event {
                    self.live.update(id).usage = so_far;
                }
                self.tell_scheduler(event)
            }
            DispatcherEvent::Activity(id, report) => {
                let live = self.live.update(id);
                live.activity = report.activity;
                live.output = report.output;
            }
            DispatcherEvent::LiveViewWritten => self.live.is_being_written = false,
            DispatcherEvent::Successor(started) => handover::on_successor(self, started),
            DispatcherEvent::JobEnded(end) => self.on_job_ended(*end),
            DispatcherEvent::WorkerStarted(started) => {
                if let Some(setback) = self.workers.remote.on_started(*started) {
                    self.on_setback(setback);
                }
            }
            DispatcherEvent::WorkerClosed => {}
            DispatcherEvent::RoundPlanned(round) => self.on_round_planned(round),
            DispatcherEvent::Merge(event) => {
                self.advance_step(|merger, context| merger.on_event(event, context))
            }
            DispatcherEvent::Synced(synced) => {
                self.recorder.on_synced(synced).unwrap_or_else(|error| self.interrupt(error))
            }
        }
    }

    fn on_tick(&mut self) {
        for control in mailbox::collect(&self.recorder.journal().dir) {
            self.on_control(control);
        }
        for request in std::mem::take(&mut self.requests) {
            if Timestamp::now() < request.expires {
                self.serve(request);
            }
        }
        let ledger = &self.recorder.journal().ledger;
        let queued_slots = ledger.running().map_or(0, |running| running.queued_slots);
        // The wait goes by the wall clock, which keeps running while the machine sleeps.
        if self.scheduler.awaits_quota()
            && ledger.waiting_until().is_none_or(|at| at <= Timestamp::now())
        {
            self.tell_scheduler(SchedulerEvent::QuotaReset);
        }
        self.live.publish(&mut self.recorder, &mut self.events);
        let count = self.workers.remote.queued_slots();
        if count != queued_slots {
            self.record(JournalEvent::SlotsQueued { count });
        }
        self.recorder.sync(&mut self.events);
    }

    /// Tells the scheduler of the event, and carries out what it says.
    fn tell_scheduler(&mut self, event: SchedulerEvent) {
        self.tell_scheduler_with(event, None);
    }

    /// `permit` comes with `CapacityGranted`, for the job that this may start.
    fn tell_scheduler_with(
        &mut self,
        event: SchedulerEvent,
        mut permit: Option<OwnedSemaphorePermit>,
    ) {
        self.instructions.extend(self.scheduler.handle(self.started.elapsed(), event));
        while let Some(instruction) = self.instructions.pop_front() {
            match instruction {
                Instruction::Start(start) => self.start_job(start, permit.take()),
                Instruction::Record(record) => self.record(record),
                Instruction::StartMergeQueueStep => self.start_step(),
                Instruction::PlanRound => self.plan_round(),
                Instruction::SplitParts => self.split_parts(),
                Instruction::RecordLeftOut { index, merged, will_retry } => self.write(|journal| {
                    merge_set::record_left_out(journal, index, merged, will_retry)
                }),
                Instruction::StopSpending => {
                    self.workers.order(JobControl::StopSpending, |key| !key.is_gate_check())
                }
                Instruction::Kill(index) => {
                    let is_meant = |key: JobKey| key.attempt().is_some_and(|id| id.index == index);
                    self.workers.order(JobControl::Kill, is_meant);
                    self.withdraw(is_meant);
                }
                Instruction::KillAll => self.workers.order(JobControl::Kill, |_| true),
            }
        }
    }

    fn record(&mut self, record: JournalEvent) {
        if let JournalEvent::AttemptEnded(end) = &record {
            let failure = end.outcome.failure().map(|failure| failure.reason);
            tracing::debug!(
                item = end.index,
                ?failure,
                will_retry = end.will_retry,
                "attempt ended"
            );
        }
        self.write(|journal| journal.append(record));
    }

    fn write(&mut self, write: impl FnOnce(&mut OwnedJournal) -> Result<(), StoreError>) {
        self.recorder.write(write).unwrap_or_else(|error| self.interrupt(error.into()));
    }

    /// Stops the run, since work that cannot be recorded would be paid for and lost.
    fn interrupt(&mut self, error: RunError) {
        self.recorder.note_write_error(error);
        self.tell_scheduler(SchedulerEvent::Stop(StopReason::Interrupted));
    }

    fn on_control(&mut self, control: Control) {
        let journal = self.recorder.journal();
        let event = match control {
            Control::Abandoned if journal.ledger.status.is_detached => return,
            Control::Abandoned if mailbox::has_waiters(&journal.dir) => return,
            Control::Abandoned => SchedulerEvent::Abandoned,
            Control::Joined => SchedulerEvent::Rejoined,
            Control::Stop(reason) => SchedulerEvent::Stop(reason),
            Control::Request(request) => return self.requests.push(*request),
        };
        self.tell_scheduler(event);
    }

    /// Carries out or declines a caller's command, and says so in the journal, which the caller polls.
    fn serve(&mut self, request: OwnerRequest) {
        let journal = self.recorder.journal();
        match requests::answer(&request.command, journal, &self.plan, &self.scheduler) {
            Answer::Accept(Decision { records, effect, .. }) => {
                for record in records {
                    self.record(record);
                }
                match effect {
                    Effect::Launch(pass_items) => self.requeue(&pass_items),
                    Effect::Discard(_) => self.tell_scheduler(SchedulerEvent::EditsWithdrawn),
                    Effect::Cancel { waiting } => {
                        if !waiting.is_empty() {
                            self.tell_scheduler(SchedulerEvent::EditsWithdrawn);
                        }
                        self.tell_scheduler(SchedulerEvent::Cancel(request.command.only));
                    }
                    _ => {}
                }
                self.scheduler.note_items_outside(&self.recorder.journal().ledger);
                self.record(JournalEvent::Acknowledged { request: request.id });
            }
            Answer::WithdrawFirst(indexes) => {
                self.tell_scheduler(SchedulerEvent::Cancel(indexes));
                self.requests.push(request);
            }
            Answer::Decline => self.record(JournalEvent::Declined { request: request.id }),
            Answer::Detach if self.departure.is_none() => handover::begin(self, request.id),
            Answer::Detach | Answer::NotYet => self.requests.push(request),
        }
    }

    fn requeue(&mut self, pass_items: &PassItems) {
        trace_queued(pass_items);
        let settings = self.shared.settings.clone();
        if self.plan.spec.edit {
            let git_head = head::read(&settings.project);
            self.record(JournalEvent::HeadRecorded {
                indexes: pass_items.to_launch.clone(),
                git_head,
            });
        }
        self.write(|journal| record_file_stamps(journal, pass_items, &settings));
        match backlog::queued_items(self.recorder.journal(), &self.plan, pass_items) {
            Ok(items) => self.tell_scheduler(SchedulerEvent::Requeue(items)),
            Err(error) => self.interrupt(error.into()),
        }
    }

    /// The departure, from the moment that the next owner is ready. No job or merge step begins then.
    fn leaving(&mut self) -> Option<&mut Departure> {
        self.departure.as_mut().filter(|departure| departure.successor.is_some())
    }

    async fn finish(mut self) {
        self.departure = None;
        self.close_workers().await;
        activity::write(&self.recorder.journal().dir, &self.live.attempts);
        if let Some(merger) = self.merger.take() {
            let warning = blocking(move || merger.finish()).await.unwrap_or_else(|error| {
                Some(format!("Outside writes could not be looked for: {error}."))
            });
            if let Some(text) = warning {
                self.record(JournalEvent::Warning { text });
            }
        }
        let stop_reason = self.scheduler.stop_reason(&self.recorder.journal().ledger);
        tracing::debug!(?stop_reason, "pass ended");
        self.write(|journal| journal.end_pass(stop_reason));
        blocking(self.recorder.sync_job()).await.unwrap_or_else(|error| self.interrupt(error));
        self.export().await;
        let journal = self.recorder.journal();
        let failure_reasons =
            journal.ledger.items.iter().filter_map(|it| it.failure_reason()).collect();
        self.shared.log.record(CallEvent::RunEnded { run: journal.run_summary(), failure_reasons });
        // A request that came too late may hold a key, so it is not left on disk.
        mailbox::collect(&journal.dir);
        self.recorder.close();
    }

    async fn close_workers(&mut self) {
        self.workers.close_idle(&mut self.events);
        loop {
            self.workers.release_remote(false, &mut self.events);
            match self.events.next_end().await {
                // This worker came too late to be withdrawn, and a refusal no longer matters.
                Some(DispatcherEvent::WorkerStarted(started)) => {
                    drop(self.workers.remote.on_started(*started))
                }
                Some(event) => self.handle(event),
                None => return,
            }
        }
    }

    /// The owner writes `output_file`, so that it appears even if no call is waiting.
    async fn export(&mut self) {
        let Some(typed) = self.plan.spec.output_file.clone() else { return };
        let journal = self.recorder.journal().clone();
        let export = move || {
            let path =
                paths::inside_project("output_file", &typed, &journal.ledger.header.project)?;
            Ok::<_, RunError>(export::write(&journal, &path)?)
        };
        if let Err(error) = blocking(export).await {
            let text = format!("{} Send that with this run_id.", Refusal::from(error));
            self.record(JournalEvent::Warning { text });
        }
    }
}
