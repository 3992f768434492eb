//! Drives one pass of one run: hands jobs to workers and journals what comes back.

mod ending;
mod launching;
mod merging;
mod remote;
mod setup;

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use self::launching::Assignment;
use super::admission::Pass;
use super::fleet::Fleet;
use super::merger::{Candidate, Merger};
use super::scheduler::{Next, Policy, Scheduler};
use super::slot::{Order, Slot};
use super::ticket::{Control, Handle, Progress};
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Allowance, Output, Usage, Verdict};
use crate::domain::refusal::Refusal;
use crate::plan::Plan;
use crate::store::call_log::{CallEvent, CallLog};
use crate::store::event::{AttemptEnd, Event};
use crate::store::journal::OwnedJournal;
use crate::worker::protocol::Finished;

/// Results are synced and reported in groups, this far apart.
const TICK: Duration = Duration::from_millis(200);

/// What all of a server's runs share.
#[derive(Clone)]
pub struct Shared {
    /// First come, first served, and each run asks for one at a time: so runs take turns.
    pub capacity: Arc<Semaphore>,
    pub settings: Arc<Settings>,
    pub log: CallLog,
    pub open_files: Option<u64>,
}

enum News {
    Launched { index: usize, attempt: u32, node: Option<String> },
    Spent { index: usize, so_far: Usage },
    Finished(Box<Returned>),
}

struct Returned {
    index: usize,
    attempt: u32,
    finished: Finished,
    slot: Option<Slot>,
    _permit: OwnedSemaphorePermit,
}

type Turn = Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send>>;

struct Dispatcher {
    shared: Shared,
    journal: OwnedJournal,
    plan: Plan,
    scheduler: Scheduler,
    started: Instant,
    setup: Arc<[u8]>,
    merger: Option<Merger>,
    first_snapshot: String,
    idle: Vec<Slot>,
    fleet: Fleet<Assignment>,
    /// By item, the workers that were lost before they had launched it.
    losses: HashMap<usize, u32>,
    closing: JoinSet<()>,
    news: mpsc::UnboundedSender<News>,
    orders: watch::Sender<Order>,
    progress: watch::Sender<Progress>,
    syncing: JoinSet<Result<Progress, Refusal>>,
    has_unreported: bool,
    waiters: usize,
    /// Set while every caller has given up: nothing launches, and at this time all is killed.
    cancel_at: Option<Instant>,
    trouble: Option<String>,
}

pub fn start(pass: Pass, shared: Shared) -> Result<Handle, Refusal> {
    let (setup, fleet) = setup::for_pass(&pass, &shared)?;
    let Pass { journal, plan, queue, snapshot } = pass;
    let policy = Policy {
        max_parallel: plan.max_parallel,
        attempts: shared.settings.limits.attempts.get(),
        rate_limit_retries: shared.settings.limits.rate_limit_retries,
        budget: Allowance {
            tokens: shared.settings.limits.max_tokens,
            cost_usd: shared.settings.limits.max_cost_usd,
        },
    };
    let (control, controls) = mpsc::unbounded_channel();
    let (news, inbox) = mpsc::unbounded_channel();
    let (progress, watcher) = watch::channel(Progress::of(&journal.ledger));
    let dispatcher = Dispatcher {
        scheduler: Scheduler::new(policy, queue, journal.ledger.usage, fastrand::u64(..)),
        setup,
        fleet,
        losses: HashMap::new(),
        first_snapshot: snapshot
            .as_ref()
            .map(|snapshot| snapshot.commit.clone())
            .unwrap_or_default(),
        merger: snapshot.map(|snapshot| Merger::new(snapshot, &shared.settings, &journal.dir)),
        shared,
        journal,
        plan,
        started: Instant::now(),
        idle: Vec::new(),
        closing: JoinSet::new(),
        news,
        orders: watch::Sender::new(Order::Work),
        progress,
        syncing: JoinSet::new(),
        has_unreported: false,
        waiters: 0,
        cancel_at: None,
        trouble: None,
    };
    tokio::spawn(dispatcher.run(controls, inbox));
    Ok(Handle { control, progress: watcher })
}

