//! A host and its subagents, with credentials resolved once for the whole experiment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::error::ExperimentError;
use super::plan::Plan;
use super::records::without_nulls;
use crate::agent::spec::AgentSpec;
use crate::config::{self, AgentConfig, Confine, Settings};
use crate::domain::Access;
use crate::domain::secret::Secret;
use crate::hosts::Host;
use crate::sys::files;

/// The subagents' variables travel through the host under this prefix. Under their own names
/// the host would take them for itself, or withhold them.
const FORWARD_PREFIX: &str = "SUBAGENT_";

pub struct HostSetup {
    pub host: &'static Host,
    pub spec: AgentSpec,
    pub version: Option<String>,
    /// The subagent's preset and model, for the record.
    pub subagent: Option<String>,
    pub server_config: String,
    /// The variables that the host has to hand on to the server.
    pub forwarded: BTreeSet<String>,
}

impl HostSetup {
    pub fn new(
        host: &'static Host,
        config: &AgentConfig,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<Self, ExperimentError> {
        let name = host.name;
        let preset =
            host.trial_preset().map_err(|error| ExperimentError::TrialPreset(name, error))?;
        let mut spec = AgentSpec::resolve_with(
            name,
            AgentConfig { relay: config.relay.or(Some(false)), ..config.clone() },
            Some(preset),
            Access::Run,
            settings,
            &mut Vec::new(),
        )?;
        if plan.subagent.iter().chain([config]).any(|agent| agent.launcher.is_some()) {
            return Err(ExperimentError::HasLauncher);
        }
        spec.locate()?;
        // A host is measured as people run it.
        spec.confine = config.confine.unwrap_or(Confine::Off);
        if plan.first_turn_only {
            spec.args_after.push("--first-turn-only".into());
        }
        if spec.model.is_none() && spec.preset.as_ref().is_some_and(|preset| preset.needs_model) {
            return Err(ExperimentError::NoModel { host: name });
        }
        if spec.given_key().is_none() && spec.base_url.is_none() {
            let key = spec.key_names().first().map_or("NAME", String::as_str).to_owned();
            return Err(ExperimentError::NoKey { host: name, key });
        }
        let mut setup = Self {
            host,
            version: version_of(&spec),
            spec,
            subagent: None,
            server_config: String::new(),
            forwarded: BTreeSet::new(),
        };
        let mock = plan.tested_mock();
        if mock.is_none_or(|server| server.consults) {
            let own_cli = AgentConfig { preset: Some(name.into()), args: vec![], ..config.clone() };
            let mut subagent = plan.subagent.clone().unwrap_or(own_cli);
            if mock.is_some() {
                subagent.relay = Some(true);
            }
            setup.add_subagent(subagent, plan, settings)?;
        }
        Ok(setup)
    }

    /// Gives the values to the host, and returns the credential sources that find them there.
    fn forward(&mut self, prefix: &str, secrets: BTreeMap<String, Secret>) -> Value {
        let mut sources = json!({});
        for (name, value) in secrets {
            let variable = format!("{FORWARD_PREFIX}{prefix}{name}");
            sources[name] = json!({ "env": variable });
            self.spec.credentials.insert(variable.clone(), value);
            self.forwarded.insert(variable);
        }
        sources
    }

    /// Writes the server's config, which names variables and holds none of their values.
    fn add_subagent(
        &mut self,
        config: AgentConfig,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<(), ExperimentError> {
        let warnings = &mut Vec::new();
        let mut agent =
            AgentSpec::resolve("subagent", config.clone(), Access::Read, settings, warnings)?;
        agent.locate()?;
        let preset = config.preset.as_deref().unwrap_or("command");
        self.subagent = Some(format!("{preset} {}", agent.model.unwrap_or_default()).trim().into());
        for name in &config.pass_env {
            if let Some((name, value)) = agent.env.remove_entry(&name.0) {
                agent.credentials.insert(name, Secret::new(value));
            }
        }
        let sources = self.forward("", agent.credentials);
        let mut servers = BTreeMap::new();
        for (number, (name, server)) in agent.mcp_servers.into_iter().enumerate() {
            let sources = self.forward(&format!("{number}_"), server.credentials);
            let command = [vec![server.program], server.args].concat();
            let table = json!({ "command": command, "env": server.env, "credentials": sources, "tools": server.tools });
            servers.insert(name, without_nulls(table));
        }
        let command =
            (!config.command.is_empty()).then(|| [vec![agent.program], agent.args_before].concat());
        let entry = without_nulls(json!({
            "preset": config.preset, "preset_file": config.preset_file.map(|path| config::resolve_path(&path, &plan.dir)),
            "command": command, "args": config.args, "format": config.format, "model": config.model, "base_url": config.base_url,
            "tools": config.tools, "env": agent.env, "credentials": sources, "prices": config.prices, "relay": config.relay,
            "confine": config.confine, "writable": config.writable, "readable": config.readable,
            "api": config.api, "max_turns": config.max_turns,
            "max_output_tokens": config.max_output_tokens, "reasoning_effort": config.reasoning_effort, "stream": config.stream,
            "mcp_servers": (!servers.is_empty()).then_some(servers),
        }));
        let file = json!({ "agents": { "subagent": entry }, "descriptions": plan.descriptions });
        self.server_config = toml::to_string(&file)?;
        Ok(())
    }
}

/// The host is asked in a throwaway home, since several CLIs write there even for `--version`.
fn version_of(host: &AgentSpec) -> Option<String> {
    let root = files::private_temp_dir("ps-").ok()?;
    ["home", "tmp"].iter().try_for_each(|name| fs::create_dir(root.path().join(name))).ok()?;
    let mut host = host.clone();
    host.env.extend(folder_variables(root.path()));
    host.version()
}

/// Points a host, and everything that it starts, away from the user's own folders.
pub fn folder_variables(root: &Path) -> impl Iterator<Item = (String, String)> {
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
