//! Drives one pass of one run: hands jobs to workers and journals what comes back.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::admission::Pass;
use super::blocking;
use super::scheduler::{Next, Policy, Scheduler};
use super::slot::Slot;
use super::ticket::{Control, Handle, Progress};
use crate::config::Limits;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Failure, Outcome, Output, Reason};
use crate::domain::refusal::Refusal;
use crate::plan::placeholders::Placeholders;
use crate::plan::{Plan, paths, prompt};
use crate::store::call_log::{CallEvent, CallLog};
use crate::store::event::{AttemptEnd, Event};
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::{StoreError, jsonl};
use crate::worker::protocol::{Finished, Job, Setup, ToWorker};

/// Results are synced and reported in groups, this far apart.
const TICK: Duration = Duration::from_millis(200);

/// What all of a server's runs share.
#[derive(Clone)]
pub struct Shared {
    /// First come, first served, and each run asks for one at a time: so runs take turns.
    pub capacity: Arc<Semaphore>,
    pub limits: Limits,
    pub log: CallLog,
    pub open_files: Option<u64>,
}

enum News {
    Launched { index: usize, attempt: u32 },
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
    idle: Vec<Slot>,
    closing: JoinSet<()>,
    news: mpsc::UnboundedSender<News>,
    kill: watch::Sender<bool>,
    progress: watch::Sender<Progress>,
    syncing: JoinSet<Result<Progress, Refusal>>,
    has_unreported: bool,
    waiters: usize,
    /// Set while every caller has given up: nothing launches, and at this time all is killed.
    cancel_at: Option<Instant>,
    trouble: Option<String>,
}

