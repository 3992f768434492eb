//! Why a request makes no plan, and what the caller is told to do about it.

use std::io;
use std::path::PathBuf;

use super::items_error::ItemsError;
use super::shell::ShellError;
use crate::agent::AgentError;
use crate::config::TooWide;
use crate::domain::mask::MaskError;
use crate::domain::refusal::Refusal;
use crate::domain::schema::SchemaError;
use crate::domain::{Access, wire_name};
use crate::store::StoreError;
use crate::store::views::export::ExportError;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("{error}")]
    Items { field: &'static str, error: ItemsError },
    #[error("line {line} names the column {name:?} twice")]
    RepeatedColumn { line: usize, name: String },
    #[error("line {line} ({shown}) is ambiguous: it could be the header, or the first item")]
    MayHaveNoHeader { line: usize, shown: String },
    #[error("{0}")]
    MissingValue(MissingValue),
    #[error(
        "{{{{content}}}} is the file that an item names, and no item names a file in the project"
    )]
    NoFiles,
    #[error("{{{{content}}}} is filled in only for a subagent")]
    ContentOutsidePrompt(&'static str),
    #[error("{error}")]
    Shell { field: &'static str, error: ShellError },
    #[error("{typed:?} matches no file, but {meant:?} does")]
    ProtectNearMiss { typed: String, meant: String },
    #[error("no column matches {names}")]
    UnknownColumns { field: &'static str, names: String, columns: String },
    #[error("its placeholders would be filled in with over 16 MiB for one item")]
    ExpandsTooFar(&'static str),
    #[error("there is no item {index} among {total}")]
    NoSuchItem { index: usize, total: usize },
    #[error("one call may run {limit} items, and this one would run {count}")]
    TooManyLaunches { limit: usize, count: usize },
    #[error("{typed:?} {problem}")]
    Path { field: &'static str, typed: String, problem: PathProblem, project: PathBuf },
    #[error(transparent)]
    Schema(#[from] SchemaError),
    #[error("the user's config does not allow it")]
    NotAllowed { field: &'static str, needed: Access },
    #[error("a read-only run has no edits to hold")]
    NothingToHold,
    #[error("a read-only run has no edits to commit")]
    NothingToCommit,
    #[error("{name:?} {problem}")]
    Branch { name: String, problem: &'static str },
    #[error("a read-only run has no edits to check together")]
    NothingToCheck,
    #[error("one subagent's edits could not be told apart by item")]
    BatchedEdits,
    #[error("it leaves too little of combine_bytes ({limit}) for the results")]
    NoRoomToCombine { limit: usize, least: usize },
    #[error("it cannot be kept, since the cost of {0} is not known")]
    UnknownCost(String),
    #[error("it runs for all items at once, so a placeholder has no value")]
    PlaceholderInVerifyAll,
    #[error("it runs before there is any item, so a placeholder has no value")]
    PlaceholderInItemsCommand,
    #[error("{0:?} would match nothing")]
    ProtectEscapes(String),
    #[error(transparent)]
    Protect(globset::Error),
    #[error("{0} cannot be kept from running commands, and the config does not allow that")]
    Unrestricted(String),
    #[error("{0:?} is not a model's name")]
    NotAModel(String),
    #[error("the agent {0} does not run without a named model")]
    NoModel(String),
    #[error(transparent)]
    Mask(#[from] MaskError),
    #[error("one of them holds the value of the credential {0}")]
    CredentialInArguments(String),
    #[error(transparent)]
    TooWide(#[from] TooWide),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Internal(#[from] serde_json::Error),
}

/// An item would leave a hole in its prompt or its check.
#[derive(Debug, thiserror::Error)]
#[error("{whose} no value for {{{{{name}}}}}")]
pub struct MissingValue {
    pub whose: &'static str,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PathProblem {
    #[error("cannot be resolved ({0})")]
    Unresolved(io::Error),
    #[error("is inside .git")]
    InGit,
    #[error("is outside the project")]
    Outside,
}

pub fn not_allowed(field: &'static str, needed: Access) -> PlanError {
    PlanError::NotAllowed { field, needed }
}

impl From<PlanError> for Refusal {
    fn from(error: PlanError) -> Self {
        use PlanError::*;
        let cause = error.to_string();
        let (field, fix): (&str, String) = match error {
            Agent(error) => return error.into(),
            TooWide(error) => return error.into(),
            Export(error) => return error.into(),
            Store(error) => return error.into(),
            Internal(error) => return Self::internal(error),
            Items { field, error } => (field, error.fix()),
            RepeatedColumn { .. } => ("items_file", "Rename one of them.".into()),
            MayHaveNoHeader { .. } => (
                "items_file",
                "If it is the header, name one of its columns in the task, as {{name}}. If not, add a header such as id,text, or rename the file to .txt for one item per line.".into(),
            ),
            MissingValue(_) => (
                "items",
                "Correct the placeholder, give each item that value, or use {{item}} for all that an item has.".into(),
            ),
            NoFiles => ("task", "Use {{item}} for an item's own text, or give paths from the project's top.".into()),
            ContentOutsidePrompt(field) => (field, "Use {{item}}, which is the file's path.".into()),
            Shell { field, error } => (field, error.fix().into()),
            ProtectNearMiss { .. } => (
                "protect",
                "Correct it. To forbid new files of just that name, put a letter of it in brackets, as in tes[t]/**.".into(),
            ),
            UnknownColumns { field, columns, .. } => {
                (field, format!("The columns are: {columns}."))
            }
            ExpandsTooFar(field) => (field, "Name each long value once.".into()),
            NoSuchItem { total, .. } => {
                ("only", format!("Use indexes from 0 to {}.", total.saturating_sub(1)))
            }
            TooManyLaunches { limit, .. } => (
                "only",
                format!("Name at most {limit}, or raise max_items under [limits] in the config."),
            ),
            Path { field, project, .. } => {
                (field, format!("Use a path under {}.", project.display()))
            }
            Schema(_) => ("result_schema", "Send one self-contained schema.".into()),
            NotAllowed { field, needed } => (
                field,
                format!(
                    "Leave it out, or ask the user to set allow = \"{}\" under [limits].",
                    wire_name(needed)
                ),
            ),
            NothingToHold => ("hold", "Set edit too, or leave hold out.".into()),
            NothingToCommit => ("branch", "Set edit too, or leave branch out.".into()),
            Branch { .. } => ("branch", "Choose another name, such as fix/imports.".into()),
            NothingToCheck => ("verify_all", "Set edit too, or use verify.".into()),
            BatchedEdits => ("batch_size", "Use it in a read-only run, or set it to 1.".into()),
            NoRoomToCombine { least, .. } => (
                "combine",
                format!("Shorten it, or set combine_bytes under [limits] to {least} or more."),
            ),
            UnknownCost(_) => (
                "max_cost_usd",
                "Leave it out, or ask the user to set `prices` on that agent, which also has to report its tokens.".into(),
            ),
            PlaceholderInVerifyAll => ("verify_all", "Put a check of one item in verify.".into()),
            PlaceholderInItemsCommand => {
                ("items_command", "Have it check the whole project, and put a check of one item in verify.".into())
            }
            ProtectEscapes(_) => {
                ("protect", "Write it from the project's top, with no `..`.".into())
            }
            Protect(_) => ("protect", "Use patterns such as tests/**.".into()),
            Unrestricted(_) => {
                ("agent", r#"Use another agent, or set allow = "run" under [limits]."#.into())
            }
            NotAModel(_) => ("model", "Give the name alone, with no flag or space.".into()),
            NoModel(_) => (
                "model",
                "Pass `model`, or set `model` on the agent in the config, or set PARALLEL_MODEL."
                    .into(),
            ),
            Mask(_) => ("credentials", "Hand the agent a path to it instead.".into()),
            CredentialInArguments(name) => (
                "arguments",
                format!("Remove it. A subagent that is given it reads it from the variable {name}."),
            ),
        };
        Self::new(field, cause, fix)
    }
}
