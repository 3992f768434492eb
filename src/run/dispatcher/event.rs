//! All that can happen to a pass, as one stream.

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::handover;
use super::merging::MergeEvent;
use crate::domain::attempt::AttemptId;
use crate::run::RunError;
use crate::run::fleet::Started;
use crate::run::owner::Successor;
use crate::run::scheduler;
use crate::run::slot::Slot;
use crate::run::ticket::Progress;
use crate::store::StoreError;
use crate::store::event::Round;
use crate::store::mailbox::Control;
use crate::worker::protocol::{ActivityReport, Finished};

pub enum Event {
    Timer,
    Control(Control),
    /// This run's turn at the server's capacity has come.
    Turn(OwnedSemaphorePermit),
    /// A report from a job that is under way.
    Job(scheduler::Event),
    ActivityReport(AttemptId, ActivityReport),
    LiveViewWritten,
    Successor(std::io::Result<Successor>),
    JobEnded(Box<JobEnd>),
    WorkerStarted(Box<Started>),
    WorkerClosed,
    Merge(MergeEvent),
    RoundPlanned(Result<Round, StoreError>),
    Synced(Result<Progress, RunError>),
}

pub struct JobEnd {
    pub job: handover::Job,
    /// The commit that its workspace started from, if that is one of this owner's.
    pub snapshot: Option<String>,
    /// Absent if it goes on under the next owner.
    pub finished: Option<Finished>,
    pub slot: Option<Slot>,
    pub _permit: Option<OwnedSemaphorePermit>,
}

/// Every task of a pass ends in an event, so none can be forgotten.
pub struct Events {
    pub sender: mpsc::UnboundedSender<Event>,
    inbox: mpsc::UnboundedReceiver<Event>,
    tasks: JoinSet<Event>,
}

impl Events {
    pub fn new() -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        Self { sender, inbox, tasks: JoinSet::new() }
    }

    pub fn spawn(&mut self, task: impl Future<Output = Event> + Send + 'static) -> AbortHandle {
        self.tasks.spawn(task)
    }

    pub fn spawn_blocking(&mut self, task: impl FnOnce() -> Event + Send + 'static) {
        self.tasks.spawn_blocking(task);
    }

    /// What a task sent comes before its end.
    pub async fn next(&mut self, wake_at: Instant) -> Event {
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(wake_at) => Event::Timer,
            Some(event) = self.inbox.recv() => event,
            Some(event) = next_end(&mut self.tasks) => event,
        }
    }

    /// `None` once every task has ended, and all that they sent has been taken.
    pub async fn next_until_idle(&mut self) -> Option<Event> {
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

    /// `None` once every task has ended.
    pub async fn next_end(&mut self) -> Option<Event> {
        next_end(&mut self.tasks).await
    }
}

async fn next_end(tasks: &mut JoinSet<Event>) -> Option<Event> {
    loop {
        match tasks.join_next().await?.map_err(|error| error.try_into_panic()) {
            Ok(event) => return Some(event),
            // Without its event the pass could never end. This way, it is `interrupted`.
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_aborted)) => {}
        }
    }
}
