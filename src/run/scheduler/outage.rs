//! Telling a failure of the provider's service from a failure of an item.
//!
//! Once the service has failed for two items in a row, jobs go out one at a time as probes, with
//! a growing pause between them, and use no attempt. The first answer ends the outage.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Outage {
    /// A service that has never answered is more likely a wrong address, which waiting cannot mend.
    has_answered: bool,
    /// The items that the service has failed since its last answer.
    recent: HashSet<usize>,
    /// All the items that the service has failed.
    ever: HashSet<usize>,
    /// The number of pauses in this outage.
    pub pauses: u32,
}

impl Outage {
    pub fn is_on(&self) -> bool {
        self.recent.len() > 1
    }

    pub fn answered(&mut self) {
        self.has_answered = true;
        self.recent.clear();
        self.pauses = 0;
    }

    /// Returns whether the failure is put down to the service. One that keeps coming for one item,
    /// while others are answered, is that item's own.
    pub fn failed(&mut self, index: usize) -> bool {
        if !self.has_answered {
            return false;
        }
        self.recent.insert(index);
        self.ever.insert(index) || self.is_on()
    }
}
