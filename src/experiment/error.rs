//! Why an experiment cannot start or go on.

use std::io;
use std::path::{Path, PathBuf};

use toml::Spanned;

use super::records::RecordsError;
use crate::agent::AgentError;
use crate::config::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum ExperimentError {
    #[error(transparent)]
    Plan(#[from] ConfigError),
    #[error(transparent)]
    Records(#[from] RecordsError),
    #[error("{}: {}. {}", .0.field(), .0, fix_in_plan(.0))]
    Agent(#[from] AgentError),
    #[error("the bundled trial preset of {0} does not parse: {1}")]
    TrialPreset(&'static str, toml::de::Error),
    #[error("launcher: a trial runs on this machine alone. Remove it from the plan.")]
    HasLauncher,
    #[error("hosts.{host}: it has no model. Set `model` in the plan.")]
    NoModel { host: &'static str },
    #[error(
        "hosts.{host}: a trial has a fresh home, so no stored login can be used. Name a key, as credentials.{key} = {{ env = \"{key}\" }}, or set base_url."
    )]
    NoKey { host: &'static str, key: String },
    #[error("experiment: another process is running this plan. Wait for it, or stop it.")]
    AlreadyRunning,
    #[error("cannot write the server's config for a trial: {0}")]
    ServerConfig(#[from] toml::ser::Error),
    #[error("a trial ended without a record: {0}")]
    TrialLost(#[from] tokio::task::JoinError),
    #[error("cannot use {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

impl ExperimentError {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |error| Self::Io(path.to_owned(), error)
    }
}

/// A mistake in a plan file, and the offset of the byte at which it starts.
pub struct InvalidPlan(pub usize, pub String);

pub fn invalid<T>(at: &Spanned<T>, message: impl ToString) -> InvalidPlan {
    InvalidPlan(at.span().start, message.to_string())
}

/// The usual advice on a credential is about a host's MCP config, which a plan does not use.
fn fix_in_plan(error: &AgentError) -> String {
    match error {
        AgentError::Credential { .. } => "Set it, or correct its source in the plan.".into(),
        other => other.fix(),
    }
}
