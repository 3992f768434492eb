//! The end of a pass.

use super::Dispatcher;
use crate::domain::counts::StopReason;
use crate::domain::refusal::Refusal;
use crate::plan::paths;
use crate::run::blocking;
use crate::run::ticket::Progress;
use crate::store::call_log::CallEvent;
use crate::store::event::Event;
use crate::store::journal::Journal;

impl Dispatcher {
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

    pub(super) async fn finish(mut self) {
        self.close_idle();
        loop {
            self.fleet.release(false).into_iter().for_each(|slot| self.close(slot));
            let Some(started) = self.fleet.started().await else { break };
            self.fleet.on_started(started);
        }
        while self.closing.join_next().await.is_some() {}
        if let Some(merger) = self.merger.take() {
            let warnings = blocking(move || merger.finish()).await;
            for text in warnings.unwrap_or_else(|refusal| {
                vec![format!("Outside writes could not be looked for: {}.", refusal.cause)]
            }) {
                self.record(Event::Warning { text });
            }
        }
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
        let last = Progress {
            counts: summary.counts,
            has_ended: true,
            trouble: self.trouble,
            ..Progress::default()
        };
        let failure_reasons =
            self.journal.ledger.entries.iter().filter_map(|entry| entry.failed_for()).collect();
        self.shared.log.record(CallEvent::RunEnded { run: summary, failure_reasons });
        drop(self.journal);
        self.progress.send_replace(last);
    }
}