pub fn start(pass: Pass, shared: Shared) -> Result<Handle, Refusal> {
    let Pass { journal, plan, queue } = pass;
    let setup = ToWorker::Setup(Box::new(Setup {
        run_id: journal.id.clone(),
        project: journal.ledger.header.project.clone(),
        agents: plan.agents.clone(),
        timeout: plan.timeout,
        schema: plan.work.result_schema.clone(),
        open_files: shared.open_files,
    }));
    let policy = Policy {
        max_parallel: plan.max_parallel,
        attempts: shared.limits.attempts.get(),
        rate_limit_retries: shared.limits.rate_limit_retries,
        max_tokens: shared.limits.max_tokens,
        max_cost_usd: shared.limits.max_cost_usd,
    };
    let (control, controls) = mpsc::unbounded_channel();
    let (news, inbox) = mpsc::unbounded_channel();
    let (progress, watcher) =
        watch::channel(Progress { counts: journal.ledger.counts(), ..Progress::default() });
    let dispatcher = Dispatcher {
        scheduler: Scheduler::new(policy, queue, journal.ledger.usage, fastrand::u64(..)),
        setup: jsonl::encode(&setup).map_err(Refusal::internal)?.into(),
        shared,
        journal,
        plan,
        started: Instant::now(),
        idle: Vec::new(),
        closing: JoinSet::new(),
        news,
        kill: watch::Sender::new(false),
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
            let next = self.scheduler.next(self.started.elapsed());
            // The wait for a slot lives across iterations, or it would lose its place in line.
            turn = match next {
                Next::Done => break,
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
                Some(news) = inbox.recv() => self.on_news(news),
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
                self.cancel_at =
                    (self.waiters == 0).then(|| Instant::now() + self.shared.limits.cancel_grace);
            }
            Control::Stop(reason) => self.stop(reason),
        }
    }

    fn stop(&mut self, reason: StopReason) {
        self.scheduler.halt(reason);
        self.kill.send_replace(true);
    }

    fn on_tick(&mut self) {
        if self.cancel_at.is_some_and(|at| at <= Instant::now()) || self.journal.cancel_requested()
        {
            self.stop(StopReason::Cancelled);
        }
        if self.has_unreported && self.syncing.is_empty() {
            self.has_unreported = false;
            let progress = Progress { counts: self.journal.ledger.counts(), ..Progress::default() };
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

    fn launch(&mut self, permit: OwnedSemaphorePermit) {
        let Some((index, earlier)) = self.scheduler.take(self.started.elapsed()) else { return };
        let attempt = self.journal.ledger.entries[index].attempts + 1;
        let ready = self
            .job(index, attempt, earlier.as_ref())
            .map_err(|error| error.to_string())
            .and_then(|job| {
                Ok((job, self.slot().map_err(|error| format!("cannot start a worker: {error}"))?))
            });
        let (news, kill) = (self.news.clone(), self.kill.subscribe());
        tokio::spawn(async move {
            let (finished, slot) = match ready {
                Ok((job, mut slot)) => {
                    let on_launch = || drop(news.send(News::Launched { index, attempt }));
                    (slot.run(job, kill, on_launch).await, Some(slot))
                }
                Err(cause) => {
                    (Outcome::failed(Failure::new(Reason::SpawnError, cause)).into(), None)
                }
            };
            let _ = news.send(News::Finished(Box::new(Returned {
                index,
                attempt,
                finished,
                slot,
                _permit: permit,
            })));
        });
    }

    fn job(
        &self,
        index: usize,
        attempt: u32,
        earlier: Option<&Failure>,
    ) -> Result<Job, StoreError> {
        let (item, work) = (self.journal.item(index)?, &self.plan.work);
        let placeholders = Placeholders::new(&self.journal.ledger.header.columns);
        let (agent, model) = placeholders.agent_and_model(work, &item);
        let model = model.or_else(|| self.plan.agents.get(&agent)?.model.clone());
        Ok(Job {
            index,
            attempt,
            agent,
            model,
            prompt: prompt::for_item(work, &placeholders, &item, earlier),
        })
    }

    fn slot(&mut self) -> std::io::Result<Slot> {
        while let Some(mut slot) = self.idle.pop() {
            if slot.is_alive() {
                return Ok(slot);
            }
            self.close(slot);
        }
        Slot::start(self.setup.clone())
    }

    fn close(&mut self, mut slot: Slot) {
        self.closing.spawn(async move { drop(slot.close().await) });
    }

    fn close_idle(&mut self) {
        for slot in std::mem::take(&mut self.idle) {
            self.close(slot);
        }
    }

    fn on_news(&mut self, news: News) {
        match news {
            News::Launched { index, attempt } => self.record(Event::Launched { index, attempt }),
            News::Finished(returned) => {
                let Returned { index, attempt, finished, slot, .. } = *returned;
                self.settle(index, attempt, finished);
                self.idle.extend(slot);
                if !self.scheduler.has_queued_work() {
                    self.close_idle();
                }
            }
        }
    }

    fn settle(&mut self, index: usize, attempt: u32, finished: Finished) {
        let Finished { outcome, output } = finished;
        let tried_again =
            self.scheduler.finished(self.started.elapsed(), index, &outcome.verdict, outcome.usage);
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

    /// Done by the owner, so that the file appears even if no call is waiting.
    async fn export(&mut self) {
        let Some(typed) = self.plan.work.output_file.clone() else { return };
        let (dir, project) = (self.journal.dir.clone(), self.journal.ledger.header.project.clone());
        let export = move || {
            Ok::<_, Refusal>(Journal::read(&dir)?.export(&paths::inside_project(
                "output_file",
                &typed,
                &project,
            )?)?)
        };
        if let Err(refusal) = blocking(export).await {
            self.record(Event::Warning { text: format!("{refusal} Send that with this run_id.") });
        }
    }

    async fn finish(mut self) {
        self.close_idle();
        while self.closing.join_next().await.is_some() {}
        let counts = self.journal.ledger.counts();
        let stop_reason = match self.scheduler.stop_reason() {
            // The stop came too late to cut anything short.
            Some(_) if counts.completed == counts.total => None,
            None if counts.pending + counts.cancelled > 0 => Some(StopReason::Pilot),
            reason => reason,
        };
        let ended = self.journal.end_pass(stop_reason).map_err(Refusal::from);
        if let Err(refusal) = blocking(self.journal.sync_job()).await.and(ended) {
            self.give_up(&refusal);
        }
        self.export().await;
        let summary = self.journal.summary();
        let last = Progress { counts: summary.counts, has_ended: true, trouble: self.trouble };
        self.shared.log.record(CallEvent::RunEnded(summary));
        drop(self.journal);
        self.progress.send_replace(last);
    }
}

/// For a `select!` branch that may have nothing to wait for.
async fn maybe<T>(future: Option<impl Future<Output = T>>) -> Option<T> {
    Some(future?.await)
}
