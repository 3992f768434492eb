//! Facts about processes, read from `/proc`, and commands run to their end.

use std::fs;
use std::process::{Command, Stdio};

use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{poll, wait_until};

fn status_field(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.to_owned())
}

/// A zombie counts as ended, since a container's first process may never reap it.
pub fn is_alive(pid: Pid) -> bool {
    status_field(pid, "State").is_some_and(|state| state != "Z" && state != "X")
}

#[track_caller]
pub fn wait_until_gone(pids: &[Pid]) {
    wait_until(&format!("the end of processes {pids:?}"), || !pids.iter().copied().any(is_alive));
}

pub fn parent(pid: Pid) -> Option<Pid> {
    status_field(pid, "PPid")?.parse().ok().map(Pid::from_raw)
}

pub fn descendants(root: Pid) -> Vec<Pid> {
    let links: Vec<(Pid, Pid)> = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
        .filter_map(|pid| Some((pid, parent(pid)?)))
        .collect();
    let mut found = Vec::new();
    let mut unvisited = vec![root];
    while let Some(visited) = unvisited.pop() {
        for &(child, _) in links.iter().filter(|link| link.1 == visited) {
            found.push(child);
            unvisited.push(child);
        }
    }
    found
}

/// The argument vector, program first. Empty once the process has ended.
pub fn argv(pid: Pid) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

/// The most memory that a live process has had resident, in bytes.
pub fn peak_memory(pid: Pid) -> u64 {
    let kibibytes = status_field(pid, "VmHWM").expect("a live process");
    kibibytes.parse::<u64>().unwrap() * 1024
}

/// How a command ended and what it printed.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs `command` with no input.
    #[track_caller]
    pub fn run(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let mut child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        if poll(|| child.try_wait().unwrap()).is_none() {
            child.kill().unwrap();
        }
        Self {
            code: child.wait().unwrap().code(),
            stdout: fs::read_to_string(stdout.path()).unwrap(),
            stderr: fs::read_to_string(stderr.path()).unwrap(),
        }
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
