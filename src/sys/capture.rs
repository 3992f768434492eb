//! Running a short helper program for its output, with a deadline.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::{process, tree};

const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// The program's status and stdout. Its stderr is dropped: it may hold a secret.
pub fn output_within(command: &mut Command, limit: Duration) -> io::Result<(ExitStatus, Vec<u8>)> {
    process::die_with_caller(command, nix::sys::signal::Signal::SIGKILL);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    process::set_nonblocking(&stdout)?;
    let mut stdout = stdout.take(MAX_OUTPUT_BYTES as u64);
    let (started, mut output) = (Instant::now(), Vec::new());
    loop {
        // Exit decides, not end of output: a daemon that it started may keep the pipe open.
        let status = child.try_wait()?;
        let ended = stdout.read_to_end(&mut output).is_ok();
        if let Some(status) = status {
            return Ok((status, output));
        }
        if started.elapsed() > limit || output.len() == MAX_OUTPUT_BYTES {
            tree::kill_tree(child.id());
            child.wait()?;
            return Err(io::Error::other(format!("it ran over {limit:?} or printed over 1 MiB")));
        }
        let readable = [PollFd::new(stdout.get_ref().as_fd(), PollFlags::POLLIN)];
        let _ = if ended { poll(&mut [], 1u8) } else { poll(&mut { readable }, 20u8) };
    }
}
