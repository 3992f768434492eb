//! The process that owns a detached run. Its stdin is the socket over which it gets that run.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

pub use super::dispatcher::STARTER_COMMAND;
use super::dispatcher::{self, Handover, Shared, SnapshotRequest};
use crate::config::Settings;
use crate::domain::counts::StopReason;
use crate::store::live::mailbox::Control;
use crate::sys::{daemon, files, logging, process, signals};
use crate::workspace::snapshot::Snapshot;

pub const COMMAND: &str = "__owner";

pub fn start() -> io::Result<()> {
    let arguments = std::env::args_os().skip(2);
    Command::new(process::own_executable()?).arg(COMMAND).args(arguments).spawn().map(drop)
}

pub async fn serve(settings: Result<Settings, String>) -> io::Result<()> {
    process::detach(c"subagent-owner");
    let stop_requested = signals::stop_requested()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let snapshot: Option<SnapshotRequest> = serde_json::from_slice(&daemon::receive(&socket)?)?;
    let prepared = settings.and_then(|settings| {
        let taken = snapshot
            .map(|it| Snapshot::take(&settings, it.base.as_deref(), &mut Vec::new()))
            .transpose();
        Ok((Shared::new(settings), taken.map_err(|error| error.to_string())?))
    });
    daemon::send(&socket, &prepared.as_ref().map(drop))?;
    let (shared, taken) = prepared.map_err(io::Error::other)?;

    let (handover, count): (Handover, usize) = serde_json::from_slice(&daemon::receive(&socket)?)?;
    let log = handover.run_dir.join("log");
    // The log is opened for each line, so that a run with nothing to log leaves no file.
    logging::redirect(move |line| files::open_private_append(&log)?.write_all(line.as_bytes()));
    let files = (0..count).map(|_| daemon::receive_file(&socket)).collect::<io::Result<_>>()?;
    let snapshot = taken.map(|(snapshot, _)| snapshot);
    let handle = dispatcher::adopt(handover, files, snapshot, shared)
        .inspect_err(|error| tracing::error!("cannot take the run over: {error}"))
        .map_err(io::Error::other)?;
    tokio::select! {
        () = handle.clone().ended() => {}
        () = stop_requested => {
            handle.send(Control::Stop(StopReason::Interrupted));
            handle.ended().await;
        }
    }
    Ok(())
}
