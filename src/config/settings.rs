//! The settings in force, resolved once from flags, variables and the config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::agent::AgentConfig;
use super::credentials::{CredentialSource, has_credential_name};
use super::duration::parse_duration;
use super::escalation;
use super::file::{ConfigFile, Limits, WorkspaceConfig};
use super::paths::{Folder, absolute};
use super::reader::{ConfigError, read_toml};
use super::variable::VariableName;
use crate::sys::names::real_folder;

/// The variables that choose and set up the default agent.
pub const DEFAULT_AGENT_VARIABLES: [&str; 5] = [
    "PARALLEL_AGENT",
    "PARALLEL_CREDENTIALS",
    "PARALLEL_PASS_ENV",
    "PARALLEL_MODEL",
    "PARALLEL_BASE_URL",
];

#[derive(Debug, Clone)]
pub struct Settings {
    /// The project's folder, with links resolved.
    pub project: PathBuf,
    /// The project was given with `--project`.
    pub is_project_explicit: bool,
    /// A person is asking, and not a host.
    pub is_terminal: bool,
    pub state_dir: PathBuf,
    pub config_path: Option<PathBuf>,
    /// The config file was given with `--config`.
    pub is_config_explicit: bool,
    /// Where relative paths in the config start.
    pub config_dir: PathBuf,
    pub default_agent: Option<String>,
    /// What variables add to the default agent, and to no other.
    pub default_agent_extras: AgentConfig,
    pub flag_credentials: FlagCredentials,
    pub agents: BTreeMap<String, AgentConfig>,
    pub limits: Limits,
    pub workspace: WorkspaceConfig,
    pub descriptions: BTreeMap<String, String>,
    /// `PARALLEL_DESC_VARIANT` is kept untrimmed, because the log tells unset from empty.
    pub variant: Option<String>,
    pub instructions: bool,
    pub always_load: bool,
    pub wait: Option<Duration>,
    pub label: Option<String>,
}

/// What `--credential` adds to one agent, and to no other.
#[derive(Debug, Clone, Default)]
pub struct FlagCredentials {
    /// Absent for the default agent.
    pub agent: Option<String>,
    pub names: Vec<VariableName>,
}

impl FlagCredentials {
    pub fn new(agent: Option<String>, names: &[String]) -> Result<Self, ConfigError> {
        let names = names.iter().map(|name| VariableName::try_from(name.clone()));
        let names = names.collect::<Result<_, _>>();
        let names = names.map_err(|cause| ConfigError::Variable("--credential", cause.into()))?;
        Ok(Self { agent, names })
    }

    pub fn sources(&self) -> BTreeMap<VariableName, CredentialSource> {
        self.names.iter().map(|it| (it.clone(), CredentialSource::Env(it.0.clone()))).collect()
    }
}

impl Settings {
    pub fn load(config: Option<&Path>, project: Option<&Path>) -> Result<Self, ConfigError> {
        let home = std::env::home_dir().ok_or(ConfigError::NoHome)?;
        let config_path = config
            .map(Path::to_owned)
            .or_else(|| env_var("PARALLEL_CONFIG").map(PathBuf::from))
            .or_else(|| {
                Some(Folder::Config.under(&home).join("config.toml")).filter(|path| path.exists())
            })
            .map(|path| absolute(&path));
        let file: ConfigFile =
            config_path.as_deref().map(read_toml).transpose()?.unwrap_or_default();
        escalation::check(&file.agents).map_err(|error| {
            ConfigError::Escalation(config_path.clone().unwrap_or_default(), error)
        })?;
        let is_project_explicit = project.is_some();
        let project = project.unwrap_or(Path::new("."));
        Ok(Self {
            project: project
                .read_dir()
                .and_then(|_| real_folder(project))
                .map_err(|error| ConfigError::Project(project.to_owned(), error))?,
            is_project_explicit,
            is_terminal: false,
            state_dir: env_var("PARALLEL_STATE_DIR")
                .map_or_else(|| Folder::State.under(&home), |dir| absolute(Path::new(&dir))),
            config_dir: config_path.as_deref().and_then(Path::parent).unwrap_or(&home).to_owned(),
            config_path,
            is_config_explicit: config.is_some(),
            default_agent: env_var("PARALLEL_AGENT").or(file.default_agent),
            default_agent_extras: default_agent_extras()?,
            flag_credentials: FlagCredentials::default(),
            agents: file.agents,
            limits: file.limits,
            workspace: file.workspace,
            descriptions: file.descriptions,
            variant: std::env::var_os("PARALLEL_DESC_VARIANT")
                .map(|name| name.to_string_lossy().into_owned()),
            instructions: parse_env_var("PARALLEL_INSTRUCTIONS", "on or off", parse_switch)?
                .unwrap_or(true),
            always_load: parse_env_var("PARALLEL_ALWAYS_LOAD", "on or off", parse_switch)?
                .unwrap_or(true),
            wait: parse_env_var("PARALLEL_WAIT", "a number of seconds", parse_duration)?,
            label: env_var("PARALLEL_LABEL"),
        })
    }

    /// Whether a file is one that keys are kept in, by its name or as a configured source.
    pub fn is_credential_file(&self, path: &Path) -> bool {
        let mut sources = self.agents.values().flat_map(AgentConfig::credential_sources);
        has_credential_name(path) || sources.any(|source| source.reads(path, &self.config_dir))
    }

    pub fn variant_name(&self) -> &str {
        self.variant.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or("default")
    }
}

/// Hosts turn a reference to an unset variable into an empty one, so empty means unset.
fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn parse_env_var<T>(
    name: &'static str,
    expected: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, ConfigError> {
    let wrong =
        |value: &str| ConfigError::Variable(name, format!("expected {expected}, found {value:?}"));
    env_var(name).map(|value| parse(&value).ok_or_else(|| wrong(&value))).transpose()
}

fn parse_switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "1" | "true" => Some(true),
        "off" | "0" | "false" => Some(false),
        _ => None,
    }
}

fn variable_list(list: &'static str) -> Result<Vec<VariableName>, ConfigError> {
    let names = env_var(list).unwrap_or_default();
    names
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(|name| {
            VariableName::try_from(name.to_owned())
                .map_err(|cause| ConfigError::Variable(list, cause.to_owned()))
        })
        .collect()
}

fn default_agent_extras() -> Result<AgentConfig, ConfigError> {
    let from_own_name = |name: VariableName| (name.clone(), CredentialSource::Env(name.0));
    Ok(AgentConfig {
        credentials: variable_list("PARALLEL_CREDENTIALS")?
            .into_iter()
            .map(from_own_name)
            .collect(),
        pass_env: variable_list("PARALLEL_PASS_ENV")?,
        model: env_var("PARALLEL_MODEL"),
        base_url: env_var("PARALLEL_BASE_URL"),
        ..AgentConfig::default()
    })
}
