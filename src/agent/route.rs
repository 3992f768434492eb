//! From a launcher's settings to the commands that each give a shell on a node.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::environment;
use super::error::SettingError;
use crate::config::launcher::{Engine, Launcher, Slurm};
use crate::config::{PROGRAM, Settings, resolve_program};
use crate::sys::files::find_program;

/// Launchers find their cluster or their login by these variables. None reaches a subagent.
const LAUNCHER_VARIABLES: [&str; 8] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SSH_AUTH_SOCK",
    "KRB5CCNAME",
    "KUBECONFIG",
    "DOCKER_HOST",
    "XDG_RUNTIME_DIR",
    "LD_LIBRARY_PATH",
];

/// By default sshd drops logins at random while more than ten are under way.
const SSH_STARTS_AT_ONCE: usize = 8;

/// One way to get a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    /// The name of the engine, for messages.
    pub name: String,
    /// The node is known beforehand only over SSH.
    pub node: Option<String>,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// Slurm gives a job no `PATH`, and SSH a short one.
    pub needs_login_shell: bool,
    pub worker: Option<String>,
    pub lost_after: Duration,
    pub slots: usize,
    pub starts_at_once: usize,
}

pub fn routes(launcher: &Launcher, settings: &Settings) -> Result<Vec<Route>, SettingError> {
    let name = match &launcher.engine {
        Engine::Slurm(_) => "srun",
        Engine::Ssh(_) => "ssh",
        Engine::Command(prefix) => prefix.first().map_or("", String::as_str),
    };
    let program =
        find_program(&resolve_program(name, &settings.config_dir), &environment::search_path());
    let program = program.ok_or_else(|| SettingError::LauncherMissing(name.to_owned()))?;
    let named =
        LAUNCHER_VARIABLES.into_iter().chain(launcher.pass_env.iter().map(|name| name.0.as_str()));
    let route = |args: Vec<String>| Route {
        name: name.to_owned(),
        node: None,
        program: program.clone(),
        // This is one word with nothing to quote, so a shell may safely parse it again.
        args: args.into_iter().chain(["/bin/sh".into()]).collect(),
        env: named
            .clone()
            .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)))
            .collect(),
        cwd: settings.config_dir.clone(),
        needs_login_shell: !matches!(launcher.engine, Engine::Command(_)),
        worker: launcher.worker.clone(),
        lost_after: launcher.lost_after,
        slots: usize::MAX,
        starts_at_once: usize::MAX,
    };
    Ok(match &launcher.engine {
        Engine::Slurm(slurm) => vec![route(srun_args(slurm))],
        Engine::Command(prefix) => vec![route(prefix.iter().skip(1).cloned().collect())],
        Engine::Ssh(ssh) => {
            let to_host = |(host, slots): (&String, &std::num::NonZeroUsize)| Route {
                name: format!("ssh to {host}"),
                node: Some(host.clone()),
                slots: slots.get(),
                starts_at_once: SSH_STARTS_AT_ONCE,
                ..route(ssh_args(&ssh.args, host))
            };
            ssh.hosts.iter().map(to_host).collect()
        }
    })
}

/// The last flag wins, so the user's can change anything but those that the protocol needs.
fn srun_args(slurm: &Slurm) -> Vec<String> {
    let settings = [
        ("job-name", Some(PROGRAM.to_owned())),
        ("chdir", Some("/tmp".to_owned())),
        ("partition", slurm.partition.clone()),
        ("account", slurm.account.clone()),
        ("mem", slurm.memory.clone().map(|amount| amount.0)),
        ("cpus-per-task", slurm.cpus.map(|count| count.to_string())),
        ("time", slurm.time.clone().map(|amount| amount.0)),
    ];
    let fixed = ["--nodes=1", "--ntasks=1", "--unbuffered", "--export=NONE"];
    let flags =
        settings.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
    flags.chain(slurm.args.iter().cloned()).chain(fixed.map(str::to_owned)).collect()
}

/// The first value of an option wins, so the user's come first.
fn ssh_args(own: &[String], host: &str) -> Vec<String> {
    let usual =
        ["-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15", "--", host];
    own.iter().cloned().chain(usual.map(str::to_owned)).collect()
}
