//! Finding an owner's descendants where there is no subreaper, as on macOS.
//!
//! There an orphan becomes a child of process 1, so it has to be known by other signs. A process
//! belongs to the owner if:
//!
//! - its parent is the owner, or belongs to it;
//! - its session was started by the owner, or by a process that belongs to it;
//! - it was started with the owner's mark in its environment; or
//! - it belonged at an earlier scan.

use std::collections::HashSet;
use std::io;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::unistd::Pid;

use super::process_list::{self, Process};

const MARK: &str = "PARALLEL_OWNER";
/// Each scan reads the whole process table.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);

pub struct Lineage {
    owner: Pid,
    mark: String,
    /// As of the last scan: ids with their start times, and the sessions that still had a member.
    members: HashSet<(Pid, u64)>,
    sessions: HashSet<Pid>,
}

impl Lineage {
    /// For a child of this process that owned a tree, and has died.
    pub fn of_child(child: Pid) -> Self {
        Self::new(Pid::this(), child)
    }

    /// The mark is made of two ids, so that the owner's parent knows it without being told.
    fn new(parent: Pid, owner: Pid) -> Self {
        let mark = format!("{parent}.{owner}");
        Self { owner, mark, members: HashSet::new(), sessions: HashSet::new() }
    }

    /// All processes that belong to the owner now.
    pub fn scan(&mut self) -> Vec<Pid> {
        let mut table = process_list::all();
        // Nothing older than this process can be one, so no such environment is read.
        let since = table.iter().find(|it| it.pid == Pid::this()).map_or(0, |own| own.started);
        table.retain(|it| it.started >= since && it.pid != Pid::this());
        let entry = format!("{MARK}={}", self.mark);
        let marked = process_list::with_variable(table.iter().map(|it| it.pid), entry.as_ref());
        self.update(table, &marked)
    }

    fn update(&mut self, mut others: Vec<Process>, marked: &[Pid]) -> Vec<Pid> {
        let mut found: Vec<Process> = Vec::new();
        // A session is named by its leader's id, so these are the owner's sessions too.
        let mut ids = HashSet::from([self.owner]);
        loop {
            let belongs = |process: &mut Process| {
                process.parent.is_some_and(|parent| ids.contains(&parent))
                    || (process.session)
                        .is_some_and(|it| ids.contains(&it) || self.sessions.contains(&it))
                    || marked.contains(&process.pid)
                    || self.members.contains(&(process.pid, process.started))
            };
            let more: Vec<_> = others.extract_if(.., belongs).collect();
            if more.is_empty() {
                break;
            }
            ids.extend(more.iter().map(|process| process.pid));
            found.extend(more);
        }
        // An empty session is forgotten, since its id may then be given out again.
        let sessions = found.iter().filter_map(|process| process.session);
        self.sessions =
            sessions.filter(|it| ids.contains(it) || self.sessions.contains(it)).collect();
        self.members = found.iter().map(|process| (process.pid, process.started)).collect();
        found.iter().map(|process| process.pid).collect()
    }
}

/// This process's own lineage. A thread keeps scanning, to see a process that hides its
/// environment while it still has its parent.
pub struct Tracker {
    lineage: Arc<Mutex<Lineage>>,
    /// Dropping it ends the thread.
    _stop: mpsc::Sender<()>,
}

impl Tracker {
    /// Marks `command`, which is about to be started.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let lineage = Lineage::new(Pid::parent(), Pid::this());
        command.env(MARK, &lineage.mark);
        let lineage = Arc::new(Mutex::new(lineage));
        let (stop, stopped) = mpsc::channel();
        let shared = Arc::clone(&lineage);
        std::thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(SCAN_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                scan_shared(&shared);
            }
        })?;
        Ok(Self { lineage, _stop: stop })
    }

    pub fn scan(&self) -> Vec<Pid> {
        scan_shared(&self.lineage)
    }
}

fn scan_shared(lineage: &Mutex<Lineage>) -> Vec<Pid> {
    lineage.lock().unwrap_or_else(PoisonError::into_inner).scan()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWNER: i32 = 10;

    fn lineage() -> Lineage {
        Lineage::new(Pid::from_raw(9), Pid::from_raw(OWNER))
    }

    /// Each row is an id, a parent, a session and a start time.
    fn scan(lineage: &mut Lineage, rows: &[(i32, i32, i32, u64)], marked: &[i32]) -> Vec<i32> {
        let process = |&(pid, parent, session, started)| Process {
            pid: Pid::from_raw(pid),
            parent: Some(Pid::from_raw(parent)),
            session: Some(Pid::from_raw(session)),
            started,
        };
        let marked: Vec<_> = marked.iter().copied().map(Pid::from_raw).collect();
        let found = lineage.update(rows.iter().map(process).collect(), &marked);
        let mut found: Vec<_> = found.into_iter().map(Pid::as_raw).collect();
        found.sort_unstable();
        found
    }

    #[test]
    fn an_orphan_is_known_by_its_session_or_its_mark_and_brings_its_children() {
        let rows =
            [(11, 1, OWNER, 0), (13, 12, 13, 0), (12, 1, 12, 0), (14, 1, 13, 0), (20, 1, 20, 0)];
        assert_eq!(scan(&mut lineage(), &rows, &[12]), [11, 12, 13, 14]);
    }

    #[test]
    fn a_marked_process_does_not_bring_a_session_that_it_did_not_start() {
        let mut lineage = lineage();
        let rows = [(11, 1, 1, 0), (20, 1, 1, 0)];
        assert_eq!(scan(&mut lineage, &rows, &[11]), [11]);
        assert_eq!(scan(&mut lineage, &rows, &[11]), [11]);
    }

    #[test]
    fn what_was_seen_once_is_known_after_its_parent_and_its_leader_have_gone() {
        let mut lineage = lineage();
        scan(&mut lineage, &[(11, OWNER, OWNER, 0), (12, 11, 12, 0), (13, 11, OWNER, 0)], &[]);
        assert_eq!(scan(&mut lineage, &[(13, 1, 13, 0), (14, 1, 12, 1)], &[]), [13, 14]);
    }

    #[test]
    fn an_id_that_is_given_out_again_is_a_strangers() {
        let mut lineage = lineage();
        scan(&mut lineage, &[(11, OWNER, OWNER, 0), (12, 11, 12, 0)], &[]);
        assert!(scan(&mut lineage, &[(11, 1, 5, 7)], &[]).is_empty());
        assert!(scan(&mut lineage, &[(12, 1, 12, 8)], &[]).is_empty());
    }
}
