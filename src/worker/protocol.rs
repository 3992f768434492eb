//! What the server and a worker say to each other, one JSON value a line.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file_chunk::FileChunk;
use crate::agent::masking::NamedSecrets;
use crate::agent::route::Route;
use crate::agent::secret_paths::SecretPath;
use crate::agent::spec::AgentSpec;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::FileChange;
use crate::domain::findings::report::Report;
use crate::domain::outcome::{Budget, Outcome, Output, Usage, Verdict};
use crate::store::jsonl;
use crate::workspace::snapshot::SnapshotInfo;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    Setup(Box<Setup>),
    Job(Box<Job>),
    /// May come during a job. The relay then forwards nothing more.
    BudgetSpent,
    /// The heartbeat from a bridge to its remote worker.
    Alive,
    /// Goes only from a bridge to its remote worker.
    FileChunk(FileChunk),
}

/// What holds for a whole run. It carries the credentials.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// Absent for an experiment's host, which is no subagent and is not told that it is one.
    pub run_id: Option<String>,
    pub project: PathBuf,
    /// The run's folder, for conversations. Absent where none is kept.
    pub run_dir: Option<PathBuf>,
    pub agents: BTreeMap<String, AgentSpec>,
    /// What is masked besides these agents' own credentials. A bridge keeps it from its node.
    pub other_keys: NamedSecrets,
    /// What no subagent may read, unless its own settings or account open it.
    pub secrets: Vec<SecretPath>,
    /// The project's paths that every workspace links to, which may be read even if secret.
    pub shared_paths: Vec<PathBuf>,
    /// The longest that any job may take.
    pub timeout: Duration,
    /// Absent where checks need not take turns, as on another machine.
    pub check_permits: Option<CheckPermits>,
    /// The user's own limit, which the server has raised for itself.
    pub open_files: Option<u64>,
    /// Absent when subagents work in the project itself.
    pub workspace: Option<WorkspaceSetup>,
    /// Makes the worker a bridge to one on another machine.
    pub route: Option<Route>,
    /// The silence after which a remote worker takes the server for dead.
    pub lease: Option<Duration>,
    /// Set by `encode`. A worker has no `PARALLEL_LOG`, so no subagent can inherit it.
    pub log_level: String,
}

impl Setup {
    /// Encoded once, since every worker gets the same.
    pub fn encode(mut self) -> io::Result<Arc<[u8]>> {
        self.log_level = tracing::level_filters::LevelFilter::current().to_string();
        Ok(jsonl::encode(&ToWorker::Setup(Box::new(self)))?.into())
    }
}

/// Where the locks of `[limits] max_checks` are, and how many.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckPermits {
    pub folder: PathBuf,
    pub count: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkspaceSetup {
    pub source: SnapshotInfo,
    /// Other paths, through links, by which a task may name the project.
    pub aliases: Vec<PathBuf>,
    pub setup_command: Option<String>,
    /// False for a throwaway workspace.
    pub is_editing_run: bool,
    pub run_dir: PathBuf,
}

/// A shell script, and the variables that stand in it for an item's values.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Script {
    pub text: String,
    pub values: Vec<(String, String)>,
    /// The programs that the script is certain to need.
    pub programs: Vec<String>,
}

/// A run of `items_command`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ItemsCommandJob {
    pub script: Script,
    /// It judges edits, so of the lines that it prints only paths can be items.
    pub is_check: bool,
    /// With this, only findings in that file and in the edited ones are reported.
    pub file: Option<String>,
}

/// One piece of work for a worker. The default is a standalone job with an empty prompt.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub id: AttemptId,
    /// A key of `Setup::agents`. A check runs with this agent's variables and confinement.
    pub agent: String,
    pub timeout: Option<Duration>,
    /// The number of the worker's slot, which no other running job of the server has.
    pub slot: usize,
    /// The commit that the workspace starts from.
    pub start_commit: String,
    /// What is left of the run's budget.
    pub allowance: Budget,
    pub kind: JobKind,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobKind {
    /// A subagent works on one item.
    Item(Box<ItemJob>),
    /// One subagent answers for several items of a read-only run.
    Batch(BatchJob),
    /// A subagent writes one part of `combine`. It is read-only in any run.
    Summary(Prompt),
    /// A subagent judges another's answer, on top of its edits. It is read-only in any run.
    Review(ReviewJob),
    /// A command checks stored edits or a stored answer, and no subagent runs.
    Check(CheckJob),
    /// A program runs that belongs to no run, such as an experiment's host.
    Standalone(Prompt),
}

