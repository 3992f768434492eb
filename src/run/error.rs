//! Why a request could not be carried out.

use std::path::PathBuf;

use crate::domain::refusal::Refusal;
use crate::plan::PlanError;
use crate::store::StoreError;
use crate::store::views::export::ExportError;
use crate::workspace::WorkspaceError;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error("this server was started by a subagent, and subagents may not start subagents")]
    Recursion,
    #[error("that run belongs to the project {}", .0.display())]
    OtherProject(PathBuf),
    #[error("in that run {agent} used {before}, and here it would use {here}")]
    OtherAccount { agent: String, before: String, here: String },
    #[error("the run {run_id} is still running, and {obstacle}")]
    StillRunning { run_id: String, obstacle: &'static str },
    #[error("item {index} has not ended, so it {consequence} yet")]
    UnderWay { run_id: String, index: usize, consequence: &'static str },
    #[error("item {index} was never launched, so there is nothing to follow up")]
    NeverLaunched { run_id: String, index: usize },
    #[error("item {index} was undone, and a follow-up would land its edits again")]
    Undone { run_id: String, index: usize },
    #[error("the run is busy with other work, and has not set up those items' agent or checks")]
    NotInPass { run_id: String },
    #[error("that run is from a release that did not record where its items came from")]
    NoSource,
    #[error("apply runs the run's own check, and takes no other")]
    ApplyWithCheck,
    #[error("{0}")]
    ItemsCommand(String),
    #[error("a follow-up needs a message")]
    NoFollowUp,
    #[error("the user's config does not allow a run to be detached")]
    DetachForbidden,
    #[error("that run was read-only, so it has no edits")]
    ReadOnly,
    #[error(
        "item {0} changed a protected file or stored a credential, so its whole patch was not kept"
    )]
    CannotForce(usize),
    #[error("undoing item {index} would lose a later edit: {source}")]
    UndoWouldLose { index: usize, source: WorkspaceError },
    #[error("item {index} made the same edit to {path}, and would stay applied without it")]
    UndoShared { index: usize, path: String },
    #[error("item {index} is on the branch {branch} too, and undo removes a branch whole")]
    UndoPartOfBranch { index: usize, branch: String },
    #[error("item {0} has its edits in the working tree, and the run now commits to branches")]
    AppliedInTree(usize),
    #[error(
        "tracked files have uncommitted changes, which a branch would lack and which may be what the checker goes by"
    )]
    UncommittedRules,
    #[error("the edits are not in the files here, and {0}")]
    UndoElsewhere(String),
    #[error(transparent)]
    UndoRolledBack(WorkspaceError),
    #[error("{0}")]
    Internal(String),
}

impl RunError {
    pub fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }
}

impl From<RunError> for Refusal {
    fn from(error: RunError) -> Self {
        let (field, fix) = match error {
            RunError::Plan(error) => return error.into(),
            RunError::Store(error) => return error.into(),
            RunError::Export(error) => return error.into(),
            RunError::Workspace(error) => return error.into(),
            RunError::Internal(cause) => return Self::internal(cause),
            RunError::UnderWay { ref run_id, index, .. } => {
                let fix = format!(
                    r#"Wait for it with {{"run_id":"{run_id}"}}, or stop it with {{"run_id":"{run_id}","action":"cancel","only":[{index}]}}. Then send this again."#
                );
                return Self::new("only", error, fix);
            }
            RunError::NeverLaunched { ref run_id, index } => {
                let fix = format!(
                    r#"Launch it with {{"run_id":"{run_id}","action":"retry","only":[{index}]}}."#
                );
                return Self::new("only", error, fix);
            }
            RunError::Undone { ref run_id, index } => {
                let fix = format!(
                    r#"To go on from them, add "only":[{index}]. To go on without them, first call {{"run_id":"{run_id}","action":"discard"}}."#
                );
                return Self::new("only", error, fix);
            }
            RunError::NotInPass { ref run_id } => {
                let fix =
                    format!(r#"Wait for it with {{"run_id":"{run_id}"}}. Then send this again."#);
                return Self::new("only", error, fix);
            }
            RunError::StillRunning { .. } => ("run_id", "Wait for it to end, or cancel it first."),
            RunError::UndoElsewhere(_) => (
                "action",
                "Nothing was undone. Go back to where they were applied, and undo again.",
            ),
            RunError::ApplyWithCheck => (
                "verify_all",
                "Nothing was applied. Send it with retry, which launches no completed item, and then apply.",
            ),
            RunError::NoSource => {
                ("action", "Send its task and items as a new call, which can then be refreshed.")
            }
            RunError::ItemsCommand(_) => (
                "items_command",
                "Nothing was launched. The command has to report findings with their files and lines, or exit 0.",
            ),
            RunError::NoFollowUp => ("task", "Send what the subagents are to do next as task."),
            RunError::DetachForbidden => {
                ("action", "Leave it out, or ask the user to set detach = true under [limits].")
            }
            RunError::Recursion => ("recursion", "Do your own item directly."),
            RunError::OtherProject(_) => ("run_id", "Call from there."),
            RunError::OtherAccount { .. } => (
                "--agent",
                "Retry from the host, or set the config and the PARALLEL_ variables that the run had. To use the agent as it is here, name it with --agent.",
            ),
            RunError::ReadOnly => ("action", "Start a run with edit."),
            RunError::CannotForce(_) => {
                ("--force", "No file was changed. Name the other items with --only.")
            }
            RunError::AppliedInTree(_) => ("only", "Undo that item first, and apply it again."),
            RunError::UncommittedRules => ("branch", "Commit or stash them, or leave branch out."),
            RunError::UndoShared { .. } | RunError::UndoPartOfBranch { .. } => {
                ("only", "Nothing was undone. Undo that item too.")
            }
            RunError::UndoRolledBack(_) => {
                ("action", "Nothing was undone. Correct that, and undo again.")
            }
            RunError::UndoWouldLose { .. } => (
                "action",
                "Nothing was undone. Revert that later edit, or undo the other items with `only`.",
            ),
        };
        Self::new(field, error, fix)
    }
}
