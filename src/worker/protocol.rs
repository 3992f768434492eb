//! What the server and a worker say to each other, one JSON value a line.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::spec::AgentSpec;
use crate::domain::outcome::{Outcome, Output};
use crate::store::jsonl;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    Setup(Box<Setup>),
    Job(Box<Job>),
}

/// What holds for a whole run. It carries the credentials.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub run_id: String,
    pub project: PathBuf,
    pub agents: BTreeMap<String, AgentSpec>,
    pub timeout: Duration,
    pub schema: Option<Value>,
    /// The user's own limit, which the server has raised for itself.
    pub open_files: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub index: usize,
    /// From 1, over all of the run's passes.
    pub attempt: u32,
    pub agent: String,
    pub model: Option<String>,
    pub prompt: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    /// The subagent's process exists.
    Launched,
    /// The job is over and its process tree is gone.
    Finished(Box<Finished>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Finished {
    pub outcome: Outcome,
    pub output: Output,
}

impl From<Outcome> for Finished {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}

pub(super) fn report(message: &FromWorker) -> io::Result<()> {
    io::stdout().write_all(&jsonl::encode(message)?)
}
