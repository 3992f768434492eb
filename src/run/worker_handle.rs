//! The server's end of one worker.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::slot_number::SlotNumber;
use crate::agent::environment;
use crate::domain::outcome::{Failure, Outcome, Reason, Usage};
use crate::domain::text::printable;
use crate::store::jsonl;
use crate::sys::{logging, process, tree};
use crate::worker;
pub use crate::worker::protocol::JobEvent;
use crate::worker::protocol::{Finished, FromWorker, Job, ToWorker};

/// How long a worker has to exit once its input is closed. It sweeps at once, but may then
/// have a large workspace to save and remove.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Tells this process's workers from the orphans that it adopts when one dies.
static WORKERS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

fn workers() -> MutexGuard<'static, BTreeSet<u32>> {
    WORKERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a worker's child is.
pub enum Role {
    Subagent,
    TrialHost,
}

/// What the owner of a running job wants of it. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum JobControl {
    Continue,
    StopSpending,
    /// Stop listening, and leave the worker to its job.
    HandOver,
    Kill,
}

/// Where a remote worker's worker runs.
pub struct Placement {
    pub agent: String,
    pub node: String,
    /// Counts the worker against its host's slots.
    pub _held: Arc<()>,
}

pub struct WorkerHandle {
    /// Absent for a worker on this machine.
    pub placement: Option<Placement>,
    /// Taken with the first job.
    number: Option<SlotNumber>,
    /// The worker and its process id. Absent if another process started the worker.
    child: Option<(u32, Child)>,
    /// Closing it makes the worker sweep and exit.
    input: Option<Sender>,
    output: BufReader<Receiver>,
    line: Vec<u8>,
    /// The set-up message, until it is sent with the first job.
    setup: Option<Arc<[u8]>>,
    /// What the current job has cost, which was paid even if the worker is then lost.
    spent: Usage,
}

/// What goes with a worker's pipes when it changes hands in the middle of a job.
#[derive(Serialize, Deserialize)]
pub struct BusyWorker {
    node: Option<String>,
    number: Option<usize>,
    /// Bytes that were read from the worker and not yet parsed.
    unread: Vec<u8>,
    spent: Usage,
}

impl WorkerHandle {
    pub fn start(setup: Arc<[u8]>, role: Role) -> io::Result<Self> {
        let mut workers = workers();
        let mut child = Command::new(process::own_executable()?)
            .arg0("subagent-worker")
            .arg(match role {
                Role::Subagent => worker::COMMAND,
                Role::TrialHost => worker::HOST_COMMAND,
            })
            .env_clear()
            .envs(environment::base())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (Some(pid), Some(input), Some(output)) =
            (child.id(), child.stdin.take(), child.stdout.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        workers.insert(pid);
        tracing::debug!(pid, "worker started");
        Ok(Self {
            placement: None,
            number: None,
            child: Some((pid, child)),
            input: Some(Sender::from_owned_fd(input.into_owned_fd()?)?),
            output: BufReader::new(Receiver::from_owned_fd(output.into_owned_fd()?)?),
            line: Vec::new(),
            setup: Some(setup),
            spent: Usage::default(),
        })
    }

    /// Adds the worker's two pipes to `files`. The worker stays this process's child, to be waited for.
    pub fn hand_over(mut self, files: &mut Vec<OwnedFd>) -> io::Result<BusyWorker> {
        self.line.extend(self.output.buffer());
        files.push(self.input.ok_or(io::ErrorKind::BrokenPipe)?.into_nonblocking_fd()?);
        files.push(self.output.into_inner().into_nonblocking_fd()?);
        if let Some((pid, mut child)) = self.child {
            tokio::spawn(async move { reap(pid, &mut child).await });
        }
        let node = self.placement.map(|placement| placement.node);
        Ok(BusyWorker {
            node,
            number: self.number.map(|number| number.0),
            unread: self.line,
            spent: self.spent,
        })
    }

    pub fn adopt(busy: BusyWorker, input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        let placement = |node| Placement { agent: String::new(), node, _held: Arc::default() };
        Ok(Self {
            placement: busy.node.map(placement),
            number: busy.number.map(SlotNumber::take_from),
            child: None,
            input: Some(Sender::from_owned_fd(input)?),
            output: BufReader::new(Receiver::from_owned_fd(output)?),
            line: busy.unread,
            setup: None,
            spent: busy.spent,
        })
    }

    pub fn number(&mut self, lowest: usize) -> usize {
        self.number.get_or_insert_with(|| SlotNumber::take_from(lowest)).0
    }

    /// An adopted worker is set up for another snapshot, so it takes no further job.
    pub fn takes_jobs(&mut self) -> bool {
        self.input.is_some()
            && self.child.as_mut().is_some_and(|(_, child)| matches!(child.try_wait(), Ok(None)))
    }

    /// For a worker with a route: the node's name once a worker is there, or the launcher's refusal.
    pub async fn ready(&mut self) -> Result<String, String> {
        let answer = async {
            self.write(&[]).await?;
            self.next_message().await
        };
        match answer.await {
            Ok(FromWorker::Ready { node }) => Ok(node),
            Ok(FromWorker::Refused(refusal)) => Err(refusal),
            _ => Err(format!("the worker {} before it was ready", self.close().await)),
        }
    }

    pub async fn run(
        &mut self,
        job: Job,
        control: watch::Receiver<JobControl>,
        on_event: impl Fn(JobEvent),
    ) -> Finished {
        self.follow_job(Some(job), control, on_event).await.unwrap_or_default()
    }

    /// An item is done only when its final record arrives. Anything else is a lost worker.
    ///
    /// Without a `job`, this follows the one that the worker already has. It returns `None` when
    /// the worker is ready to be handed over.
    pub async fn follow_job(
        &mut self,
        job: Option<Job>,
        mut control: watch::Receiver<JobControl>,
        on_event: impl Fn(JobEvent),
    ) -> Option<Finished> {
        if job.is_some() {
            self.spent = Usage::default();
        }
        let mut killed = control.clone();
        let mut is_killed = false;
        let report = tokio::select! {
            exchanged = self.exchange(job, &mut control, &on_event) => match exchanged {
                Ok(Some(finished)) => Some(finished),
                // The worker is to be handed over.
                Ok(None) => return None,
                Err(_) => None,
            },
            _ = killed.wait_for(|order| *order == JobControl::Kill) => {
                is_killed = true;
                None
            }
        };
        let report = if is_killed { self.kill_job(&on_event).await } else { report };
        if let Some(mut finished) = report {
            // A worker that reports its own loss is on its way out.
            if let Some(Failure { reason: Reason::WorkerLost, .. }) = finished.outcome.failure() {
                self.input = None;
                if finished.outcome.usage.tokens().is_none() {
                    finished.outcome.usage = self.spent;
                }
            }
            return Some(finished);
        }
        let how = self.close().await;
        tracing::debug!(is_killed, "the worker {how} before it reported");
        let lost = Failure::new(Reason::WorkerLost, format!("the worker {how} before it reported"));
        let outcome = if is_killed { Outcome::cancelled() } else { Outcome::failed(lost) };
        Some(Outcome { usage: self.spent, ..outcome }.into())
    }

    /// Closes the worker's input, and returns the report that it may still send.
    async fn kill_job(&mut self, on_event: &impl Fn(JobEvent)) -> Option<Finished> {
        self.input = None;
        tokio::time::timeout(EXIT_TIMEOUT, self.receive(on_event)).await.ok()?.ok()
    }

    async fn exchange(
        &mut self,
        job: Option<Job>,
        control: &mut watch::Receiver<JobControl>,
        on_event: &impl Fn(JobEvent),
    ) -> io::Result<Option<Finished>> {
        if let Some(job) = job {
            self.write(&jsonl::encode(&ToWorker::Job(Box::new(job)))?).await?;
        }
        let mut handled = JobControl::Continue;
        while handled != JobControl::HandOver {
            let order =
                async { control.wait_for(|order| *order > handled).await.map(|order| *order) };
            tokio::select! {
                finished = self.receive(on_event) => return finished.map(Some),
                Ok(order) = order => handled = order,
            }
            if handled == JobControl::StopSpending {
                // A worker that has gone may still have left its result.
                let _ = self.write(&jsonl::encode(&ToWorker::BudgetSpent)?).await;
            }
        }
        Ok(None)
    }

    /// Writes the set-up first, if the worker has not had it yet.
    async fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let input = self.input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        if let Some(setup) = self.setup.take() {
            input.write_all(&setup).await?;
        }
        input.write_all(line).await
    }

