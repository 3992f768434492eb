//! The end of a pass.

use super::{Dispatcher, Event};
use crate::domain::refusal::Refusal;
use crate::plan::paths;
use crate::run::{RunError, blocking};
use crate::store::call_log::CallEvent;
use crate::store::event::Event as Record;
use crate::store::journal::Journal;
use crate::store::live;

impl Dispatcher {
    pub(super) async fn finish(mut self) {
        self.departure = None;
        self.close_workers().await;
        live::write(&self.recorder.journal().dir, &self.live.live_attempts);
        if let Some(merger) = self.merger.take() {
            let warnings = blocking(move || merger.finish()).await.unwrap_or_else(|error| {
                vec![format!("Outside writes could not be looked for: {error}.")]
            });
            warnings.into_iter().for_each(|text| self.record(Record::Warning { text }));
        }
        let stop_reason = self.scheduler.stop_reason(&self.recorder.journal().ledger);
        self.write(|journal| journal.end_pass(stop_reason));
        blocking(self.recorder.sync_job()).await.unwrap_or_else(|error| self.give_up(error));
        self.export().await;
        let journal = self.recorder.journal();
        let entries = journal.ledger.entries.iter();
        let failure_reasons = entries.filter_map(|entry| entry.failed_for()).collect();
        self.shared.log.record(CallEvent::RunEnded { run: journal.summary(), failure_reasons });
        drop(self.mailbox.collect());
        self.recorder.close();
    }

    async fn close_workers(&mut self) {
        self.workers.close_idle(&mut self.events);
        loop {
            self.workers.release_remote(false, &mut self.events);
            match self.events.next_end().await {
                // It came too late to be withdrawn. A refusal no longer matters.
                Some(Event::WorkerStarted(started)) => {
                    drop(self.workers.fleet.on_started(*started))
                }
                Some(event) => self.handle(event),
                None => return,
            }
        }
    }

    /// Done by the owner, so that the file appears even if no call is waiting.
    async fn export(&mut self) {
        let Some(typed) = self.plan.work.output_file.clone() else { return };
        let dir = self.recorder.journal().dir.clone();
        let export = move || {
            let journal = Journal::read(&dir)?;
            let project = &journal.ledger.header.project;
            Ok::<_, RunError>(journal.export(&paths::inside_project(
                "output_file",
                &typed,
                project,
            )?)?)
        };
        if let Err(error) = blocking(export).await {
            let text = format!("{} Send that with this run_id.", Refusal::from(error));
            self.record(Record::Warning { text });
        }
    }
}
