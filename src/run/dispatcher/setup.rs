//! What a pass starts with: its policy, and what each of its workers is told first.

use std::path::{Path, PathBuf};

use super::remote_workers::RemoteWorkers;
use super::workers::Workers;
use crate::agent::secret_paths;
use crate::config::Settings;
use crate::domain::outcome::Budget;
use crate::plan::Plan;
use crate::run::RunError;
use crate::run::gate::Gate;
use crate::run::scheduler::{PassKind, Policy};
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;
use crate::worker::protocol::{CheckPermits, Setup, WorkspaceSetup};
use crate::workspace::snapshot::Snapshot;

pub(super) fn policy(
    plan: &Plan,
    ledger: &Ledger,
    gate: Gate,
    kind: PassKind,
    settings: &Settings,
) -> Policy {
    let limits = &settings.limits;
    let has_branch = ledger.pass.spec.branch.is_some();
    let has_rounds = ledger.findings_command().is_some() && kind == PassKind::Items;
    let merges_at_end = (has_branch || has_rounds) && !ledger.pass.only_combines;
    Policy {
        max_parallel: plan.max_parallel,
        attempts: limits.attempts.get(),
        rate_limit_retries: limits.rate_limit_retries,
        budget: Budget { tokens: limits.max_tokens, cost_usd: plan.max_cost_usd },
        cancel_grace: limits.cancel_grace,
        gate,
        holds_edits: ledger.pass.spec.hold,
        merges_at_end,
        commits_edits: merges_at_end && has_branch,
        reviews: ledger.pass.spec.review.is_some(),
    }
}

/// What holds for a worker of any run with this plan. Edits are saved in `run_dir`.
pub fn worker_setup(
    plan: &Plan,
    snapshot: Option<&Snapshot>,
    run_dir: &Path,
    settings: &Settings,
) -> Setup {
    let project = &settings.project;
    let is_alias =
        |pwd: &PathBuf| pwd.is_absolute() && pwd.canonicalize().is_ok_and(|real| real == *project);
    let workspace = snapshot.map(|snapshot| WorkspaceSetup {
        source: snapshot.source.clone(),
        aliases: std::env::var_os("PWD").map(PathBuf::from).into_iter().filter(is_alias).collect(),
        setup_command: settings.workspace.setup.clone(),
        is_editing_run: plan.spec.edit,
        run_dir: run_dir.to_owned(),
    });
    let shared_paths =
        if snapshot.is_some() { settings.workspace.link.clone() } else { Vec::new() };
    let folder = settings.state_dir.join("checks");
    Setup {
        project: project.clone(),
        workspace,
        agents: plan.agents.clone(),
        other_keys: plan.other_keys.clone(),
        secrets: secret_paths::all(settings, &plan.secret_files),
        shared_paths,
        timeout: settings.limits.timeout,
        check_permits: Some(CheckPermits { folder, count: settings.limits.max_checks() }),
        ..Setup::default()
    }
}

pub(super) fn workers(
    journal: &Journal,
    plan: &Plan,
    snapshot: Option<&Snapshot>,
    settings: &Settings,
    open_files: Option<u64>,
) -> Result<Workers, RunError> {
    let run_id = Some(journal.id.clone());
    let local =
        Setup { run_id, open_files, ..worker_setup(plan, snapshot, &journal.dir, settings) };
    let mut remote = RemoteWorkers::new();
    for (name, agent) in &plan.agents {
        for route in &agent.routes {
            // A node gets no other agent's credentials.
            let agents = [(name.clone(), agent.clone())].into();
            let setup = Setup {
                route: Some(route.clone()),
                agents,
                open_files: None,
                check_permits: None,
                ..local.clone()
            };
            remote.add_route(name, route.clone(), setup.encode().map_err(RunError::internal)?);
        }
    }
    let local = Setup { run_dir: Some(journal.dir.clone()), ..local };
    Ok(Workers::new(local.encode().map_err(RunError::internal)?, remote, plan.max_parallel))
}
