//! The order in which queued items are launched.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Items that may share a batch are queued side by side, so the search for them is short.
const LOOKAHEAD: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct ReadyQueue {
    /// The items that the pass began with, and any that are to wait behind them.
    pub normal: VecDeque<usize>,
    /// Items that go first, by the time at which each is due: further attempts, reviews, and those
    /// that a caller adds to a live pass.
    pub priority: BTreeSet<(Duration, usize)>,
    pub alone: VecDeque<usize>,
}

/// Which lanes may move. The priority queue always may.
#[derive(Clone, Copy)]
pub struct OpenLanes {
    pub normal: bool,
    pub alone: bool,
}

impl ReadyQueue {
    /// When the next item may be launched.
    pub fn due(&self, open: OpenLanes) -> Option<Duration> {
        let is_its_turn = self.normal.is_empty() && self.priority.is_empty();
        let is_ready = (open.normal && !self.normal.is_empty())
            || (open.alone && is_its_turn && !self.alone.is_empty());
        if is_ready { Some(Duration::ZERO) } else { self.priority.first().map(|(due, _)| *due) }
    }

    /// Takes the next item, once the time that `due` gave has come.
    pub fn pop(&mut self, now: Duration, open: OpenLanes) -> Option<usize> {
        if self.priority.first().is_some_and(|(due, _)| *due <= now) {
            return self.priority.pop_first().map(|(_, index)| index);
        }
        if open.normal && !self.normal.is_empty() {
            self.normal.pop_front()
        } else {
            self.alone.pop_front()
        }
    }

    /// The item that is launched next, whenever that is.
    pub fn peek(&self, now: Duration, open: OpenLanes) -> Option<usize> {
        let retry =
            |by| self.priority.first().filter(|(due, _)| *due <= by).map(|(_, index)| *index);
        match self.normal.front() {
            Some(normal) if open.normal => retry(now).or(Some(*normal)),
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
        let due = self.priority.iter().take_while(|(due, _)| *due <= now).take(reach);
        let priority: Vec<_> =
            due.copied().filter(|(_, index)| accepts(*index)).take(count).collect();
        let mut taken: Vec<_> =
            priority.iter().filter_map(|it| Some(self.priority.take(it)?.1)).collect();
        let mut passed_over = 0;
        while open.normal && taken.len() < count && passed_over < self.normal.len().min(LOOKAHEAD) {
            if accepts(self.normal[passed_over]) {
                taken.extend(self.normal.remove(passed_over));
            } else {
                passed_over += 1;
            }
        }
        taken
    }

    pub fn retain(&mut self, stays: impl Fn(usize) -> bool) {
        self.normal.retain(|index| stays(*index));
        self.priority.retain(|(_, index)| stays(*index));
        self.alone.retain(|index| stays(*index));
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let priority = self.priority.iter().map(|(_, index)| index);
        self.normal.iter().chain(priority).chain(&self.alone).copied()
    }

    pub fn len(&self) -> usize {
        self.normal.len() + self.priority.len() + self.alone.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
