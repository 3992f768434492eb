//! Who did a run's work, and who paid.

use serde::Serialize;

use crate::domain::is_default;
use crate::domain::outcome::Usage;
use crate::domain::text::{counted, one_line, shorten};
use crate::store::event::AgentSummary;
use crate::store::ledger::Ledger;

const SHOWN_AGENTS: usize = 6;
const SHOWN_MODELS: usize = 3;

#[derive(Debug, Serialize)]
pub struct AgentLine {
    agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    answered_by: Vec<String>,
    paid_by: String,
    /// This is given if the run has several agents.
    #[serde(flatten)]
    share: Option<Share>,
}

#[derive(Debug, Default, Serialize)]
struct Share {
    /// The number of items that the agent was launched for.
    items: usize,
    completed: usize,
    #[serde(skip_serializing_if = "is_default")]
    usage: Usage,
}

pub fn lines(ledger: &Ledger) -> Vec<AgentLine> {
    let agents = &ledger.pass.agents;
    let line = |(at, agent): (usize, &AgentSummary)| {
        let is_it =
            |name: &String, model: &Option<String>| *name == agent.name && *model == agent.model;
        let answerers =
            ledger.provenance.answerers.iter().filter(|it| is_it(&it.agent, &it.asked_for));
        let total =
            ledger.provenance.agents.iter().enumerate().find(|(_, it)| is_it(&it.agent, &it.model));
        // One agent has a second line if its account changed, and its work is counted once.
        let is_first = !agents[..at].iter().any(|it| is_it(&it.name, &it.model));
        let share = total.map_or_else(Share::default, |(at, total)| Share {
            items: total.items,
            completed: ledger.completed_by(at),
            usage: total.usage,
        });
        AgentLine {
            agent: shorten(&agent.name, 80).into_owned(),
            model: agent.model.clone(),
            answered_by: answerers.take(SHOWN_MODELS).map(|it| one_line(&it.model, 60)).collect(),
            paid_by: agent.paid_by().to_owned(),
            share: (agents.len() > 1 && is_first && !ledger.provenance.agents.is_empty())
                .then_some(share),
        }
    };
    agents.iter().enumerate().take(SHOWN_AGENTS).map(line).collect()
}

impl AgentLine {
    pub fn text(&self) -> String {
        let model = self.model.as_deref().unwrap_or("the agent's default");
        let answered = match self.answered_by.join(", ") {
            names if names.is_empty() || names == model => String::new(),
            names => format!(" (answered by {names})"),
        };
        let share = self.share.as_ref().map(|Share { items, completed, usage }| {
            let usage = if is_default(usage) { String::new() } else { format!(", {usage}") };
            format!(" It had {} and completed {completed}{usage}.", counted(*items, "item"))
        });
        let Self { agent, paid_by, .. } = self;
        let share = share.unwrap_or_default();
        format!("Agent: {agent}; model: {model}{answered}; paid by: {paid_by}.{share}")
    }
}
