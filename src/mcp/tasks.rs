//! The MCP tasks extension. A task is a run, read from its journal, so any server can answer for it.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolResult, ContentBlock, DetailedTask, ProtocolVersion, Task, TaskPayload, TaskStatus,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use tokio::task::spawn_blocking;

use crate::domain::counts::StopReason;
use crate::domain::refusal::Refusal;
use crate::domain::request::{Action, Command, Request};
use crate::reply::{Reply, View};
use crate::run::manager::Runs;
use crate::run::progress::Progress;
use crate::store::journal::Journal;

/// A call that ends within this time gets its result, and no task.
pub const AT_ONCE: Duration = Duration::from_secs(1);
const POLL_INTERVAL_MS: u64 = 1000;

/// The tasks of earlier protocol versions are another design.
pub fn are_wanted(
    context: &RequestContext<RoleServer>,
    request: &Request,
    offset: Option<usize>,
) -> bool {
    let is_declared = context.client_capabilities().is_some_and(|it| it.supports_tasks())
        && context.protocol_version() >= Some(ProtocolVersion::V_2026_07_28);
    // A task's result is the whole run's, so it cannot answer a call for some part of that.
    let is_about_part = match request {
        Request::New(_) => false,
        Request::Earlier(earlier) => {
            let Command { action, only, overrides, .. } = &earlier.command;
            let is_view = offset > Some(0) || !only.is_empty() || overrides.output_file.is_some();
            request.is_cancel() || (*action == Action::Wait && is_view)
        }
    };
    is_declared && !is_about_part
}

/// Each call's task has an id of its own, since a client may remember that an earlier one has ended.
pub fn new_task(journal: &Journal) -> Task {
    describe(journal, format!("{}.{}", journal.id, uuid::Uuid::new_v4().simple()))
}

fn describe(journal: &Journal, id: String) -> Task {
    let ledger = &journal.ledger;
    Task::new(id, TaskStatus::Working, ledger.created.to_string(), ledger.updated.to_string())
        .with_status_message(format!("Run {}: {}", journal.id, Progress::of(ledger)))
        .with_poll_interval_ms(POLL_INTERVAL_MS)
}

pub fn result_of(reply: &Reply) -> Result<CallToolResult, Refusal> {
    let mut result = CallToolResult::success(vec![ContentBlock::text(reply.text())]);
    result.structured_content = Some(serde_json::to_value(reply).map_err(Refusal::internal)?);
    Ok(result)
}

/// The task's run, and the runs of its project.
pub async fn find(runs: &Arc<Runs>, task_id: &str) -> Result<(Arc<Runs>, Journal), ErrorData> {
    let run_id = task_id.split('.').next().filter(|id| *id != "last").unwrap_or_default();
    let dir = runs.store.find(run_id, &runs.settings.project);
    let journal = spawn_blocking(move || Journal::read(&dir?)).await.map_err(internal)?;
    let journal = journal
        .map_err(|_| ErrorData::invalid_params("there is no such task, or it has expired", None))?;
    Ok((runs.in_project(&journal.ledger.header.project), journal))
}

pub async fn get(runs: &Arc<Runs>, task_id: String) -> Result<DetailedTask, ErrorData> {
    let (runs, journal) = find(runs, &task_id).await?;
    let task = describe(&journal, task_id);
    if journal.ledger.is_running() {
        return Ok(DetailedTask::new(task, TaskPayload::Working));
    }
    if journal.run_summary().stop_reason == Some(StopReason::Cancelled) {
        return Ok(DetailedTask::new(task, TaskPayload::Cancelled));
    }
    let view = View::preferring(journal.ledger.pass.only.clone());
    let ticket = runs.send_command(journal, Command::default(), None).await.map_err(internal)?;
    let reply = Reply::of(&runs, &ticket, view).await.map_err(internal)?;
    reply.mark_delivered(&runs);
    let result = serde_json::to_value(result_of(&reply).map_err(internal)?).map_err(internal)?;
    let result = serde_json::from_value(result).map_err(internal)?;
    Ok(DetailedTask::new(task, TaskPayload::Completed { result }))
}

pub async fn cancel(runs: &Arc<Runs>, task_id: &str) -> Result<(), ErrorData> {
    let (runs, journal) = find(runs, task_id).await?;
    let command = Command { action: Action::Cancel, ..Command::default() };
    runs.send_command(journal, command, None).await.map(drop).map_err(internal)
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
