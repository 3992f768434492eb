//! The bridge: to the server it is the worker, and to the remote worker it is the server.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::link::{Incoming, Link, Outgoing};
use super::{PACK, RUN_DIR, bootstrap, heartbeat};
use crate::agent::route::Route;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::domain::text::one_line;
use crate::sys::files::{self, Durability};
use crate::worker::file_chunk::Receiver;
use crate::worker::protocol::{FromWorker, Job, JobKind, Setup, ToWorker, WorkspaceSetup, report};
use crate::worker::supervisor::Supervisor;
use crate::workspace::snapshot::NAMED_FILES;
use crate::workspace::{self, WorkspaceError, blobs};

/// For the remote worker to sweep, send its work and clean up, once the server has gone.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// For a launcher that has closed its output to exit and say why.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

enum Event {
    /// `None` when the server has gone.
    Server(Option<ToWorker>),
    Node(Incoming),
}

enum Ending {
    Dismissed,
    Closed,
    Fault(String),
}

struct Bridge {
    route: Route,
    link: Link,
    masker: &'static Masker,
    /// Kept here until the remote worker has greeted.
    setup: Option<Setup>,
    workspace: Option<(WorkspaceSetup, Receiver)>,
    node: Option<String>,
    /// Each snapshot that the node has, as a commit here and a tree there.
    sent: Vec<(String, String)>,
    has_job: bool,
    /// When the remote worker counts as lost, or has had its time to say goodbye.
    deadline: Option<Instant>,
    is_dismissed: bool,
}

pub fn serve(
    route: Route,
    setup: Setup,
    masker: Masker,
    mut supervisor: Supervisor,
) -> io::Result<()> {
    // The thread that reads the launcher's stderr needs the masker for as long as this process lives.
    let masker = &*Box::leak(Box::new(masker));
    // Bounded, so that a fast node cannot fill this process with files.
    let (events, inbox) = mpsc::sync_channel(16);
    let from_node = events.clone();
    // Sending fails only once the bridge has stopped listening.
    let deliver = move |incoming| drop(from_node.send(Event::Node(incoming)));
    let link = match Link::open(&route, masker, deliver) {
        Ok(link) => link,
        Err(error) => {
            return report(&FromWorker::Refused(format!("cannot start {}: {error}", route.name)));
        }
    };
    link.send(Outgoing::Text(bootstrap::script(&route)?));
    supervisor.inbox.passes_notices = true;
    std::thread::Builder::new().spawn(move || {
        while let Ok(Some(message)) = supervisor.receive() {
            events.send(Event::Server(Some(message)))?;
        }
        events.send(Event::Server(None))
    })?;
    let with_receiver = |workspace: WorkspaceSetup| {
        let receiver = Receiver::new(&workspace.run_dir, Durability::Synced);
        (workspace, receiver)
    };
    let mut bridge = Bridge {
        workspace: setup.workspace.clone().map(with_receiver),
        setup: Some(Setup { lease: Some(route.lost_after), other_keys: Vec::new(), ..setup }),
        route,
        link,
        masker,
        node: None,
        sent: Vec::new(),
        has_job: false,
        deadline: None,
        is_dismissed: false,
    };
    let ending = bridge.forward_all(&inbox);
    drop(inbox);
    bridge.end(ending)
}

impl Bridge {
    fn forward_all(&mut self, inbox: &mpsc::Receiver<Event>) -> Ending {
        loop {
            let left = self
                .deadline
                .map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let step = match inbox.recv_timeout(left) {
                Ok(Event::Server(Some(message))) => {
                    self.forward_to_node(message).map_err(|error| error.to_string())
                }
                Ok(Event::Server(None)) if self.node.is_some() => {
                    self.link.hang_up();
                    self.is_dismissed = true;
                    self.deadline = Some(Instant::now() + SHUTDOWN_TIMEOUT);
                    Ok(())
                }
                Ok(Event::Server(None)) => return Ending::Dismissed,
                Ok(Event::Node(Incoming::Line(line))) if self.node.is_none() => {
                    self.handshake(&line)
                }
                Ok(Event::Node(Incoming::Line(line))) => {
                    self.forward_to_server(&line).map_err(|error| error.to_string())
                }
                Ok(Event::Node(Incoming::Closed(None))) => return Ending::Closed,
                Ok(Event::Node(Incoming::Closed(Some(error)))) => Err(error.to_string()),
                Err(_) => Err(format!("it was silent for {:?}", self.route.lost_after)),
            };
            if let Err(cause) = step {
                return Ending::Fault(cause);
            }
        }
    }

    fn handshake(&mut self, line: &[u8]) -> Result<(), String> {
        let text = String::from_utf8_lossy(line);
        match bootstrap::read_greeting(&text) {
            Some((bootstrap::VERSION, node)) => {
                let node = self.route.node.clone().unwrap_or_else(|| one_line(node, 80));
                self.link.send(Outgoing::Heartbeat(heartbeat(self.route.lost_after)));
                if let Some(setup) = self.setup.take() {
                    self.link.send(Outgoing::Message(ToWorker::Setup(Box::new(setup))));
                }
                tracing::debug!(%node, "remote worker ready");
                // If the server is gone, its own event follows.
                let _ = report(&FromWorker::Ready { node: node.clone() });
                self.node = Some(node);
                self.deadline = Some(Instant::now() + self.route.lost_after);
            }
            Some((version, node)) => {
                return Err(format!(
                    "the worker on {node} is version {version}, and this server is version {}. Install the same version there, or remove the launcher's `worker` to have it sent",
                    bootstrap::VERSION
                ));
            }
            None if text.trim_end().ends_with(bootstrap::BINARY_REQUEST) => {
                self.link.send(Outgoing::Binary)
            }
            None => self.link.keep_stray_line(line),
        }
        Ok(())
    }

