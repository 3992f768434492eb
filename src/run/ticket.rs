//! A caller's hold on a run: how it waits, and what its leaving means.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::blocking;
use crate::domain::counts::{Counts, StopReason};
use crate::store::journal::{self, Journal};
use crate::store::ledger::Ledger;

/// A run that another process owns can only be polled: its lock often, its journal less so.
const LOCK_POLL: Duration = Duration::from_millis(100);
const LOCK_POLLS_PER_READ: usize = 10;

/// Only ever describes what is on disk.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    pub counts: Counts,
    /// Queued slots and the node of each running item, if there are any.
    pub placement: Option<String>,
    pub has_ended: bool,
    /// Why the journal could not be written. It cannot say so itself.
    pub trouble: Option<String>,
}

impl Progress {
    pub fn of(ledger: &Ledger) -> Self {
        Self { counts: ledger.counts(), placement: ledger.placement(), ..Self::default() }
    }
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.counts)?;
        self.placement.iter().try_for_each(|placement| write!(f, "; {placement}"))
    }
}

#[derive(Debug)]
pub(super) enum Control {
    Joined,
    Left,
    /// The host cancelled the call: a timeout or the user's Esc, which look the same.
    Abandoned,
    Stop(StopReason),
}

/// A run that this process is carrying out.
#[derive(Clone)]
pub(super) struct Handle {
    pub control: mpsc::UnboundedSender<Control>,
    pub progress: watch::Receiver<Progress>,
}

impl Handle {
    /// A run that has ended needs no telling.
    pub fn send(&self, control: Control) {
        let _ = self.control.send(control);
    }

    pub fn has_ended(&self) -> bool {
        self.progress.borrow().has_ended || self.control.is_closed()
    }

    pub async fn ended(mut self) {
        let _ = self.progress.wait_for(|progress| progress.has_ended).await;
    }
}

pub struct Ticket {
    pub dir: PathBuf,
    /// Why this is not a new run, for the reply.
    pub note: Option<String>,
    handle: Option<Handle>,
}

impl Ticket {
    pub(super) fn new(dir: PathBuf, handle: Option<Handle>, note: Option<String>) -> Self {
        let handle = handle.map(|mut handle| {
            handle.send(Control::Joined);
            handle.progress.mark_changed();
            handle
        });
        Self { dir, note, handle }
    }

    pub fn run_id(&self) -> String {
        journal::id_of(&self.dir)
    }

    /// The next news of the run. Safe to cancel.
    pub async fn progress(&mut self) -> Progress {
        if let Some(handle) = &mut self.handle {
            let is_gone = handle.progress.changed().await.is_err();
            let progress = handle.progress.borrow_and_update().clone();
            return Progress { has_ended: progress.has_ended || is_gone, ..progress };
        }
        for _ in 0..LOCK_POLLS_PER_READ {
            if !journal::is_owned(&self.dir) {
                return Progress { has_ended: true, ..Progress::default() };
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
        let dir = self.dir.clone();
        blocking(move || Journal::read(&dir).map(|journal| Progress::of(&journal.ledger)))
            .await
            .unwrap_or_default()
    }

    pub fn trouble(&self) -> Option<String> {
        self.handle.as_ref()?.progress.borrow().trouble.clone()
    }

    /// Launches stop at once, and the run is cancelled unless a call rejoins in time.
    pub fn abandon(mut self) {
        if let Some(handle) = self.handle.take() {
            handle.send(Control::Abandoned);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(handle) = &self.handle {
            handle.send(Control::Left);
        }
    }
}