impl Default for JobKind {
    fn default() -> Self {
        Self::Standalone(Prompt::default())
    }
}

impl Job {
    pub fn model(&self) -> Option<&str> {
        match &self.kind {
            JobKind::Item(item) => item.prompt.model.as_deref(),
            JobKind::Batch(BatchJob { prompt, .. })
            | JobKind::Review(ReviewJob { prompt, .. })
            | JobKind::Summary(prompt)
            | JobKind::Standalone(prompt) => prompt.model.as_deref(),
            JobKind::Check(_) => None,
        }
    }
}

/// What an agent is asked, and the model that is to answer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Prompt {
    pub model: Option<String>,
    pub text: String,
    /// The length of the prefix of `text` that the run's other prompts have too.
    pub shared_bytes: usize,
    /// The project's files whose content is to replace their markers in `text`.
    pub documents: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ItemJob {
    pub prompt: Prompt,
    /// What the caller asked for, without the output of checks that a repair's prompt quotes.
    pub instructions: String,
    pub resumption: Option<Resumption>,
    pub schema: Option<Value>,
    pub verify: Option<Script>,
    pub items_command: Option<ItemsCommandJob>,
    /// The `protect` patterns, with the item's values filled in.
    pub protect: Vec<String>,
    /// What the last attempt changed, to be built on.
    pub earlier_edits: Vec<FileChange>,
    /// The copies, in the run's folder, of the ignored files that the last attempt wrote.
    pub earlier_ignored: Vec<String>,
    /// If `earlier_edits` no longer fit, the job fails and does not start afresh.
    pub needs_earlier_edits: bool,
}

impl ItemJob {
    pub fn has_check(&self) -> bool {
        self.verify.is_some() || self.items_command.is_some()
    }
}

/// Takes the place of the prompt, for an agent that can resume a conversation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resumption {
    /// The conversation's file in the run's folder.
    pub conversation: String,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BatchJob {
    pub prompt: Prompt,
    /// The schema of each member's answer.
    pub schema: Option<Value>,
    pub members: Vec<Member>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReviewJob {
    pub prompt: Prompt,
    pub edits: Vec<FileChange>,
}

/// One item of a batch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: AttemptId,
    pub verify: Option<Script>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CheckJob {
    pub name: CheckName,
    /// Without a script, the job only finds out whether `edits` still fit.
    pub script: Option<Script>,
    /// Runs once `script` has passed.
    pub items_command: Option<ItemsCommandJob>,
    pub stdin: String,
    /// The item's prompt. A program that it names may be missing until a subagent has made it.
    pub task: String,
    pub edits: Vec<FileChange>,
}

/// The argument that a check's command comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum CheckName {
    Verify,
    #[default]
    VerifyAll,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    Progress(JobEvent),
    /// The job is over and its process tree is gone.
    Finished(Box<Finished>),
    /// A bridge has its remote worker.
    Ready {
        node: String,
    },
    /// A bridge could not start a remote worker, for this reason.
    Refused(String),
    /// The heartbeat from a remote worker to its bridge.
    Alive,
    /// Goes only from a remote worker to its bridge.
    FileChunk(FileChunk),
    /// A formatted and masked line for the log of whichever process owns the run by now.
    Log(String),
}

/// What a job reports before its end.
#[derive(Debug, Serialize, Deserialize)]
pub enum JobEvent {
    /// The subagent's process exists.
    Launched,
    /// What the job has cost so far.
    Spent(Usage),
    ActivityReport(ActivityReport),
}

/// What a running agent has printed lately, masked.
#[derive(Debug, Serialize, Deserialize)]
pub struct ActivityReport {
    /// One short line.
    pub activity: String,
    pub output: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Finished {
    pub outcome: Outcome,
    pub output: Output,
    /// What the job's `items_command` said, if it ran to its end.
    pub report: Option<Report>,
    /// Each member's result, for a batch whose answer could be split.
    pub each: Vec<(AttemptId, Finished)>,
}

impl From<Verdict> for Finished {
    fn from(verdict: Verdict) -> Self {
        Outcome { verdict, ..Outcome::default() }.into()
    }
}

impl From<Outcome> for Finished {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}

pub(super) fn notify(event: JobEvent) {
    // A server that has gone is noticed by the end of the worker's input.
    let _ = report(&FromWorker::Progress(event));
}

pub(super) fn report(message: &FromWorker) -> io::Result<()> {
    io::stdout().write_all(&jsonl::encode(message)?)
}
