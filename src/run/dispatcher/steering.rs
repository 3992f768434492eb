//! What callers ask of a live run, and what they are shown of it.

use jiff::Timestamp;

use super::{Dispatcher, Event};
use crate::domain::attempt::AttemptId;
use crate::run::{later_pass, profiles, scheduler, steering};
use crate::store::event::Event as Record;
use crate::store::live::{self, LiveAttempt, LiveAttempts};
use crate::store::mailbox::{self, Control, Steer, Steering};

#[derive(Default)]
pub struct LiveView {
    pub live_attempts: LiveAttempts,
    has_changed: bool,
    pub is_being_written: bool,
}

impl LiveView {
    pub fn of(live_attempts: LiveAttempts) -> Self {
        Self { live_attempts, ..Self::default() }
    }

    pub fn update(&mut self, id: AttemptId) -> &mut LiveAttempt {
        self.has_changed = true;
        let live_attempt = self.live_attempts.entry(id.index).or_default();
        live_attempt.attempt = id.number;
        live_attempt
    }

    pub fn remove(&mut self, index: usize) {
        self.has_changed |= self.live_attempts.remove(&index).is_some();
    }
}

impl Dispatcher {
    pub(super) fn obey(&mut self, control: Control) {
        let journal = self.recorder.journal();
        match control {
            Control::Joined => self.decide(scheduler::Event::Rejoined),
            Control::Abandoned if self.is_detached() || mailbox::has_waiters(&journal.dir) => {}
            Control::Abandoned => self.decide(scheduler::Event::Abandoned),
            Control::Stop(reason) => self.decide(scheduler::Event::Stop(reason)),
            Control::Cancel(indexes) => self.decide(scheduler::Event::Cancel(indexes)),
            Control::Steer(steering) => self.requests.push(steering),
        }
    }

    /// One that cannot be carried out yet is tried until its caller gives up.
    pub(super) fn serve_requests(&mut self) {
        for request in std::mem::take(&mut self.requests) {
            if Timestamp::now() < request.expires && !self.serve(&request) {
                self.requests.push(request);
            }
        }
    }

    fn serve(&mut self, request: &Steering) -> bool {
        let (ledger, is_halted) = (&self.recorder.journal().ledger, self.scheduler.is_halted());
        let is_open = !is_halted && !self.scheduler.is_combining();
        let are_settled = |indexes: &[usize]| self.scheduler.are_settled(indexes);
        match request.steer.clone() {
            Steer::Detach if !self.is_detached() => {
                return !self.scheduler.is_killed() && self.begin_handover(request);
            }
            Steer::Detach => {}
            Steer::FollowUp { indexes, .. } | Steer::Retry(indexes) if !self.can_run(&indexes) => {
                self.record(Record::Declined { request: request.id.clone() });
                return true;
            }
            Steer::FollowUp { indexes, mut message } if is_open && are_settled(&indexes) => {
                self.plan.masker.mask(&mut message);
                self.record(Record::FollowedUp { indexes: indexes.clone(), message });
                self.requeue(indexes);
            }
            Steer::Retry(indexes)
                if is_open && are_settled(&indexes) && steering::can_requeue(ledger, &indexes) =>
            {
                self.record(Record::Requeued { indexes: indexes.clone() });
                self.requeue(indexes);
            }
            Steer::Discard(indexes) if are_settled(&indexes) => {
                let Ok(indexes) = steering::discarded(ledger, &indexes) else { return false };
                self.record(Record::EditsDiscarded { indexes });
                self.decide(scheduler::Event::Discarded);
            }
            _ => return false,
        }
        self.record(Record::Acknowledged { request: request.id.clone() });
        true
    }

    /// A pass has the agents and the gate of its own items alone.
    fn can_run(&self, indexes: &[usize]) -> bool {
        let (journal, gate) = (self.recorder.journal(), self.scheduler.gate());
        let can_join = |index: &usize| {
            *index < journal.ledger.entries.len()
                && later_pass::can_join(journal, &self.plan, gate, *index)
        };
        !self.scheduler.is_review()
            && !journal.ledger.pass.only_combines
            && indexes.iter().all(can_join)
    }

    fn requeue(&mut self, indexes: Vec<usize>) {
        let journal = self.recorder.journal();
        let with_profile =
            |index| profiles::alone(journal, &self.plan, index).map(|it| (index, it));
        let items: Result<_, _> = indexes.into_iter().map(with_profile).collect();
        match items {
            Ok(items) => self.decide(scheduler::Event::Requeue(items)),
            Err(error) => self.give_up(error.into()),
        }
    }

    pub(super) fn is_detached(&self) -> bool {
        self.recorder.journal().ledger.is_detached
    }

    /// By the wall clock, which goes on while the machine sleeps.
    pub(super) fn end_wait_if_due(&mut self) {
        let until = self.recorder.journal().ledger.waiting_until;
        if self.scheduler.awaits_account() && until.is_none_or(|until| until <= Timestamp::now()) {
            self.decide(scheduler::Event::AccountReset);
        }
    }

    pub(super) fn publish_live_view(&mut self) {
        if self.live.has_changed && !self.live.is_being_written {
            (self.live.has_changed, self.live.is_being_written) = (false, true);
            self.recorder.show(&self.live.live_attempts);
            let (dir, live_attempts) =
                (self.recorder.journal().dir.clone(), self.live.live_attempts.clone());
            self.events.spawn_blocking(move || {
                live::write(&dir, &live_attempts);
                Event::LiveViewWritten
            });
        }
    }
}
