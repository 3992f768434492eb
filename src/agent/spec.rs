//! An agent with its credentials resolved: all that a worker needs to launch it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::environment;
use super::parse::Format;
use super::preset::{self, Preset};
use crate::config::{self, AgentConfig, Settings, credentials};
use crate::domain::Access;
use crate::domain::mask::MIN_MASKED_BYTES;
use crate::domain::refusal::Refusal;
use crate::domain::secret::Secret;
use crate::sys::capture;
use crate::sys::files::find_program;

const VERSION_LIMIT: Duration = Duration::from_secs(60);

/// Under `env`, a value this long in a key's variable is a real key and not a placeholder.
const SHORTEST_REAL_KEY: usize = 12;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AgentSpec {
    pub preset: Option<Preset>,
    pub program: String,
    pub args_before: Vec<String>,
    pub args_after: Vec<String>,
    pub format: Format,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub tools: Option<Vec<String>>,
    pub access: Access,
    pub env: BTreeMap<String, String>,
    pub credentials: BTreeMap<String, Secret>,
    /// Added to an `auth` failure.
    pub auth_hint: String,
}

impl AgentSpec {
    pub fn resolve(
        name: &str,
        config: AgentConfig,
        access: Access,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let preset = load_preset(name, &config, settings)?;
        Self::resolve_with(name, config, preset, access, settings, warnings)
    }

    /// With this preset, whatever the config names.
    pub fn resolve_with(
        name: &str,
        config: AgentConfig,
        preset: Option<Preset>,
        access: Access,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let mut spec = Self::build(name, &config, preset, access, settings)?;
        spec.add_variables(name, config, settings, warnings)?;
        spec.auth_hint = spec.hint_for_auth_failure();
        Ok(spec)
    }

    pub fn without_variables(
        name: &str,
        config: &AgentConfig,
        access: Access,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        Self::build(name, config, load_preset(name, config, settings)?, access, settings)
    }

    /// A program and its arguments, with nothing else.
    pub fn plain(program: &str, args: &[&str]) -> Self {
        Self {
            program: program.to_owned(),
            args_before: args.iter().map(|arg| (*arg).to_owned()).collect(),
            ..Self::default()
        }
    }

    fn build(
        name: &str,
        config: &AgentConfig,
        preset: Option<Preset>,
        access: Access,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        let field = |key: &str| format!("agents.{name}.{key}");
        let program = match (config.command.first(), &preset) {
            (Some(program), _) => config::resolve_program(program, &settings.config_dir),
            (None, Some(preset)) => preset.program.clone(),
            (None, None) => {
                return Err(Refusal::new(
                    field("command"),
                    "the agent has neither a preset nor a command",
                    "Give it one.",
                ));
            }
        };
        let format = match &config.format {
            Some(format) => serde_json::from_value(format.as_str().into()).map_err(|error| {
                Refusal::new(field("format"), error, "Correct it in the config.")
            })?,
            None => preset.as_ref().map_or(Format::Text, |preset| preset.format),
        };
        if let Some(tools) = &config.tools {
            let known: Vec<_> =
                preset.iter().flat_map(|preset| preset.tools.up_to(Access::Run)).cloned().collect();
            if known.is_empty() {
                return Err(Refusal::new(
                    field("tools"),
                    "this agent has no way to enforce a list of tools",
                    "Remove the key.",
                ));
            }
            if let Some(unknown) = tools.iter().find(|tool| !known.contains(tool)) {
                let fix = format!("Choose from: {}.", known.join(", "));
                return Err(Refusal::new(
                    field("tools"),
                    format!("the preset has no tool {unknown:?}"),
                    fix,
                ));
            }
        }
        Ok(Self {
            preset,
            program,
            args_before: config.command.iter().skip(1).cloned().collect(),
            args_after: config.args.clone(),
            format,
            model: config.model.clone(),
            base_url: config.base_url.clone(),
            tools: config.tools.clone(),
            access,
            env: config.env.iter().map(|(name, value)| (name.0.clone(), value.clone())).collect(),
            credentials: BTreeMap::new(),
            auth_hint: String::new(),
        })
    }

