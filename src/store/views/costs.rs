//! What the run has shown so far of the cost of a subagent.

use std::collections::BTreeMap;

use crate::domain::counts::Status;
use crate::domain::outcome::{Reason, Usage};
use crate::domain::request::TaskSpec;
use crate::store::ledger::{Ledger, TaskSettings};

/// An item that has ended, or a batch of them.
#[derive(Debug, Default)]
pub struct Sample {
    pub indexes: Vec<usize>,
    pub usage: Usage,
    pub seconds: f32,
    pub is_one_attempt: bool,
    /// Why these items had to leave the batch that they began in, if they did.
    pub left_batch: Option<Reason>,
}

/// The samples of work with the agent, model and batch size of `spec`.
pub fn samples(ledger: &Ledger, spec: &TaskSpec) -> Vec<Sample> {
    let is_alike = |TaskSettings { spec: own, .. }: &TaskSettings| {
        own.agent == spec.agent
            && own.model == spec.model
            && own.items_per_subagent() == spec.items_per_subagent()
    };
    let mut by_process: BTreeMap<u32, Sample> = BTreeMap::new();
    for (index, item) in ledger.items.iter().enumerate() {
        // An item that failed at no cost, or was stopped, says nothing about the price of an answer.
        let has_paid = item.turn.phase.reason().is_some() && item.usage.get().tokens() > Some(0);
        let is_telling = item.status() == Status::Completed || has_paid;
        if is_telling && item.attempts > 0 && ledger.settings_of(index).is_some_and(is_alike) {
            let sample = by_process.entry(item.turn.origin.process).or_default();
            sample.indexes.push(index);
            sample.usage.add(item.usage.get());
            sample.seconds = item.turn.origin.seconds;
            sample.left_batch = item.turn.origin.left_batch;
            sample.is_one_attempt = item.attempts == 1;
        }
    }
    by_process.into_values().collect()
}
