//! Drives one pass of one run. It turns what happens into events for the scheduler, and carries
//! out the instructions that come back.
//!
//! This file has the loop, and what callers ask of a live run. `launching.rs` starts the work.

mod backlog;
mod event;
mod fleet;
mod handover;
mod jobs;
mod launching;
mod live_view;
mod merger;
mod recorder;
mod reviewing;
mod setup;
mod successor;
mod surveying;
mod workers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tracing::Instrument;

pub use self::backlog::restamp;
pub use self::event::Handle;
use self::event::{Event, Events, JobKey};
use self::handover::Departure;
pub use self::handover::{Handover, adopt};
use self::live_view::LiveView;
use self::merger::Merger;
use self::recorder::Recorder;
pub use self::setup::worker_setup;
use self::successor::Successor;
pub use self::successor::{STARTER_COMMAND, SnapshotRequest};
use self::workers::Workers;
use super::decision::{Agenda, Decision, Effect, decide};
use super::gate::Gate;
use super::landing::batch;
use super::scheduler::{self, Instruction, Next, PassKind, Scheduler};
use super::slot::JobControl;
use super::{RunError, blocking};
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::domain::findings::FindingIds;
use crate::domain::refusal::Refusal;
use crate::domain::request::Action;
use crate::plan::{Plan, paths};
use crate::store::StoreError;
use crate::store::call_log::{CallEvent, CallLog};
use crate::store::event::Event as JournalEvent;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::live::activity;
use crate::store::live::mailbox::{self, Control, OwnerRequest};
use crate::store::views::export;
use crate::sys::process;
use crate::workspace::git::position;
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
    pub agenda: Agenda,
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
    /// The findings of the latest survey, once they have been read.
    findings: Option<FindingIds>,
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
    let OpenPass { journal, plan, agenda, snapshot, kind, .. } = pass;
    let backlog = backlog::backlog(&journal, &plan, &agenda)?;
    let scheduler = Scheduler::new(policy, kind, &journal.ledger, backlog, fastrand::u64(..));
    shared.log.record(CallEvent::RunStarted {
        run_id: journal.id.clone(),
        agents: plan.agents.keys().cloned().collect(),
        env_names: plan.variable_names(),
    });
    let (mut dispatcher, handle) = Dispatcher::new(journal, plan, scheduler, snapshot, shared)?;
    dispatcher.requests.extend(detach);
    dispatcher.recorder.caller = Some(caller);
    if let Some(merger) = &mut dispatcher.merger {
        merger.state.asked.clone_from(&agenda.merge);
    }
    dispatcher.span().in_scope(|| trace_queued(&agenda));
    dispatcher.spawn();
    Ok(handle)
}

