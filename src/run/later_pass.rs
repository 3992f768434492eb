//! Planning a retry, a resumption or a gated `apply`, whose items need not share one task.

use std::collections::HashSet;

use super::scheduler::Gate;
use super::scheduler::agenda::Agenda;
use super::{RunError, profiles};
use crate::agent::catalog::Catalog;
use crate::agent::spec::AgentSpec;
use crate::config::{Confine, Settings};
use crate::domain::Access;
use crate::domain::outcome::Reason;
use crate::domain::request::TaskSpec;
use crate::plan::Plan;
use crate::plan::placeholders::Placeholders;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;

/// The items of a pass by their work. The first group has the run's own, and may be empty.
pub struct Groups(Vec<(TaskSpec, Vec<usize>)>);

impl Groups {
    pub fn of(journal: &Journal, agenda: &Agenda, corrections: &TaskSpec) -> Self {
        let corrected = |work: &TaskSpec| work.clone().overridden_by(corrections.clone());
        let (ledger, shared) = (&journal.ledger, &journal.ledger.pass.work);
        let mut groups = vec![(corrected(shared), Vec::new())];
        for index in agenda.items() {
            let own = Some(ledger.work_for(index)).filter(|own| **own != *shared);
            let Some(own) = own.map(|own| corrected(&own)) else {
                groups[0].1.push(index);
                continue;
            };
            match groups.iter_mut().find(|(work, _)| *work == own) {
                Some((_, indexes)) => indexes.push(index),
                None => groups.push((own, vec![index])),
            }
        }
        Self(groups)
    }

    pub fn gate(&self, columns: &[String]) -> Gate {
        let in_use = self.0.iter().filter(|(_, indexes)| !indexes.is_empty() || self.0.len() == 1);
        let mut gates = in_use.map(|(work, _)| gate_of(work, columns));
        let first = gates.next().unwrap_or_default();
        if gates.all(|gate| gate == first) { first } else { Gate::None }
    }

    pub fn plan(
        &self,
        journal: &Journal,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Plan, RunError> {
        let plan_for = |(work, indexes): &(TaskSpec, Vec<usize>)| {
            let items = indexes.iter().map(|index| journal.item(*index));
            Plan::new(work.clone(), &journal.ledger.header.columns, items, settings, catalog)
        };
        let mut plan = plan_for(&self.0[0])?;
        for group in &self.0[1..] {
            plan.absorb(plan_for(group)?)?;
        }
        Ok(plan)
    }
}

pub fn gate_of(work: &TaskSpec, columns: &[String]) -> Gate {
    match (&work.verify_all, &work.verify) {
        _ if !work.edit => Gate::None,
        (Some(_), _) => Gate::VerifyAll,
        (None, Some(verify)) if !Placeholders::new(columns).are_used_by(verify) => Gate::Verify,
        (None, _) => Gate::None,
    }
}

/// Whether the item can join a pass that is under way with this plan and gate.
pub fn can_join(journal: &Journal, plan: &Plan, gate: Gate, index: usize) -> bool {
    let (ledger, work) = (&journal.ledger, journal.ledger.work_for(index));
    gate_of(&work, &ledger.header.columns) == gate
        && profiles::pairing_of(journal, index).is_ok_and(|own| plan.pairings.contains(&own))
}

/// Whether the plan can mask the keys of the agents whose edits the pass is to land.
pub fn has_keys_for_merging(ledger: &Ledger, plan: &Plan) -> bool {
    let authors: HashSet<_> = ledger.pass.merging.iter().map(|at| ledger.agent_of(*at)).collect();
    let is_author = |name: &str| authors.contains(&Some(name)) || authors.contains(&None);
    ledger.pass.agents.iter().filter(|before| is_author(&before.name)).all(|before| {
        let is_resolved = plan.pairings.iter().any(|(name, _)| *name == before.name);
        let keys = plan.agents.get(&before.name).filter(|_| is_resolved).map(AgentSpec::key_list);
        keys.is_some_and(|keys| before.keys.iter().all(|key| keys.contains(key)))
    })
}

/// Whether the pass is to end with a summary.
pub fn combines(ledger: &Ledger, corrections: &TaskSpec) -> bool {
    corrections.combine.is_some() || ledger.combining.is_due(ledger.pass.work.combine.as_ref())
}

/// A check takes its variables, confinement and machine from an agent, and never needs its key.
pub fn ensure_checking_agent(plan: &mut Plan, settings: &Settings, catalog: &Catalog) {
    if !plan.agents.is_empty() {
        return;
    }
    let name = plan.work.agent.clone().unwrap_or_default();
    let known = catalog.config(&name).ok();
    let known = known.and_then(|config| {
        AgentSpec::without_variables(&name, &config, Access::Run, settings).ok()
    });
    let stranger =
        || AgentSpec { access: Access::Run, confine: Confine::IfPossible, ..AgentSpec::default() };
    plan.agents.insert(name, known.unwrap_or_else(stranger));
}

/// The items that only a check stood against, where that check may have changed and their task has not.
pub fn rechecks(
    journal: &Journal,
    launch: &[usize],
    corrections: &TaskSpec,
) -> Result<Vec<usize>, StoreError> {
    let mut due = Vec::new();
    for &index in launch {
        let entry = &journal.ledger.entries[index];
        if entry.attempts == 0
            || entry.is_discarded()
            || journal.ledger.is_owed_follow_up(index)
            || !matches!(entry.failed_for(), Some(Reason::VerifyFailed | Reason::Timeout))
        {
            continue;
        }
        let before = journal.ledger.work_for(index);
        let after = before.clone().into_owned().overridden_by(corrections.clone());
        let asked = |work: &TaskSpec| {
            let TaskSpec { task, agent, model, result_schema, protect, edit, .. } = work.clone();
            (task, agent, model, result_schema, protect, edit)
        };
        let Some(last) = journal.last_attempt(index)?.filter(|_| asked(&before) == asked(&after))
        else {
            continue;
        };
        let is_new_check = corrections.verify.is_some() || corrections.verify_all.is_some();
        let is_due = !last.outcome.answer.is_empty()
            && last.outcome.failure().is_some_and(|failure| match failure.reason {
                Reason::Timeout => {
                    failure.detail.starts_with("verify ")
                        && (is_new_check || corrections.timeout_seconds.is_some())
                }
                // The user may have installed the program that was missing.
                _ => is_new_check || failure.halts_run,
            });
        due.extend(is_due.then_some(index));
    }
    Ok(due)
}
