//! The ledger's account of who produced each result, on what terms, and at what cost.

use std::collections::BTreeMap;

use super::event::Process;
use super::ledger::Ledger;
use crate::domain::counts::Status;
use crate::domain::outcome::Usage;
use crate::domain::request::TaskSpec;

/// What one agent, with one model, has done in a run.
#[derive(Debug, Default)]
pub struct Tally {
    pub agent: String,
    pub model: Option<String>,
    /// Those that it was launched for.
    pub items: usize,
    pub usage: Usage,
}

/// What an item was asked under.
#[derive(Debug)]
pub struct Terms {
    pub work: TaskSpec,
    pub setups: BTreeMap<String, String>,
}

/// An item that has ended, or a batch of them.
#[derive(Debug, Default)]
pub struct Sample {
    pub indexes: Vec<usize>,
    pub usage: Usage,
    pub seconds: f32,
    /// It took one launch.
    pub is_one_attempt: bool,
}

impl Ledger {
    pub(super) fn tally_for(&mut self, Process { agent, model, .. }: &Process) -> Option<u16> {
        let (agent, model) = (agent.clone()?, model.clone());
        let known = self.tallies.iter().position(|it| it.agent == agent && it.model == model);
        let at = u16::try_from(known.unwrap_or(self.tallies.len())).ok()?;
        self.tallies.extend(known.is_none().then(|| Tally { agent, model, ..Tally::default() }));
        Some(at)
    }

    pub(super) fn count_launch(&mut self, index: usize, process: &Process) {
        let (tally, is_item) = (self.tally_for(process), index < self.entries.len());
        let Some((at, entry)) = tally.zip(self.entry_mut(index)) else { return };
        let is_new = entry.tally.replace(at) != tally || entry.attempts == 0;
        self.tallies[usize::from(at)].items += usize::from(is_item && is_new);
    }

    pub(super) fn count_usage(&mut self, index: usize, usage: Usage) {
        if let Some(at) = self.entry(index).and_then(|entry| entry.tally) {
            self.tallies[usize::from(at)].usage.add(usage);
        }
    }

    fn tally_of(&self, index: usize) -> Option<&Tally> {
        self.tallies.get(usize::from(self.entry(index)?.tally?))
    }

    /// That of the item's last launch.
    pub fn agent_of(&self, index: usize) -> Option<&str> {
        Some(&self.tally_of(index)?.agent)
    }

    pub fn answerer_of(&self, index: usize) -> Option<Process> {
        let Tally { agent, model, .. } = self.tally_of(index)?;
        Some(Process { node: None, agent: Some(agent.clone()), model: model.clone() })
    }

    /// Whether items were launched with more than one agent.
    pub fn has_several_agents(&self) -> bool {
        let mut names = self.tallies.iter().filter(|it| it.items > 0).map(|it| &it.agent);
        names.next().is_some_and(|first| names.any(|name| name != first))
    }

    /// How many items the tally at that position has the last word on, and completed.
    pub fn completed_by(&self, tally: usize) -> usize {
        let own = self.entries.iter().filter(|entry| entry.tally.map(usize::from) == Some(tally));
        own.filter(|entry| entry.status() == Status::Completed && !entry.is_reused).count()
    }

    pub(super) fn current_terms(&mut self, index: usize) -> u32 {
        let (work, setups) = (self.work_for(index), &self.pass.setups);
        let known = self.terms.iter().rposition(|it| it.work == *work && it.setups == *setups);
        if known.is_none() {
            self.terms.push(Terms { work: work.into_owned(), setups: setups.clone() });
        }
        known.unwrap_or(self.terms.len() - 1) as u32
    }

    /// Those of the item's last result.
    pub fn terms_of(&self, index: usize) -> Option<&Terms> {
        self.terms.get(self.entries.get(index)?.terms? as usize)
    }

    /// Whether it completed a task, or fitted a schema, that has since been replaced.
    pub fn answers_earlier_task(&self, index: usize) -> bool {
        let now = self.work_for(index);
        let differs = |Terms { work, .. }: &Terms| {
            (&work.task, &work.result_schema) != (&now.task, &now.result_schema)
        };
        self.terms_of(index).is_some_and(differs)
            && self.entries[index].status() == Status::Completed
    }

    /// What the run has shown of the cost of work with this agent, model and batch size.
    pub fn samples(&self, work: &TaskSpec) -> Vec<Sample> {
        let is_alike = |Terms { work: own, .. }: &Terms| {
            (&own.agent, &own.model, own.items_per_subagent())
                == (&work.agent, &work.model, work.items_per_subagent())
        };
        let mut by_process: BTreeMap<u32, Sample> = BTreeMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            // One that failed at no cost, or was stopped, says nothing about the price of an answer.
            let is_telling = entry.status() == Status::Completed
                || (entry.status() == Status::Failed && entry.usage.tokens() > Some(0));
            if is_telling && entry.attempts > 0 && self.terms_of(index).is_some_and(is_alike) {
                let sample = by_process.entry(entry.process).or_default();
                sample.indexes.push(index);
                sample.usage.add(entry.usage);
                (sample.seconds, sample.is_one_attempt) = (entry.seconds, entry.attempts == 1);
            }
        }
        by_process.into_values().collect()
    }
}
