//! Starting the process that takes a detached run over, and sending it the run.
//!
//! The new owner makes itself ready first, so a run that it cannot take stays where it is. It is
//! then sent the pass as it stands, with the journal's lock and the pipes of the busy workers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::environment;
use crate::config::Settings;
use crate::sys::{daemon, process};
use crate::workspace::git::is_users_variable;

/// Starts the owner and exits, so that the owner is nobody's descendant.
pub const STARTER_COMMAND: &str = "__detach";

const READY_TIMEOUT: Duration = Duration::from_secs(100);

/// The snapshot that a new owner is to take.
#[derive(Serialize, Deserialize)]
pub struct SnapshotRequest {
    pub base: Option<String>,
}

/// A new owner that is ready. It exits if this is dropped.
pub struct Successor(UnixStream);

impl Successor {
    pub fn start(settings: &Settings, snapshot: Option<SnapshotRequest>) -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        let is_setting =
            |name: &str| name.starts_with("PARALLEL_") || name == "PWD" || is_users_variable(name);
        let own = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting));
        let mut command = Command::new(process::own_executable()?);
        command.arg(STARTER_COMMAND).arg("--project").arg(&settings.project);
        if let Some(path) = &settings.config_path {
            command.arg("--config").arg(path);
        }
        command.env_clear().envs(environment::base()).envs(own);
        command.stdin(OwnedFd::from(far_end)).stdout(Stdio::null()).stderr(Stdio::null());
        daemon::run_without_adopting(command)?;
        socket.set_read_timeout(Some(READY_TIMEOUT))?;
        daemon::send(&socket, &snapshot)?;
        let readiness: Result<(), String> = serde_json::from_slice(&daemon::receive(&socket)?)?;
        readiness.map_err(io::Error::other)?;
        Ok(Self(socket))
    }

    pub fn give(self, handover: &impl Serialize, files: &[OwnedFd]) -> io::Result<()> {
        daemon::send(&self.0, &(handover, files.len()))?;
        files.iter().try_for_each(|file| daemon::send_file(&self.0, file))
    }
}