fn trace_queued(agenda: &Agenda) {
    for index in agenda.items() {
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
            findings: None,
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
        self.schedule(scheduler::Event::TimePassed);
        loop {
            if next_tick <= Instant::now() {
                next_tick = Instant::now() + TICK;
                self.on_tick();
            }
            if self.leaving().is_some() {
                return handover::hand_over(self).await;
            }
            self.resize_fleet();
            let next = self.scheduler.next(self.started.elapsed());
            self.wait_for_capacity(next);
            let may_go_on = self.scheduler.is_halted() && !self.scheduler.is_killed();
            let wake_at = match next {
                // The next owner may wait out what halted the pass.
                Next::Done if self.departure.is_some() && may_go_on => next_tick,
                Next::Done => break,
                Next::WaitUntil(due) => next_tick.min(self.started + due),
                Next::Launch | Next::Wait => next_tick,
            };
            let event = self.events.next(wake_at).await;
            self.handle(event);
        }
        self.finish().await;
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Timer => self.schedule(scheduler::Event::TimePassed),
            Event::Control(control) => self.on_control(control),
            Event::Capacity(permit) => self.on_capacity(permit),
            Event::Job(event) => {
                if let scheduler::Event::Spent { id, so_far } = event {
                    self.live.update(id).usage = so_far;
                }
                self.schedule(event)
            }
            Event::Activity(id, report) => {
                let live = self.live.update(id);
                live.activity = report.activity;
                live.output = report.output;
            }
            Event::LiveViewWritten => self.live.is_being_written = false,
            Event::Successor(started) => self.on_successor(started),
            Event::JobEnded(end) => self.on_job_ended(*end),
            Event::WorkerStarted(started) => {
                if let Some(setback) = self.workers.fleet.on_started(*started) {
                    self.on_setback(setback);
                }
            }
            Event::WorkerClosed => {}
            Event::RoundPlanned(round) => self.on_round_planned(round),
            Event::Merge(event) => self.on_merge_event(event),
            Event::Synced(synced) => {
                self.recorder.on_synced(synced).unwrap_or_else(|error| self.interrupt(error))
            }
        }
    }

    fn on_tick(&mut self) {
        for control in mailbox::collect(&self.recorder.journal().dir) {
            self.on_control(control);
        }
        // A request that cannot be served yet is tried until its caller gives up.
        for request in std::mem::take(&mut self.requests) {
            if Timestamp::now() < request.expires && !self.try_serve(&request) {
                self.requests.push(request);
            }
        }
        let ledger = &self.recorder.journal().ledger;
        let queued_slots = ledger.running().map_or(0, |running| running.queued_slots);
        // The wait goes by the wall clock, which keeps running while the machine sleeps.
        if self.scheduler.awaits_quota()
            && ledger.waiting_until().is_none_or(|at| at <= Timestamp::now())
        {
            self.schedule(scheduler::Event::QuotaReset);
        }
        self.live.publish(&mut self.recorder, &mut self.events);
        let count = self.workers.fleet.queued_slots();
        if count != queued_slots {
            self.record(JournalEvent::SlotsQueued { count });
        }
        self.recorder.sync(&mut self.events);
    }

    /// Tells the scheduler of the event, and carries out what it says.
    fn schedule(&mut self, event: scheduler::Event) {
        self.schedule_with(event, None);
    }

    /// `permit` comes with `SlotFree`, for the job that this may start.
    fn schedule_with(&mut self, event: scheduler::Event, mut permit: Option<OwnedSemaphorePermit>) {
        self.instructions.extend(self.scheduler.handle(self.started.elapsed(), event));
        while let Some(instruction) = self.instructions.pop_front() {
            match instruction {
                Instruction::Start(start) => self.start_job(start, permit.take()),
                Instruction::Record(record) => self.record(record),
                Instruction::Land(step) => self.start_step(step),
                Instruction::PlanRound => self.plan_round(),
                Instruction::SplitParts => self.split_parts(),
                Instruction::RecordLeftOut { index, merged, tried_again } => self
                    .write(|journal| batch::record_left_out(journal, index, merged, tried_again)),
                Instruction::StopSpending => {
                    self.workers.order(JobControl::StopSpending, |key| key.attempt().is_some())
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
                tried_again = end.tried_again,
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
        self.schedule(scheduler::Event::Stop(StopReason::Interrupted));
    }

    fn on_control(&mut self, control: Control) {
        let journal = self.recorder.journal();
        let event = match control {
            Control::Abandoned if journal.ledger.status.is_detached => return,
            Control::Abandoned if mailbox::has_waiters(&journal.dir) => return,
            Control::Abandoned => scheduler::Event::Abandoned,
            Control::Joined => scheduler::Event::Rejoined,
            Control::Stop(reason) => scheduler::Event::Stop(reason),
            Control::Cancel(indexes) => scheduler::Event::Cancel(indexes),
            Control::Request(request) => return self.requests.push(*request),
        };
        self.schedule(event);
    }

    /// Carries out or declines a caller's command, and says so in the journal. Returns false if
    /// the command cannot be answered yet, as when one of its items is still winding down.
    fn try_serve(&mut self, request: &OwnerRequest) -> bool {
        let journal = self.recorder.journal();
        let mut command = request.command.clone();
        if command.action == Action::Detach && !journal.ledger.status.is_detached {
            return self.begin_handover(request);
        }
        // The caller may lack the run's keys, and so could not refuse a follow-up that holds one.
        if let Some(message) = &mut command.overrides.task {
            self.plan.masker.mask(message);
        }
        let Ok(Decision { records, effect, .. }) = decide(&journal.id, &journal.ledger, &command)
        else {
            return false;
        };
        if matches!(&effect, Effect::Launch(agenda) if !self.is_set_up_for(agenda)) {
            self.record(JournalEvent::Declined { request: request.id.clone() });
            return true;
        }
        let is_settled = effect.items(&command).all(|index| self.scheduler.is_settled(index));
        if !is_settled || (matches!(effect, Effect::Launch(_)) && !self.scheduler.takes_items()) {
            return false;
        }
        records.into_iter().for_each(|record| self.record(record));
        match effect {
            Effect::Launch(agenda) => self.requeue(&agenda),
            Effect::Discard(_) => self.schedule(scheduler::Event::Discarded),
            _ => {}
        }
        self.record(JournalEvent::Acknowledged { request: request.id.clone() });
        true
    }

    /// A pass has only the agents and the gate that its own items need.
    fn is_set_up_for(&self, agenda: &Agenda) -> bool {
        let journal = self.recorder.journal();
        let has_agent = |index| {
            backlog::pairing_of(journal, index).is_ok_and(|own| self.plan.pairings.contains(&own))
        };
        // If the gate is the `verify` of this pass's items, the new ones must have the same.
        let mut items = Vec::from_iter(agenda.items());
        if self.scheduler.policy.gate != Gate::None {
            items.push(journal.ledger.pass.only.first().copied().unwrap_or(0));
        }
        let gate = Gate::for_items(&journal.ledger, items.into_iter());
        self.scheduler.kind == PassKind::Items
            && !journal.ledger.pass.only_combines
            && gate == self.scheduler.policy.gate
            && agenda.items().all(has_agent)
    }

    fn requeue(&mut self, agenda: &Agenda) {
        trace_queued(agenda);
        let settings = self.shared.settings.clone();
        if self.plan.spec.edit {
            let position = position::of(&settings.project);
            self.record(JournalEvent::Repositioned { indexes: agenda.launch.clone(), position });
        }
        self.write(|journal| restamp(journal, agenda, &settings));
        match backlog::queued_items(self.recorder.journal(), &self.plan, agenda) {
            Ok(items) => self.schedule(scheduler::Event::Requeue(items)),
            Err(error) => self.interrupt(error.into()),
        }
    }

    /// Starts the next owner. Returns false while the pass is being killed or handed over.
    fn begin_handover(&mut self, request: &OwnerRequest) -> bool {
        if self.scheduler.is_killed() || self.departure.is_some() {
            return false;
        }
        self.departure = Some(Departure::new(request.id.clone()));
        self.schedule(scheduler::Event::Rejoined);
        let settings = self.shared.settings.clone();
        let base = self.recorder.journal().ledger.pass.branch_base.clone();
        let snapshot = self.merger.is_some().then_some(SnapshotRequest { base });
        self.events.spawn_blocking(move || Event::Successor(Successor::start(&settings, snapshot)));
        true
    }

    fn on_successor(&mut self, started: std::io::Result<Successor>) {
        let Some(mut departure) = self.departure.take() else { return };
        match started {
            Ok(successor) => {
                departure.successor = Some(successor);
                self.departure = Some(departure);
            }
            Err(error) => {
                let text = format!("The run could not be detached, and goes on here: {error}.");
                self.record(JournalEvent::Warning { text });
                self.record(JournalEvent::Acknowledged { request: departure.request });
            }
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
                Some(Event::WorkerStarted(started)) => {
                    drop(self.workers.fleet.on_started(*started))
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
