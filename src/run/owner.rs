//! The process that owns a detached run, and the socket over which it gets that run.
//!
//! It makes itself ready first, so a run that it cannot take stays where it is. It is then sent the
//! pass as it stands, with the journal's lock and the pipes of the busy workers, which notice nothing.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::dispatcher::{self, Handover, Shared};
use crate::agent::environment;
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::store::mailbox::Control;
use crate::sys::{process, signals, succession};
use crate::workspace::snapshot::Snapshot;

/// Starts the next and exits, so that the owner is nobody's descendant.
pub const STARTER_COMMAND: &str = "__detach";
pub const COMMAND: &str = "__owner";

const READY_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Serialize, Deserialize)]
struct Needs {
    snapshot: bool,
}

/// An owner that is ready, and exits if this is dropped.
pub struct Successor(UnixStream);

impl Successor {
    pub fn start(settings: &Settings, needs_snapshot: bool) -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        let is_setting = |name: &str| name.starts_with("PARALLEL_") || name == "PWD";
        let own = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting));
        succession::run_without_adopting(
            Command::new(process::own_executable()?)
                .arg(STARTER_COMMAND)
                .arg("--project")
                .arg(&settings.project)
                .args(
                    settings
                        .config_path
                        .iter()
                        .flat_map(|path| ["--config".as_ref(), path.as_os_str()]),
                )
                .env_clear()
                .envs(environment::base())
                .envs(own)
                .stdin(OwnedFd::from(far_end))
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )?;
        socket.set_read_timeout(Some(READY_TIMEOUT))?;
        send(&socket, &Needs { snapshot: needs_snapshot })?;
        receive::<Result<(), String>>(&socket)?.map_err(io::Error::other)?;
        Ok(Self(socket))
    }

    pub fn give(self, handover: &Handover, files: &[OwnedFd]) -> io::Result<()> {
        send(&self.0, &(handover, files.len()))?;
        files.iter().try_for_each(|file| succession::send_file(&self.0, file))
    }
}

pub fn start() -> io::Result<()> {
    Command::new(process::own_executable()?)
        .arg(COMMAND)
        .args(std::env::args_os().skip(2))
        .spawn()
        .map(drop)
}

pub async fn serve(settings: Result<Settings, String>) -> io::Result<()> {
    process::detach(c"subagent-owner");
    let stop_requested = signals::stop_requested()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let needs: Needs = receive(&socket)?;
    let prepared = settings.and_then(|settings| {
        let taken = needs.snapshot.then(|| Snapshot::take(&settings, &mut Vec::new())).transpose();
        Ok((Shared::new(settings), taken.map_err(|error| error.to_string())?))
    });
    send(&socket, &prepared.as_ref().map(drop))?;
    let (shared, taken) = prepared.map_err(io::Error::other)?;
    let (handover, count): (Handover, usize) = receive(&socket)?;
    let files = (0..count).map(|_| succession::receive_file(&socket)).collect::<io::Result<_>>()?;
    let snapshot = taken.map(|(snapshot, _)| snapshot);
    let handle = dispatcher::adopt(handover, files, snapshot, shared).map_err(io::Error::other)?;
    tokio::select! {
        () = handle.clone().ended() => {}
        () = stop_requested => {
            handle.send(Control::Stop(StopReason::Interrupted));
            handle.ended().await;
        }
    }
    Ok(())
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let bytes = serde_json::to_vec(message)?;
    socket.write_all(&(bytes.len() as u64).to_le_bytes())?;
    socket.write_all(&bytes)
}

/// Reads no further than the message, since a file that came with a later byte would be lost.
fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    socket.read_exact(&mut length)?;
    socket.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}
