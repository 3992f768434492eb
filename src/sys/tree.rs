//! Owning a whole process tree. No other module signals or reaps a process by its id.
//!
//! A signal to a process group misses descendants that called `setsid`, as agent shells
//! routinely do. A subreaper instead keeps every descendant below itself, and knows that
//! they are all gone when it has no child left. Where there is none, [`super::lineage`] finds them.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getsid};

use super::confine::Sandbox;
use super::lineage::{Lineage, Tracker};
use super::process;
use super::table::{children, descendants};

/// Short, because hosts kill a server about a second after asking it to stop.
const GRACE: Duration = Duration::from_millis(400);
/// A process stuck in the kernel cannot be killed, and must not hang its owner.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Longer, since each round then reads the whole process table.
const TRACKED_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A process and all that it starts. Dropping it sweeps them.
///
/// It takes every child of this process for its own, so it is for a process that runs one
/// program at a time: a worker or a guard. Any other ends a child with [`kill_tree`].
pub struct ProcessTree {
    root: Pid,
    status: Option<ExitStatus>,
    /// False once the tree has been swept or released.
    needs_sweep: bool,
    /// Finds the descendants where there is no subreaper.
    tracker: Option<Tracker>,
}

/// Those of the root's streams that its command piped.
pub struct Pipes {
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
}

impl ProcessTree {
    pub fn spawn(mut command: Command, sandbox: Option<&Sandbox>) -> io::Result<(Self, Pipes)> {
        process::adopt_orphans();
        let tracker =
            if process::is_subreaper() { None } else { Some(Tracker::start(&mut command)?) };
        let child = match sandbox {
            Some(sandbox) => sandbox.spawn(command)?,
            None => command.spawn()?,
        };
        let root = Pid::from_raw(child.id().cast_signed());
        let pipes = Pipes {
            stdin: child.stdin.map(as_file),
            stdout: child.stdout.map(as_file),
            stderr: child.stderr.map(as_file),
        };
        Ok((Self { root, status: None, needs_sweep: true, tracker }, pipes))
    }

    pub fn root_id(&self) -> i32 {
        self.root.as_raw()
    }

    /// Collects every process that has ended, and gives the root's status once it has.
    pub fn reap(&mut self) -> Option<ExitStatus> {
        self.has_survivors();
        self.status
    }

    /// The root's status, if it ends within `limit`.
    pub fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        let started = Instant::now();
        while self.reap().is_none() && started.elapsed() < limit {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.status
    }

    /// Asks the root alone to end, so that it can wind down the rest in its own way.
    pub fn terminate_root(&mut self) {
        if self.reap().is_none() {
            signal_all([self.root], Signal::SIGTERM);
        }
    }

    /// Ends the whole tree: SIGTERM, a short grace, then SIGKILL.
    pub fn sweep(&mut self) {
        if !std::mem::take(&mut self.needs_sweep) {
            return;
        }
        let started = Instant::now();
        let mut asked = false;
        while started.elapsed() < KILL_TIMEOUT {
            let tracked = self.tracker.as_ref().map(Tracker::scan);
            if !self.has_survivors() && tracked.as_ref().is_none_or(Vec::is_empty) {
                return;
            }
            if !asked || started.elapsed() >= GRACE {
                let signal = if asked { Signal::SIGKILL } else { Signal::SIGTERM };
                signal_all(tracked.unwrap_or_else(|| descendants(Pid::this())), signal);
                asked = true;
            }
            std::thread::sleep(if self.tracker.is_some() {
                TRACKED_POLL_INTERVAL
            } else {
                POLL_INTERVAL
            });
        }
    }

    /// Lets what is left of the tree run on.
    pub fn release(mut self) {
        self.needs_sweep = false;
    }

    /// Reaps the dead first, since a zombie would count as a survivor.
    fn has_survivors(&mut self) -> bool {
        loop {
            let (pid, status) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) => (pid, code << 8),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, signal as i32),
                Err(Errno::ECHILD) => return false,
                Ok(_) | Err(_) => continue,
            };
            if pid == self.root {
                self.status.get_or_insert(ExitStatus::from_raw(status));
            }
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.sweep();
    }
}

fn as_file(pipe: impl Into<OwnedFd>) -> File {
    pipe.into().into()
}

/// Kills what a worker that died has left. `is_own` knows the workers that are still alive.
pub fn kill_left_by(worker: u32, is_own: impl Fn(Pid) -> bool) {
    if process::is_subreaper() {
        return kill_adopted(is_own);
    }
    let mut lineage = Lineage::of_child(Pid::from_raw(worker.cast_signed()));
    let started = Instant::now();
    while let left = lineage.scan()
        && !left.is_empty()
        && started.elapsed() < KILL_TIMEOUT
    {
        signal_all(left, Signal::SIGKILL);
        std::thread::sleep(TRACKED_POLL_INTERVAL);
    }
}

/// Kills the children in another session that this process did not start itself.
fn kill_adopted(is_own: impl Fn(Pid) -> bool) {
    let started = Instant::now();
    while started.elapsed() < KILL_TIMEOUT {
        let mut adopted = children(Pid::this());
        adopted.retain(|pid| !is_own(*pid) && getsid(Some(*pid)) != getsid(None));
        if adopted.is_empty() {
            return;
        }
        for pid in adopted {
            signal_all(descendants(pid).into_iter().chain([pid]), Signal::SIGKILL);
            // A process that is not dead yet is reaped in the next round.
            let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Kills a child that has not been waited for, and everything below it.
pub fn kill_tree(child: u32) {
    let root = Pid::from_raw(child.cast_signed());
    signal_all(descendants(root).into_iter().chain([root]), Signal::SIGKILL);
}

fn signal_all(pids: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in pids {
        // It may have ended since it was listed.
        let _ = kill(pid, signal);
    }
}
