//! Reading the process table.

use nix::unistd::Pid;

#[cfg(not(target_os = "linux"))]
use super::process_list::lookup as platform;

pub use platform::{arguments, children, parent};

/// Parents before their children.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(pid) = found.get(next).copied() {
        found.extend(children(pid));
        next += 1;
    }
    found
}

pub fn ancestors() -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(Pid::parent()), |pid| parent(*pid))
        .take_while(|pid| pid.as_raw() > 0)
}

#[cfg(target_os = "linux")]
mod platform {
    use std::fs;
    use std::path::Path;
    use std::sync::LazyLock;

    use super::Pid;

    /// A kernel option. Without it, every look-up scans all processes.
    static LISTS_CHILDREN: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

    pub fn children(pid: Pid) -> Vec<Pid> {
        let entries = |dir: &str| fs::read_dir(dir).into_iter().flatten().flatten();
        if *LISTS_CHILDREN {
            return entries(&format!("/proc/{pid}/task"))
                .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
                .flat_map(|list| pids(&list))
                .collect();
        }
        entries("/proc")
            .flat_map(|entry| pids(&entry.file_name().to_string_lossy()))
            .filter(|other| parent(*other) == Some(pid))
            .collect()
    }

    pub fn parent(pid: Pid) -> Option<Pid> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name in brackets may itself hold spaces and brackets.
        let stat = String::from_utf8_lossy(&stat);
        pids(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?).pop()
    }

    pub fn arguments(pid: Pid) -> Vec<String> {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&line).split('\0').map(str::to_owned).collect()
    }

    fn pids(list: &str) -> Vec<Pid> {
        list.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
    }
}
