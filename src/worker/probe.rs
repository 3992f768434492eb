//! Trying what an agent could read, write and hold, for `doctor`. No agent is launched.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::confinement::{Confinement, Subject};
use super::protocol::Setup;
use super::relay::{BudgetTracker, Relay};
use crate::agent::environment::{self, Environment};
use crate::agent::launch::{Invocation, Launch};
use crate::agent::pricing::Pricing;
use crate::agent::spec::AgentSpec;
use crate::domain::outcome::Budget;
use crate::domain::secret::Secret;
use crate::sys::confine::Sandbox;

/// Opening a file reads none of it.
const TRY_READ: &str = r#"exec <"$0""#;
const TRY_WRITE: &str = r#"exec >"$0""#;

/// What a read-only subagent's shell could and could not do.
#[derive(Default)]
pub struct Probe {
    pub refused_reads: Vec<PathBuf>,
    pub allowed_reads: Vec<PathBuf>,
    /// The stored logins that the agent's own process is given.
    pub own_logins: Vec<PathBuf>,
    /// Those of the project and the home folder that took a new file.
    pub allowed_writes: Vec<PathBuf>,
    /// Where the agent's own process keeps its state, outside its private folder.
    pub own_state: Vec<PathBuf>,
}

pub fn run(name: &str, agent: &AgentSpec, setup: &Setup) -> io::Result<Probe> {
    let mut env = environment::base();
    let subject = Subject { agent: name.to_owned(), access: agent.access, workspace: None };
    let confinement = Confinement::renew(None, subject, agent, setup, &mut env)?;
    let model = agent.model.as_deref();
    let launch = prepare(agent, &setup.project, &env)?;
    let mut probe = Probe::default();
    let mut policy = confinement.policy.clone();
    if !agent.has_own_sandbox() {
        policy = confinement.widened(agent, &launch, model).unwrap_or(policy);
    }
    let is_private = |path: &Path| launch.state.as_ref().is_some_and(|it| it.path() == path);
    probe.own_state = policy.writable.clone();
    probe.own_state.retain(|it| !confinement.policy.writable.contains(it) && !is_private(it));
    let sandbox = confinement.sandbox.as_ref().map(|_| Sandbox::new(&policy)).transpose()?;

    for path in &confinement.policy.hidden {
        let Some(file) = first_file(path) else { continue };
        let list = if !policy.hidden.contains(path) {
            &mut probe.own_logins
        } else if succeeds(TRY_READ, &file, sandbox.as_ref())? {
            &mut probe.allowed_reads
        } else {
            &mut probe.refused_reads
        };
        list.push(path.clone());
    }
    for folder in [setup.project.clone()].into_iter().chain(std::env::home_dir()) {
        let file = folder.join(format!(".parallel-subagents-probe-{}", uuid::Uuid::new_v4()));
        if succeeds(TRY_WRITE, &file, sandbox.as_ref())? {
            fs::remove_file(file)?;
            probe.allowed_writes.push(folder);
        }
    }
    Ok(probe)
}

/// The names of the credentials whose real values would be in the agent's environment.
pub fn held_credentials(agent: &AgentSpec, project: &Path) -> io::Result<Vec<String>> {
    let env = environment::base();
    let budget = BudgetTracker { allowance: Budget::default(), is_spent: Arc::default() };
    let relay = Relay::open(
        agent,
        agent.model.as_deref(),
        &env,
        &Arc::default(),
        &budget,
        &Pricing::default(),
    )?;
    let launch = prepare(relay.as_ref().map_or(agent, |relay| &relay.agent), project, &env)?;
    let is_held = |value: &Secret| launch.env.values().any(|given| given == value.expose());
    let held = agent.credentials.iter().filter(|(_, value)| is_held(value));
    Ok(held.map(|(name, _)| name.clone()).collect())
}

fn prepare<'a>(
    agent: &'a AgentSpec,
    cwd: &'a Path,
    env: &'a Environment,
) -> io::Result<Launch<'a>> {
    let invocation = Invocation {
        prompt: "",
        attachments: &[],
        shared: "",
        model: agent.model.as_deref(),
        schema: None,
        cwd,
        env,
        writable: None,
        hidden: &[],
        is_recorded: false,
        earlier: None,
    };
    Launch::prepare(agent, &invocation)
}

fn first_file(path: &Path) -> Option<PathBuf> {
    let entries = ignore::WalkBuilder::new(path).standard_filters(false).build().flatten();
    let mut files = entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.next().map(ignore::DirEntry::into_path)
}

fn succeeds(script: &str, path: &Path, sandbox: Option<&Sandbox>) -> io::Result<bool> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).arg(path).env_clear();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = match sandbox {
        Some(sandbox) => sandbox.spawn(command)?,
        None => command.spawn()?,
    };
    Ok(child.wait()?.success())
}
