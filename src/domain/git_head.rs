//! The branch and commit that the user had checked out at some moment.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The default is unknown, and nothing counts as a change from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitHead {
    /// Whether the project's folder was there.
    pub exists: bool,
    /// The top of the repository around the project.
    pub repository: Option<PathBuf>,
    /// This is `None` when HEAD is detached.
    pub branch: Option<String>,
    /// This is `None` before the branch's first commit.
    pub commit: Option<String>,
    /// What git was in the middle of, such as `rebase`.
    pub operation: Option<String>,
}