    async fn receive(&mut self, on_event: &impl Fn(JobEvent)) -> io::Result<Finished> {
        loop {
            match self.next_message().await? {
                FromWorker::Progress(event) => {
                    if let JobEvent::Spent(so_far) = event {
                        self.spent = so_far;
                    }
                    on_event(event);
                }
                FromWorker::Finished(finished) => return Ok(*finished),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    /// Passes the worker's log lines on. It is safe to cancel: a partial line stays in `self.line`.
    async fn next_message(&mut self) -> io::Result<FromWorker> {
        loop {
            // An adopted worker may start with several lines.
            if !self.line.contains(&b'\n') {
                self.output.read_until(b'\n', &mut self.line).await?;
            }
            let end = memchr::memchr(b'\n', &self.line).map_or(self.line.len(), |at| at + 1);
            let rest = self.line.split_off(end);
            match serde_json::from_slice(&std::mem::replace(&mut self.line, rest))? {
                FromWorker::Log(line) => logging::write_line(printable(&line)),
                message => return Ok(message),
            }
        }
    }

    /// Ends the worker and all below it, and says how it ended.
    pub async fn close(&mut self) -> String {
        self.input = None;
        self.number = None;
        let exit = async {
            while self.next_message().await.is_ok() {}
            Some(self.child.as_mut()?.1.wait().await)
        };
        let has_exited = tokio::time::timeout(EXIT_TIMEOUT, exit).await.is_ok();
        let Some((pid, child)) = &mut self.child else { return "ended".into() };
        if !has_exited {
            tracing::warn!(pid, "killing a worker that did not exit");
            tree::kill_tree(*pid);
        }
        reap(*pid, child).await
    }
}

/// Waits for a worker, and ends what it left if it died.
async fn reap(pid: u32, child: &mut Child) -> String {
    let status = child.wait().await;
    let was_open = workers().remove(&pid);
    if was_open && !status.as_ref().is_ok_and(|status| status.success()) {
        let is_worker = |pid: nix::unistd::Pid| workers().contains(&pid.as_raw().cast_unsigned());
        let sweep = tokio::task::spawn_blocking(move || tree::kill_left_by(pid, is_worker));
        if let Err(error) = sweep.await {
            tracing::warn!(pid, "cannot end what a dead worker left: {error}");
        }
    }
    status.map_or_else(|error| format!("was lost ({error})"), process::describe_exit)
}
