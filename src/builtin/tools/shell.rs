//! The shell tool. Credentials left this process's environment at its start.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde::Deserialize;

use crate::builtin::call::{CallResult, MAX_RESULT_BYTES};
use crate::domain::head_tail::HeadTail;
use crate::sys::drain::Drain;
use crate::sys::{process, tree};

const DEFAULT_TIMEOUT_SECONDS: u64 = 300;
/// A command that was put in the background keeps the pipe open.
const FLUSH_GRACE: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub struct Shell {
    pub command: String,
    timeout_seconds: Option<u64>,
}

pub fn run(Shell { command, timeout_seconds }: Shell) -> CallResult {
    let seconds = timeout_seconds.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let (pipe, writer) = io::pipe()?;
    let shell = if std::path::Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let mut child = Command::new(shell)
        .args(["-c", &command])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let pid = child.id();
    let output = Drain::start(pipe, HeadTail::new(MAX_RESULT_BYTES))?;
    let (exit, exited) = mpsc::channel();
    std::thread::spawn(move || exit.send(child.wait()));
    let ending = match exited.recv_timeout(Duration::from_secs(seconds)) {
        Ok(status) => process::describe_exit(status?),
        Err(_) => {
            tree::kill_tree(pid);
            format!("was stopped after {seconds} s")
        }
    };
    let printed = output.at_end(FLUSH_GRACE).take().text;
    Ok(format!("{printed}\n[The command {ending}.]").trim_start().to_owned())
}
