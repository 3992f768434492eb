//! What each of a pass's workers is told first.

use std::path::PathBuf;
use std::sync::Arc;

use super::Shared;
use super::launching::Assignment;
use crate::domain::refusal::Refusal;
use crate::run::admission::Pass;
use crate::run::fleet::Fleet;
use crate::worker::protocol::{Setup, WorkspaceSetup};

/// The message for local workers, and a fleet that has those for the others.
pub(super) fn for_pass(
    pass: &Pass,
    shared: &Shared,
) -> Result<(Arc<[u8]>, Fleet<Assignment>), Refusal> {
    let Pass { journal, plan, snapshot, .. } = pass;
    let project = &journal.ledger.header.project;
    let is_alias =
        |pwd: &PathBuf| pwd.is_absolute() && pwd.canonicalize().is_ok_and(|real| real == *project);
    let workspace = snapshot.as_ref().map(|snapshot| WorkspaceSetup {
        source: snapshot.source.clone(),
        aliases: std::env::var_os("PWD").map(PathBuf::from).into_iter().filter(is_alias).collect(),
        setup: shared.settings.workspace.setup.clone(),
        protect: plan.work.protect.clone(),
        keeps_changes: plan.work.edit,
        run_dir: journal.dir.clone(),
    });
    let local = Setup {
        run_id: Some(journal.id.clone()),
        project: project.clone(),
        workspace,
        agents: plan.agents.clone(),
        timeout: plan.timeout,
        schema: plan.work.result_schema.clone(),
        open_files: shared.open_files,
        ..Setup::default()
    };
    let mut fleet = Fleet::new();
    for (name, agent) in &plan.agents {
        for route in &agent.routes {
            // A node gets no other agent's credentials.
            let agents = [(name.clone(), agent.clone())].into();
            let setup =
                Setup { route: Some(route.clone()), agents, open_files: None, ..local.clone() };
            fleet.add_route(name, route.clone(), setup.encode().map_err(Refusal::internal)?);
        }
    }
    Ok((local.encode().map_err(Refusal::internal)?, fleet))
}
