//! `calls.jsonl`: what every server was asked and what it answered.
//!
//! It holds names and counts, never a task, an item or an answer.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{StoreError, jsonl};
use crate::domain::counts::{Counts, RunState, StopReason};
use crate::domain::outcome::Reason;

const FORMAT: u32 = 1;
pub const FILE_NAME: &str = "calls.jsonl";

#[derive(Debug, Serialize, Deserialize)]
pub struct CallRecord {
    pub v: u32,
    pub ts: Timestamp,
    pub server_id: String,
    pub description_variant: String,
    pub label: Option<String>,
    #[serde(flatten)]
    pub event: CallEvent,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum CallEvent {
    ServerStarted {
        version: String,
        project: String,
        description: String,
        instructions: Option<String>,
        variant_source: VariantSource,
    },
    ServerRefused {
        cause: String,
    },
    ToolsListed {
        host: Option<String>,
    },
    CallReceived {
        call: u64,
        host: Option<String>,
        arguments: Vec<String>,
    },
    CallRefused {
        call: u64,
        field: String,
        cause: String,
    },
    /// The host gave up on the call, so no answer was sent.
    CallCancelled {
        call: u64,
        run_id: String,
    },
    CallAnswered {
        call: u64,
        #[serde(flatten)]
        run: RunSummary,
    },
    RunStarted {
        run_id: String,
        agents: Vec<String>,
        env_names: Vec<String>,
    },
    RunEnded {
        #[serde(flatten)]
        run: RunSummary,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        failure_reasons: BTreeSet<Reason>,
    },
    /// Only an experiment's stand-in server logs this.
    StandInAnswered {
        call: u64,
        tool: String,
        is_empty: bool,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunSummary {
    pub run_id: String,
    pub state: RunState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<StopReason>,
    /// When the account can be used again, after a `quota` stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "crate::domain::is_default")]
    pub detached: bool,
    /// When a detached run that waits for a spent account goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_until: Option<Timestamp>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VariantSource {
    Unset,
    Empty,
    Set,
}

#[derive(Clone)]
pub struct CallLog {
    path: PathBuf,
    server_id: String,
    variant: String,
    label: Option<String>,
}

impl CallLog {
    pub fn new(state_dir: &Path, variant: &str, label: Option<String>) -> Self {
        let server_id = uuid::Uuid::new_v4().to_string();
        Self { path: state_dir.join(FILE_NAME), server_id, variant: variant.to_owned(), label }
    }

    pub fn variant(&self) -> &str {
        &self.variant
    }

    /// A log that cannot be written must not take the server down with it.
    pub fn record(&self, event: CallEvent) {
        let record = CallRecord {
            v: FORMAT,
            ts: Timestamp::now(),
            server_id: self.server_id.clone(),
            description_variant: self.variant.clone(),
            label: self.label.clone(),
            event,
        };
        tracing::debug!("{:?}", record.event);
        if let Err(error) = jsonl::append_shared(&self.path, &record) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }
}

/// Visits every whole record, oldest first. A log that does not exist has none.
pub fn for_each(state_dir: &Path, mut visit: impl FnMut(CallRecord)) -> Result<(), StoreError> {
    let path = state_dir.join(FILE_NAME);
    match std::fs::File::open(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        file => file
            .and_then(|file| {
                jsonl::for_each_line(&file, |_, line| {
                    if let Ok(record) = serde_json::from_slice(line) {
                        visit(record);
                    }
                })
            })
            .map_err(StoreError::at(&path)),
    }
}
