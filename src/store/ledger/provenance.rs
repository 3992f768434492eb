//! Who produced each result, where, and under which settings. Many items share these, so each is
//! stored once, and a turn's [`Origin`] has its index.

use std::collections::BTreeMap;

use super::item::ItemState;
use super::turn::Origin;
use crate::domain::git_head::GitHead;
use crate::domain::outcome::{AnsweringModel, Usage};
use crate::domain::request::TaskSpec;
use crate::store::event::Process;

const MAX_ANSWERERS: usize = 40;

#[derive(Debug, Clone, Default)]
pub struct Provenance {
    pub agents: Vec<AgentTotal>,
    /// The first few models that really answered.
    pub answerers: Vec<AnsweringModel>,
    settings: Vec<TaskSettings>,
    nodes: Vec<String>,
    git_heads: Vec<GitHead>,
}

/// What one agent, with one model, has done in a run.
#[derive(Debug, Clone, Default)]
pub struct AgentTotal {
    pub agent: String,
    pub model: Option<String>,
    /// The number of items that it was launched for.
    pub items: usize,
    pub usage: Usage,
}

/// What an item was asked, and how the agents were set up then.
#[derive(Debug, Clone)]
pub struct TaskSettings {
    pub spec: TaskSpec,
    pub agent_digests: BTreeMap<String, String>,
}

impl Provenance {
    /// The agent of the item's last launch.
    pub fn agent(&self, item: &ItemState) -> Option<&AgentTotal> {
        self.agents.get(item.turn.origin.agent? as usize)
    }

    pub fn agent_name(&self, item: &ItemState) -> Option<&str> {
        Some(&self.agent(item)?.agent)
    }

    /// The machine of the item's last launch, unless that was the server's own.
    pub fn node(&self, item: &ItemState) -> Option<&str> {
        Some(self.nodes.get(item.turn.origin.node? as usize)?)
    }

    pub fn settings(&self, origin: Origin) -> Option<&TaskSettings> {
        self.settings.get(origin.settings? as usize)
    }

    /// The project's HEAD when the item's last attempt began.
    pub fn git_head(&self, item: &ItemState) -> GitHead {
        self.git_heads.get(item.turn.origin.git_head as usize).cloned().unwrap_or_default()
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Whether items were launched with more than one agent.
    pub fn has_several_agents(&self) -> bool {
        let mut names = self.agents.iter().filter(|it| it.items > 0).map(|it| &it.agent);
        names.next().is_some_and(|first| names.any(|name| name != first))
    }

    pub(super) fn agent_id(&mut self, process: &Process) -> Option<u32> {
        let agent = process.agent.as_ref()?;
        let model = &process.model;
        let new =
            || AgentTotal { agent: agent.clone(), model: model.clone(), ..Default::default() };
        Some(intern(&mut self.agents, |it| it.agent == *agent && it.model == *model, new))
    }

    pub(super) fn node_id(&mut self, node: &str) -> u32 {
        intern(&mut self.nodes, |known| known == node, || node.to_owned())
    }

    pub(super) fn git_head_id(&mut self, git_head: &GitHead) -> u32 {
        intern(&mut self.git_heads, |known| known == git_head, || git_head.clone())
    }

    pub(super) fn settings_id(
        &mut self,
        spec: &TaskSpec,
        digests: &BTreeMap<String, String>,
    ) -> u32 {
        let new = || TaskSettings { spec: spec.clone(), agent_digests: digests.clone() };
        intern(&mut self.settings, |it| it.spec == *spec && it.agent_digests == *digests, new)
    }

    pub(super) fn add_answerer(&mut self, answerer: AnsweringModel) {
        if self.answerers.len() < MAX_ANSWERERS && !self.answerers.contains(&answerer) {
            self.answerers.push(answerer);
        }
    }
}

fn intern<T>(table: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> u32 {
    let id = table.iter().rposition(is_it).unwrap_or_else(|| {
        table.push(new());
        table.len() - 1
    });
    id as u32
}
