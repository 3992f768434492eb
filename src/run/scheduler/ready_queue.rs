//! The order in which queued items are launched.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Items that may share a batch are queued side by side, so the search for them is short.
const LOOKAHEAD: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct ReadyQueue {
    pub fresh: VecDeque<usize>,
    /// Items that have another attempt, by the time at which each is due.
    pub retries: BTreeSet<(Duration, usize)>,
    pub alone: VecDeque<usize>,
}

/// Which lanes may move. Retries always may.
#[derive(Clone, Copy)]
pub struct OpenLanes {
    pub fresh: bool,
    pub alone: bool,
}

impl ReadyQueue {
    /// When the next item may be launched.
    pub fn due(&self, open: OpenLanes) -> Option<Duration> {
        let is_its_turn = self.fresh.is_empty() && self.retries.is_empty();
        let is_ready = (open.fresh && !self.fresh.is_empty())
            || (open.alone && is_its_turn && !self.alone.is_empty());
        if is_ready { Some(Duration::ZERO) } else { self.retries.first().map(|(due, _)| *due) }
    }

    /// Takes the next item, once the time that `due` gave has come.
    pub fn pop(&mut self, now: Duration, open: OpenLanes) -> Option<usize> {
        if self.retries.first().is_some_and(|(due, _)| *due <= now) {
            return self.retries.pop_first().map(|(_, index)| index);
        }
        if open.fresh && !self.fresh.is_empty() {
            self.fresh.pop_front()
        } else {
            self.alone.pop_front()
        }
    }

    /// The item that is launched next, whenever that is.
    pub fn peek(&self, now: Duration, open: OpenLanes) -> Option<usize> {
        let retry =
            |by| self.retries.first().filter(|(due, _)| *due <= by).map(|(_, index)| *index);
        match self.fresh.front() {
            Some(fresh) if open.fresh => retry(now).or(Some(*fresh)),
            Some(_) => retry(Duration::MAX),
            None => retry(Duration::MAX).or(self.alone.front().copied()),
        }
    }

    /// Takes items that are due and that `accepts`, from near the front.
    pub fn take_up_to(
        &mut self,
        count: usize,
        now: Duration,
        open: OpenLanes,
        mut accepts: impl FnMut(usize) -> bool,
    ) -> Vec<usize> {
        let reach = count + LOOKAHEAD;
        let due = self.retries.iter().take_while(|(due, _)| *due <= now).take(reach);
        let retries: Vec<_> =
            due.copied().filter(|(_, index)| accepts(*index)).take(count).collect();
        let mut taken: Vec<_> =
            retries.iter().filter_map(|it| Some(self.retries.take(it)?.1)).collect();
        let mut passed_over = 0;
        while open.fresh && taken.len() < count && passed_over < self.fresh.len().min(LOOKAHEAD) {
            if accepts(self.fresh[passed_over]) {
                taken.extend(self.fresh.remove(passed_over));
            } else {
                passed_over += 1;
            }
        }
        taken
    }

    pub fn retain(&mut self, stays: impl Fn(usize) -> bool) {
        self.fresh.retain(|index| stays(*index));
        self.retries.retain(|(_, index)| stays(*index));
        self.alone.retain(|index| stays(*index));
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let retries = self.retries.iter().map(|(_, index)| index);
        self.fresh.iter().chain(retries).chain(&self.alone).copied()
    }

    pub fn len(&self) -> usize {
        self.fresh.len() + self.retries.len() + self.alone.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
