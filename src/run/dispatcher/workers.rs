//! A pass's workers, here and on other machines, and the jobs that they are running.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use super::event::{DispatcherEvent, Events, JobEnd, JobInfo, JobKey};
use super::remote_workers::{RemoteWorkers, Setback};
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::run::landing::snapshot::Base;
use crate::run::scheduler::SchedulerEvent;
use crate::run::worker_handle::{JobControl, JobEvent, Role, WorkerHandle};
use crate::run::{RunError, blocking};
use crate::store::event::Process;
use crate::worker::protocol::{Finished, Job};

/// A job that the scheduler has chosen.
pub struct Assignment {
    pub key: JobKey,
    pub job: Job,
    /// Where the job starts, unless that is the commit that it names.
    pub base: Option<Base>,
}

pub struct Workers {
    /// The first message for a local worker.
    setup: Arc<[u8]>,
    /// The slots of the gate's workers are numbered from here.
    max_parallel: usize,
    idle: Vec<WorkerHandle>,
    /// Workers that run only the gate. No subagent has worked in their workspaces, so none has
    /// left a package there that sways a check.
    idle_for_checks: Vec<WorkerHandle>,
    pub remote: RemoteWorkers<Assignment>,
    running: HashMap<JobKey, watch::Sender<JobControl>>,
}

impl Workers {
    pub fn new(setup: Arc<[u8]>, remote: RemoteWorkers<Assignment>, max_parallel: usize) -> Self {
        Self {
            setup,
            max_parallel,
            idle: Vec::new(),
            idle_for_checks: Vec::new(),
            remote,
            running: HashMap::new(),
        }
    }

    fn idle_for(&mut self, key: JobKey) -> &mut Vec<WorkerHandle> {
        if key.is_gate_check() { &mut self.idle_for_checks } else { &mut self.idle }
    }

    /// Runs the job on this machine, or queues it for its agent's next free remote worker.
    pub fn assign(
        &mut self,
        assignment: Assignment,
        permit: Option<OwnedSemaphorePermit>,
        events: &mut Events,
    ) {
        if let Some(queue) = self.remote.queue_for(&assignment.job.agent) {
            queue.push_back(assignment);
        } else {
            let worker = self.local_worker(assignment.key, events);
            self.run(assignment, worker, permit, events);
        }
    }

    fn local_worker(&mut self, key: JobKey, events: &mut Events) -> Result<WorkerHandle, String> {
        while let Some(mut worker) = self.idle_for(key).pop() {
            if worker.takes_jobs() {
                return Ok(worker);
            }
            close(worker, events);
        }
        WorkerHandle::start(self.setup.clone(), Role::Subagent)
            .map_err(|error| format!("cannot start a worker: {error}"))
    }

    pub fn run(
        &mut self,
        Assignment { key, mut job, base }: Assignment,
        mut worker: Result<WorkerHandle, String>,
        permit: Option<OwnedSemaphorePermit>,
        events: &mut Events,
    ) {
        let model = job.model().map(str::to_owned);
        let process = Process { node: None, agent: Some(job.agent.clone()), model };
        let info = JobInfo { key, id: job.id, process };
        if let Ok(worker) = &mut worker {
            job.slot = worker.number(if key.is_gate_check() { self.max_parallel } else { 0 });
        }
        let sender = events.sender.clone();
        let orders = self.orders_for(key);
        events.spawn(async move {
            let (commit, finished) = match (&mut worker, start_commit(base, &job).await) {
                (Ok(worker), Ok(commit)) => {
                    job.start_commit.clone_from(&commit);
                    (Some(commit), forward_reports(worker, &info, Some(job), orders, sender).await)
                }
                (Err(cause), _) => (None, Some(not_started(cause.clone()))),
                (_, Err(error)) => (None, Some(not_started(error.to_string()))),
            };
            let end = JobEnd { job: info, commit, finished, worker: worker.ok(), _permit: permit };
            DispatcherEvent::JobEnded(Box::new(end))
        });
    }

    /// Listens to a job that the run's last owner began.
    pub fn adopt(&mut self, job: JobInfo, mut worker: WorkerHandle, events: &mut Events) {
        let orders = self.orders_for(job.key);
        let sender = events.sender.clone();
        events.spawn(async move {
            let finished = forward_reports(&mut worker, &job, None, orders, sender).await;
            worker.close().await;
            let end = JobEnd { job, commit: None, finished, worker: None, _permit: None };
            DispatcherEvent::JobEnded(Box::new(end))
        });
    }

    fn orders_for(&mut self, key: JobKey) -> watch::Receiver<JobControl> {
        let (order, orders) = watch::channel(JobControl::Continue);
        self.running.insert(key, order);
        orders
    }

    pub fn job_ended(&mut self, key: JobKey, worker: Option<WorkerHandle>) {
        self.running.remove(&key);
        let Some(worker) = worker else { return };
        match self.remote.idle_beside(&worker) {
            Some(idle) => idle.push(worker),
            None => self.idle_for(key).push(worker),
        }
    }

    /// An order never gives way to a milder one.
    pub fn order(&self, order: JobControl, is_meant: impl Fn(JobKey) -> bool) {
        for (_, job) in
            self.running.iter().filter(|(key, job)| is_meant(**key) && *job.borrow() < order)
        {
            job.send_replace(order);
        }
    }

    pub fn close_idle(&mut self, events: &mut Events) {
        self.idle
            .drain(..)
            .chain(self.idle_for_checks.drain(..))
            .for_each(|worker| close(worker, events));
    }

    pub fn request_remote(&mut self, events: &mut Events) -> Option<Setback<Assignment>> {
        self.remote.top_up(|start| {
            events.spawn(async { DispatcherEvent::WorkerStarted(Box::new(start.run().await)) });
        })
    }

    pub fn release_remote(&mut self, expects_work: bool, events: &mut Events) {
        self.remote.release(expects_work).into_iter().for_each(|worker| close(worker, events));
    }
}

/// A job with a `base` of its own may need a new snapshot, which is taken only now that it has a worker.
async fn start_commit(base: Option<Base>, job: &Job) -> Result<String, RunError> {
    match base {
        Some(base) => blocking(move || base.commit()).await,
        None => Ok(job.start_commit.clone()),
    }
}

async fn forward_reports(
    worker: &mut WorkerHandle,
    &JobInfo { id, ref process, .. }: &JobInfo,
    job: Option<Job>,
    orders: watch::Receiver<JobControl>,
    sender: mpsc::UnboundedSender<DispatcherEvent>,
) -> Option<Finished> {
    let node = worker.placement.as_ref().map(|placement| placement.node.clone());
    let process = Process { node, ..process.clone() };
    let tell = |event| {
        // The inbox is closed only once the pass has been handed over.
        let _ = sender.send(match event {
            JobEvent::Launched => {
                DispatcherEvent::Job(SchedulerEvent::Launched { id, process: process.clone() })
            }
            JobEvent::Spent(so_far) => DispatcherEvent::Job(SchedulerEvent::Spent { id, so_far }),
            JobEvent::ActivityReport(report) => DispatcherEvent::Activity(id, report),
        });
    };
    worker.follow_job(job, orders, tell).await
}

fn close(mut worker: WorkerHandle, events: &mut Events) {
    events.spawn(async move {
        worker.close().await;
        DispatcherEvent::WorkerClosed
    });
}

pub fn not_started(cause: String) -> Finished {
    Outcome::failed(Failure::new(Reason::SpawnError, cause)).into()
}
