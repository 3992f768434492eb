//! Where one attempt's processes may write.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::agent::environment::Environment;
use crate::agent::spec::AgentSpec;
use crate::agent::writable;
use crate::config::{Confine, resolve_path};
use crate::domain::Access;
use crate::sys::confine;
use crate::sys::files::{self, StableTempName};

/// Some CLIs tell the model this path ahead of the task, where a new one would spoil a cached prefix.
static TEMP_FOLDER: StableTempName = StableTempName::new();

pub struct Confinement {
    pub writable: Vec<PathBuf>,
    has_landlock: bool,
    temp: TempDir,
}

impl Confinement {
    /// `None` if the agent is not confined. Otherwise `env` gets a private `TMPDIR`.
    pub fn begin(
        agent: &AgentSpec,
        project: &Path,
        workspace: Option<&Path>,
        env: &mut Environment,
    ) -> io::Result<Option<Self>> {
        let has_landlock = agent.confine != Confine::Off && confine::is_available();
        match agent.confine {
            Confine::Off => return Ok(None),
            _ if has_landlock => {}
            Confine::IfPossible if agent.has_own_sandbox() => {}
            Confine::IfPossible => return Ok(None),
            Confine::Required => {
                let cause = format!("confine is required, and {}", confine::UNAVAILABLE);
                return Err(io::Error::other(cause));
            }
        }
        let temp = TEMP_FOLDER.private_temp_dir("ps-")?;
        env.insert("TMPDIR".into(), temp.path().into());
        let mut writable = writable::common(env, agent.access == Access::Run);
        // A project may well live in /dev/shm or in a cache.
        writable.retain(|path| !path.canonicalize().is_ok_and(|real| project.starts_with(real)));
        writable.extend(agent.writable.iter().map(|path| resolve_path(path, project)));
        writable.extend(workspace.into_iter().chain([temp.path()]).map(Path::to_owned));
        // Codex's sandbox closes a repository unless it is named. This one is the item's own.
        writable.extend(workspace.map(|tree| tree.join(".git")));
        Ok(Some(Self { writable, has_landlock, temp }))
    }

    /// The paths to enforce on `verify`, which an agent's own sandbox does not cover.
    pub fn for_shell(&self) -> Option<&[PathBuf]> {
        self.has_landlock.then_some(&self.writable)
    }
}

impl Drop for Confinement {
    /// Test runners leave read-only folders, which a plain removal would not get past.
    fn drop(&mut self) {
        if let Err(error) = files::remove_tree(self.temp.path()) {
            tracing::debug!("cannot remove {}: {error}", self.temp.path().display());
        }
    }
}
