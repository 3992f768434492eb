//! A plan as it is sent to another process, which so resolves no credential a second time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Pairing, Plan, PlanError, Roles};
use crate::agent::route::Route;
use crate::agent::spec::{AgentSpec, masker_for};
use crate::domain::request::TaskSpec;

#[derive(Serialize, Deserialize)]
pub struct PortablePlan {
    work: TaskSpec,
    /// An agent alone is sent without its routes, which a node must not get.
    agents: Vec<(String, Vec<Route>, AgentSpec)>,
    max_parallel: usize,
    timeout: Duration,
    pairings: BTreeSet<Pairing>,
    roles: Roles,
    max_cost_usd: Option<f64>,
}

impl From<Plan> for PortablePlan {
    fn from(plan: Plan) -> Self {
        let Plan { work, agents, max_parallel, timeout, pairings, roles, max_cost_usd, .. } = plan;
        let agents = agents.into_iter().map(|(name, agent)| (name, agent.routes.clone(), agent));
        Self {
            work,
            agents: agents.collect(),
            max_parallel,
            timeout,
            pairings,
            roles,
            max_cost_usd,
        }
    }
}

impl TryFrom<PortablePlan> for Plan {
    type Error = PlanError;

    fn try_from(sent: PortablePlan) -> Result<Self, PlanError> {
        let PortablePlan { work, agents, max_parallel, timeout, pairings, roles, max_cost_usd } =
            sent;
        let agents: BTreeMap<_, _> = agents
            .into_iter()
            .map(|(name, routes, agent)| (name, AgentSpec { routes, ..agent }))
            .collect();
        let masker = masker_for(&agents)?;
        Ok(Self {
            work,
            agents,
            max_parallel,
            timeout,
            masker,
            warnings: Vec::new(),
            pairings,
            roles,
            max_cost_usd,
        })
    }
}
