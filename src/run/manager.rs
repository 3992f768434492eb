//! One process's runs. The tool, the terminal and the watch screen all submit their requests here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

use super::admission::{self, Admitted, AdmittedRun, Context};
use super::decision::ignored;
use super::dispatcher::{self, Handle, OpenPass, Shared};
use super::ticket::{Ticket, Until, tell_owner};
use super::{RunError, blocking};
use crate::agent::catalog::Catalog;
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::domain::request::{Action, Command, EarlierRun, NewRun, Request};
use crate::store::call_log::CallLog;
use crate::store::journal::{self, Journal};
use crate::store::ledger::ItemState;
use crate::store::live::mailbox::{Control, OwnerRequest};
use crate::store::runs::RunStore;
use crate::store::views::export;
use crate::{worker, workspace};

pub struct Runs {
    pub settings: Settings,
    pub store: RunStore,
    shared: Shared,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    live: HashMap<PathBuf, Handle>,
    latest: Option<PathBuf>,
    is_closing: bool,
}

impl Runs {
    pub fn new(settings: Settings) -> Arc<Self> {
        workspace::recover(&settings.state_dir);
        export::remove_abandoned(&settings.state_dir);
        let shared = Shared::new(settings.clone());
        Arc::new(Self {
            store: RunStore::new(&settings.state_dir),
            settings,
            shared,
            state: Arc::default(),
        })
    }

    /// The same runs and the same capacity, for calls about another project.
    pub fn in_project(self: &Arc<Self>, project: &Path) -> Arc<Self> {
        if project == self.settings.project {
            return self.clone();
        }
        let settings = Settings { project: project.to_owned(), ..self.settings.clone() };
        Arc::new(Self {
            store: RunStore::new(&settings.state_dir),
            shared: Shared { settings: Arc::new(settings.clone()), ..self.shared.clone() },
            settings,
            state: self.state.clone(),
        })
    }

    pub fn log(&self) -> &CallLog {
        &self.shared.log
    }

    /// `own_cli` is the caller's own agent CLI, which is a fallback for the default agent.
    pub async fn submit(
        self: &Arc<Self>,
        request: Request,
        own_cli: Option<String>,
    ) -> Result<Ticket, RunError> {
        match request {
            Request::New(new) => self.start_run(new, own_cli).await,
            Request::Earlier(EarlierRun { run_id, command }) => {
                let runs = self.clone();
                let read = move || Ok::<_, RunError>(Journal::read(&runs.find(&run_id)?)?);
                self.send_command(blocking(read).await?, command, own_cli).await
            }
        }
    }

    async fn start_run(
        self: &Arc<Self>,
        new: NewRun,
        own_cli: Option<String>,
    ) -> Result<Ticket, RunError> {
        let latest = self.state().latest.clone();
        let detaches = new.detaches;
        let admit =
            move |context: &Context| admission::admit_new_run(context, new, latest.as_deref());
        self.admit_and_start(admit, detaches, own_cli).await
    }

    /// Does the same as `submit`, for a caller that has already read the run.
    pub async fn send_command(
        self: &Arc<Self>,
        journal: Journal,
        command: Command,
        own_cli: Option<String>,
    ) -> Result<Ticket, RunError> {
        let span = tracing::error_span!("run", id = %journal.id);
        let ignored = ignored::warning(&journal.ledger, &command)?;
        let states_before = (command.action.reports_changes())
            .then(|| journal.ledger.items.iter().map(ItemState::status_and_edits).collect());
        let detaches = command.action == Action::Detach;
        let admit = move |context: &Context| {
            span.in_scope(|| admission::admit_command(context, journal, &command))
        };
        let mut ticket = self.admit_and_start(admit, detaches, own_cli).await?;
        ticket.warning = ignored;
        ticket.states_before = states_before;
        Ok(ticket)
    }

