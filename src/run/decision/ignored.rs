//! Arguments that come with a `run_id`, and that its action has no use for.

use serde_json::Value;

use crate::domain::request::{Action, Command, TaskSpec};
use crate::domain::wire_name;
use crate::run::RunError;
use crate::store::ledger::Ledger;

const FOR_A_SUMMARY: [&str; 6] =
    ["combine", "agent", "model", "max_parallel", "timeout_seconds", "max_cost_usd"];

/// A warning that names them. Agents often send a run's own arguments again, and those are not named.
pub fn warning(ledger: &Ledger, command: &Command) -> Result<Option<String>, RunError> {
    if command.action.launches() {
        return Ok(None);
    }
    let json = |spec: &TaskSpec| serde_json::to_value(spec).map_err(RunError::internal);
    let sent = json(&TaskSpec { output_file: None, ..command.overrides.clone() })?;
    let stored = json(&ledger.pass.spec)?;
    let is_ignored = |(name, value): &(&String, &Value)| {
        stored[*name] != **value
            && !(command.action == Action::Apply && *name == "branch")
            && !(command.is_combine() && FOR_A_SUMMARY.contains(&name.as_str()))
    };
    let ignored = sent.as_object().into_iter().flatten().filter(is_ignored);
    let names: Vec<_> = ignored.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() {
        return Ok(None);
    }
    if command.action == Action::Apply && names.contains(&"verify_all") {
        return Err(RunError::ApplyWithCheck);
    }
    let fix = if names.contains(&"task") {
        r#"For a follow-up, add "action":"continue"."#
    } else {
        "retry, continue and refresh take new settings."
    };
    let action = if command.is_combine() { "combine".into() } else { wire_name(command.action) };
    Ok(Some(format!("Ignored by {action}: {}. {fix}", names.join(", "))))
}
