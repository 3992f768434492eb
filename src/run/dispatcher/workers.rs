//! A pass's workers, here and on other machines, and the jobs that they are running.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use super::event::{Event, Events, JobEnd, JobInfo, JobKey};
use super::fleet::{Fleet, Setback};
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::run::landing::snapshot::Base;
use crate::run::slot::{JobControl, JobEvent, Role, Slot};
use crate::run::{blocking, scheduler};
use crate::store::event::Process;
use crate::worker::protocol::{Finished, Job};

/// A job that the scheduler has chosen.
pub struct Assignment {
    pub key: JobKey,
    pub job: Job,
    /// This takes the place of the job's own snapshot.
    pub base: Option<Base>,
}

pub struct Workers {
    /// The first message for a local worker.
    setup: Arc<[u8]>,
    /// The slots of combined checks are numbered from here.
    max_parallel: usize,
    idle: Vec<Slot>,
    /// The worker for combined checks. No subagent has worked in its workspace, so none has left a package there that sways a check.
    checker: Vec<Slot>,
    pub fleet: Fleet<Assignment>,
    running: HashMap<JobKey, watch::Sender<JobControl>>,
}

impl Workers {
    pub fn new(setup: Arc<[u8]>, fleet: Fleet<Assignment>, max_parallel: usize) -> Self {
        Self {
            setup,
            max_parallel,
            idle: Vec::new(),
            checker: Vec::new(),
            fleet,
            running: HashMap::new(),
        }
    }

    fn idle_for(&mut self, key: JobKey) -> &mut Vec<Slot> {
        if key.attempt().is_some() { &mut self.idle } else { &mut self.checker }
    }

    /// Runs the job on this machine, or queues it for its agent's next free remote worker.
    pub fn assign(
        &mut self,
        assignment: Assignment,
        permit: Option<OwnedSemaphorePermit>,
        events: &mut Events,
    ) {
        let agent = assignment.job.agent.clone();
        if let Some(assignment) = self.fleet.enqueue(&agent, assignment) {
            let slot = self.local_slot(assignment.key, events);
            self.run(assignment, slot, permit, events);
        }
    }

    fn local_slot(&mut self, key: JobKey, events: &mut Events) -> Result<Slot, String> {
        while let Some(mut slot) = self.idle_for(key).pop() {
            if slot.takes_jobs() {
                return Ok(slot);
            }
            close(slot, events);
        }
        Slot::start(self.setup.clone(), Role::Subagent)
            .map_err(|error| format!("cannot start a worker: {error}"))
    }

    pub fn run(
        &mut self,
        Assignment { key, mut job, base }: Assignment,
        mut slot: Result<Slot, String>,
        permit: Option<OwnedSemaphorePermit>,
        events: &mut Events,
    ) {
        let model = job.model().map(str::to_owned);
        let process = Process { node: None, agent: Some(job.agent.clone()), model };
        let info = JobInfo { key, id: job.id, process };
        if let Ok(slot) = &mut slot {
            job.slot = slot.number(if key.attempt().is_some() { 0 } else { self.max_parallel });
        }
        let sender = events.sender.clone();
        let orders = self.orders_for(key);
        events.spawn(async move {
            let mut commit = None;
            let run = async {
                let slot = slot.as_mut().map_err(|cause| cause.clone())?;
                if let Some(base) = base {
                    let commit = blocking(move || base.commit()).await;
                    job.snapshot = commit.map_err(|error| error.to_string())?;
                }
                commit = Some(job.snapshot.clone());
                Ok(forward_reports(slot, &info, Some(job), orders, sender).await)
            };
            let finished = run.await.unwrap_or_else(|cause| Some(not_started(cause)));
            let end = JobEnd { job: info, commit, finished, slot: slot.ok(), _permit: permit };
            Event::JobEnded(Box::new(end))
        });
    }

    /// Listens to a job that the run's last owner began.
    pub fn adopt(&mut self, job: JobInfo, mut slot: Slot, events: &mut Events) {
        let orders = self.orders_for(job.key);
        let sender = events.sender.clone();
        events.spawn(async move {
            let finished = forward_reports(&mut slot, &job, None, orders, sender).await;
            slot.close().await;
            let end = JobEnd { job, commit: None, finished, slot: None, _permit: None };
            Event::JobEnded(Box::new(end))
        });
    }

    fn orders_for(&mut self, key: JobKey) -> watch::Receiver<JobControl> {
        let (order, orders) = watch::channel(JobControl::Continue);
        self.running.insert(key, order);
        orders
    }

    pub fn job_ended(&mut self, key: JobKey, slot: Option<Slot>) {
        self.running.remove(&key);
        let local = slot.and_then(|slot| self.fleet.park(slot));
        self.idle_for(key).extend(local);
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
        self.idle.drain(..).chain(self.checker.drain(..)).for_each(|slot| close(slot, events));
    }

    pub fn request_remote(&mut self, events: &mut Events) -> Option<Setback<Assignment>> {
        self.fleet.top_up(|start| {
            events.spawn(async { Event::WorkerStarted(Box::new(start.run().await)) });
        })
    }

    pub fn release_remote(&mut self, expects_work: bool, events: &mut Events) {
        self.fleet.release(expects_work).into_iter().for_each(|slot| close(slot, events));
    }
}

async fn forward_reports(
    slot: &mut Slot,
    &JobInfo { id, ref process, .. }: &JobInfo,
    job: Option<Job>,
    orders: watch::Receiver<JobControl>,
    sender: mpsc::UnboundedSender<Event>,
) -> Option<Finished> {
    let node = slot.placement.as_ref().map(|placement| placement.node.clone());
    let process = Process { node, ..process.clone() };
    let tell = |event| {
        // The inbox is closed only once the pass has been handed over.
        let _ = sender.send(match event {
            JobEvent::Launched => {
                Event::Job(scheduler::Event::Launched { id, process: process.clone() })
            }
            JobEvent::Spent(so_far) => Event::Job(scheduler::Event::Spent { id, so_far }),
            JobEvent::ActivityReport(report) => Event::Activity(id, report),
        });
    };
    slot.follow_job(job, orders, tell).await
}

fn close(mut slot: Slot, events: &mut Events) {
    events.spawn(async move {
        slot.close().await;
        Event::WorkerClosed
    });
}

pub fn not_started(cause: String) -> Finished {
    Outcome::failed(Failure::new(Reason::SpawnError, cause)).into()
}
