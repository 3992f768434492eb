//! The far end's own folder, which stands in for the server's files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::{PACK, RUN_DIR, bootstrap, pulse};
use crate::domain::outcome::Outcome;
use crate::sys::files::{self, Durability};
use crate::sys::process;
use crate::worker::parcel::{self, Parcel, Receiver};
use crate::worker::protocol::{FromWorker, Job, Setup, report};
use crate::workspace::snapshot::{Source, remove_if_unused};
use crate::workspace::{WorkspaceError, blobs};

pub fn greet() -> io::Result<()> {
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| process::host_name());
    io::stdout().write_all(bootstrap::greeting(&node).as_bytes())
}

pub struct Depot {
    dir: PathBuf,
    receiver: Receiver,
    source: Option<Source>,
    /// The commit made here for each tree that was sent.
    commits: BTreeMap<String, String>,
}

impl Depot {
    /// Points `setup` at this machine's folders.
    pub fn open(setup: &mut Setup, lease: Duration) -> io::Result<Self> {
        std::thread::Builder::new().spawn(move || {
            while report(&FromWorker::Alive).is_ok() {
                std::thread::sleep(pulse(lease));
            }
        })?;
        let dir = files::private_temp_dir("ps-node-")?.keep().canonicalize()?;
        let receiver = Receiver::new(&dir, Durability::Rebuildable);
        let mut depot = Self { dir, receiver, source: None, commits: BTreeMap::new() };
        if let Some(workspace) = &mut setup.workspace {
            workspace.source = workspace.source.on_node(&depot.dir).map_err(io::Error::other)?;
            workspace.run_dir = depot.dir.join(RUN_DIR);
            depot.source = Some(workspace.source.clone());
        }
        Ok(depot)
    }

    pub fn take(&mut self, parcel: &Parcel) -> io::Result<()> {
        self.receiver.take(parcel)
    }

    /// Turns the tree that the job names into a commit here.
    pub fn prepare(&mut self, job: &mut Job) -> Result<(), WorkspaceError> {
        let Some(source) = &self.source else { return Ok(()) };
        if !self.commits.contains_key(&job.snapshot) {
            self.commits
                .insert(job.snapshot.clone(), source.receive(&self.dir.join(PACK), &job.snapshot)?);
        }
        job.snapshot = self.commits[&job.snapshot].clone();
        Ok(())
    }

    /// Sends the files that an outcome refers to, ahead of it.
    pub fn hand_in(&self, outcome: &Outcome) -> io::Result<()> {
        let Some(changes) = &outcome.changes else { return Ok(()) };
        let run_dir = self.dir.join(RUN_DIR);
        for name in blobs::stored_with(changes) {
            parcel::send(&run_dir.join(&name), &name, |piece| report(&FromWorker::Parcel(piece)))?;
        }
        files::remove_tree(&run_dir)
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        remove_if_unused(&self.dir);
    }
}
