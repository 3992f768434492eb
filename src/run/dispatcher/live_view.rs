//! What running items are doing, kept for the callers who watch.

use super::event::{DispatcherEvent, Events};
use super::recorder::Recorder;
use crate::domain::attempt::AttemptId;
use crate::store::live::activity::{self, LiveAttempt, LiveAttempts};

#[derive(Default)]
pub struct LiveView {
    pub attempts: LiveAttempts,
    has_changed: bool,
    pub is_being_written: bool,
}

impl LiveView {
    pub fn update(&mut self, id: AttemptId) -> &mut LiveAttempt {
        self.has_changed = true;
        let live = self.attempts.entry(id.index).or_default();
        live.attempt = id.number;
        live
    }

    pub fn remove(&mut self, index: usize) {
        self.has_changed |= self.attempts.remove(&index).is_some();
    }

    pub fn publish(&mut self, recorder: &mut Recorder, events: &mut Events) {
        if !self.has_changed || self.is_being_written {
            return;
        }
        self.has_changed = false;
        self.is_being_written = true;
        recorder.show(&self.attempts);
        let dir = recorder.journal().dir.clone();
        let attempts = self.attempts.clone();
        events.spawn_blocking(move || {
            activity::write(&dir, &attempts);
            DispatcherEvent::LiveViewWritten
        });
    }
}
