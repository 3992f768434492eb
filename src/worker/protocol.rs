//! What the server and a worker say to each other, one JSON value a line.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file_chunk::FileChunk;
use crate::agent::route::Route;
use crate::agent::spec::AgentSpec;
use crate::domain::attempt::AttemptId;
use crate::domain::changes::FileChange;
use crate::domain::outcome::{Budget, Outcome, Output, Usage};
use crate::store::jsonl;
use crate::workspace::snapshot::Source;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    Setup(Box<Setup>),
    Job(Box<Job>),
    /// May come during a job. The relay then forwards nothing more.
    BudgetSpent,
    /// Between a bridge and its far end, as is the next.
    Alive,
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
    /// The longest that any job may take.
    pub timeout: Duration,
    /// The user's own limit, which the server has raised for itself.
    pub open_files: Option<u64>,
    /// Absent when subagents work in the project itself.
    pub workspace: Option<WorkspaceSetup>,
    /// Makes the worker a bridge to one on another machine.
    pub route: Option<Route>,
    /// For that other one: the silence after which it takes the server for dead.
    pub lease: Option<Duration>,
}

impl Setup {
    /// Encoded once, since every worker gets the same.
    pub fn encode(self) -> io::Result<Arc<[u8]>> {
        Ok(jsonl::encode(&ToWorker::Setup(Box::new(self)))?.into())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkspaceSetup {
    pub source: Source,
    /// Other paths, through links, by which a task may name the project.
    pub aliases: Vec<PathBuf>,
    pub setup: Option<String>,
    /// False for a throwaway workspace.
    pub keeps_changes: bool,
    pub run_dir: PathBuf,
}

/// A shell script, and the variables that stand in it for an item's values.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Script {
    pub text: String,
    pub values: Vec<(String, String)>,
    /// Those that it is certain to need.
    #[serde(default)]
    pub programs: Vec<String>,
}

impl Script {
    /// The same, with each of its texts changed.
    pub fn map(&self, change: impl Fn(&str) -> String) -> Self {
        Self {
            text: change(&self.text),
            values: self.values.iter().map(|(name, value)| (name.clone(), change(value))).collect(),
            programs: self.programs.iter().map(|program| change(program)).collect(),
        }
    }
}

/// Makes a job run its `verify` on `earlier_work`, and no subagent.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckOnly {
    /// What the command is called in a failure.
    pub name: String,
    pub input: String,
}

/// In place of the job's `prompt`, for an agent that can take a conversation up again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// Its file in the run's folder.
    pub conversation: String,
    pub message: String,
}

/// One item of a batch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: AttemptId,
    pub verify: Option<Script>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    #[serde(flatten)]
    pub id: AttemptId,
    pub agent: String,
    pub model: Option<String>,
    pub prompt: String,
    pub resumption: Option<Resumption>,
    /// How much of the prompt's start the run's other items have too.
    #[serde(default)]
    pub shared_bytes: usize,
    pub schema: Option<Value>,
    pub timeout: Option<Duration>,
    pub verify: Option<Script>,
    pub check_only: Option<CheckOnly>,
    /// For a batch, all of its items. `schema` is then that of each one's answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    /// It is a part of `combine`, and so is read-only in any run.
    #[serde(default)]
    pub combines: bool,
    /// With the item's values filled in.
    #[serde(default)]
    pub protect: Vec<String>,
    /// The commit that the workspace starts from.
    pub snapshot: String,
    /// What the last attempt changed, to be built on.
    pub earlier_work: Vec<FileChange>,
    /// The copies, in the run's folder, of the ignored files that it wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_ignored: Vec<String>,
    /// The job means nothing without `earlier_work`, so it fails if that no longer fits.
    #[serde(default)]
    pub needs_earlier_work: bool,
    /// What is left of the run's budget.
    pub allowance: Budget,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    /// The subagent's process exists.
    Launched,
    /// What the job has cost so far, by the relay's count.
    Spent(Usage),
    ActivityReport(ActivityReport),
    /// The job is over and its process tree is gone.
    Finished(Box<Finished>),
    /// A bridge's answer to its set-up is one of these two.
    Ready {
        node: String,
    },
    Refused(String),
    /// From the far end to its bridge, as is the next.
    Alive,
    FileChunk(FileChunk),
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
    /// For a batch whose answer could be taken apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub each: Vec<(AttemptId, Finished)>,
}

impl From<Outcome> for Finished {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}

pub(super) fn report(message: &FromWorker) -> io::Result<()> {
    io::stdout().write_all(&jsonl::encode(message)?)
}
