//! Putting a request together from what a caller sent, in the tool or in a terminal.

use serde_json::Value;

use crate::domain::refusal::Refusal;
use crate::domain::request::{Action, Command, EarlierRun, NewRun, Request, Source, TaskSpec};

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("it came with {second}, and a run has one source of items")]
    TwoSources { first: &'static str, second: &'static str },
    #[error("it came with items")]
    RunAndItems,
    #[error("it needs a run_id")]
    ActionWithoutRun,
    #[error("there are no items")]
    NoItems,
    #[error("it is not JSON ({0})")]
    Schema(#[from] serde_json::Error),
}

impl From<RequestError> for Refusal {
    fn from(error: RequestError) -> Self {
        let (field, fix) = match error {
            RequestError::TwoSources { first, .. } => (first, "Send only one of them."),
            RequestError::RunAndItems => {
                ("run_id", "Send items to start a new run, or run_id for an earlier one.")
            }
            RequestError::ActionWithoutRun => ("action", "Send the run's id, or \"last\"."),
            RequestError::NoItems => (
                "items",
                "Send items, items_glob, items_file or items_command, or the run_id of an earlier run.",
            ),
            RequestError::Schema(_) => ("result_schema", "Send a JSON Schema."),
        };
        Self::new(field, error, fix)
    }
}

/// The parts of a request, not yet checked against each other.
#[derive(Default)]
pub struct Draft {
    pub items: Vec<Value>,
    pub items_glob: Option<String>,
    pub items_file: Option<String>,
    pub items_command: Option<String>,
    pub run_id: Option<String>,
    pub action: Action,
    pub only: Vec<usize>,
    pub force: bool,
    /// The schema as it was typed, before it is parsed into `spec`.
    pub result_schema: Option<String>,
    pub spec: TaskSpec,
}

impl Draft {
    pub fn into_request(self) -> Result<Request, RequestError> {
        let Self { action, force, mut only, mut spec, .. } = self;
        only.sort_unstable();
        only.dedup();
        spec.result_schema = self.result_schema.as_deref().map(serde_json::from_str).transpose()?;
        let inline = (!self.items.is_empty()).then_some(Source::Inline(self.items));
        let mut sources = inline
            .into_iter()
            .chain(self.items_glob.map(Source::Glob))
            .chain(self.items_file.map(Source::File))
            .chain(self.items_command.map(Source::Command));
        match (self.run_id, sources.next(), sources.next()) {
            (_, Some(first), Some(second)) => {
                Err(RequestError::TwoSources { first: first.field(), second: second.field() })
            }
            (Some(_), Some(_), _) => Err(RequestError::RunAndItems),
            (Some(run_id), None, _) => {
                let command = Command { action, overrides: spec, only, force };
                Ok(Request::Earlier(EarlierRun { run_id: run_id.trim().to_owned(), command }))
            }
            (None, ..) if !matches!(action, Action::Wait | Action::Detach) => {
                Err(RequestError::ActionWithoutRun)
            }
            (None, Some(source), _) => {
                Ok(Request::New(NewRun { source, spec, only, detaches: action == Action::Detach }))
            }
            (None, None, _) => Err(RequestError::NoItems),
        }
    }
}
