//! All that can happen to a pass, as one stream.

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;
use tracing::Instrument;

use super::remote_workers::Started;
use super::successor::Successor;
use crate::domain::attempt::AttemptId;
use crate::run::RunError;
use crate::run::landing::commit::Committed;
use crate::run::landing::merge_set::{MergeSet, WriteResult};
use crate::run::landing::snapshot::DryRun;
use crate::run::progress::Progress;
use crate::run::scheduler::{MergeOutcome, SchedulerEvent};
use crate::run::worker_handle::WorkerHandle;
use crate::store::StoreError;
use crate::store::event::{JournalEvent, Process};
use crate::store::live::mailbox::Control;
use crate::worker::protocol::{ActivityReport, Finished};
use crate::workspace::WorkspaceError;

pub enum DispatcherEvent {
    Timer,
    Control(Control),
    /// The server has room for one more of this run's subagents.
    Capacity(OwnedSemaphorePermit),
    /// A report from a job that is under way.
    Job(SchedulerEvent),
    Activity(AttemptId, ActivityReport),
    LiveViewWritten,
    Successor(std::io::Result<Successor>),
    JobEnded(Box<JobEnd>),
    WorkerStarted(Box<Started>),
    WorkerClosed,
    Merge(MergeEvent),
    /// The records that begin the next round of `combine`, if there is one.
    RoundPlanned(Result<Vec<JournalEvent>, StoreError>),
    Synced(Result<Progress, RunError>),
}

pub enum MergeEvent {
    /// The set is ready to be checked. `last_item` is absent if it has no edits.
    DryRunReady { last_item: Option<usize>, dry_run: Result<DryRun, WorkspaceError> },
    /// The set is in the user's tree, and not yet in the journal.
    Written { set: MergeSet, result: Box<WriteResult> },
    /// The set is on its branch, and not yet in the journal.
    Committed(Committed),
    /// The merge was kept if it was `recorded`, and has been rolled back if not.
    KeptOrRolledBack {
        results: Vec<(usize, MergeOutcome)>,
        recorded: Result<(), RunError>,
        good_tree: Option<String>,
    },
}

/// Names a running job. The first three are the scheduler's `JobType`s. What a worker is to do for
/// each is a `JobKind`, in which both kinds of check are a `CheckJob`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JobKey {
    Attempt(AttemptId),
    /// The check of an attempt's stored result.
    Recheck(AttemptId),
    Review(AttemptId),
    /// The gate, on a set of edits or on the project alone.
    GateCheck {
        has_edits: bool,
    },
}

impl JobKey {
    pub fn is_gate_check(self) -> bool {
        matches!(self, Self::GateCheck { .. })
    }

    /// The attempt that the job makes, checks or reviews.
    pub fn attempt(self) -> Option<AttemptId> {
        match self {
            Self::Attempt(id) | Self::Recheck(id) | Self::Review(id) => Some(id),
            Self::GateCheck { .. } => None,
        }
    }
}

/// What the dispatcher keeps of a job while a worker has it.
#[derive(Serialize, Deserialize)]
pub struct JobInfo {
    pub key: JobKey,
    pub id: AttemptId,
    pub process: Process,
}

pub struct JobEnd {
    pub job: JobInfo,
    /// The commit that the job's workspace started from, if that is in this owner's snapshot.
    pub commit: Option<String>,
    /// This is `None` if the job goes on under the next owner.
    pub finished: Option<Finished>,
    pub worker: Option<WorkerHandle>,
    pub _permit: Option<OwnedSemaphorePermit>,
}

/// How callers in this process reach a pass, and hear of it.
#[derive(Clone)]
pub struct Handle {
    pub(super) events: mpsc::UnboundedSender<DispatcherEvent>,
    pub progress: watch::Receiver<Progress>,
}

impl Handle {
    pub fn send(&self, control: Control) {
        // This fails only for a pass that has ended, which needs no telling.
        let _ = self.events.send(DispatcherEvent::Control(control));
    }

    pub fn has_ended(&self) -> bool {
        self.progress.borrow().has_ended || self.events.is_closed()
    }

    pub async fn ended(mut self) {
        // This fails only if the dispatcher is gone, which is an end too.
        let _ = self.progress.wait_for(|progress| progress.has_ended).await;
    }
}

/// Every task of a pass ends in an event, so none can be forgotten.
pub struct Events {
    pub sender: mpsc::UnboundedSender<DispatcherEvent>,
    inbox: mpsc::UnboundedReceiver<DispatcherEvent>,
    tasks: JoinSet<DispatcherEvent>,
}

impl Events {
    pub fn new() -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        Self { sender, inbox, tasks: JoinSet::new() }
    }

    pub fn spawn(
        &mut self,
        task: impl Future<Output = DispatcherEvent> + Send + 'static,
    ) -> AbortHandle {
        self.tasks.spawn(task.in_current_span())
    }

    pub fn spawn_blocking(&mut self, task: impl FnOnce() -> DispatcherEvent + Send + 'static) {
        let span = tracing::Span::current();
        self.tasks.spawn_blocking(move || span.in_scope(task));
    }

    /// What a task sent comes before its end.
    pub async fn next(&mut self, wake_at: Instant) -> DispatcherEvent {
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(wake_at) => DispatcherEvent::Timer,
            Some(event) = self.inbox.recv() => event,
            Some(event) = next_end(&mut self.tasks) => event,
        }
    }

    /// Returns `None` once every task has ended, and all that they sent has been taken.
    pub async fn next_until_idle(&mut self) -> Option<DispatcherEvent> {
        tokio::select! {
            biased;
            Some(event) = self.inbox.recv() => Some(event),
            end = next_end(&mut self.tasks) => end,
        }
    }

    /// Callers in this process then use the mailbox.
    pub fn close_inbox(&mut self) {
        self.inbox.close();
    }

    /// Returns `None` once every task has ended.
    pub async fn next_end(&mut self) -> Option<DispatcherEvent> {
        next_end(&mut self.tasks).await
    }
}

async fn next_end(tasks: &mut JoinSet<DispatcherEvent>) -> Option<DispatcherEvent> {
    loop {
        match tasks.join_next().await?.map_err(|error| error.try_into_panic()) {
            Ok(event) => return Some(event),
            // Without its event the pass could never end. This way, it is `interrupted`.
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_aborted)) => {}
        }
    }
}
