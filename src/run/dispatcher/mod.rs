//! Drives one pass of one run. It turns what happens into events for the scheduler, and carries
//! out what that decides.

mod ending;
mod event;
mod handover;
mod launching;
mod merging;
mod recorder;
mod rounds;
mod setup;
mod steering;
mod workers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub(super) use self::event::Event;
use self::event::Events;
use self::handover::Departure;
pub(super) use self::handover::{Handover, adopt};
use self::recorder::Recorder;
use self::steering::LiveView;
use self::workers::{JobKey, Workers};
use super::RunError;
use super::admission::Pass;
use super::batch::Landed;
use super::merger::Merger;
use super::scheduler::{self, Decision, Next, Scheduler};
use super::slot::Order;
use super::ticket::Handle;
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::plan::Plan;
use crate::store::StoreError;
use crate::store::call_log::{CallEvent, CallLog};
use crate::store::event::Event as Record;
use crate::store::journal::OwnedJournal;
use crate::store::mailbox::{Mailbox, Steering};
use crate::sys::process;
use crate::workspace::snapshot::Snapshot;

/// Results are synced and reported in groups, and the mailbox is read, this far apart.
const TICK: Duration = Duration::from_millis(200);

/// What all of a server's runs share.
#[derive(Clone)]
pub struct Shared {
    /// First come, first served, and each run asks for one at a time: so runs take turns.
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

struct Dispatcher {
    shared: Shared,
    plan: Plan,
    scheduler: Scheduler,
    recorder: Recorder,
    workers: Workers,
    merger: Option<Merger>,
    ignores_moves: bool,
    events: Events,
    mailbox: Mailbox,
    /// Those that have yet to be served.
    requests: Vec<Steering>,
    live: LiveView,
    departure: Option<Departure>,
    /// The task that waits for capacity.
    turn: Option<AbortHandle>,
    /// Carrying one out can lead to more, which wait here so that records keep their order.
    decisions: VecDeque<Decision>,
    started: Instant,
}

/// With `detach`, nothing is launched before the pass has its own process.
pub fn start(
    mut pass: Pass,
    detach: Option<&Steering>,
    shared: Shared,
) -> Result<Handle, RunError> {
    super::profiles::add(&mut pass)?;
    super::accounts::choose_leaders(&mut pass)?;
    super::warming::choose_leader(&mut pass)?;
    let policy = setup::policy(&pass, &shared);
    let Pass { journal, plan, agenda, snapshot, ignores_moves, .. } = pass;
    let scheduler = Scheduler::new(policy, &journal.ledger, agenda, fastrand::u64(..));
    let (mut dispatcher, handle) = Dispatcher::new(journal, plan, scheduler, snapshot, shared)?;
    dispatcher.ignores_moves = ignores_moves;
    dispatcher.requests.extend(detach.cloned());
    dispatcher.shared.log.record(CallEvent::RunStarted {
        run_id: dispatcher.recorder.journal().id.clone(),
        agents: dispatcher.plan.agents.keys().cloned().collect(),
        env_names: dispatcher.plan.variable_names(),
    });
    tokio::spawn(dispatcher.run());
    Ok(handle)
}

impl Dispatcher {
    fn new(
        journal: OwnedJournal,
        plan: Plan,
        scheduler: Scheduler,
        snapshot: Option<Snapshot>,
        shared: Shared,
    ) -> Result<(Self, Handle), RunError> {
        let workers = setup::workers(&journal, &plan, snapshot.as_ref(), &shared)?;
        let (landed, mailbox) = (Landed::of(&journal)?, Mailbox::of(&journal.dir));
        let ((recorder, progress), events) = (Recorder::new(journal), Events::new());
        let handle = Handle { events: events.sender.clone(), progress };
        let dispatcher = Self {
            shared,
            plan,
            scheduler,
            recorder,
            workers,
            merger: snapshot.map(|snapshot| Merger::new(snapshot, landed)),
            ignores_moves: false,
            events,
            mailbox,
            requests: Vec::new(),
            live: LiveView::default(),
            departure: None,
            turn: None,
            decisions: VecDeque::new(),
            started: Instant::now(),
        };
        Ok((dispatcher, handle))
    }

