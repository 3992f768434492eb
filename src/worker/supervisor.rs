//! Running one process to its end: feeding it, draining it, and sweeping its tree.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::inbox::{Inbox, Received};
use super::protocol::ToWorker;
use crate::sys::confine::Sandbox;
use crate::sys::poll::{is_transient, readable, wait, writable};
use crate::sys::process;
use crate::sys::signals::SignalPipe;
use crate::sys::tree::{Pipes, ProcessTree};

/// For a CLI that has printed its final record and does not exit.
const LINGER_GRACE: Duration = Duration::from_secs(5);
/// For output still on its way through a helper, such as `tee`, when the process exits.
const FLUSH_GRACE: Duration = Duration::from_millis(200);
/// More than a pipe can hold, so that only a writer outside the tree is cut short.
const LAST_READS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Exited(ExitStatus),
    /// The process finished its output but had to be ended.
    Lingered,
    TimedOut,
    /// The server closed the worker's input, or the sink raised its alarm.
    Cancelled,
    /// Something other than the server told the worker to stop.
    Signalled,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(status) => f.write_str(&process::describe_exit(*status)),
            other => write!(f, "was ended ({other:?})"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Takes a running process's output.
pub trait Sink {
    fn on_output(&mut self, stream: Stream, bytes: &[u8]);

    /// Called at the start and after each read. Returns when to call it again if nothing is read.
    fn tick(&mut self) -> Option<Instant> {
        None
    }

    fn has_final_record(&self) -> bool {
        false
    }

    /// Whether to end the process because of what it has printed.
    fn should_stop(&self) -> bool {
        false
    }

    /// A descriptor that becomes readable when the process is to be ended.
    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

pub struct Supervisor {
    pub inbox: Inbox,
    child_exits: SignalPipe,
    stop_requests: SignalPipe,
    buffer: Vec<u8>,
}

/// A started process. Dropping it ends everything below this worker.
pub struct Running {
    pub tree: ProcessTree,
    /// `None` once either end has closed it.
    stdin: Option<File>,
    /// Indexed by `Stream`. Each becomes `None` at its end.
    outputs: [Option<File>; 2],
}

impl Running {
    pub fn spawn(mut command: Command, sandbox: Option<&Sandbox>) -> io::Result<Self> {
        // In a group of its own, the child's `kill 0` does not reach the worker.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (tree, Pipes { stdin, stdout, stderr }) = ProcessTree::spawn(command, sandbox)?;
        [&stdin, &stdout, &stderr].into_iter().flatten().try_for_each(process::set_nonblocking)?;
        Ok(Self { tree, stdin, outputs: [stdout, stderr] })
    }

    /// Writes as much of `unsent` as the pipe has room for, and closes stdin after the last byte.
    fn feed(&mut self, unsent: &mut &[u8]) {
        while let Some(pipe) = &mut self.stdin {
            match pipe.write(unsent) {
                Ok(written) if written < unsent.len() => *unsent = &unsent[written..],
                Err(error) if is_transient(&error) => return,
                // After any other error, the process has closed its end and does not want the rest.
                _ => self.stdin = None,
            }
        }
    }

    /// Says whether anything was read.
    fn read(&mut self, stream: Stream, buffer: &mut [u8], sink: &mut dyn Sink) -> bool {
        let pipe = &mut self.outputs[stream as usize];
        match pipe.as_mut().map(|pipe| pipe.read(buffer)) {
            Some(Ok(count @ 1..)) => {
                sink.on_output(stream, &buffer[..count]);
                return true;
            }
            Some(Err(error)) if is_transient(&error) => {}
            _ => *pipe = None,
        }
        false
    }
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inbox: Inbox::new()?,
            child_exits: SignalPipe::child_exits()?,
            stop_requests: SignalPipe::stop_requests()?,
            buffer: vec![0; 64 << 10],
        })
    }

    /// The server's next message, or `None` when it is time to exit.
    pub fn receive(&mut self) -> io::Result<Option<ToWorker>> {
        loop {
            let watched = [readable(&self.stop_requests), readable(&self.inbox)];
            let [stop, is_ready] = wait(watched, self.inbox.poll_timeout())?;
            match if stop { Received::End } else { self.inbox.read(is_ready)? } {
                Received::Message(message) => return Ok(Some(message)),
                Received::Nothing => {}
                Received::End => return Ok(None),
            }
        }
    }

    /// Waits with no process running. Returns why the job is to end, if it is.
    pub fn pause(&mut self, time: Duration) -> io::Result<Option<Ending>> {
        let watched = [readable(&self.stop_requests), readable(&self.inbox)];
        let time = self.inbox.poll_timeout().map_or(time, |timeout| timeout.min(time));
        let [stop, is_ready] = wait(watched, Some(time))?;
        Ok(match self.inbox.read(is_ready)? {
            Received::Nothing => stop.then_some(Ending::Signalled),
            _ => Some(Ending::Cancelled),
        })
    }

    /// When this returns, no process is left below the worker.
    pub fn supervise(
        &mut self,
        mut running: Running,
        stdin: &[u8],
        limit: Duration,
        sink: &mut dyn Sink,
    ) -> io::Result<Ending> {
        let ending = self.watch(&mut running, stdin, Instant::now() + limit, sink)?;
        running.tree.sweep();
        for stream in [Stream::Stdout, Stream::Stderr] {
            for _ in 0..LAST_READS {
                if !running.read(stream, &mut self.buffer, sink) {
                    break;
                }
            }
        }
        Ok(ending)
    }

    fn watch(
        &mut self,
        running: &mut Running,
        mut unsent: &[u8],
        deadline: Instant,
        sink: &mut dyn Sink,
    ) -> io::Result<Ending> {
        let mut exited = None;
        let mut final_since = None;
        loop {
            if sink.should_stop() {
                return Ok(Ending::Cancelled);
            }
            running.feed(&mut unsent);
            final_since = sink.has_final_record().then(|| final_since.unwrap_or_else(Instant::now));
            let (until, ending) = match (exited, final_since) {
                (Some((at, status)), _) => (at + FLUSH_GRACE, Ending::Exited(status)),
                (None, Some(since)) => (deadline.min(since + LINGER_GRACE), Ending::Lingered),
                (None, None) => (deadline, Ending::TimedOut),
            };
            let is_drained = exited.is_some() && running.outputs.iter().all(Option::is_none);
            if is_drained || Instant::now() >= until {
                return Ok(ending);
            }
            let wake_at = sink.tick().map_or(until, |due| due.min(until));
            let left = wake_at.saturating_duration_since(Instant::now());
            let alarm = sink.alarm();
            let [is_ready, alarm, stop, child, _, stdout, stderr] = wait(
                [
                    readable(&self.inbox),
                    alarm.as_ref().and_then(readable),
                    readable(&self.stop_requests),
                    readable(&self.child_exits),
                    running.stdin.as_ref().and_then(writable),
                    running.outputs[0].as_ref().and_then(readable),
                    running.outputs[1].as_ref().and_then(readable),
                ],
                Some(self.inbox.poll_timeout().map_or(left, |timeout| timeout.min(left))),
            )?;
            if child {
                self.child_exits.clear();
                exited = exited.or(running.tree.reap().map(|status| (Instant::now(), status)));
            }
            let is_dismissed = !matches!(self.inbox.read(is_ready)?, Received::Nothing);
            if is_dismissed || stop || alarm {
                return Ok(match exited {
                    Some((_, status)) if status.success() && !stop => Ending::Exited(status),
                    _ if is_dismissed || alarm => Ending::Cancelled,
                    _ => Ending::Signalled,
                });
            }
            for (stream, is_readable) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)] {
                if is_readable {
                    running.read(stream, &mut self.buffer, sink);
                }
            }
        }
    }
}
