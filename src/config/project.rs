//! Which folder is the project, and which folders are too wide to be one.

use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::domain::refusal::Refusal;

#[derive(Debug, thiserror::Error)]
#[error("the project is {}, and this call would {verb} all of {}", project.display(), folder.display())]
pub struct TooWide {
    project: PathBuf,
    folder: PathBuf,
    verb: &'static str,
}

impl TooWide {
    pub const FIX: &str = "Start in the project's own folder, or set it with `--project DIR`: for a host, among the server's `args` in its MCP config. Nothing was launched.";
}

impl From<TooWide> for Refusal {
    fn from(error: TooWide) -> Self {
        Self::new("project", error, TooWide::FIX)
    }
}

/// Whether the folder is `/`, the home folder, or one above that which is no repository. Hosts
/// start servers there when they have no better place.
fn is_too_wide(folder: &Path) -> bool {
    let holds_home = |home: PathBuf| {
        home == folder || (home.starts_with(folder) && !folder.join(".git").exists())
    };
    folder.parent().is_none()
        || std::env::home_dir().and_then(|home| home.canonicalize().ok()).is_some_and(holds_home)
}

impl Settings {
    pub fn lacks_project(&self) -> bool {
        is_too_wide(&self.project)
    }

    /// Whether the host's roots have a say.
    pub fn may_follow_roots(&self) -> bool {
        !self.is_project_explicit || self.lacks_project()
    }

    /// The project under a host with these roots, whose links are already resolved.
    pub fn project_among<'a>(&'a self, roots: &'a [PathBuf]) -> &'a Path {
        let is_inside = roots.iter().any(|root| self.project.starts_with(root));
        if !self.may_follow_roots() || (is_inside && !self.lacks_project()) {
            return &self.project;
        }
        roots.iter().find(|root| !is_too_wide(root)).unwrap_or(&self.project)
    }

    /// Refuses to `verb` everything below `folder`, if that is far more than a project.
    pub fn check_not_too_wide(&self, folder: &Path, verb: &'static str) -> Result<(), TooWide> {
        match folder.canonicalize() {
            Ok(folder) if is_too_wide(&folder) => {
                Err(TooWide { project: self.project.clone(), folder, verb })
            }
            _ => Ok(()),
        }
    }
}