    async fn run(mut self) {
        let mut next_tick = self.started;
        self.decide(scheduler::Event::TimePassed);
        loop {
            if next_tick <= Instant::now() {
                next_tick = Instant::now() + TICK;
                self.on_tick();
            }
            if self.leaving().is_some() {
                return self.hand_over().await;
            }
            self.tend_fleet();
            let next = self.scheduler.next(self.started.elapsed());
            self.queue_for_turn(next);
            let wake_at = match next {
                // Its next owner may wait out what halted it.
                Next::Done if self.departure.is_some() && self.is_halted_gently() => next_tick,
                Next::Done => break,
                Next::WaitUntil(due) => next_tick.min(self.started + due),
                Next::Launch | Next::Wait => next_tick,
            };
            let event = self.events.next(wake_at).await;
            self.handle(event);
        }
        self.finish().await;
    }

    fn is_halted_gently(&self) -> bool {
        self.scheduler.is_halted() && !self.scheduler.is_killed()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Timer => self.decide(scheduler::Event::TimePassed),
            Event::Control(control) => self.obey(control),
            Event::Turn(permit) => self.on_turn(permit),
            Event::Job(event) => {
                if let scheduler::Event::Spent { id, so_far } = event {
                    self.live.update(id).usage = so_far;
                }
                self.decide(event)
            }
            Event::ActivityReport(id, report) => {
                let live_attempt = self.live.update(id);
                (live_attempt.activity, live_attempt.output) = (report.activity, report.output);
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
            Event::Merge(step) => self.on_merge(step),
            Event::Synced(synced) => {
                self.recorder.on_synced(synced).unwrap_or_else(|error| self.give_up(error))
            }
        }
    }

    fn on_tick(&mut self) {
        self.mailbox.collect().into_iter().for_each(|control| self.obey(control));
        self.serve_requests();
        self.end_wait_if_due();
        self.publish_live_view();
        let count = self.workers.fleet.queued_slots();
        if count != self.recorder.journal().ledger.queued_slots {
            self.record(Record::SlotsQueued { count });
        }
        self.recorder.sync(&mut self.events);
    }

    fn decide(&mut self, event: scheduler::Event) {
        self.decide_with(event, None);
    }

    /// `permit` comes with a `Turn`, for the job that it may start.
    fn decide_with(&mut self, event: scheduler::Event, mut permit: Option<OwnedSemaphorePermit>) {
        self.decisions.extend(self.scheduler.handle(self.started.elapsed(), event));
        while let Some(decision) = self.decisions.pop_front() {
            match decision {
                Decision::Start(start) => {
                    if let Some(permit) = permit.take() {
                        self.start(start, permit);
                    }
                }
                Decision::Record(record) => self.record(record),
                Decision::Land(step) => self.take_step(step),
                Decision::PlanRound => self.plan_round(),
                Decision::FailMerge { index, failure, tried_again } => {
                    self.write(|journal| journal.fail_merge(index, failure, tried_again))
                }
                Decision::StopSpending => {
                    self.workers.order(Order::StopSpending, |key| key.attempt().is_some())
                }
                Decision::Kill(index) => {
                    let is_meant = |key: JobKey| key.attempt().is_some_and(|id| id.index == index);
                    self.workers.order(Order::Kill, is_meant);
                    self.withdraw(is_meant);
                }
                Decision::KillAll => self.workers.order(Order::Kill, |_| true),
            }
        }
    }

    fn record(&mut self, record: Record) {
        self.write(|journal| journal.append(record));
    }

    fn write(&mut self, write: impl FnOnce(&mut OwnedJournal) -> Result<(), StoreError>) {
        self.recorder.write(write).unwrap_or_else(|error| self.give_up(error.into()));
    }

    /// Work that cannot be recorded would be paid for and lost.
    fn give_up(&mut self, error: RunError) {
        self.recorder.note_trouble(error);
        self.decide(scheduler::Event::Stop(StopReason::Interrupted));
    }
}
