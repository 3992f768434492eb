//! `PARALLEL_SLOT`: a small number that no two of this process's workers have at once.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

static TAKEN: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn taken() -> MutexGuard<'static, BTreeSet<usize>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number is free again once this is dropped.
pub struct SlotNumber(pub usize);

impl SlotNumber {
    pub fn take_from(lowest: usize) -> Self {
        let mut taken = taken();
        let mut number = lowest;
        while !taken.insert(number) {
            number += 1;
        }
        Self(number)
    }
}

impl Drop for SlotNumber {
    fn drop(&mut self) {
        taken().remove(&self.0);
    }
}
