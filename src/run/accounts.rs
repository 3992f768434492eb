//! What a pass does about the accounts that pay for it.

use std::collections::BTreeSet;

use super::RunError;
use super::admission::Pass;
use crate::agent::account::Payer;
use crate::domain::counts::StopReason;
use crate::domain::request::TaskSpec;
use crate::plan::Plan;
use crate::plan::placeholders::Placeholders;
use crate::store::StoreError;
use crate::store::event::AgentSummary;
use crate::store::ledger::Ledger;

/// Moves the first item of each agent that uses a stored login to the front, as its leader.
pub fn choose_leaders(Pass { journal, plan, agenda, .. }: &mut Pass) -> Result<(), StoreError> {
    let uses_login = |name: &String, model: Option<&str>| {
        let agent = plan.agents.get(name);
        agent.is_some_and(|agent| agent.payer(model.or(agent.model.as_deref())) == Payer::Login)
    };
    let pairings = plan.pairings.iter().filter(|(name, model)| uses_login(name, model.as_deref()));
    let mut unled: BTreeSet<_> = pairings.map(|(name, _)| name).collect();
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    for &index in agenda.launch.iter().filter(|index| !agenda.recheck.contains(index)) {
        if unled.is_empty() {
            break;
        }
        let work = journal.ledger.work_for(index);
        let (name, model) = placeholders.agent_and_model(&work, &journal.item(index)?);
        if uses_login(&name, model.as_deref()) && unled.remove(&name) {
            agenda.leaders.push(index);
        }
    }
    agenda.launch.sort_by_key(|index| !agenda.leaders.contains(index));
    Ok(())
}

/// A terminal lacks what a host gives its server, so the same agent's name may mean another
/// account or model there. Naming the agent accepts it as it is here.
pub fn check_unchanged(
    ledger: &Ledger,
    plan: &Plan,
    corrections: &TaskSpec,
) -> Result<(), RunError> {
    if corrections.agent.is_some() {
        return Ok(());
    }
    for now in plan.pass(Vec::new(), "").agents {
        let before: Vec<_> = ledger.pass.agents.iter().filter(|it| it.name == now.name).collect();
        // Naming a key is the very fix for a run that had none and was turned away.
        let is_repaired = |old: &AgentSummary| {
            ledger.stop_reason == Some(StopReason::Auth)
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
            (old.model == now.model || !is_own_model || corrections.model.is_some())
                && (same_account(old) || is_repaired(old))
        };
        if let Some(old) = before.first().filter(|_| !before.iter().any(is_kept)) {
            let (before, mut here) = (describe(old), describe(&now));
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
