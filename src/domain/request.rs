//! What a caller asks for, from MCP or from the terminal.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;

pub enum Request {
    New(NewRun),
    Earlier(EarlierRun),
}

impl Request {
    pub fn is_cancel(&self) -> bool {
        matches!(self, Self::Earlier(earlier) if earlier.command.action == Action::Cancel)
    }
}

pub struct NewRun {
    pub source: Source,
    pub spec: TaskSpec,
    pub only: Vec<usize>,
    pub detaches: bool,
}

pub struct EarlierRun {
    /// A run's id, or `last`.
    pub run_id: String,
    pub command: Command,
}

/// What a caller wants done to a run that exists.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub action: Action,
    /// For an action that launches subagents, what is set here replaces what was stored.
    pub overrides: TaskSpec,
    /// The items that are meant, in order. An empty list means all.
    pub only: Vec<usize>,
    /// With `apply`, edits land whatever failed. Only a person at a terminal may ask for it.
    pub force: bool,
}

impl Command {
    pub fn detach() -> Self {
        Self { action: Action::Detach, ..Self::default() }
    }

    /// A caller who names the items to apply, or forces them, knows where the project is now.
    pub fn ignores_head_change(&self) -> bool {
        self.force || !self.only.is_empty()
    }

    /// `combine` has no action of its own: it is an argument that comes with `wait`.
    pub fn is_combine(&self) -> bool {
        self.action == Action::Wait && self.overrides.combine.is_some()
    }
}

/// Whether a sorted `only` list includes that item.
pub fn is_selected(only: &[usize], index: usize) -> bool {
    only.is_empty() || only.binary_search(&index).is_ok()
}

/// Stored with a run, so that `refresh` can read it again.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Inline(#[serde(skip)] Vec<Value>),
    Glob(String),
    File(String),
    /// A shell command, whose findings or lines are the items.
    Command(String),
    /// An earlier run's results, or the elements of one of their fields.
    Run {
        id: String,
        field: Option<String>,
    },
    /// The files that differ from the merge base with a ref.
    Changed {
        reference: String,
        glob: Option<String>,
    },
}

impl Source {
    /// The argument that it came from.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Inline(_) => "items",
            Self::Glob(_) | Self::Changed { .. } => "items_glob",
            Self::File(_) | Self::Run { .. } => "items_file",
            Self::Command(_) => "items_command",
        }
    }

    pub fn without_items(&self) -> Self {
        match self {
            Self::Inline(_) => Self::Inline(Vec::new()),
            other => other.clone(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Wait,
    Retry,
    Cancel,
    Apply,
    Undo,
    Continue,
    Discard,
    Detach,
    Refresh,
}

impl Action {
    /// Whether it may start subagents, with what is sent in place of what was stored.
    pub fn launches(self) -> bool {
        matches!(self, Self::Retry | Self::Continue | Self::Detach | Self::Refresh)
    }

    /// Whether the reply lists only the items that the action changed.
    pub fn reports_changes(self) -> bool {
        matches!(self, Self::Apply | Self::Undo | Self::Cancel | Self::Discard)
    }
}

/// What is to be done with each item.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_parallel: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_seconds: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub result_schema: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub output_file: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub edit: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub hold: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub verify: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub verify_all: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub review: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub protect: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub combine: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub batch_size: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_cost_usd: Option<f64>,
}

/// The parts of a [`TaskSpec`] that a retry may set for single items. All else belongs to the run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ItemOverrides {
    pub task: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub timeout_seconds: Option<u64>,
    pub result_schema: Option<Value>,
    pub verify: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub review: Option<String>,
    pub protect: Vec<String>,
    pub batch_size: Option<usize>,
}

impl ItemOverrides {
    pub fn overridden_by(self, new: Self) -> Self {
        TaskSpec::from(self).overridden_by(new.into()).item_part()
    }
}

impl From<ItemOverrides> for TaskSpec {
    fn from(own: ItemOverrides) -> Self {
        Self {
            task: own.task,
            agent: own.agent,
            model: own.model,
            timeout_seconds: own.timeout_seconds,
            result_schema: own.result_schema,
            verify: own.verify,
            review: own.review,
            protect: own.protect,
            batch_size: own.batch_size,
            ..Self::default()
        }
    }
}

impl TaskSpec {
    /// What belongs to the whole run. `max_parallel` is neither here nor in `item_part`, since it
    /// holds only for the call that sends it with `only`.
    pub fn run_wide_part(&self) -> Self {
        Self {
            edit: self.edit,
            hold: self.hold,
            branch: self.branch.clone(),
            verify_all: self.verify_all.clone(),
            output_file: self.output_file.clone(),
            combine: self.combine.clone(),
            max_cost_usd: self.max_cost_usd,
            ..Self::default()
        }
    }

    /// What an item may override.
    pub fn item_part(self) -> ItemOverrides {
        ItemOverrides {
            task: self.task,
            agent: self.agent,
            model: self.model,
            timeout_seconds: self.timeout_seconds,
            result_schema: self.result_schema,
            verify: self.verify,
            review: self.review,
            protect: self.protect,
            batch_size: self.batch_size,
        }
    }

    /// The parts that decide what an item's result is worth: what was asked, of whom, and the checks.
    pub fn cache_key(&self) -> Self {
        Self {
            max_parallel: None,
            timeout_seconds: None,
            output_file: None,
            hold: false,
            branch: None,
            combine: None,
            batch_size: None,
            max_cost_usd: None,
            ..self.clone()
        }
    }

    /// Whether an item's edits have the same checks of their own to pass under both.
    pub fn has_same_item_checks(&self, other: &Self) -> bool {
        self.verify == other.verify && self.review == other.review && self.protect == other.protect
    }

    pub fn items_per_subagent(&self) -> usize {
        self.batch_size.unwrap_or(1).max(1)
    }

    pub fn overridden_by(self, new: Self) -> Self {
        // A model belongs to its agent, so it does not follow the run to another one.
        let is_same_agent = new.agent.is_none() || new.agent == self.agent;
        let stored_model = if is_same_agent { self.model } else { None };
        Self {
            task: new.task.or(self.task),
            agent: new.agent.or(self.agent),
            model: new.model.or(stored_model),
            // False means unset, so a retry can turn these on but never off.
            edit: new.edit || self.edit,
            hold: new.hold || self.hold,
            verify: new.verify.or(self.verify),
            verify_all: new.verify_all.or(self.verify_all),
            review: new.review.or(self.review),
            branch: new.branch.or(self.branch),
            protect: if new.protect.is_empty() { self.protect } else { new.protect },
            result_schema: new.result_schema.or(self.result_schema),
            output_file: new.output_file.or(self.output_file),
            max_parallel: new.max_parallel.or(self.max_parallel),
            timeout_seconds: new.timeout_seconds.or(self.timeout_seconds),
            combine: new.combine.or(self.combine),
            batch_size: new.batch_size.or(self.batch_size),
            max_cost_usd: new.max_cost_usd.or(self.max_cost_usd),
        }
    }
}