    async fn admit_and_start(
        self: &Arc<Self>,
        admit: impl FnOnce(&Context) -> Result<Admitted, RunError> + Send + 'static,
        detaches: bool,
        own_cli: Option<String>,
    ) -> Result<Ticket, RunError> {
        if worker::is_above_us() {
            return Err(RunError::Recursion);
        }
        if detaches && !self.settings.limits.detach {
            return Err(RunError::DetachForbidden);
        }
        let runs = self.clone();
        let Admitted { run, until, note } = blocking(move || {
            let catalog = Catalog::new(&runs.settings, own_cli.as_deref());
            admit(&Context { settings: &runs.settings, store: &runs.store, catalog })
        })
        .await?;

        let mut ticket = match run {
            AdmittedRun::NewPass(pass) if detaches => {
                // The pass gets the request at its start, so that it launches nothing in this process.
                let request = OwnerRequest::new(Command::detach());
                let journal = Journal::clone(&pass.journal);
                self.start_pass(*pass, Some(request.clone()))?;
                self.await_detach(journal, Some(request)).await?
            }
            AdmittedRun::NewPass(pass) => {
                let dir = pass.journal.dir.clone();
                let (handle, final_journal) = self.start_pass(*pass, None)?;
                Ticket::for_new_pass(dir, handle, final_journal)
            }
            AdmittedRun::Existing(journal) if detaches => self.await_detach(journal, None).await?,
            AdmittedRun::Existing(journal) => self.ticket_for(journal, until),
            AdmittedRun::ToStop(journal) => {
                let control = Control::Stop(StopReason::Cancelled);
                tell_owner(&journal.dir, self.handle_of(&journal.dir).as_ref(), control)?;
                self.ticket_for(journal, until)
            }
        };
        ticket.note = note;
        Ok(ticket)
    }

    /// Waits until a live run has a process of its own. `sent` is a request that its owner already has.
    async fn await_detach(
        &self,
        mut journal: Journal,
        sent: Option<OwnerRequest>,
    ) -> Result<Ticket, RunError> {
        if !journal::is_owned(&journal.dir) {
            return Ok(self.ticket_for(journal, Until::RunEnds));
        }
        let journal = blocking(move || {
            match sent {
                Some(request) => admission::await_receipt(&mut journal, &request)?,
                None => admission::ask_owner(&mut journal, Command::detach())?,
            };
            Ok::<_, RunError>(journal)
        })
        .await?;
        let until = if journal.ledger.status.is_detached { Until::Now } else { Until::RunEnds };
        Ok(self.ticket_for(journal, until))
    }

    fn ticket_for(&self, journal: Journal, until: Until) -> Ticket {
        let handle = self.handle_of(&journal.dir);
        Ticket::for_existing_run(journal, handle, until)
    }

    /// The handle of the run's live pass, if this process owns one.
    fn handle_of(&self, dir: &Path) -> Option<Handle> {
        self.state().live.get(dir).filter(|handle| !handle.has_ended()).cloned()
    }

    /// The receiver gets the journal as the pass leaves it.
    fn start_pass(
        &self,
        pass: OpenPass,
        detach: Option<OwnerRequest>,
    ) -> Result<(Handle, oneshot::Receiver<Journal>), RunError> {
        let dir = pass.journal.dir.clone();
        let mut state = self.state();
        state.live.retain(|_, handle| !handle.has_ended());
        let (sender, final_journal) = oneshot::channel();
        let handle = dispatcher::start(pass, detach, sender, self.shared.clone())?;
        if state.is_closing {
            handle.send(Control::Stop(StopReason::Interrupted));
        }
        state.live.insert(dir.clone(), handle.clone());
        state.latest = Some(dir);
        Ok((handle, final_journal))
    }

    fn find(&self, run_id: &str) -> Result<PathBuf, RunError> {
        match (run_id, self.state().latest.clone()) {
            ("last", Some(dir)) => Ok(dir),
            _ => Ok(self.store.find(run_id, &self.settings.project)?),
        }
    }

    pub fn has_live_run(&self) -> bool {
        self.state().live.values().any(|handle| !handle.has_ended())
    }

    /// Stops every run, and returns when their processes are gone and their ends are logged.
    pub async fn shut_down(&self) {
        let live: Vec<Handle> = {
            let mut state = self.state();
            state.is_closing = true;
            state.live.values().cloned().collect()
        };
        live.iter().for_each(|handle| handle.send(Control::Stop(StopReason::Interrupted)));
        for handle in live {
            handle.ended().await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
