//! From the scheduler's choice to a job on a worker.

use tokio::sync::OwnedSemaphorePermit;

use super::{Dispatcher, News, Returned};
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::domain::refusal::Refusal;
use crate::plan::placeholders::Placeholders;
use crate::plan::{prompt, verify};
use crate::run::merger::Merger;
use crate::run::slot::{Role, Sign, Slot};
use crate::store::StoreError;
use crate::store::ledger::Phase;
use crate::worker::protocol::Job;

impl Dispatcher {
    pub(super) fn launch(&mut self, permit: OwnedSemaphorePermit) {
        let Some((index, earlier)) = self.scheduler.take(self.started.elapsed()) else { return };
        let attempt = self.journal.ledger.entries[index].attempts + 1;
        let job = self.job(index, attempt, earlier.as_ref()).map_err(|error| error.to_string());
        let slot = self.slot().map_err(|error| format!("cannot start a worker: {error}"));
        // After a conflict, an item builds on all that has been merged.
        let snapshot =
            self.merger.as_ref().map(Merger::snapshot).filter(|_| self.scheduler.runs_alone(index));
        let (news, orders) = (self.news.clone(), self.orders.subscribe());
        tokio::spawn(async move {
            let mut slot = slot;
            let run = async {
                let mut job = job?;
                if let Some(snapshot) = snapshot {
                    job.snapshot =
                        snapshot.refreshed().await.map_err(|refusal: Refusal| refusal.cause)?;
                }
                let tell = |sign| {
                    drop(news.send(match sign {
                        Sign::Launched => News::Launched { index, attempt },
                        Sign::Spent(so_far) => News::Spent { index, so_far },
                    }))
                };
                Ok(slot.as_mut().map_err(|cause| cause.clone())?.run(job, orders, tell).await)
            };
            let finished = run.await.unwrap_or_else(|cause: String| {
                Outcome::failed(Failure::new(Reason::SpawnError, cause)).into()
            });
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
        Ok(Job {
            index,
            attempt,
            model: model.or_else(|| self.plan.agents.get(&agent)?.model.clone()),
            agent,
            prompt: prompt::for_item(work, &placeholders, &item, earlier),
            verify: work
                .verify
                .as_ref()
                .map(|command| verify::script(command, &placeholders, &item)),
            allowance: self.scheduler.allowance(),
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

    fn close(&mut self, mut slot: Slot) {
        self.closing.spawn(async move { drop(slot.close().await) });
    }

    pub(super) fn close_idle(&mut self) {
        for slot in std::mem::take(&mut self.idle) {
            self.close(slot);
        }
    }
}
