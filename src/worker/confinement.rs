//! What one agent's processes may write, and what they may not read.
//!
//! Working that out takes longer than launching a small command, so a worker keeps it from one
//! job to the next, for as long as the folders that it rests on stay as they were.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use tempfile::TempDir;

use super::hidden::{self, is_under};
use super::protocol::Setup;
use crate::agent::environment::Environment;
use crate::agent::launch::Launch;
use crate::agent::secret_paths::{self, SecretPath};
use crate::agent::spec::AgentSpec;
use crate::agent::writable;
use crate::config::{Confine, resolve_path};
use crate::domain::Access;
use crate::sys::confine::{self, Policy, Sandbox};
use crate::sys::files::{self, StableTempName};

/// Some CLIs tell the model this path ahead of the task, where a new one would spoil a cached prefix.
static TEMP_FOLDER: StableTempName = StableTempName::new();

/// Whom a confinement is for.
#[derive(Clone, PartialEq)]
pub struct Subject {
    pub agent: String,
    pub access: Access,
    /// The workspace, if it may be changed.
    pub workspace: Option<PathBuf>,
}

pub struct Confinement {
    pub subject: Subject,
    /// Its hidden paths hold for the agent's own file tools even where nothing else is enforced.
    pub policy: Policy,
    /// Enforces the policy on checks and MCP servers, which no agent's own sandbox covers.
    pub sandbox: Option<Sandbox>,
    /// Absent if the agent is not confined.
    temp: Option<TempDir>,
    secrets: Vec<SecretPath>,
    npmrc: Option<String>,
    stamps: Vec<Stamp>,
}

impl Confinement {
    /// Returns `kept` if it still fits. If the agent is confined, `env` gets a private `TMPDIR`.
    pub fn renew(
        kept: Option<Self>,
        subject: Subject,
        agent: &AgentSpec,
        setup: &Setup,
        env: &mut Environment,
    ) -> io::Result<Self> {
        let confinement = match kept {
            Some(kept) if kept.subject != subject => {
                drop(kept);
                Self::new(subject, agent, setup, env, None)?
            }
            Some(kept) if kept.stamps.iter().all(Stamp::holds) => kept,
            // If a secret could lie under /tmp, a new folder there would outdate every other
            // worker's rules, and theirs would outdate these in turn.
            Some(mut kept) => Self::new(subject, agent, setup, env, kept.temp.take())?,
            None => Self::new(subject, agent, setup, env, None)?,
        };
        if let Some(temp) = &confinement.temp {
            env.insert("TMPDIR".into(), temp.path().into());
            if let Some(text) = &confinement.npmrc {
                let copy = temp.path().join(".npmrc");
                fs::write(&copy, text)?;
                env.entry("NPM_CONFIG_USERCONFIG".into()).or_insert(copy.into());
            }
        }
        Ok(confinement)
    }

    fn new(
        subject: Subject,
        agent: &AgentSpec,
        setup: &Setup,
        env: &Environment,
        mut temp: Option<TempDir>,
    ) -> io::Result<Self> {
        let has_landlock = agent.confine != Confine::Off && confine::is_available();
        if agent.confine == Confine::Required && !has_landlock {
            let cause = format!("confine is required, and {}", confine::UNAVAILABLE);
            return Err(io::Error::other(cause));
        }
        let mut policy = Policy::default();
        if has_landlock || (agent.confine != Confine::Off && agent.has_own_sandbox()) {
            let folder = match &mut temp {
                Some(folder) => folder,
                None => temp.insert(TEMP_FOLDER.private_temp_dir("ps-")?),
            };
            policy.writable = writable_paths(&subject, agent, &setup.project, env);
            policy.writable.push(folder.path().to_owned());
        }

        // A rule is bound to the file that had its path, so a new or replaced file needs new rules.
        // Devices are not replaced, and each stamp costs every launch a system call.
        let files = policy.writable.iter().filter(|path| !is_device(path));
        let mut stamps: Vec<_> = files.map(|path| Stamp::identity(path)).collect();
        let opened = real_paths(agent.readable.iter().chain(&setup.shared_paths), &setup.project);
        let mut secrets = hidden::existing(&setup.secrets, &opened);
        let named = real_paths(&agent.writable, &setup.project);
        secrets.retain(|it| !named.contains(&it.path) && !setup.project.starts_with(&it.path));
        let candidates = setup.secrets.iter().map(|it| resolve_path(&it.path, &setup.project));
        let candidates: Vec<_> =
            candidates.chain(secrets.iter().map(|it| it.path.clone())).collect();
        let above: BTreeSet<_> = candidates.iter().flat_map(|it| it.ancestors().skip(1)).collect();
        stamps.extend(above.into_iter().filter(|it| it.exists()).map(Stamp::contents));

        policy.hidden = secrets.iter().map(|secret| secret.path.clone()).collect();
        policy.readable = opened;
        policy.readable.push(setup.project.clone());
        if let Some(path) = env.get("PATH") {
            let on_path = std::env::split_paths(path).filter_map(|dir| dir.canonicalize().ok());
            policy.readable.extend(on_path.filter(|dir| !is_under(dir, &policy.hidden)));
        }
        let sandbox = if has_landlock { Some(Sandbox::new(&policy)?) } else { None };
        let npmrc = hidden::public_npmrc(&policy.hidden);
        Ok(Self { subject, policy, sandbox, temp, secrets, npmrc, stamps })
    }

