//! One process's runs. The tool, the terminal and the watch screen all submit their requests here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::admission::{self, Admitted, Context, Handoff};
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
        let before = (command.action.reports_changes())
            .then(|| journal.ledger.items.iter().map(ItemState::status_and_edits).collect());
        let detaches = command.action == Action::Detach;
        let admit = move |context: &Context| {
            span.in_scope(|| admission::admit_command(context, journal, &command))
        };
        let mut ticket = self.admit_and_start(admit, detaches, own_cli).await?;
        ticket.warning = ignored;
        ticket.before = before;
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
        let Admitted { mut journal, next, mut until, note } = blocking(move || {
            let catalog = Catalog::new(&runs.settings, own_cli.as_deref());
            admit(&Context { settings: &runs.settings, store: &runs.store, catalog })
        })
        .await?;

        let detach = Command { action: Action::Detach, ..Command::default() };
        let mut handle = self.state().live.get(&journal.dir).filter(|it| !it.has_ended()).cloned();
        // A new pass gets the request at its start, so that it launches nothing in this process.
        let mut delivered = None;
        match next {
            Handoff::Start(pass) => {
                delivered = detaches.then(|| OwnerRequest::new(detach.clone()));
                handle = Some(self.start_pass(*pass, delivered.clone())?);
            }
            Handoff::TellOwner(control) => tell_owner(&journal.dir, handle.as_ref(), control)?,
            Handoff::Nothing => {}
        }
        if detaches && journal::is_owned(&journal.dir) {
            journal = blocking(move || {
                match delivered {
                    Some(request) => admission::await_receipt(&mut journal, &request)?,
                    None => admission::ask_owner(&mut journal, detach)?,
                };
                Ok::<_, RunError>(journal)
            })
            .await?;
            if journal.ledger.status.is_detached {
                until = Until::Now;
            }
        }
        let mut ticket = Ticket::new(journal, handle, until);
        ticket.note = note;
        Ok(ticket)
    }

    fn start_pass(&self, pass: OpenPass, detach: Option<OwnerRequest>) -> Result<Handle, RunError> {
        let dir = pass.journal.dir.clone();
        let mut state = self.state();
        state.live.retain(|_, handle| !handle.has_ended());
        let handle = dispatcher::start(pass, detach, self.shared.clone())?;
        if state.is_closing {
            handle.send(Control::Stop(StopReason::Interrupted));
        }
        state.live.insert(dir.clone(), handle.clone());
        state.latest = Some(dir);
        Ok(handle)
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
