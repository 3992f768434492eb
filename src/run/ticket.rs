//! A caller's hold on a run: how it waits, and what its leaving means.
//!
//! It behaves alike whether this process owns the run or another does.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::blocking;
use super::dispatcher::Event;
use crate::domain::counts::Counts;
use crate::store::StoreError;
use crate::store::follower::Follower;
use crate::store::journal;
use crate::store::ledger::{Ledger, Standing};
use crate::store::live::LiveAttempts;
use crate::store::mailbox::{self, Control, Waiter};

/// A run that another process owns can only be polled.
const POLL: Duration = Duration::from_millis(100);
const SHOWN_ACTIVITIES: usize = 3;

/// Only ever describes what is on disk.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub counts: Counts,
    /// Queued slots and the node of each running item, if there are any.
    pub placement: Option<String>,
    /// What the first few running items are doing. That alone is not on disk.
    pub activity: String,
    pub has_ended: bool,
    /// Why the journal could not be written. It cannot say so itself.
    pub trouble: Option<String>,
}

impl Progress {
    pub fn of(ledger: &Ledger) -> Self {
        Self { counts: ledger.counts(), placement: ledger.placement(), ..Self::default() }
    }

    pub(super) fn show(&mut self, live_attempts: &LiveAttempts) {
        let active =
            live_attempts.iter().filter(|(_, live_attempt)| !live_attempt.activity.is_empty());
        let name =
            |index| if index < self.counts.total { format!("{index}") } else { "combine".into() };
        let lines = active
            .take(SHOWN_ACTIVITIES)
            .map(|(index, live_attempt)| format!("; [{}] {}", name(*index), live_attempt.activity));
        self.activity = lines.collect();
    }
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.counts)?;
        self.placement.iter().try_for_each(|placement| write!(f, "; {placement}"))?;
        f.write_str(&self.activity)
    }
}

/// A run that this process is carrying out.
#[derive(Clone)]
pub(super) struct Handle {
    pub events: mpsc::UnboundedSender<Event>,
    pub progress: watch::Receiver<Progress>,
}

impl Handle {
    /// A run that has ended needs no telling.
    pub fn send(&self, control: Control) {
        let _ = self.events.send(Event::Control(control));
    }

    pub fn has_ended(&self) -> bool {
        self.progress.borrow().has_ended || self.events.is_closed()
    }

    pub async fn ended(mut self) {
        let _ = self.progress.wait_for(|progress| progress.has_ended).await;
    }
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

/// How long a caller waits, if the run lasts that long.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Until {
    #[default]
    End,
    /// These items have stopped.
    Stopped(Arc<[usize]>),
    Now,
}

pub struct Ticket {
    pub dir: PathBuf,
    /// Why this is not a new run, for the reply.
    pub note: Option<String>,
    /// How the items stood before an action that is answered with what it changed.
    pub before: Option<Vec<Standing>>,
    handle: Option<Handle>,
    /// Shared with the thread that reads, so that a cancelled wait keeps its place.
    follower: Arc<Mutex<Option<Follower>>>,
    until: Until,
    last_told: Progress,
    waiter: Option<Waiter>,
}

impl Ticket {
    pub(super) fn new(
        dir: PathBuf,
        mut handle: Option<Handle>,
        note: Option<String>,
        until: Until,
    ) -> Self {
        let waiter = journal::is_owned(&dir).then(|| Waiter::register(&dir)).flatten();
        let _ = tell_owner(&dir, handle.as_ref(), Control::Joined);
        handle.iter_mut().for_each(|handle| handle.progress.mark_changed());
        Self {
            dir,
            note,
            before: None,
            handle,
            follower: Arc::default(),
            until,
            last_told: Progress::default(),
            waiter,
        }
    }

    pub fn run_id(&self) -> String {
        journal::id_of(&self.dir)
    }

    /// The run's next change. Safe to cancel.
    pub async fn progress(&mut self) -> Progress {
        if let Some(handle) = self.handle.as_mut().filter(|_| self.until == Until::End) {
            let is_gone = handle.progress.changed().await.is_err();
            let progress = handle.progress.borrow_and_update().clone();
            if progress.has_ended || !is_gone {
                return progress;
            }
            self.handle = None;
        }
        while self.until != Until::Now && journal::is_owned(&self.dir) {
            if let Some(progress) = self.follow().await.filter(|now| *now != self.last_told) {
                self.last_told = progress.clone();
                return progress;
            }
            tokio::time::sleep(POLL).await;
        }
        Progress { has_ended: true, ..Progress::default() }
    }

    /// Reads the journal on from where it left off. The reply reports a journal that cannot be read.
    async fn follow(&self) -> Option<Progress> {
        let (dir, shared, until) = (self.dir.clone(), self.follower.clone(), self.until.clone());
        let read = move || {
            let mut follower = shared.lock().unwrap_or_else(PoisonError::into_inner);
            match &mut *follower {
                Some(follower) => follower.advance(|_, _| {})?,
                None => *follower = Some(Follower::start(&dir, |_, _| {})?),
            }
            let progress = |Follower { journal, .. }: &Follower| {
                let is_under_way = |index: &usize| journal.ledger.is_under_way(*index);
                let has_ended =
                    matches!(&until, Until::Stopped(items) if !items.iter().any(is_under_way));
                let mut progress = Progress { has_ended, ..Progress::of(&journal.ledger) };
                progress.show(&journal.live_attempts());
                progress
            };
            Ok::<_, StoreError>(follower.as_ref().map(progress))
        };
        blocking(read).await.ok()?
    }

    pub fn trouble(&self) -> Option<String> {
        self.handle.as_ref()?.progress.borrow().trouble.clone()
    }

    /// Unless another caller is waiting, launches stop at once, and the run is cancelled if none
    /// rejoins in time.
    pub fn abandon(mut self) {
        self.waiter = None;
        let _ = tell_owner(&self.dir, self.handle.as_ref(), Control::Abandoned);
    }
}
