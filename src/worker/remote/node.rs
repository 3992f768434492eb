//! A remote worker's own folder, which stands in for the server's files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::{PACK, RUN_DIR, bootstrap, heartbeat};
use crate::domain::outcome::Outcome;
use crate::sys::files::{self, Durability};
use crate::sys::process;
use crate::worker::file_chunk::{self, Receiver};
use crate::worker::protocol::{FromWorker, Job, Setup, report};
use crate::workspace::snapshot::{SnapshotInfo, remove_if_unused};
use crate::workspace::{WorkspaceError, blobs};

pub fn greet() -> io::Result<()> {
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| process::host_name());
    io::stdout().write_all(bootstrap::greeting(&node).as_bytes())
}

pub struct NodeStore {
    dir: PathBuf,
    pub receiver: Receiver,
    source: Option<SnapshotInfo>,
    /// The commit made here for each tree that was sent.
    commits: BTreeMap<String, String>,
}

impl NodeStore {
    /// Points `setup` at this machine's folders.
    pub fn open(setup: &mut Setup, lease: Duration) -> io::Result<Self> {
        std::thread::Builder::new().spawn(move || {
            while report(&FromWorker::Alive).is_ok() {
                std::thread::sleep(heartbeat(lease));
            }
        })?;
        let dir = files::private_temp_dir("ps-node-")?.keep().canonicalize()?;
        let receiver = Receiver::new(&dir, Durability::Rebuildable);
        let mut store = Self { dir, receiver, source: None, commits: BTreeMap::new() };
        if let Some(workspace) = &mut setup.workspace {
            workspace.source = workspace.source.on_node(&store.dir).map_err(io::Error::other)?;
            workspace.run_dir = store.dir.join(RUN_DIR);
            store.source = Some(workspace.source.clone());
        }
        Ok(store)
    }

    /// Turns the tree that the job names into a commit here.
    pub fn prepare(&mut self, job: &mut Job) -> Result<(), WorkspaceError> {
        let Some(source) = &self.source else { return Ok(()) };
        if !self.commits.contains_key(&job.start_commit) {
            let commit = source.receive(&self.dir.join(PACK), &job.start_commit)?;
            self.commits.insert(job.start_commit.clone(), commit);
        }
        job.start_commit = self.commits[&job.start_commit].clone();
        Ok(())
    }

    /// Sends the files that an outcome refers to, ahead of the outcome itself.
    pub fn send_files(&self, outcome: &Outcome) -> io::Result<()> {
        let Some(changes) = &outcome.changes else { return Ok(()) };
        let run_dir = self.dir.join(RUN_DIR);
        for name in blobs::stored_with(changes).filter(|name| run_dir.join(name).exists()) {
            file_chunk::send(&run_dir.join(&name), &name, |chunk| {
                report(&FromWorker::FileChunk(chunk))
            })?;
        }
        files::remove_tree(&run_dir)
    }
}

impl Drop for NodeStore {
    fn drop(&mut self) {
        remove_if_unused(&self.dir);
    }
}