    /// `None` if the agent is not confined.
    pub fn writable(&self) -> Option<&[PathBuf]> {
        self.temp.as_ref().map(|_| &self.policy.writable[..])
    }

    pub fn temp_dir(&self) -> Option<&Path> {
        self.temp.as_ref().map(TempDir::path)
    }

    /// What the agent's own process may do, if that is more than its checks may: keep its state,
    /// and read the login of its own account.
    pub fn widened(
        &self,
        agent: &AgentSpec,
        launch: &Launch,
        model: Option<&str>,
    ) -> Option<Policy> {
        let owners = agent.own_logins(model);
        if owners.is_empty() && launch.own_paths.is_empty() {
            return None;
        }
        let mut policy = self.policy.clone();
        policy.writable.extend_from_slice(&launch.own_paths);
        if agent.preset.is_none() {
            let state = owners.iter().flat_map(|cli| secret_paths::state_of(cli));
            policy.writable.extend(state.map(|path| resolve_path(path.as_ref(), "/".as_ref())));
        }
        let own_paths = real_paths(launch.own_paths.iter().chain(&launch.linked), "/".as_ref());
        for SecretPath { path, login_of } in &self.secrets {
            if login_of.as_ref().is_some_and(|it| owners.contains(it) || is_under(path, &own_paths))
            {
                policy.hidden.retain(|hidden| hidden != path);
                policy.readable.push(path.clone());
            }
        }
        Some(policy)
    }

    /// Empties the temp folder, and returns the confinement if the next job may have it.
    pub fn release(self) -> Option<Self> {
        if let Some(temp) = self.temp_dir() {
            for entry in fs::read_dir(temp).ok()? {
                files::remove_tree(&entry.ok()?.path()).ok()?;
            }
        }
        Some(self)
    }
}

impl Drop for Confinement {
    /// Test runners leave read-only folders, which a plain removal would not get past.
    fn drop(&mut self) {
        if let Some(temp) = self.temp_dir()
            && let Err(error) = files::remove_tree(temp)
        {
            tracing::debug!("cannot remove {}: {error}", temp.display());
        }
    }
}

fn writable_paths(
    subject: &Subject,
    agent: &AgentSpec,
    project: &Path,
    env: &Environment,
) -> Vec<PathBuf> {
    let may_install = subject.access == Access::Run || subject.workspace.is_some();
    let mut writable = writable::common(env, may_install);
    // A project may well live in /dev/shm or in a cache.
    writable.retain(|path| !path.canonicalize().is_ok_and(|real| project.starts_with(real)));
    writable.extend(agent.writable.iter().map(|path| resolve_path(path, project)));
    if let Some(tree) = &subject.workspace {
        // Codex's sandbox closes a repository unless it is named. This one is the item's own.
        writable.extend([tree.clone(), tree.join(".git")]);
    }
    writable
}

fn is_device(path: &Path) -> bool {
    path.parent() == Some("/dev".as_ref())
}

fn real_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, base: &Path) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| resolve_path(path, base).canonicalize().ok()).collect()
}

/// How a path stood when the rules were made.
struct Stamp {
    path: PathBuf,
    /// Whether a change to the folder's entries counts, and not only its replacement.
    has_time: bool,
    state: Option<(u64, Option<SystemTime>)>,
}

impl Stamp {
    fn identity(path: &Path) -> Self {
        Self { path: path.to_owned(), has_time: false, state: Self::read(path, false) }
    }

    fn contents(path: &Path) -> Self {
        Self { path: path.to_owned(), has_time: true, state: Self::read(path, true) }
    }

    fn holds(&self) -> bool {
        Self::read(&self.path, self.has_time) == self.state
    }

    fn read(path: &Path, has_time: bool) -> Option<(u64, Option<SystemTime>)> {
        let metadata = path.metadata().ok()?;
        Some((metadata.ino(), if has_time { metadata.modified().ok() } else { None }))
    }
}
