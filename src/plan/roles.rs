//! The agents that a run needs beside its items' own: the stronger ones, the reviewers, and the one that combines.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::error::PlanError;
use super::placeholders::Placeholders;
use crate::agent::catalog::Catalog;
use crate::config::{AgentConfig, Settings, escalation};
use crate::domain::digest;
use crate::domain::request::TaskSpec;

/// An agent, and the model that the call names for it.
pub type AgentAndModel = (String, Option<String>);

#[derive(Default, Serialize, Deserialize)]
pub struct Roles {
    /// For each agent, the stronger agents that it escalates to, weakest first.
    escalation_chains: BTreeMap<String, Vec<String>>,
    /// For each agent that does not review its own items, the one that does.
    reviewers: BTreeMap<String, String>,
    pub combiner: Option<AgentAndModel>,
    /// By agent, a digest of the settings that shape its answers.
    pub setups: BTreeMap<String, String>,
}

impl Roles {
    /// Also adds all of these to `agent_models`.
    pub(super) fn fill(
        agent_models: &mut BTreeSet<AgentAndModel>,
        spec: &TaskSpec,
        placeholders: &Placeholders,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        let mut roles = Self::default();
        for (name, _) in agent_models.clone() {
            let chain: Vec<_> = escalation::chain(&settings.agents, &name).cloned().collect();
            agent_models.extend(chain.iter().map(|above| (above.clone(), None)));
            for agent in chain.iter().chain([&name]) {
                roles.setups.insert(agent.clone(), setup_digest(catalog.config(agent)?));
            }
            if let Some(reviewer) = catalog.config(&name)?.reviewer
                && spec.review.is_some()
            {
                agent_models.insert((reviewer.clone(), None));
                roles.reviewers.insert(name.clone(), reviewer);
            }
            roles.escalation_chains.insert(name, chain);
        }
        if spec.combine.is_some() {
            let fixed = |text: &Option<String>| {
                text.as_ref()
                    .filter(|text| !placeholders.are_used_by(text))
                    .map(|text| text.trim().into())
            };
            let combiner = match (fixed(&spec.agent), catalog.default_name()) {
                (Some(agent), _) => Some((agent, fixed(&spec.model))),
                (None, Some(default)) => Some((default, None)),
                (None, None) => agent_models.first().cloned(),
            };
            roles.combiner = Some(combiner.ok_or_else(|| catalog.no_default())?);
            agent_models.extend(roles.combiner.clone());
        }
        Ok(roles)
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.escalation_chains.extend(other.escalation_chains);
        self.reviewers.extend(other.reviewers);
        self.setups.extend(other.setups);
    }

    pub fn reviewer_of(&self, author: AgentAndModel) -> AgentAndModel {
        self.reviewers.get(&author.0).map_or(author, |reviewer| (reviewer.clone(), None))
    }

    pub fn escalation_chain(&self, agent: &str) -> &[String] {
        self.escalation_chains.get(agent).map_or(&[], Vec::as_slice)
    }
}

fn setup_digest(config: AgentConfig) -> String {
    let AgentConfig { preset, preset_file, command, args, model, base_url, tools, env, .. } =
        config;
    let env: Vec<_> = env.into_iter().map(|(name, value)| (name.0, value)).collect();
    let servers = config.mcp_servers.into_iter().map(|(name, server)| {
        let env: Vec<_> = server.env.into_iter().map(|(name, value)| (name.0, value)).collect();
        (name, server.command, env, server.tools)
    });
    let servers: Vec<_> = servers.collect();
    let effort = config.reasoning_effort;
    let setup = (preset, preset_file, command, args, model, base_url, tools, env, effort, servers);
    digest(&serde_json::to_vec(&setup).unwrap_or_default())
}
