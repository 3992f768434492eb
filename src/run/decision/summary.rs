//! `combine`: when a summary has to be made.

use super::{Decision, Effect};
use crate::domain::request::{Command, TaskSpec};
use crate::store::ledger::Ledger;

/// The same instruction and agent, on the same results, launch nothing.
pub fn combine(ledger: &Ledger, Command { overrides, only, .. }: &Command) -> Decision {
    let is_same =
        ledger.pass.spec.combine == overrides.combine && ledger.pass.summary_items == *only;
    let is_coming = ledger.is_running() && ledger.pass.combines;
    let last_part = ledger.summary.part(ledger.summary.round().start);
    let author = last_part.and_then(|part| ledger.provenance.agent(&part.state));
    let is_as_asked = |asked: &Option<String>, was| asked.is_none() || asked.as_ref() == was;
    let is_done = ledger.summary.is_current(&ledger.pass)
        && is_as_asked(&overrides.agent, author.map(|it| &it.agent))
        && is_as_asked(&overrides.model, author.and_then(|it| it.model.as_ref()));
    if is_same && (is_coming || is_done) {
        return Decision::default();
    }
    Decision::only_effect(Effect::Summarise)
}

/// Whether a pass that runs items with these arguments ends with a summary.
pub fn is_due(ledger: &Ledger, overrides: &TaskSpec) -> bool {
    overrides.combine.is_some() || ledger.summary.is_due(&ledger.pass)
}
