//! Removing old runs, each with the workspaces that it left.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::RunStore;
use crate::store::journal::{self, JOURNAL, Journal, OwnedJournal};
use crate::sys::files;

/// A call waits for this, so a long backlog is cleared over several calls.
const TIME_BUDGET: Duration = Duration::from_millis(250);

/// What cannot be removed now is tried again with the next run.
pub fn prune(store: &RunStore, keep: Duration) {
    let started = Instant::now();
    let is_old = |path: &Path| {
        let modified = path.metadata().and_then(|meta| meta.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > keep))
    };
    let runs = fs::read_dir(store.runs_dir()).into_iter().flatten().flatten();
    for dir in runs.map(|entry| entry.path()).take_while(|_| started.elapsed() < TIME_BUDGET) {
        let path = dir.join(JOURNAL);
        let removed = if is_old(&path) && !journal::is_owned(&dir) {
            remove_unless_it_holds_edits(store, &dir)
        } else if !path.exists() && is_old(&dir) {
            fs::remove_dir_all(&dir)
        } else {
            continue;
        };
        if let Err(error) = removed {
            tracing::debug!("cannot prune {}: {error}", dir.display());
        }
    }
}

fn remove_unless_it_holds_edits(store: &RunStore, dir: &Path) -> io::Result<()> {
    // The run is owned while it goes, so that no retry can start on it.
    match Journal::read(dir).and_then(OwnedJournal::take) {
        Ok(run) if !run.ledger.items.iter().any(|item| item.has_unapplied_edits()) => {
            store.mark_reply_delivered(&run.id, &run.ledger.header.fingerprint);
            for work_dir in store.work_dirs_of(&run.ledger).filter(|dir| dir.exists()) {
                files::remove_tree(&work_dir)?;
            }
            fs::remove_dir_all(dir)
        }
        // The journal is touched, or every call would spend its time reading the same runs.
        _ => File::open(dir.join(JOURNAL))?.set_modified(SystemTime::now()),
    }
}