    fn add_variables(
        &mut self,
        agent: &str,
        config: AgentConfig,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<(), Refusal> {
        let unusable = |name: &str, error| {
            let fix = "Set it in the `env` entry of the host's MCP config, or correct its source in the config file. Nothing was launched.";
            Refusal::new(format!("credential {name} of agent {agent}"), error, fix)
        };
        // A key is masked and kept from `verify`, however the user handed it over.
        for name in self.key_names().to_vec() {
            if let Some(value) =
                self.env.get(&name).filter(|value| value.len() >= SHORTEST_REAL_KEY)
            {
                self.credentials.insert(
                    name.clone(),
                    credentials::checked(value).map_err(|error| unusable(&name, error))?,
                );
            }
        }
        for config::VariableName(name) in config.pass_env {
            match std::env::var(&name) {
                Ok(value) if self.key_names().contains(&name) => {
                    self.credentials.insert(
                        name.clone(),
                        credentials::checked(&value).map_err(|error| unusable(&name, error))?,
                    );
                }
                Ok(value) => drop(self.env.entry(name).or_insert(value)),
                Err(_) => warnings.push(format!(
                    "pass_env names {name}, which the server's environment does not have."
                )),
            }
        }
        for (config::VariableName(name), source) in config.credentials {
            let secret = source
                .resolve(&name, &settings.config_dir)
                .map_err(|error| unusable(&format!("{name} (from {source})"), error))?;
            if secret.expose().len() < MIN_MASKED_BYTES {
                warnings.push(format!("The credential {name} is under {MIN_MASKED_BYTES} bytes long, so it is not masked."));
            }
            self.credentials.insert(name, secret);
        }
        self.env.retain(|name, _| !self.credentials.contains_key(name));
        Ok(())
    }

    fn hint_for_auth_failure(&self) -> String {
        let how = "name it in PARALLEL_CREDENTIALS or under the agent's `credentials`";
        let is_unnamed = |name: &&String| {
            !self.gives(name) && std::env::var_os(name).is_some_and(|value| !value.is_empty())
        };
        match (self.key_names().iter().find(is_unnamed), self.given_key(), self.key_names().first())
        {
            (Some(name), ..) => format!(
                "The server has {name}, but it was not named and so not passed. To use it, {how}."
            ),
            (None, Some(name), _) => format!("Check the value of {name}."),
            (None, None, Some(name)) => {
                format!("No key was named. Log in with the CLI itself, or set {name} and {how}.")
            }
            (None, None, None) => String::new(),
        }
    }

    pub fn key_names(&self) -> &[String] {
        self.preset.as_ref().map_or(&[], |preset| &preset.keys)
    }

    pub fn gives(&self, variable: &str) -> bool {
        self.credentials.contains_key(variable) || self.env.contains_key(variable)
    }

    pub fn given_key(&self) -> Option<&String> {
        self.key_names().iter().find(|name| self.gives(name))
    }

    pub fn is_unrestricted(&self) -> bool {
        self.preset.as_ref().is_some_and(|preset| preset.unrestricted)
    }

    /// The last `1.2.3` that the program prints for `--version`.
    pub fn version(&self) -> Option<String> {
        let mut command = Command::new(self.locate().ok()?);
        command
            .args(&self.args_before)
            .arg("--version")
            .env_clear()
            .envs(environment::base())
            .envs(&self.env);
        let (_, printed) = capture::output_within(&mut command, VERSION_LIMIT).ok()?;
        let is_version = |word: &&str| word.split('.').filter(|part| !part.is_empty()).count() == 3;
        String::from_utf8_lossy(&printed)
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .rfind(is_version)
            .map(str::to_owned)
    }

    /// The program's absolute path on this machine.
    pub fn locate(&self) -> Result<PathBuf, Refusal> {
        let path = self.env.get("PATH").map_or_else(environment::search_path, OsString::from);
        find_program(&self.program, &path).ok_or_else(|| {
            let cause = if self.program.contains('/') {
                format!("the program {} is missing or not executable", self.program)
            } else {
                format!("the program {:?} is not on PATH ({})", self.program, path.display())
            };
            Refusal::new("agent", cause, r#"Install it, or give its full path in the config: command = ["/path/to/program"]."#)
        })
    }
}

fn load_preset(
    agent: &str,
    config: &AgentConfig,
    settings: &Settings,
) -> Result<Option<Preset>, Refusal> {
    match (&config.preset_file, &config.preset) {
        (Some(path), _) => config::read_toml(&config::resolve_path(path, &settings.config_dir))
            .map(Some)
            .map_err(|error| {
                Refusal::new(format!("agents.{agent}.preset_file"), error, "Correct that file.")
            }),
        (None, Some(name)) => preset::bundled(name).map(Some).ok_or_else(|| {
            let fix = format!("Use one of: {}.", preset::names().join(", "));
            Refusal::new(
                format!("agents.{agent}.preset"),
                format!("there is no preset {name:?}"),
                fix,
            )
        }),
        (None, None) => Ok(None),
    }
}
