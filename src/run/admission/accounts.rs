//! Keeping a run on the account that has been paying for it.

use super::Context;
use crate::domain::counts::StopReason;
use crate::domain::request::TaskSpec;
use crate::plan::Plan;
use crate::run::RunError;
use crate::store::event::AgentSummary;
use crate::store::ledger::Ledger;

/// A terminal lacks what a host gives its server, so the same agent's name may mean another
/// account or model there. Naming the agent accepts it as it is here.
pub fn check_unchanged(
    context: &Context,
    ledger: &Ledger,
    plan: &Plan,
    overrides: &TaskSpec,
) -> Result<(), RunError> {
    if !context.settings.is_terminal || overrides.agent.is_some() {
        return Ok(());
    }
    for now in plan.pass(Vec::new(), "").agents {
        let before: Vec<_> = ledger.pass.agents.iter().filter(|it| it.name == now.name).collect();
        // Naming a key is the very fix for a run that had none and was turned away.
        let is_repaired = |old: &AgentSummary| {
            ledger.stop_reason() == Some(StopReason::Auth)
                && (old.keys.is_empty() && !now.keys.is_empty())
                && old.has_base_url == now.has_base_url
        };
        let same_account = |old: &AgentSummary| match &old.account_id {
            Some(_) => old.account_id == now.account_id,
            None => (&old.keys, old.has_base_url) == (&now.keys, now.has_base_url),
        };
        // A model that the call itself names is the same anywhere.
        let is_own_model = now.model == plan.agents[&now.name].model;
        let is_kept = |old: &&AgentSummary| {
            (old.model == now.model || !is_own_model || overrides.model.is_some())
                && (same_account(old) || is_repaired(old))
        };
        if let Some(old) = before.first()
            && !before.iter().any(is_kept)
        {
            let before = describe(old);
            let mut here = describe(&now);
            if before == here {
                here = "another endpoint or source of keys".into();
            }
            return Err(RunError::OtherAccount { agent: now.name, before, here });
        }
    }
    Ok(())
}

fn describe(agent: &AgentSummary) -> String {
    let model = agent.model.as_deref().unwrap_or("its default model");
    let endpoint = if agent.has_base_url { " at a base_url" } else { "" };
    format!("{model}{endpoint}, paid by {}", agent.paid_by())
}
