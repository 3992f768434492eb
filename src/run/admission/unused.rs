//! Arguments that come with a `run_id`, and that its action has no use for.

use std::path::Path;

use serde_json::Value;

use crate::domain::request::{Action, TaskSpec};
use crate::domain::{is_default, wire_name};
use crate::run::RunError;
use crate::store::journal::Journal;

const FOR_A_SUMMARY: [&str; 6] =
    ["combine", "agent", "model", "max_parallel", "timeout_seconds", "max_cost_usd"];

/// A warning that names them. Models repeat a run's own arguments, which asks for nothing new.
pub fn warning(dir: &Path, action: Action, sent: &TaskSpec) -> Result<Option<String>, RunError> {
    let sent = TaskSpec { output_file: None, ..sent.clone() };
    if action.launches() || is_default(&sent) {
        return Ok(None);
    }
    let combines = action == Action::Wait && sent.combine.is_some();
    let json = |work: &TaskSpec| serde_json::to_value(work).map_err(RunError::internal);
    let (sent, stored) = (json(&sent)?, json(&Journal::read(dir)?.ledger.pass.work)?);
    let is_unused = |(name, value): &(&String, &Value)| {
        stored[*name] != **value && !(combines && FOR_A_SUMMARY.contains(&name.as_str()))
    };
    let unused = sent.as_object().into_iter().flatten().filter(is_unused);
    let names: Vec<_> = unused.map(|(name, _)| name.as_str()).collect();
    if action == Action::Apply && names.contains(&"verify_all") {
        return Err(RunError::ApplyWithCheck);
    }
    let fix = match names.contains(&"task") {
        true => r#"For a follow-up, add "action":"continue"."#,
        false => "retry, continue and refresh take new settings.",
    };
    let name = if combines { "combine".into() } else { wire_name(action) };
    Ok((!names.is_empty()).then(|| format!("Ignored by {name}: {}. {fix}", names.join(", "))))
}
