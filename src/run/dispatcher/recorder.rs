//! The journal, and what waiters are told of it: nothing that is not on disk.

use tokio::sync::{oneshot, watch};

use super::event::{DispatcherEvent, Events};
use crate::domain::refusal::Refusal;
use crate::run::RunError;
use crate::run::progress::Progress;
use crate::store::StoreError;
use crate::store::event::JournalEvent;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::live::activity::LiveAttempts;

pub struct Recorder {
    journal: OwnedJournal,
    progress: watch::Sender<Progress>,
    has_unreported: bool,
    is_syncing: bool,
    write_error: Option<String>,
    /// The caller that started the pass, who gets the journal when it ends.
    pub caller: Option<oneshot::Sender<Journal>>,
}

impl Recorder {
    pub fn new(journal: OwnedJournal) -> (Self, watch::Receiver<Progress>) {
        let (progress, watcher) = watch::channel(Progress::of(&journal.ledger));
        let recorder = Self {
            journal,
            progress,
            has_unreported: false,
            is_syncing: false,
            write_error: None,
            caller: None,
        };
        (recorder, watcher)
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn write<T>(&mut self, write: impl FnOnce(&mut OwnedJournal) -> T) -> T {
        self.has_unreported = true;
        write(&mut self.journal)
    }

    pub fn append_all(
        &mut self,
        events: impl IntoIterator<Item = JournalEvent>,
    ) -> Result<(), StoreError> {
        self.write(|journal| events.into_iter().try_for_each(|event| journal.append(event)))
    }

    pub fn sync_job(&self) -> impl FnOnce() -> Result<(), StoreError> + Send + use<> {
        self.journal.sync_job()
    }

    /// Syncs what is new, to be reported by `on_synced`.
    pub fn sync(&mut self, events: &mut Events) {
        if self.has_unreported && !self.is_syncing {
            self.has_unreported = false;
            self.is_syncing = true;
            let progress = Progress::of(&self.journal.ledger);
            let sync = self.sync_job();
            events.spawn_blocking(|| {
                DispatcherEvent::Synced(sync().map(|()| progress).map_err(Into::into))
            });
        }
    }

    pub fn on_synced(&mut self, synced: Result<Progress, RunError>) -> Result<(), RunError> {
        self.is_syncing = false;
        let activity = self.progress.borrow().activity.clone();
        self.progress.send_replace(Progress { activity, ..synced? });
        Ok(())
    }

    pub fn show(&mut self, attempts: &LiveAttempts) {
        self.progress.send_modify(|progress| progress.show(attempts));
    }

    pub fn note_write_error(&mut self, error: RunError) {
        let Refusal { cause, fix, .. } = error.into();
        self.write_error.get_or_insert_with(|| {
            format!("The run stopped because it could not be recorded: {cause}. {fix}")
        });
    }

    pub fn into_parts(self) -> (OwnedJournal, watch::Sender<Progress>) {
        (self.journal, self.progress)
    }

    /// The journal is unlocked first, so that a waiter may take it at once.
    pub fn close(self) {
        let counts = self.journal.ledger.counts();
        let findings = self.journal.ledger.findings.trend();
        if let Some(caller) = self.caller {
            // A caller that has left, or has read the journal itself, has no use for it.
            let _ = caller.send(Journal::clone(&self.journal));
        }
        drop(self.journal);
        let last = Progress {
            counts,
            findings,
            has_ended: true,
            write_error: self.write_error,
            ..Progress::default()
        };
        self.progress.send_replace(last);
    }
}
