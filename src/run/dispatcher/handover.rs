//! Moving a live pass to a process of its own. The scheduler is plain data, so it goes as it is.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::event::{DispatcherEvent, Handle, JobInfo};
use super::merger::{Merger, MergerState};
use super::successor::{SnapshotRequest, Successor};
use super::{Dispatcher, Shared};
use crate::plan::PortablePlan;
use crate::run::scheduler::{Scheduler, SchedulerEvent};
use crate::run::worker_handle::{BusyWorker, JobControl, WorkerHandle};
use crate::run::{RunError, blocking};
use crate::store::event::JournalEvent;
use crate::store::journal::OwnedJournal;
use crate::store::live::activity::LiveAttempts;
use crate::store::live::mailbox::Control;
use crate::workspace::snapshot::{Retired, Snapshot};

/// The state from the request to detach until the pass has gone. Nothing is launched meanwhile.
pub struct Departure {
    pub request: String,
    pub successor: Option<Successor>,
    /// The jobs that go on under the next owner.
    pub jobs: Vec<(JobInfo, WorkerHandle)>,
    /// The merge queue's current step has not been begun.
    pub owes_step: bool,
}

/// This holds the credentials. Open files are sent beside it: the journal, two pipes for each job,
/// and the lock of any snapshot.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    request: String,
    pub run_dir: PathBuf,
    plan: PortablePlan,
    scheduler: Scheduler,
    elapsed: Duration,
    owes_step: bool,
    jobs: Vec<(JobInfo, BusyWorker)>,
    live_attempts: LiveAttempts,
    merger: Option<(MergerState, PathBuf)>,
    /// What callers asked while the pass was changing hands.
    controls: Vec<Control>,
}

/// Starts the next owner. The pass goes on here until that is ready.
pub(super) fn begin(dispatcher: &mut Dispatcher, request: String) {
    dispatcher.departure =
        Some(Departure { request, successor: None, jobs: Vec::new(), owes_step: false });
    dispatcher.tell_scheduler(SchedulerEvent::Rejoined);
    let settings = dispatcher.shared.settings.clone();
    let base = dispatcher.recorder.journal().ledger.pass.branch_base.clone();
    let snapshot = dispatcher.merger.is_some().then_some(SnapshotRequest { base });
    let start = move || DispatcherEvent::Successor(Successor::start(&settings, snapshot));
    dispatcher.events.spawn_blocking(start);
}

pub(super) fn on_successor(dispatcher: &mut Dispatcher, started: io::Result<Successor>) {
    let Some(mut departure) = dispatcher.departure.take() else { return };
    match started {
        Ok(successor) => {
            departure.successor = Some(successor);
            dispatcher.departure = Some(departure);
        }
        Err(error) => {
            let text = format!("The run could not be detached, and goes on here: {error}.");
            dispatcher.record(JournalEvent::Warning { text });
            dispatcher.record(JournalEvent::Acknowledged { request: departure.request });
        }
    }
}

pub(super) async fn hand_over(mut dispatcher: Dispatcher) {
    let mut controls = drain(&mut dispatcher).await;
    let retired = match dispatcher.merger.take() {
        Some(merger) => retire(&mut dispatcher, merger).await,
        None => None,
    };
    let Dispatcher { recorder, departure, mut events, mut workers, requests, .. } = dispatcher;
    let Some(Departure { request, successor: Some(successor), jobs, owes_step }) = departure else {
        return;
    };
    controls.extend(requests.into_iter().map(|request| Control::Request(Box::new(request))));
    // Waiters go on by the journal once this sender is dropped, so it is kept until the end.
    let (journal, progress) = recorder.into_parts();
    let mut handover = Handover {
        request,
        run_dir: journal.dir.clone(),
        plan: dispatcher.plan.into(),
        scheduler: dispatcher.scheduler,
        elapsed: dispatcher.started.elapsed(),
        owes_step,
        jobs: Vec::new(),
        live_attempts: dispatcher.live.attempts,
        merger: None,
        controls,
    };
    let give = || -> io::Result<()> {
        let mut files = vec![journal.into_locked_file()?.into()];
        for (job, worker) in jobs {
            handover.jobs.push((job, worker.hand_over(&mut files)?));
        }
        if let Some((state, Retired { work_dir, lock })) = retired {
            files.push(lock.into());
            handover.merger = Some((state, work_dir));
        }
        successor.give(&handover, &files)
    };
    // If this fails the pipes close, and the run is interrupted as by a crash.
    if let Err(error) = give() {
        tracing::warn!("cannot hand the run over: {error}");
    }
    drop(progress);
    events.close_inbox();
    workers.close_idle(&mut events);
    while events.next_end().await.is_some() {}
}

/// Lets every task end, and returns what callers asked meanwhile.
async fn drain(dispatcher: &mut Dispatcher) -> Vec<Control> {
    dispatcher.stop_waiting_for_capacity();
    dispatcher.workers.order(JobControl::HandOver, |_| true);
    dispatcher.withdraw(|_| true);
    let mut controls = Vec::new();
    loop {
        dispatcher.workers.release_remote(false, &mut dispatcher.events);
        match dispatcher.events.next_until_idle().await {
            Some(DispatcherEvent::Control(control)) if control.is_about_the_host() => {}
            Some(DispatcherEvent::Control(control)) => controls.push(control),
            Some(event) => dispatcher.handle(event),
            None => return controls,
        }
    }
}

/// The next owner takes a snapshot of its own, so outside writes up to here are reported now.
async fn retire(dispatcher: &mut Dispatcher, mut merger: Merger) -> Option<(MergerState, Retired)> {
    match blocking(move || merger.outside_writes().map(|warning| (merger, warning))).await {
        Ok((merger, warning)) => {
            if let Some(text) = warning {
                dispatcher.record(JournalEvent::Warning { text });
            }
            let retired = merger.snapshot.lock().retire()?;
            Some((merger.state, retired))
        }
        Err(error) => {
            dispatcher.interrupt(error);
            None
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
    let _entered = dispatcher.span().entered();
    tracing::debug!(jobs = handover.jobs.len(), "detached");
    dispatcher.started = Instant::now().checked_sub(handover.elapsed).unwrap_or_else(Instant::now);
    dispatcher.live.attempts = handover.live_attempts;
    for (job, busy) in handover.jobs {
        let worker =
            WorkerHandle::adopt(busy, next_file()?, next_file()?).map_err(RunError::internal)?;
        dispatcher.workers.adopt(job, worker, &mut dispatcher.events);
    }
    if let (Some((state, work_dir)), Some(merger)) = (handover.merger, &mut dispatcher.merger) {
        merger.state = state;
        merger.retired = Some(Retired { work_dir, lock: next_file()?.into() });
    }
    dispatcher.record(JournalEvent::Detached { pid: std::process::id() });
    dispatcher.record(JournalEvent::Acknowledged { request: handover.request });
    dispatcher.tell_scheduler(SchedulerEvent::Detached);
    if handover.owes_step {
        dispatcher.start_step();
    }
    handover.controls.into_iter().for_each(|control| dispatcher.on_control(control));
    dispatcher.spawn();
    Ok(handle)
}
