//! What the dispatcher does with the news of a merge.

use super::Dispatcher;
use crate::domain::outcome::{Usage, Verdict};
use crate::run::merger::{MergeNews, Merger, failure_for};
use crate::run::slot::Order;
use crate::store::event::Event;

impl Dispatcher {
    /// Merges wait while the run is suspended, and are given up when it is stopped.
    pub(super) fn advance_merges(&mut self) {
        if *self.orders.borrow() == Order::Kill {
            for index in self.merger.as_mut().map(Merger::drain).unwrap_or_default() {
                self.conclude(index, &Verdict::Completed);
            }
        } else if let (Some(merger), None) = (&mut self.merger, self.cancel_at) {
            merger.start_next();
        }
    }

    pub(super) fn on_merge(&mut self, news: MergeNews) {
        self.has_unreported = true;
        match news {
            MergeNews::Written { index, steps, written } => {
                let Some(merger) = &mut self.merger else { return };
                merger.account_for(&self.journal.changes(index).unwrap_or_default().files, &steps);
                let recorded = self.journal.append(Event::EditsApplied {
                    merge: written.id().to_owned(),
                    index,
                    steps,
                });
                let sync = self.journal.sync_job();
                merger.settle(written, move || recorded.and_then(|()| sync()));
                self.conclude(index, &Verdict::Completed);
            }
            MergeNews::Refused { index, error } => {
                let failure = failure_for(&error);
                let tried_again = self.conclude(index, &Verdict::Failed(failure.clone()));
                if let Err(error) = self.journal.fail_merge(index, failure, tried_again) {
                    self.give_up(&error.into());
                }
            }
            MergeNews::Settled(Ok(())) => {}
            MergeNews::Settled(Err(refusal)) => self.give_up(&refusal),
        }
    }

    /// Tells the scheduler, for which the item was still running.
    fn conclude(&mut self, index: usize, verdict: &Verdict) -> bool {
        let usage: Usage = self
            .journal
            .last_attempt(index)
            .ok()
            .flatten()
            .map(|end| end.outcome.usage)
            .unwrap_or_default();
        self.scheduler.finished(self.started.elapsed(), index, verdict, usage)
    }
}
