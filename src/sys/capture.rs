//! Running a short helper program for its output, with a deadline.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use super::poll::{self, readable};
use super::{guard, process};

const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// The program's status and stdout. Its stderr is dropped: it may hold a secret.
/// It inherits no variable: it gets only those set on `command`.
pub fn output_within(command: &Command, limit: Duration) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut guard = guard::command(command)?.spawn()?;
    let captured = capture(&mut guard, limit);
    // Waiting closes the guard's stdin, which makes the guard sweep a program that is still running.
    guard.wait()?;
    captured
}

/// The pipes stay open, or a program that SIGPIPE ends could pass for one that left a daemon.
fn capture(guard: &mut Child, limit: Duration) -> io::Result<(ExitStatus, Vec<u8>)> {
    let (stdout, report) =
        guard.stdout.as_mut().zip(guard.stderr.as_mut()).ok_or(io::ErrorKind::BrokenPipe)?;
    process::set_nonblocking(&stdout)?;
    let mut stdout = stdout.take(MAX_OUTPUT_BYTES as u64);
    let deadline = Instant::now() + limit;
    let mut output = Vec::new();
    let mut is_open = true;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let watched = [readable(&report), if is_open { readable(stdout.get_ref()) } else { None }];
        let [has_ended, _] = poll::wait(watched, Some(left))?;
        is_open = stdout.read_to_end(&mut output).is_err();
        if output.len() == MAX_OUTPUT_BYTES || (left.is_zero() && !has_ended) {
            return Err(io::Error::other(format!("it ran over {limit:?} or printed over 1 MiB")));
        }
        // Exit decides, not end of output: a daemon that it started may keep the pipe open.
        if has_ended {
            return Ok((guard::read_report(&io::read_to_string(report)?)?, output));
        }
    }
}
