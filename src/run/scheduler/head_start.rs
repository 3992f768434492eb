//! A stored login may have to be renewed, which works only for the first to ask. So one subagent
//! of each such agent starts ahead of the rest. One may also do so to fill a provider's cache.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct HeadStart {
    /// The items that have yet to show that they are signed in, with the time of their launch.
    leaders: BTreeMap<usize, Option<Duration>>,
    longest: Duration,
}

impl HeadStart {
    pub fn new(leaders: &[usize], longest: Duration) -> Self {
        Self { leaders: leaders.iter().map(|index| (*index, None)).collect(), longest }
    }

    pub fn launched(&mut self, index: usize, now: Duration) {
        self.leaders.entry(index).and_modify(|launch| *launch = Some(now));
    }

    /// The model has answered this item, or the item has ended.
    pub fn release(&mut self, index: usize) {
        self.leaders.remove(&index);
    }

    /// When the next item may start. Leaders are first in line, so they are never held.
    pub fn ends(&self, is_under_way: impl Fn(usize) -> bool) -> Option<Duration> {
        if !self.leaders.keys().all(|index| is_under_way(*index)) {
            return Some(Duration::ZERO);
        }
        let mut launches = self.leaders.values();
        launches.try_fold(Duration::ZERO, |end, launch| Some(end.max((*launch)? + self.longest)))
    }
}