impl Dispatcher {
    async fn run(
        mut self,
        mut controls: mpsc::UnboundedReceiver<Control>,
        mut inbox: mpsc::UnboundedReceiver<News>,
    ) {
        self.shared.log.record(CallEvent::RunStarted {
            run_id: self.journal.id.clone(),
            agents: self.plan.agents.keys().cloned().collect(),
            env_names: self.plan.variable_names(),
        });
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut turn: Option<Turn> = None;
        loop {
            self.advance_merges();
            if *self.orders.borrow() == Order::Work && self.scheduler.is_over_budget() {
                self.orders.send_replace(Order::StopSpending);
            }
            self.tend_fleet();
            let next = self.scheduler.next(self.started.elapsed());
            // The wait for a slot lives across iterations, or it would lose its place in line.
            turn = match next {
                Next::Done if !self.merger.as_ref().is_some_and(Merger::is_busy) => break,
                Next::Launch if self.cancel_at.is_none() => {
                    turn.or_else(|| Some(Box::pin(self.shared.capacity.clone().acquire_owned())))
                }
                _ => None,
            };
            let wake_at =
                if let Next::WaitUntil(due) = next { Some(self.started + due) } else { None };
            tokio::select! {
                biased;
                Some(control) = controls.recv() => self.obey(control),
                _ = tick.tick() => self.on_tick(),
                Some(synced) = self.syncing.join_next() => self.on_synced(synced.map_err(Refusal::internal).flatten()),
                Some(Some(news)) = maybe(self.merger.as_mut().map(Merger::news)) => self.on_merge(news),
                Some(news) = inbox.recv() => self.on_news(news),
                Some(started) = self.fleet.started() => {
                    if let Some(setback) = self.fleet.on_started(started) {
                        self.on_setback(setback);
                    }
                }
                Some(Ok(permit)) = maybe(turn.as_mut()) => {
                    turn = None;
                    self.launch(permit);
                }
                Some(()) = maybe(wake_at.map(tokio::time::sleep_until)) => {}
            }
        }
        drop(turn);
        self.finish().await;
    }

    fn obey(&mut self, control: Control) {
        match control {
            Control::Joined => (self.waiters, self.cancel_at) = (self.waiters + 1, None),
            Control::Left => self.waiters -= 1,
            Control::Abandoned => {
                self.waiters -= 1;
                self.cancel_at = (self.waiters == 0)
                    .then(|| Instant::now() + self.shared.settings.limits.cancel_grace);
            }
            Control::Stop(reason) => self.stop(reason),
        }
    }

    fn stop(&mut self, reason: StopReason) {
        self.scheduler.halt(reason);
        self.orders.send_replace(Order::Kill);
    }

    fn on_tick(&mut self) {
        if self.cancel_at.is_some_and(|at| at <= Instant::now()) || self.journal.cancel_requested()
        {
            self.stop(StopReason::Cancelled);
        }
        self.note_queued_slots();
        if self.has_unreported && self.syncing.is_empty() {
            self.has_unreported = false;
            let progress = Progress::of(&self.journal.ledger);
            let sync = self.journal.sync_job();
            self.syncing.spawn_blocking(move || Ok(sync().map(|()| progress)?));
        }
    }

    fn on_synced(&mut self, synced: Result<Progress, Refusal>) {
        match synced {
            Ok(progress) => drop(self.progress.send_replace(progress)),
            Err(refusal) => self.give_up(&refusal),
        }
    }

    fn on_news(&mut self, news: News) {
        match news {
            News::Launched { index, attempt, node } => {
                self.record(Event::Launched { index, attempt, node })
            }
            News::Spent { index, so_far } => self.scheduler.note_spending(index, so_far),
            News::Finished(returned) => {
                let Returned { index, attempt, finished, slot, .. } = *returned;
                let is_remote = slot.as_ref().is_some_and(|slot| slot.berth.is_some());
                if !(is_remote && self.takes_back(index, attempt, &finished.outcome)) {
                    self.settle(index, attempt, finished);
                }
                self.idle.extend(slot.and_then(|slot| self.fleet.park(slot)));
                // A workspace is dear to make again, and a merge may yet conflict.
                if !self.scheduler.has_queued_work() && self.merger.is_none() {
                    self.close_idle();
                }
            }
        }
    }

    fn settle(&mut self, index: usize, attempt: u32, finished: Finished) {
        let Finished { outcome, output } = finished;
        let is_mergeable =
            outcome.verdict == Verdict::Completed && outcome.has_edits() && !self.plan.work.hold;
        // The result is journalled before its merge, so that a crash between them loses nothing.
        let tried_again =
            match self.merger.as_mut().zip(outcome.changes.as_ref()).filter(|_| is_mergeable) {
                Some((merger, changes)) => {
                    merger.push(Candidate { index, files: changes.files.clone() });
                    false
                }
                None => self.scheduler.finished(
                    self.started.elapsed(),
                    index,
                    &outcome.verdict,
                    outcome.usage,
                ),
            };
        self.record(Event::AttemptEnded(Box::new(AttemptEnd {
            index,
            attempt,
            tried_again,
            outcome,
        })));
        if output != Output::default()
            && let Err(error) = self.journal.append_output(index, attempt, output)
        {
            self.give_up(&error.into());
        }
    }

    fn record(&mut self, event: Event) {
        self.has_unreported = true;
        if let Err(error) = self.journal.append(event) {
            self.give_up(&error.into());
        }
    }

    /// Work that cannot be recorded would be paid for and lost.
    fn give_up(&mut self, cause: &Refusal) {
        self.trouble.get_or_insert_with(|| {
            format!(
                "The run stopped because it could not be recorded: {}. {}",
                cause.cause, cause.fix
            )
        });
        self.stop(StopReason::Interrupted);
    }
}

/// For a `select!` branch that may have nothing to wait for.
async fn maybe<T>(future: Option<impl Future<Output = T>>) -> Option<T> {
    Some(future?.await)
}
