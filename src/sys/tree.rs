//! Ending a whole process tree.
//!
//! A signal to a process group misses descendants that called `setsid`, as agent shells
//! routinely do. A subreaper instead keeps every descendant below itself, and knows that
//! they are all gone when it has no child left.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getsid};

use super::table::{children, descendants};

/// Short, because hosts kill a server about a second after asking it to stop.
const GRACE: Duration = Duration::from_millis(400);
/// A process stuck in the kernel cannot be killed, and must not hang its owner.
const GIVE_UP: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

/// Collects every child that has ended, and says whether any is left.
pub fn reap(mut ended: impl FnMut(Pid, ExitStatus)) -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return true,
            Ok(WaitStatus::Exited(pid, code)) => ended(pid, ExitStatus::from_raw(code << 8)),
            Ok(WaitStatus::Signaled(pid, signal, _)) => {
                ended(pid, ExitStatus::from_raw(signal as i32))
            }
            Err(Errno::ECHILD) => return false,
            Ok(_) | Err(_) => {}
        }
    }
}

/// Ends every descendant of this process: SIGTERM, a short grace, then SIGKILL.
pub fn sweep(group: Pid) {
    let started = Instant::now();
    let mut asked = false;
    while reap(|_, _| ()) && started.elapsed() < GIVE_UP {
        if !asked || started.elapsed() >= GRACE {
            let signal = if asked { Signal::SIGKILL } else { Signal::SIGTERM };
            signal_all(descendants(Pid::this()), signal);
            asked = true;
        }
        std::thread::sleep(POLL);
    }
    // With no subreaper, orphans have left the tree and only their group still names them.
    if cfg!(not(target_os = "linux")) {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// Kills what this process adopted from a worker that died: children in another session
/// that it did not start itself.
pub fn kill_adopted(is_own: impl Fn(Pid) -> bool) {
    let started = Instant::now();
    while started.elapsed() < GIVE_UP {
        let mut adopted = children(Pid::this());
        adopted.retain(|pid| !is_own(*pid) && getsid(Some(*pid)) != getsid(None));
        if adopted.is_empty() {
            return;
        }
        for pid in adopted {
            signal_all(descendants(pid).into_iter().chain([pid]), Signal::SIGKILL);
            let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
        }
        std::thread::sleep(POLL);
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
