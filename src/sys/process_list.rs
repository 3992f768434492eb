//! The whole process table at one moment, read the same way on every system.

use std::ffi::OsStr;

use nix::unistd::{Pid, getsid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub session: Option<Pid>,
    /// In seconds. With the id, it tells a process from a later one that is given the same id.
    pub started: u64,
}

/// Every process that has not ended.
pub fn all() -> Vec<Process> {
    let system = read(ProcessesToUpdate::All, ProcessRefreshKind::nothing());
    let alive = system.processes().values().filter(|it| it.status() != ProcessStatus::Zombie);
    let describe = |process: &sysinfo::Process| Process {
        pid: to_nix_pid(process.pid()),
        parent: process.parent().map(to_nix_pid),
        session: getsid(Some(to_nix_pid(process.pid()))).ok(),
        started: process.start_time(),
    };
    alive.map(describe).collect()
}

/// Those of `pids` that were started with this `NAME=value`, as far as the system shows it.
pub fn with_variable(pids: impl Iterator<Item = Pid>, entry: &OsStr) -> Vec<Pid> {
    let pids: Vec<_> = pids.map(to_sysinfo_pid).collect();
    let details = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
    let system = read(ProcessesToUpdate::Some(&pids), details);
    let has_it = |process: &&sysinfo::Process| process.environ().iter().any(|it| it == entry);
    system.processes().values().filter(has_it).map(|process| to_nix_pid(process.pid())).collect()
}

/// Look-ups of single processes, which Linux answers faster from `/proc`.
#[cfg(any(test, not(target_os = "linux")))]
pub mod lookup {
    use super::*;

    pub fn children(pid: Pid) -> Vec<Pid> {
        all().iter().filter(|it| it.parent == Some(pid)).map(|child| child.pid).collect()
    }

    pub fn parent(pid: Pid) -> Option<Pid> {
        let pid = to_sysinfo_pid(pid);
        let system = read(ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing());
        system.process(pid)?.parent().map(to_nix_pid)
    }

    pub fn arguments(pid: Pid) -> Vec<String> {
        let pid = to_sysinfo_pid(pid);
        let details = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
        let system = read(ProcessesToUpdate::Some(&[pid]), details);
        let words = system.process(pid).into_iter().flat_map(sysinfo::Process::cmd);
        words.map(|word| word.to_string_lossy().into_owned()).collect()
    }

    #[test]
    fn a_child_is_found_with_its_parent_and_arguments() {
        use std::process::{Command, Stdio};

        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let pid = Pid::from_raw(child.id().cast_signed());
        assert!(children(Pid::this()).contains(&pid));
        assert_eq!(parent(pid), Some(Pid::this()));
        assert_eq!(arguments(pid)[1..], ["-c", "echo; read line"]);
        child.wait().unwrap();
    }
}

fn read(which: ProcessesToUpdate, details: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(which, true, details.without_tasks());
    system
}

fn to_nix_pid(pid: sysinfo::Pid) -> Pid {
    Pid::from_raw(pid.as_u32().cast_signed())
}

fn to_sysinfo_pid(pid: Pid) -> sysinfo::Pid {
    sysinfo::Pid::from_u32(pid.as_raw().cast_unsigned())
}
