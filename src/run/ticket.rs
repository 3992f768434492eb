//! A caller's hold on a run: how it waits, and what its leaving means.
//!
//! It behaves alike whether this process owns the run or another does.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::dispatcher::Handle;
use super::progress::Progress;
use super::{RunError, blocking};
use crate::store::StoreError;
use crate::store::journal::{self, Journal};
use crate::store::ledger::StatusAndEdits;
use crate::store::live::activity;
use crate::store::live::mailbox::{self, Control, Waiter};

/// A run that another process owns can only be polled.
const POLL: Duration = Duration::from_millis(100);

/// How long a caller waits, if the run lasts that long.
#[derive(Clone, PartialEq)]
pub(super) enum Until {
    RunEnds,
    /// Until each of these items has failed, been cancelled, or passed and had its edits merged or held.
    ItemsEnd(Arc<[usize]>),
    Now,
}

pub struct Ticket {
    pub dir: PathBuf,
    /// What admission had to say, for the reply.
    pub note: Option<String>,
    /// Names the arguments that the action had no use for.
    pub warning: Option<String>,
    /// How the items stood before an action that is answered with what it changed.
    pub states_before: Option<Vec<StatusAndEdits>>,
    /// This is there if the run's owner is this process.
    handle: Option<Handle>,
    /// This is shared with the thread that reads, so that a cancelled wait keeps its place.
    reader: Arc<Mutex<Reader>>,
    until: Until,
    last_told: Progress,
    waiter: Option<Waiter>,
}

/// The caller's own view of the run.
struct Reader {
    journal: Option<Journal>,
    /// A pass that the caller started sends its journal when it ends. A caller that waits that
    /// long need not fold the records again, or hold a second ledger meanwhile.
    final_journal: Option<oneshot::Receiver<Journal>>,
}

impl Reader {
    fn catch_up(&mut self, dir: &Path) -> Result<&Journal, StoreError> {
        let sent = self.final_journal.take().and_then(|mut receiver| receiver.try_recv().ok());
        let journal = match sent.or(self.journal.take()) {
            Some(journal) => self.journal.insert(journal),
            None => self.journal.insert(Journal::read(dir)?),
        };
        journal.catch_up()?;
        Ok(journal)
    }
}

impl Ticket {
    pub(super) fn for_new_pass(
        dir: PathBuf,
        handle: Handle,
        final_journal: oneshot::Receiver<Journal>,
    ) -> Self {
        let reader = Reader { journal: None, final_journal: Some(final_journal) };
        Self::new(dir, reader, Some(handle), Until::RunEnds)
    }

    pub(super) fn for_existing_run(journal: Journal, handle: Option<Handle>, until: Until) -> Self {
        let dir = journal.dir.clone();
        Self::new(dir, Reader { journal: Some(journal), final_journal: None }, handle, until)
    }

    fn new(dir: PathBuf, reader: Reader, mut handle: Option<Handle>, until: Until) -> Self {
        let waiter = if journal::is_owned(&dir) { Waiter::register(&dir) } else { None };
        notify_owner(&dir, handle.as_ref(), Control::Joined);
        if let Some(handle) = &mut handle {
            handle.progress.mark_changed();
        }
        Self {
            dir,
            note: None,
            warning: None,
            states_before: None,
            handle,
            reader: Arc::new(Mutex::new(reader)),
            until,
            last_told: Progress::default(),
            waiter,
        }
    }

    pub fn run_id(&self) -> String {
        journal::id_of(&self.dir)
    }

    /// Reads the records that are new since the last look, and hands the run to `view`, off this thread.
    pub async fn read<T: Send + 'static>(
        &self,
        view: impl FnOnce(&Journal) -> T + Send + 'static,
    ) -> Result<T, RunError> {
        let reader = self.reader.clone();
        let dir = self.dir.clone();
        blocking(move || {
            let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
            reader.catch_up(&dir).map(view)
        })
        .await
    }

    /// Waits for the run's next change. This is safe to cancel.
    pub async fn progress(&mut self) -> Progress {
        if self.until == Until::RunEnds
            && let Some(handle) = &mut self.handle
        {
            let is_gone = handle.progress.changed().await.is_err();
            let progress = handle.progress.borrow_and_update().clone();
            if progress.has_ended || !is_gone {
                return progress;
            }
            // The run was detached, so only the journal tells of it from here on.
            self.handle = None;
        }
        while self.until != Until::Now && journal::is_owned(&self.dir) {
            let until = self.until.clone();
            // The reply reports a journal that cannot be read.
            if let Ok(progress) = self.read(move |journal| progress_of(journal, &until)).await
                && progress != self.last_told
            {
                self.last_told = progress.clone();
                return progress;
            }
            tokio::time::sleep(POLL).await;
        }
        Progress { has_ended: true, ..Progress::default() }
    }

    pub fn write_error(&self) -> Option<String> {
        self.handle.as_ref()?.progress.borrow().write_error.clone()
    }

    /// Unless another caller is waiting, launches stop at once, and the run is cancelled if none
    /// rejoins in time.
    pub fn abandon(mut self) {
        self.waiter = None;
        notify_owner(&self.dir, self.handle.as_ref(), Control::Abandoned);
    }
}

fn progress_of(journal: &Journal, until: &Until) -> Progress {
    let ledger = &journal.ledger;
    let mut progress = Progress::of(ledger);
    if let Until::ItemsEnd(items) = until {
        progress.has_ended = !items.iter().any(|index| ledger.is_under_way(*index));
    }
    progress.show(&activity::read(&journal.dir, ledger));
    progress
}

/// Reaches the run's owner, if it has one. `handle` is there if that is this process.
pub(super) fn tell_owner(
    dir: &Path,
    handle: Option<&Handle>,
    control: Control,
) -> Result<(), StoreError> {
    match handle.filter(|handle| !handle.has_ended()) {
        Some(handle) => handle.send(control),
        None if journal::is_owned(dir) => mailbox::post(dir, &control)?,
        None => {}
    }
    Ok(())
}

/// A caller's coming and going is only advice to the owner, so a failure stops nothing.
fn notify_owner(dir: &Path, handle: Option<&Handle>, control: Control) {
    if let Err(error) = tell_owner(dir, handle, control) {
        tracing::debug!("cannot reach the run's owner: {error}");
    }
}
