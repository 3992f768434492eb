//! From the scheduler's choice to a job on a worker.

use tokio::sync::OwnedSemaphorePermit;

use super::{Dispatcher, News, Returned};
use crate::domain::outcome::{Allowance, Failure, Outcome, Reason};
use crate::domain::refusal::Refusal;
use crate::plan::placeholders::Placeholders;
use crate::plan::{prompt, verify};
use crate::run::merger::Merger;
use crate::run::slot::{Role, Sign, Slot};
use crate::store::StoreError;
use crate::store::ledger::Phase;
use crate::worker::protocol::{Finished, Job};

/// A job that the scheduler has chosen, with its share of the server's capacity.
pub(super) struct Assignment {
    pub index: usize,
    pub attempt: u32,
    job: Job,
    permit: OwnedSemaphorePermit,
}

impl Dispatcher {
    pub(super) fn launch(&mut self, permit: OwnedSemaphorePermit) {
        let Some((index, earlier)) = self.scheduler.take(self.started.elapsed()) else { return };
        let attempt = self.journal.ledger.entries[index].attempts + 1;
        let job = match self.job(index, attempt, earlier.as_ref()) {
            Ok(job) => job,
            Err(error) => return self.settle(index, attempt, not_started(error.to_string())),
        };
        if let Some(assignment) =
            self.fleet.enqueue(&job.agent.clone(), Assignment { index, attempt, job, permit })
        {
            let slot = self.slot().map_err(|error| format!("cannot start a worker: {error}"));
            self.assign(assignment, slot);
        }
    }

    pub(super) fn assign(&mut self, assignment: Assignment, mut slot: Result<Slot, String>) {
        let Assignment { index, attempt, mut job, permit } = assignment;
        job.allowance = self.scheduler.allowance();
        let node = slot.as_ref().ok().and_then(|slot| Some(slot.berth.as_ref()?.node.clone()));
        // After a conflict, an item builds on all that has been merged.
        let snapshot =
            self.merger.as_ref().map(Merger::snapshot).filter(|_| self.scheduler.runs_alone(index));
        let (news, orders) = (self.news.clone(), self.orders.subscribe());
        tokio::spawn(async move {
            let run = async {
                if let Some(snapshot) = snapshot {
                    job.snapshot =
                        snapshot.refreshed().await.map_err(|refusal: Refusal| refusal.cause)?;
                }
                let tell = |sign| {
                    drop(news.send(match sign {
                        Sign::Launched => News::Launched { index, attempt, node: node.clone() },
                        Sign::Spent(so_far) => News::Spent { index, so_far },
                    }))
                };
                Ok(slot.as_mut().map_err(|cause| cause.clone())?.run(job, orders, tell).await)
            };
            let finished = run.await.unwrap_or_else(not_started);
            let _ = news.send(News::Finished(Box::new(Returned {
                index,
                attempt,
                finished,
                slot: slot.ok(),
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
        let builds_on_last = work.edit
            && earlier.is_some()
            && self.journal.ledger.entries[index].phase != Phase::Waiting(Reason::Conflict);
        let prompt = prompt::for_item(work, &placeholders, &item, earlier);
        let has_others = self.journal.ledger.entries.len() > 1;
        Ok(Job {
            index,
            attempt,
            model: model.or_else(|| self.plan.agents.get(&agent)?.model.clone()),
            agent,
            shared_bytes: if has_others { prompt::shared_bytes(work, &prompt) } else { 0 },
            prompt,
            verify: work
                .verify
                .as_ref()
                .map(|command| verify::script(command, &placeholders, &item)),
            allowance: Allowance::default(),
            snapshot: self.first_snapshot.clone(),
            earlier_work: if builds_on_last {
                self.journal.changes(index)?.files
            } else {
                Vec::new()
            },
        })
    }

    fn slot(&mut self) -> std::io::Result<Slot> {
        while let Some(mut slot) = self.idle.pop() {
            if slot.is_alive() {
                return Ok(slot);
            }
            self.close(slot);
        }
        Slot::start(self.setup.clone(), Role::Subagent)
    }

    pub(super) fn close(&mut self, mut slot: Slot) {
        self.closing.spawn(async move { drop(slot.close().await) });
    }

    pub(super) fn close_idle(&mut self) {
        for slot in std::mem::take(&mut self.idle) {
            self.close(slot);
        }
    }
}

fn not_started(cause: String) -> Finished {
    Outcome::failed(Failure::new(Reason::SpawnError, cause)).into()
}
