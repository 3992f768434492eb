//! A host and its subagents, with credentials resolved once for the whole experiment.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::json;

use super::ExperimentError;
use super::plan::Plan;
use crate::agent::spec::AgentSpec;
use crate::config::{self, AgentConfig, Confine, Settings};
use crate::domain::Access;
use crate::domain::secret::Secret;
use crate::hosts::Host;
use crate::sys::files;

/// The subagents' variables travel through the host under this prefix. Under their own names
/// the host would take them for itself, or withhold them.
const CARRIED: &str = "SUBAGENT_";

pub struct Subject {
    pub host: &'static Host,
    pub spec: AgentSpec,
    pub version: Option<String>,
    /// The subagent's preset and model, for the record.
    pub subagent: Option<String>,
    pub server_config: String,
    pub carried: Vec<String>,
}

impl Subject {
    pub fn new(
        host: &'static Host,
        config: &AgentConfig,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<Self, ExperimentError> {
        let mut spec = AgentSpec::resolve_with(
            host.name,
            config.clone(),
            Some(
                host.trial_preset()
                    .map_err(|error| ExperimentError::TrialPreset(host.name, error))?,
            ),
            Access::Run,
            settings,
            &mut Vec::new(),
        )?;
        if config.launcher.is_some()
            || plan.subagent.as_ref().is_some_and(|agent| agent.launcher.is_some())
        {
            return Err(ExperimentError::HasLauncher);
        }
        spec.locate()?;
        // A host is measured as people run it.
        spec.confine = config.confine.unwrap_or(Confine::Off);
        spec.args_after.extend(plan.first_turn_only.then(|| "--first-turn-only".into()));
        if spec.model.is_none() && spec.preset.as_ref().is_some_and(|preset| preset.needs_model) {
            return Err(ExperimentError::NoModel { host: host.name });
        }
        if spec.given_key().is_none() && spec.base_url.is_none() {
            let key = spec.key_names().first().map_or("NAME", String::as_str).to_owned();
            return Err(ExperimentError::NoKey { host: host.name, key });
        }
        let mut subject = Self {
            host,
            version: version_of(&spec),
            subagent: None,
            server_config: String::new(),
            carried: Vec::new(),
            spec: spec.clone(),
        };
        let consults = plan.tested_stand_in().map(|server| server.consults);
        if consults != Some(false) {
            let own_cli = || AgentConfig {
                preset: Some(host.name.into()),
                args: Vec::new(),
                ..config.clone()
            };
            let mut subagent = plan.subagent.clone().unwrap_or_else(own_cli);
            subagent.relay |= consults.is_some();
            subject.server_config = subject.add_subagent(subagent, &mut spec, plan, settings)?;
        }
        Ok(Self { spec, ..subject })
    }

    /// The server's config, which names variables and holds none of their values.
    fn add_subagent(
        &mut self,
        config: AgentConfig,
        host: &mut AgentSpec,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<String, ExperimentError> {
        let agent = AgentSpec::resolve(
            "subagent",
            config.clone(),
            Access::Read,
            settings,
            &mut Vec::new(),
        )?;
        agent.locate()?;
        self.subagent = Some(
            format!(
                "{} {}",
                config.preset.as_deref().unwrap_or("command"),
                agent.model.as_deref().unwrap_or_default()
            )
            .trim()
            .into(),
        );
        let (passed, set): (BTreeMap<_, _>, BTreeMap<_, _>) = agent
            .env
            .into_iter()
            .partition(|(name, _)| config.pass_env.iter().any(|passed| passed.0 == *name));
        let mut sources = BTreeMap::new();
        for (name, value) in agent
            .credentials
            .into_iter()
            .chain(passed.into_iter().map(|(name, value)| (name, Secret::new(value))))
        {
            let carried = format!("{CARRIED}{name}");
            sources.insert(name, json!({ "env": carried }));
            host.credentials.insert(carried.clone(), value);
            self.carried.push(carried);
        }
        let mut servers = BTreeMap::new();
        for (number, (name, server)) in agent.mcp_servers.into_iter().enumerate() {
            let mut sources = BTreeMap::new();
            for (variable, value) in server.credentials {
                let carried = format!("{CARRIED}{number}_{variable}");
                sources.insert(variable, json!({ "env": carried }));
                host.credentials.insert(carried.clone(), value);
                self.carried.push(carried);
            }
            let command = [vec![server.program], server.args].concat();
            let mut table =
                json!({ "command": command, "env": server.env, "credentials": sources });
            server.tools.into_iter().for_each(|tools| table["tools"] = tools.into());
            servers.insert(name, table);
        }
        let command =
            (!config.command.is_empty()).then(|| [vec![agent.program], agent.args_before].concat());
        let mut entry = json!({
            "preset": config.preset, "preset_file": config.preset_file.map(|path| config::resolve_path(&path, &plan.dir)),
            "command": command, "args": config.args, "format": config.format, "model": config.model, "base_url": config.base_url,
            "tools": config.tools, "env": set, "credentials": sources, "prices": config.prices, "relay": config.relay,
            "confine": config.confine, "writable": config.writable, "api": config.api, "max_turns": config.max_turns,
            "max_output_tokens": config.max_output_tokens, "reasoning_effort": config.reasoning_effort, "stream": config.stream,
            "mcp_servers": (!servers.is_empty()).then_some(servers),
        });
        entry.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        toml::to_string(
            &json!({ "agents": { "subagent": entry }, "descriptions": plan.descriptions }),
        )
        .map_err(ExperimentError::ServerConfig)
    }
}

/// Asked in a throwaway home, since several CLIs write there even for `--version`.
fn version_of(host: &AgentSpec) -> Option<String> {
    let root = files::private_temp_dir("ps-").ok()?;
    ["home", "tmp"].iter().try_for_each(|name| fs::create_dir(root.path().join(name))).ok()?;
    let mut host = host.clone();
    host.env.extend(folder_variables(root.path()));
    host.version()
}

pub(super) fn folder_variables(root: &Path) -> impl Iterator<Item = (String, String)> {
    let folders = [
        ("HOME", "home"),
        ("TMPDIR", "tmp"),
        ("XDG_CONFIG_HOME", "home/.config"),
        ("XDG_CACHE_HOME", "home/.cache"),
        ("XDG_DATA_HOME", "home/.local/share"),
        ("XDG_STATE_HOME", "home/.local/state"),
    ];
    folders
        .into_iter()
        .map(|(name, folder)| (name.to_owned(), root.join(folder).to_string_lossy().into_owned()))
}
