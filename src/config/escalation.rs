//! `escalate` and `reviewer`: the other agents that an item goes through.

use std::collections::BTreeMap;

use super::agent::AgentConfig;
use crate::domain::text::list;

#[derive(Debug, thiserror::Error)]
pub enum EscalationError {
    #[error(
        "agents.{from}.{key} names {to:?}, which is not an agent. Add [agents.{to}], or name one of: {known}"
    )]
    Unknown { from: String, key: &'static str, to: String, known: String },
    #[error("escalate goes round in a cycle: {0}. Remove it from the strongest agent")]
    Cycle(String),
}

/// The agents above this one, weakest first.
pub fn chain<'a>(
    agents: &'a BTreeMap<String, AgentConfig>,
    name: &str,
) -> impl Iterator<Item = &'a String> + use<'a> {
    let next = |name: &str| agents.get(name)?.escalate.as_ref();
    std::iter::successors(next(name), move |name| next(name)).take(agents.len())
}

pub(super) fn check(agents: &BTreeMap<String, AgentConfig>) -> Result<(), EscalationError> {
    for (name, agent) in agents {
        for (key, named) in [("escalate", &agent.escalate), ("reviewer", &agent.reviewer)] {
            if let Some(to) = named.clone().filter(|to| !agents.contains_key(to)) {
                let known = list(&agents.keys().collect::<Vec<_>>(), 200);
                return Err(EscalationError::Unknown { from: name.clone(), key, to, known });
            }
        }
        if let Some(last) = chain(agents, name).position(|above| above == name) {
            let cycle = std::iter::once(name).chain(chain(agents, name).take(last + 1));
            return Err(EscalationError::Cycle(cycle.cloned().collect::<Vec<_>>().join(" → ")));
        }
    }
    Ok(())
}
