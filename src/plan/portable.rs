//! A plan as it is sent to another process, so that no credential is resolved a second time.

use serde::{Deserialize, Serialize};

use super::error::PlanError;
use super::validated::Plan;
use crate::agent::masking::masker_for;
use crate::agent::route::Route;

#[derive(Serialize, Deserialize)]
pub struct PortablePlan {
    plan: Plan,
    /// Each agent's routes. An agent is serialised without them, since a node must not get them.
    routes: Vec<Vec<Route>>,
}

impl From<Plan> for PortablePlan {
    fn from(plan: Plan) -> Self {
        Self { routes: plan.agents.values().map(|agent| agent.routes.clone()).collect(), plan }
    }
}

impl TryFrom<PortablePlan> for Plan {
    type Error = PlanError;

    fn try_from(PortablePlan { mut plan, routes }: PortablePlan) -> Result<Self, PlanError> {
        for (agent, routes) in plan.agents.values_mut().zip(routes) {
            agent.routes = routes;
        }
        plan.masker = masker_for(&plan.agents, &plan.other_keys)?;
        Ok(plan)
    }
}
