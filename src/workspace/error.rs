//! The errors and warnings of all the stages.

use std::io;
use std::path::{Path, PathBuf};

use crate::domain::refusal::Refusal;
use crate::domain::text::list;
use crate::store::StoreError;

pub type Result<T> = std::result::Result<T, WorkspaceError>;

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("git is not on PATH, and private workspaces need it")]
    NoGit,
    #[error("git {0} failed: {1}")]
    Git(String, String),
    #[error("git cannot read the repository of {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, String),
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("the project has over {0} files that are not ignored")]
    TooLarge(usize),
    #[error("{0} {1}")]
    Conflict(String, Conflict),
    #[error("the project {} is busy: another process holds its lock", .0.display())]
    Busy(PathBuf),
    #[error("an earlier merge was cut short, and its journal cannot say whether it stands: {0}")]
    Unsettled(StoreError),
    #[error("the project is not in a git repository")]
    NoRepository,
    #[error("the repository has no commit for a branch to start from")]
    NoCommit,
    #[error("git has no name and e-mail address to commit with")]
    NoIdentity,
    #[error("the branch {0} {1}")]
    Branch(String, BranchProblem),
}

/// Why a run may not change a branch. Each message follows its name.
#[derive(Debug, thiserror::Error)]
pub enum BranchProblem {
    #[error("exists, and is not this run's")]
    Exists,
    #[error("is in the way: git cannot have a branch and others below its name")]
    InTheWay,
    #[error("is not as this run left it")]
    Moved,
    #[error("is checked out")]
    CheckedOut,
}

impl WorkspaceError {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |error| Self::Io(path.to_owned(), error)
    }
}

/// Why a path cannot be written. Each message follows the path.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Conflict {
    #[error("was created meanwhile")]
    Created,
    #[error("was deleted meanwhile")]
    Deleted,
    #[error("was changed meanwhile")]
    Changed,
    #[error("was changed meanwhile, in the same place")]
    Overlap,
    #[error(
        "was changed meanwhile, and cannot be merged, since its earlier text held a credential and was not stored"
    )]
    BaseNotStored,
    #[error("was changed during the merge")]
    ChangedDuringMerge,
    #[error("is blocked by a folder, file or link that is in its way")]
    Blocked,
    #[error("is below something that is not a folder")]
    ParentNotFolder,
    #[error("differs only in case from another file, and this disk cannot hold both")]
    CaseCollision,
    #[error("is not a path that may be written")]
    Forbidden,
    #[error("has a name that is not UTF-8")]
    NotUtf8,
    #[error("was removed or replaced")]
    Replaced,
}

impl Conflict {
    pub(super) fn at(self, path: &str) -> WorkspaceError {
        WorkspaceError::Conflict(path.to_owned(), self)
    }
}

impl From<WorkspaceError> for Refusal {
    fn from(error: WorkspaceError) -> Self {
        use WorkspaceError::{Branch, NoCommit, NoIdentity, NoRepository};
        let is_about_branch = matches!(error, NoRepository | NoCommit | NoIdentity | Branch(..));
        let fix = match error {
            NoRepository | NoCommit => "Commit the project first, or leave branch out.",
            NoIdentity => "Ask the user to set user.name and user.email with git config.",
            Branch(_, BranchProblem::CheckedOut) => {
                "No branch was changed. Switch to another, and call again."
            }
            Branch(_, BranchProblem::Moved) => {
                "No branch was changed. Put it back, or go on from it by hand."
            }
            Branch(..) => "No branch was changed. Send another name as branch.",
            WorkspaceError::NoGit => "Install git.",
            WorkspaceError::TooLarge(_) => {
                "Ignore what is not source, or start the server in a smaller folder."
            }
            WorkspaceError::Conflict(..) => "No file was changed.",
            WorkspaceError::Busy(_) => {
                "Call again. If it stays busy, resume or end the server that is stuck in a merge."
            }
            WorkspaceError::Unsettled(_) => {
                "No file was changed. Make that journal readable, and call again."
            }
            WorkspaceError::Unreadable(..) => "Make `git status` work there, and call again.",
            WorkspaceError::Git(..) | WorkspaceError::Io(..) => "Correct that, and call again.",
        };
        Self::new(if is_about_branch { "branch" } else { "workspace" }, error, fix)
    }
}

/// Adds a warning that lists `paths` after `text`, unless there are no paths.
pub fn warn_about(warnings: &mut Vec<String>, text: &str, paths: &[impl AsRef<Path>]) {
    if !paths.is_empty() {
        let names: Vec<_> = paths.iter().map(|path| path.as_ref().to_string_lossy()).collect();
        warnings.push(format!("{text}: {}.", list(&names, 200)));
    }
}
