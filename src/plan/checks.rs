//! What a call may ask for, under the user's config and of each agent.

use super::error::{PlanError, not_allowed};
use super::paths;
use crate::agent::spec::AgentSpec;
use crate::config::Settings;
use crate::domain::Access;
use crate::domain::request::TaskSpec;
use crate::domain::text::shorten;

pub(super) fn access_for(spec: &TaskSpec, settings: &Settings) -> Result<Access, PlanError> {
    let allowed = settings.limits.allow;
    if spec.edit && allowed < Access::Edit {
        return Err(not_allowed("edit", Access::Edit));
    }
    if spec.verify.is_some() && allowed < Access::Run {
        return Err(not_allowed("verify", Access::Run));
    }
    if spec.verify_all.is_some() && allowed < Access::Run {
        return Err(not_allowed("verify_all", Access::Run));
    }
    if spec.verify_all.is_some() && !spec.edit {
        return Err(PlanError::NothingToCheck);
    }
    if spec.edit && spec.items_per_subagent() > 1 {
        return Err(PlanError::BatchedEdits);
    }
    if spec.hold && !spec.edit {
        return Err(PlanError::NothingToHold);
    }
    if spec.branch.is_some() && !spec.edit {
        return Err(PlanError::NothingToCommit);
    }
    paths::check_protect(&spec.protect, &settings.project)?;
    Ok(if spec.edit { allowed } else { Access::Read })
}

pub(super) fn check_restriction(
    name: &str,
    agent: &AgentSpec,
    spec: &TaskSpec,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<(), PlanError> {
    if !agent.is_unrestricted() {
        return Ok(());
    }
    if settings.limits.allow < Access::Run {
        return Err(PlanError::Unrestricted(name.into()));
    }
    if !spec.edit {
        warnings.push(format!("{name} has no read-only mode: it can write and run commands, so it works in a throwaway copy of the project."));
    }
    Ok(())
}

/// Whether the config leaves the agent a way to a file's text.
pub(super) fn can_read_files(agent: &AgentSpec) -> bool {
    let Some(tools) = &agent.tools else { return true };
    let is_allowed = |tool: &String| {
        let preset = agent.preset.as_ref();
        preset.is_none_or(|it| it.tools.up_to(agent.access).any(|allowed| allowed == tool))
    };
    let reads =
        |tool: &String| !agent.is_builtin() || ["read", "search", "shell"].contains(&&**tool);
    !agent.mcp_servers.is_empty() || tools.iter().any(|tool| is_allowed(tool) && reads(tool))
}

pub(super) fn check_installation(
    name: &str,
    agent: &AgentSpec,
    warnings: &mut Vec<String>,
) -> Result<(), PlanError> {
    // On a node, the worker does these checks.
    if agent.is_remote() {
        return Ok(());
    }
    agent.locate()?;
    warnings.extend(agent.check_confinement(name)?);
    for path in agent.missing_writable_paths() {
        warnings.push(format!(
            "{name} cannot write to {path}, which is in `writable` but does not exist. Create it."
        ));
    }
    Ok(())
}

pub(super) fn check_model(
    name: &str,
    agent: &AgentSpec,
    model: Option<&str>,
) -> Result<(), PlanError> {
    // A model's name goes into argv and into the CLI's config, so it must not read as a flag.
    let is_name = |model: &str| {
        model.len() <= 200
            && !model.starts_with('-')
            && model.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@+~[]".contains(c))
    };
    match model {
        Some(model) if !is_name(model) => Err(PlanError::NotAModel(shorten(model, 80).into())),
        None if agent.model.is_none()
            && agent.preset.as_ref().is_some_and(|preset| preset.needs_model) =>
        {
            Err(PlanError::NoModel(name.into()))
        }
        _ => Ok(()),
    }
}
