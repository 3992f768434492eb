//! Carries out what the keys ask for, on a thread of its own, so that the screen never waits.

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tokio::sync::mpsc;

use crate::cli::{CliError, block_on};
use crate::config::Settings;
use crate::domain::refusal::Refusal;
use crate::domain::request::{Action, Command, EarlierRun, Request};
use crate::run::manager::Runs;
use crate::store::journal::Journal;

#[derive(Clone, Copy, PartialEq)]
pub struct Order {
    pub action: Action,
    /// With none, it is for the whole run.
    pub item: Option<usize>,
}

impl Order {
    pub fn command(self) -> Command {
        Command { action: self.action, only: Vec::from_iter(self.item), ..Command::default() }
    }

    pub fn may_launch(self) -> bool {
        matches!(self.action, Action::Retry | Action::Apply)
    }
}

/// What the run had to say of an order, or why it was refused.
pub type Receipt = (Order, Result<Option<String>, String>);

/// Dropping it stops whatever this process launched, and waits for that.
pub struct Operator {
    orders: Option<mpsc::UnboundedSender<Order>>,
    thread: Option<JoinHandle<()>>,
    /// Made for the first order, since looking on must change nothing.
    runs: Arc<OnceLock<Arc<Runs>>>,
}

impl Operator {
    pub fn start(
        journal: &Journal,
        settings: &Settings,
        report: impl Fn(Receipt) + Send + 'static,
    ) -> Self {
        let project = journal.ledger.header.project.clone();
        let settings = Settings { project, is_terminal: true, ..settings.clone() };
        let run_id = journal.id.clone();
        let own_cli = journal.ledger.pass.spec.agent.clone();
        let (orders, mut inbox) = mpsc::unbounded_channel::<Order>();
        let runs = Arc::<OnceLock<Arc<Runs>>>::default();
        let shared = runs.clone();
        let serve = async move {
            while let Some(order) = inbox.recv().await {
                let runs = shared.get_or_init(|| Runs::new(settings.clone()));
                let earlier = EarlierRun { run_id: run_id.clone(), command: order.command() };
                let ticket = runs.submit(Request::Earlier(earlier), own_cli.clone()).await;
                let note = ticket.map(|ticket| ticket.note);
                report((order, note.map_err(|error| Refusal::from(error).to_string())));
            }
            if let Some(runs) = shared.get() {
                runs.shut_down().await;
            }
        };
        let thread = thread::spawn(move || drop(block_on(serve)));
        Self { orders: Some(orders), thread: Some(thread), runs }
    }

    pub fn send(&self, order: Order) -> Result<(), CliError> {
        let sent = self.orders.as_ref().and_then(|orders| orders.send(order).ok());
        Ok(sent.ok_or_else(|| std::io::Error::other("cannot start the thread that steers runs"))?)
    }

    /// Whether the run would stop if this process ended.
    pub fn owns_the_run(&self) -> bool {
        self.runs.get().is_some_and(|runs| runs.has_live_run())
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.orders = None;
        // A panic of that thread has already been printed.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
