//! Moving a live pass to a process of its own. The scheduler is plain data, so it goes as it is.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::steering::LiveView;
use super::workers::JobKey;
use super::{Dispatcher, Event, Shared};
use crate::domain::attempt::AttemptId;
use crate::plan::PortablePlan;
use crate::run::merger::Memory;
use crate::run::owner::Successor;
use crate::run::scheduler::{self, Scheduler};
use crate::run::slot::{BusySlot, Order, Slot};
use crate::run::ticket::Handle;
use crate::run::{RunError, blocking};
use crate::store::event::{Event as Record, Process};
use crate::store::journal::OwnedJournal;
use crate::store::live::LiveAttempts;
use crate::store::mailbox::{Control, Mailbox, Steering};
use crate::workspace::snapshot::{Retired, Snapshot};

/// From the request until the pass has gone. Nothing is launched meanwhile.
pub struct Departure {
    request: String,
    /// Once it is there, no job or merge step begins.
    successor: Option<Successor>,
    jobs: Vec<(Job, Slot)>,
    /// The merge queue's current step has not been begun.
    pub owes_step: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub key: JobKey,
    pub id: AttemptId,
    pub process: Process,
}

/// It holds the credentials. The files go beside it: the journal, two for each job, and the lock
/// of any snapshot.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    request: String,
    run_dir: PathBuf,
    plan: PortablePlan,
    scheduler: Scheduler,
    elapsed: Duration,
    ignores_moves: bool,
    owes_step: bool,
    jobs: Vec<(Job, BusySlot)>,
    live_attempts: LiveAttempts,
    merger: Option<(Memory, PathBuf)>,
    mailbox: Mailbox,
    controls: Vec<Control>,
}

impl Departure {
    pub fn suspend(&mut self, job: Job, slot: Slot) {
        self.jobs.push((job, slot));
    }
}

impl Dispatcher {
    /// False while an earlier request is under way.
    pub(super) fn begin_handover(&mut self, request: &Steering) -> bool {
        if self.departure.is_some() {
            return false;
        }
        let request = request.id.clone();
        self.departure =
            Some(Departure { request, successor: None, jobs: Vec::new(), owes_step: false });
        self.decide(scheduler::Event::Rejoined);
        let (settings, needs_snapshot) = (self.shared.settings.clone(), self.merger.is_some());
        self.events
            .spawn_blocking(move || Event::Successor(Successor::start(&settings, needs_snapshot)));
        true
    }

    pub(super) fn on_successor(&mut self, started: io::Result<Successor>) {
        match (started, &mut self.departure) {
            (Ok(successor), Some(departure)) => departure.successor = Some(successor),
            (Err(error), departure @ Some(_)) => {
                let request =
                    departure.take().map(|departure| departure.request).unwrap_or_default();
                let text = format!("The run could not be detached, and goes on here: {error}.");
                self.record(Record::Warning { text });
                self.record(Record::Acknowledged { request });
            }
            (_, None) => {}
        }
    }

    /// There from the moment that the successor is.
    pub(super) fn leaving(&mut self) -> Option<&mut Departure> {
        self.departure.as_mut().filter(|departure| departure.successor.is_some())
    }

    pub(super) async fn hand_over(mut self) {
        let controls = self.come_to_rest().await;
        let merger = self.merger.take();
        let left = blocking(move || merger.map(|merger| merger.retire()).transpose()).await;
        let mut merger = left.unwrap_or_else(|error| {
            self.give_up(error);
            None
        });
        let warnings = merger.as_mut().map(|(warnings, ..)| std::mem::take(warnings));
        warnings.into_iter().flatten().for_each(|text| self.record(Record::Warning { text }));
        let Some(Departure { request, successor: Some(successor), jobs, owes_step }) =
            self.departure
        else {
            return;
        };
        let (run_dir, mut files) = (self.recorder.journal().dir.clone(), Vec::new());
        let (journal, _progress) = self.recorder.into_parts();
        let mut busy = Vec::new();
        let gathered = (|| {
            files.push(journal.into_locked_file()?.into());
            for (job, slot) in jobs {
                busy.push((job, slot.give_away(&mut files)?));
            }
            Ok::<_, io::Error>(())
        })();
        let merger = merger.map(|(_, memory, Retired { work_dir, lock })| {
            files.push(lock.into());
            (memory, work_dir)
        });
        let handover = Handover {
            request,
            run_dir,
            plan: self.plan.into(),
            scheduler: self.scheduler,
            elapsed: self.started.elapsed(),
            ignores_moves: self.ignores_moves,
            owes_step,
            jobs: busy,
            live_attempts: self.live.live_attempts,
            merger,
            mailbox: self.mailbox,
            controls: controls
                .into_iter()
                .chain(self.requests.into_iter().map(Control::Steer))
                .collect(),
        };
        // If this fails the pipes close, and the run is interrupted as by a crash.
        if let Err(error) = gathered.and_then(|()| successor.give(&handover, &files)) {
            tracing::warn!("cannot hand the run over: {error}");
        }
        drop((files, _progress));
        self.events.close_inbox();
        self.workers.close_idle(&mut self.events);
        while self.events.next_end().await.is_some() {}
    }

    /// Lets every task end. What callers ask meanwhile is for the successor.
    async fn come_to_rest(&mut self) -> Vec<Control> {
        self.turn.take().inspect(|turn| turn.abort());
        self.workers.order(Order::HandOver, |_| true);
        self.withdraw(|_| true);
        let mut controls = Vec::new();
        loop {
            self.workers.release_remote(false, &mut self.events);
            match self.events.next_until_idle().await {
                Some(Event::Control(control)) if control.is_about_the_host() => {}
                Some(Event::Control(control)) => controls.push(control),
                Some(event) => self.handle(event),
                None => return controls,
            }
        }
    }
}

/// Goes on with a pass from where its last owner left it.
pub fn adopt(
    handover: Handover,
    files: Vec<OwnedFd>,
    snapshot: Option<Snapshot>,
    shared: Shared,
) -> Result<Handle, RunError> {
    let mut files = files.into_iter();
    let mut next_file = || files.next().ok_or_else(|| RunError::internal("a file was not sent"));
    let journal = OwnedJournal::adopt(&handover.run_dir, next_file()?.into())?;
    let plan = handover.plan.try_into()?;
    let (mut dispatcher, handle) =
        Dispatcher::new(journal, plan, handover.scheduler, snapshot, shared)?;
    dispatcher.started = Instant::now().checked_sub(handover.elapsed).unwrap_or_else(Instant::now);
    (dispatcher.mailbox, dispatcher.live) =
        (handover.mailbox, LiveView::of(handover.live_attempts));
    dispatcher.ignores_moves = handover.ignores_moves;
    for (job, busy) in handover.jobs {
        let slot = Slot::adopt(busy, next_file()?, next_file()?).map_err(RunError::internal)?;
        dispatcher.workers.attend(job, slot, &mut dispatcher.events);
    }
    if let (Some((memory, work_dir)), Some(merger)) = (handover.merger, &mut dispatcher.merger) {
        merger.succeed(memory, Retired { work_dir, lock: next_file()?.into() });
    }
    dispatcher.record(Record::Detached { pid: std::process::id() });
    dispatcher.record(Record::Acknowledged { request: handover.request });
    dispatcher.decide(scheduler::Event::Detached);
    if let Some(step) = dispatcher.scheduler.current_step().filter(|_| handover.owes_step) {
        dispatcher.take_step(step);
    }
    handover.controls.into_iter().for_each(|control| dispatcher.obey(control));
    tokio::spawn(dispatcher.run());
    Ok(handle)
}
