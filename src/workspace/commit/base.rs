//! The commit that a run's branches start from, checked out as the user's git would.

use std::fs;
use std::path::{Path, PathBuf};

use crate::domain::code_owners::{self, CodeOwners};
use crate::workspace::error::{Result, WorkspaceError};
use crate::workspace::git::command::{Git, ask};
use crate::workspace::git::repository::top_of;

/// HEAD's commit, if the user could commit on it.
pub fn head_for_commits(project: &Path) -> Result<String> {
    let top = top_of(project)?.ok_or(WorkspaceError::NoRepository)?;
    for role in ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"] {
        Git::committer(&top)?.line(&["var", role]).map_err(|_| WorkspaceError::NoIdentity)?;
    }
    ask(&top, &["rev-parse", "--quiet", "--verify", "HEAD^{commit}"])
        .ok_or(WorkspaceError::NoCommit)
}

/// Whether the repository has staged or unstaged changes. With `untracked`, new files count too.
pub fn has_changed_files(project: &Path, untracked: bool) -> Result<bool> {
    let others = if untracked { "--untracked-files=normal" } else { "--untracked-files=no" };
    Ok(!Git::committer(project)?.run(&["status", "--porcelain", others])?.is_empty())
}

/// Nothing but `write_commits` changes these files, and it puts them back.
#[derive(Clone)]
pub struct BaseTree {
    pub commit: String,
    /// The repository's top.
    pub top: PathBuf,
    pub folder: PathBuf,
    git_dir: PathBuf,
}

impl BaseTree {
    pub fn check_out(top: &Path, commit: &str, work_dir: &Path) -> Result<Self> {
        let git_dir = Git::users(top)?.line(&["rev-parse", "--absolute-git-dir"])?.into();
        let folder = work_dir.join("base");
        fs::create_dir(&folder).map_err(WorkspaceError::at(&folder))?;
        let base = Self { commit: commit.to_owned(), top: top.to_owned(), folder, git_dir };
        base.git()?.run(&["read-tree", commit])?;
        base.git()?.run(&["checkout-index", "--all"])?;
        Ok(base)
    }

    /// The user's git, on these files and an index of their own.
    pub(super) fn git(&self) -> Result<Git> {
        let git = Git::committer(&self.folder)?.env("GIT_DIR", &self.git_dir);
        let git = git.env("GIT_WORK_TREE", &self.folder);
        let git = git.env("GIT_INDEX_FILE", self.folder.with_extension("index"));
        // A split index would leave its shared part in the user's repository.
        Ok(git.config("core.splitIndex=false").config("core.sparseCheckout=false"))
    }

    /// The commit's files and submodules, from the top.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        self.git()?.paths(&["ls-files", "-z"])
    }

    pub fn code_owners(&self) -> CodeOwners {
        let file =
            code_owners::PLACES.iter().find_map(|place| fs::read(self.folder.join(place)).ok());
        CodeOwners::parse(&String::from_utf8_lossy(&file.unwrap_or_default()))
    }
}