    fn forward_to_node(&mut self, mut message: ToWorker) -> Result<(), WorkspaceError> {
        if let ToWorker::Job(job) = &mut message {
            self.has_job = true;
            self.send_files(job)?;
        }
        self.link.send(Outgoing::Message(message));
        Ok(())
    }

    fn send_files(&mut self, job: &mut Job) -> Result<(), WorkspaceError> {
        let Some((WorkspaceSetup { source, run_dir, .. }, _)) = &self.workspace else {
            return Ok(());
        };
        let send = |path, name| self.link.send(Outgoing::File { path, name });
        if self.sent.is_empty() {
            for path in source.named_files() {
                send(source.root.join(&path), Path::new(NAMED_FILES).join(path));
            }
        }
        let tree = match self.sent.iter().find(|(commit, _)| *commit == job.start_commit) {
            Some((_, tree)) => tree.clone(),
            None => {
                let tree = source.tree_of(&job.start_commit)?;
                if self.sent.iter().all(|(_, sent)| *sent != tree) {
                    let base = self.sent.last().map(|(_, tree)| tree.as_str());
                    send(source.pack(&tree, base)?, PACK.into());
                }
                self.sent.push((job.start_commit.clone(), tree.clone()));
                tree
            }
        };
        job.start_commit = tree;
        let mut names = Vec::new();
        match &job.kind {
            JobKind::Item(item) => {
                names.extend(blobs::names(&item.earlier_edits));
                names.extend(item.earlier_ignored.iter().map(Into::into));
            }
            JobKind::Check(check) => names.extend(blobs::names(&check.edits)),
            JobKind::Review(review) => names.extend(blobs::names(&review.edits)),
            JobKind::Batch(_) | JobKind::Summary(_) | JobKind::Standalone(_) => {}
        }
        for name in names {
            if run_dir.join(&name).exists() {
                send(run_dir.join(&name), Path::new(RUN_DIR).join(name));
            }
        }
        Ok(())
    }

    fn forward_to_server(&mut self, line: &[u8]) -> io::Result<()> {
        let Ok(mut message) = serde_json::from_slice(line) else {
            self.link.keep_stray_line(line);
            return Ok(());
        };
        if !self.is_dismissed {
            self.deadline = Some(Instant::now() + self.route.lost_after);
        }
        match (&message, &mut self.workspace) {
            (FromWorker::Alive, _) => return Ok(()),
            (FromWorker::Log(_), _) => {}
            (FromWorker::FileChunk(chunk), Some((_, receiver)))
                if blobs::is_stored_name(&chunk.name) =>
            {
                return receiver.accept(chunk);
            }
            (FromWorker::Progress(_), _) if self.has_job => {}
            (FromWorker::Finished(finished), _)
                if self.has_job && stays_in_project(&finished.outcome) =>
            {
                self.has_job = false
            }
            _ => return Err(io::Error::other("it sent something that no worker would")),
        }
        // The node knows only its own agent's credentials.
        if let Cow::Owned(masked) = self.masker.mask_real(line) {
            message = serde_json::from_slice(&masked)?;
        }
        // If the server is gone, its own event follows.
        let _ = report(&message);
        Ok(())
    }

    /// A launcher's exit code says nothing: `srun` may exit 0 when its node dies.
    fn end(self, ending: Ending) -> io::Result<()> {
        let timeout = if matches!(ending, Ending::Closed) { EXIT_TIMEOUT } else { Duration::ZERO };
        let (how, stderr) = self.link.close(timeout);
        let cause = match ending {
            _ if self.is_dismissed => return Ok(()),
            Ending::Dismissed => return Ok(()),
            Ending::Closed => format!("{} {how}", self.route.name),
            Ending::Fault(cause) => cause,
        };
        let mut detail = match &self.node {
            Some(node) => format!("the worker on {node} was lost: {cause}\n{stderr}"),
            None => format!("no worker could be started: {cause}\n{stderr}"),
        };
        self.masker.mask(&mut detail);
        let detail = detail.trim_end().to_owned();
        report(&match self.node {
            // With no job, this answers the one that may be on its way.
            Some(_) => {
                let lost = Outcome::failed(Failure::new(Reason::WorkerLost, detail));
                FromWorker::Finished(Box::new(lost.into()))
            }
            None => FromWorker::Refused(detail),
        })
    }
}

/// These paths are about to be written to on this machine.
fn stays_in_project(outcome: &Outcome) -> bool {
    outcome.changes.iter().all(|changes| {
        changes.files.iter().all(|file| workspace::may_be_merged(file.path.as_ref()))
            && blobs::stored_with(changes)
                .all(|name| files::stays_below(&name) && blobs::is_stored_name(&name))
    })
}
