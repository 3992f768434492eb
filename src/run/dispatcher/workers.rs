//! A pass's workers, here and on other machines, and the jobs that they are running.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use super::event::{Event, Events, JobEnd};
use super::handover;
use crate::domain::attempt::AttemptId;
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::run::fleet::Fleet;
use crate::run::merger::SharedSnapshot;
use crate::run::scheduler;
use crate::run::slot::{JobEvent, Order, Role, Slot};
use crate::store::event::Process;
use crate::worker::protocol::{Finished, Job};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JobKey {
    Attempt(AttemptId),
    /// The check of an attempt's stored result.
    Recheck(AttemptId),
    /// The combined check. A bare one has no edits.
    Check {
        is_bare: bool,
    },
}

impl JobKey {
    pub fn attempt(self) -> Option<AttemptId> {
        match self {
            Self::Attempt(id) | Self::Recheck(id) => Some(id),
            Self::Check { .. } => None,
        }
    }
}

/// A job that the scheduler has chosen.
pub struct Assignment {
    pub key: JobKey,
    pub job: Job,
    /// Set if the job is to start from the project as it is by then.
    pub latest: Option<SharedSnapshot>,
}

pub struct Workers {
    /// The first message for a local worker.
    setup: Arc<[u8]>,
    idle: Vec<Slot>,
    /// No subagent has worked in its workspace, so none has left a package there that sways a check.
    checker: Vec<Slot>,
    pub fleet: Fleet<Assignment>,
    running: HashMap<JobKey, watch::Sender<Order>>,
}

impl Workers {
    pub fn new(setup: Arc<[u8]>, fleet: Fleet<Assignment>) -> Self {
        Self { setup, idle: Vec::new(), checker: Vec::new(), fleet, running: HashMap::new() }
    }

    fn idle_for(&mut self, key: JobKey) -> &mut Vec<Slot> {
        if key.attempt().is_some() { &mut self.idle } else { &mut self.checker }
    }

    pub fn local_slot(&mut self, key: JobKey, events: &mut Events) -> Result<Slot, String> {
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
        Assignment { key, mut job, latest }: Assignment,
        mut slot: Result<Slot, String>,
        permit: Option<OwnedSemaphorePermit>,
        events: &mut Events,
    ) {
        let model = job.model().map(str::to_owned);
        let process = Process { node: None, agent: Some(job.agent.clone()), model };
        let (ticket, sender) = (handover::Job { key, id: job.id, process }, events.sender.clone());
        let orders = self.orders_for(key);
        events.spawn(async move {
            let mut snapshot = String::new();
            let run = async {
                let slot = slot.as_mut().map_err(|cause| cause.clone())?;
                if let Some(latest) = latest {
                    job.snapshot = latest.refreshed().await.map_err(|error| error.to_string())?;
                }
                snapshot.clone_from(&job.snapshot);
                Ok(relay_reports(slot, &ticket, Some(job), orders, sender).await)
            };
            let finished = run.await.unwrap_or_else(|cause| Some(not_started(cause)));
            let (snapshot, slot) = (Some(snapshot), slot.ok());
            Event::JobEnded(Box::new(JobEnd {
                job: ticket,
                snapshot,
                finished,
                slot,
                _permit: permit,
            }))
        });
    }

    /// Listens to a job that the owner before began.
    pub fn attend(&mut self, job: handover::Job, mut slot: Slot, events: &mut Events) {
        let (orders, sender) = (self.orders_for(job.key), events.sender.clone());
        events.spawn(async move {
            let finished = relay_reports(&mut slot, &job, None, orders, sender).await;
            slot.close().await;
            Event::JobEnded(Box::new(JobEnd {
                job,
                snapshot: None,
                finished,
                slot: None,
                _permit: None,
            }))
        });
    }

    fn orders_for(&mut self, key: JobKey) -> watch::Receiver<Order> {
        let (order, orders) = watch::channel(Order::Continue);
        self.running.insert(key, order);
        orders
    }

    pub fn job_ended(&mut self, key: JobKey, slot: Option<Slot>) {
        self.running.remove(&key);
        let local = slot.and_then(|slot| self.fleet.park(slot));
        self.idle_for(key).extend(local);
    }

    /// An order never gives way to a milder one.
    pub fn order(&self, order: Order, is_meant: impl Fn(JobKey) -> bool) {
        for (_, job) in
            self.running.iter().filter(|(key, job)| is_meant(**key) && *job.borrow() < order)
        {
            job.send_replace(order);
        }
    }

    pub fn close_idle(&mut self, events: &mut Events) {
        self.idle.drain(..).chain(self.checker.drain(..)).for_each(|slot| close(slot, events));
    }

    pub fn release_remote(&mut self, expects_work: bool, events: &mut Events) {
        self.fleet.release(expects_work).into_iter().for_each(|slot| close(slot, events));
    }
}

async fn relay_reports(
    slot: &mut Slot,
    &handover::Job { id, ref process, .. }: &handover::Job,
    job: Option<Job>,
    orders: watch::Receiver<Order>,
    sender: mpsc::UnboundedSender<Event>,
) -> Option<Finished> {
    let node = slot.placement.as_ref().map(|placement| placement.node.clone());
    let process = Process { node, ..process.clone() };
    let tell = |event| {
        let _ = sender.send(match event {
            JobEvent::Launched => {
                Event::Job(scheduler::Event::Launched { id, process: process.clone() })
            }
            JobEvent::Spent(so_far) => Event::Job(scheduler::Event::Spent { id, so_far }),
            JobEvent::ActivityReport(report) => Event::ActivityReport(id, report),
        });
    };
    slot.attend(job, orders, tell).await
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
