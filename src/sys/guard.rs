//! This binary re-executed as the parent of one helper program, such as a credential command.
//!
//! The caller holds the only writing end of the guard's stdin, so however the caller ends, the
//! guard sweeps the helper's tree. A parent-death signal would reach the helper alone.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use super::poll::{self, readable};
use super::process;
use super::signals::SignalPipe;
use super::tree::ProcessTree;

/// The first argument of a guard. The helper's program and arguments follow.
pub const COMMAND: &str = "__guard";

/// Runs `helper` with only the variables that were set on it. Stdout is the helper's, and stderr
/// is for [`read_report`].
pub(super) fn command(helper: &Command) -> io::Result<Command> {
    let mut guard = Command::new(process::own_executable()?);
    guard.arg(COMMAND).arg(helper.get_program()).args(helper.get_args());
    guard.env_clear().envs(helper.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(dir) = helper.get_current_dir() {
        guard.current_dir(dir);
    }
    guard.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(guard)
}

/// The report is the helper's wait status as a number, or else why it has none.
pub(super) fn read_report(report: &str) -> io::Result<ExitStatus> {
    let cause = if report.is_empty() { "it was killed" } else { report };
    report.parse().map(ExitStatus::from_raw).map_err(|_| io::Error::other(cause))
}

pub fn serve() {
    let report =
        run().map_or_else(|error| error.to_string(), |status| status.into_raw().to_string());
    // The caller may be gone.
    let _ = io::stderr().write_all(report.as_bytes());
}

fn run() -> io::Result<ExitStatus> {
    let child_exits = SignalPipe::child_exits()?;
    let stop_requests = SignalPipe::stop_requests()?;
    let mut arguments = std::env::args_os().skip(2);
    let mut helper = Command::new(arguments.next().ok_or(io::ErrorKind::InvalidInput)?);
    helper.args(arguments).stdin(Stdio::null()).stderr(Stdio::null());
    let (mut tree, _) = ProcessTree::spawn(helper, None)?;
    // The helper stays in the caller's group, where it can ask for a passphrase at the terminal.
    process::leave_group();
    let stdin = io::stdin();
    loop {
        let watched = [readable(&stdin), readable(&stop_requests), readable(&child_exits)];
        let [is_abandoned, stop, _] = poll::wait(watched, None)?;
        if is_abandoned || stop {
            return Err(io::Error::other("it was stopped"));
        }
        child_exits.clear();
        if let Some(status) = tree.reap() {
            // What the helper leaves by choice, such as gpg-agent, is meant to stay.
            if status.code().is_some() {
                tree.release();
            }
            return Ok(status);
        }
    }
}
