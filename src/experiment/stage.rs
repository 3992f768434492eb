//! A trial's fresh world: its project, home, server config and state.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde_json::json;
use tempfile::TempDir;

use super::plan::Plan;
use super::task::write_tree;
use super::trials::Trial;
use crate::agent::spec::AgentSpec;
use crate::config::{self, AgentConfig, Settings};
use crate::domain::Access;
use crate::domain::refusal::Refusal;
use crate::domain::secret::Secret;
use crate::hosts::entry::Entry;
use crate::hosts::{Host, SERVER};
use crate::mcp::listing::Listing;
use crate::mcp::stand_in;
use crate::sys::files;

/// The subagents' variables travel through the host under this prefix. Under their own names
/// the host would take them for itself, or withhold them.
const CARRIED: &str = "SUBAGENT_";

/// A host and its subagents, with credentials resolved once for the whole experiment.
pub struct Cast {
    pub host: &'static Host,
    pub spec: AgentSpec,
    pub version: Option<String>,
    /// The subagent's preset and model, for the record.
    pub subagent: Option<String>,
    server_config: String,
    carried: Vec<String>,
}

impl Cast {
    pub fn new(
        host: &'static Host,
        config: &AgentConfig,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        let mut spec = AgentSpec::resolve_with(
            host.name,
            config.clone(),
            Some(host.trial_preset()?),
            Access::Run,
            settings,
            &mut Vec::new(),
        )?;
        spec.locate()?;
        let field = format!("hosts.{}", host.name);
        if spec.model.is_none() && spec.preset.as_ref().is_some_and(|preset| preset.needs_model) {
            return Err(Refusal::new(field, "it has no model", "Set `model` in the plan."));
        }
        if spec.given_key().is_none() && spec.base_url.is_none() {
            let fix = format!(
                "Name a key, as credentials.{0} = {{ env = \"{0}\" }}, or set base_url.",
                spec.key_names().first().map_or("NAME", String::as_str)
            );
            return Err(Refusal::new(
                field,
                "a trial has a fresh home, so no stored login can be used",
                fix,
            ));
        }
        let mut cast = Self {
            host,
            version: version_of(&spec),
            subagent: None,
            server_config: String::new(),
            carried: Vec::new(),
            spec: spec.clone(),
        };
        if plan.tested_stand_in().is_none() {
            let own_cli = || AgentConfig {
                preset: Some(host.name.into()),
                args: Vec::new(),
                ..config.clone()
            };
            cast.server_config = cast.add_subagent(
                plan.subagent.clone().unwrap_or_else(own_cli),
                &mut spec,
                plan,
                settings,
            )?;
        }
        Ok(Self { spec, ..cast })
    }

    /// The server's config, which names variables and holds none of their values.
    fn add_subagent(
        &mut self,
        config: AgentConfig,
        host: &mut AgentSpec,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<String, Refusal> {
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
        let command =
            (!config.command.is_empty()).then(|| [vec![agent.program], agent.args_before].concat());
        let mut entry = json!({
            "preset": config.preset, "preset_file": config.preset_file.map(|path| config::resolve_path(&path, &plan.dir)),
            "command": command, "args": config.args, "format": config.format, "model": config.model, "base_url": config.base_url,
            "tools": config.tools, "env": set, "credentials": sources,
        });
        entry.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        toml::to_string(
            &json!({ "agents": { "subagent": entry }, "descriptions": plan.descriptions }),
        )
        .map_err(Refusal::internal)
    }
}

pub struct Stage {
    root: TempDir,
    /// What the server under test has to log, or the trial is invalid.
    pub intended: Listing,
}

impl Stage {
    /// No path in it tells the arm, since hosts show their working directory to the model.
    pub fn build(plan: &Plan, trial: &Trial, cast: &Cast, settings: &Settings) -> io::Result<Self> {
        let mut stage = Self {
            root: files::private_temp_dir("ps-")?,
            intended: Listing { description: String::new(), instructions: None, always_load: true },
        };
        write_tree(&stage.project(), &plan.tasks[trial.task].files)?;
        ["home", "tmp", "servers"].iter().try_for_each(|name| fs::create_dir(stage.path(name)))?;
        if trial.rule_file {
            let path = stage.project().join(cast.host.project_rule_file());
            let own = fs::read_to_string(&path).map(|text| text + "\n").unwrap_or_default();
            fs::write(path, own + &plan.rule)?;
        }
        let entry = |args: &[&str], file: &Path| -> io::Result<Entry> {
            Ok(Entry {
                program: std::env::current_exe()?.to_string_lossy().into_owned(),
                args: args
                    .iter()
                    .map(|arg| (*arg).to_owned())
                    .chain([file.to_string_lossy().into_owned()])
                    .collect(),
                timeout: plan.time_limit.max(Duration::from_secs(60)),
                is_trusted: true,
                ..Entry::default()
            })
        };
        let mut servers = Vec::new();
        let replacement = match trial.variant.as_str() {
            "default" => None,
            name => Some(plan.descriptions.get(name).map_or("", String::as_str)),
        };
        for server in &plan.stand_ins {
            let is_tested = server.under_test.is_some();
            let spec = server.for_arm(
                &trial.variant,
                replacement,
                if is_tested { stage.state() } else { stage.rival_state(server.name()) },
            );
            if is_tested {
                stage.intended.description = spec.description();
            }
            let file = stage.path("servers").join(format!("{}.json", server.name()));
            fs::write(&file, serde_json::to_vec(&spec)?)?;
            servers.push((server.name().to_owned(), entry(&[stand_in::COMMAND], &file)?));
        }
        if plan.tested_stand_in().is_none() {
            let file = stage.path("servers/config.toml");
            fs::write(&file, &cast.server_config)?;
            stage.intended = intended_listing(&file, trial, settings)?;
            let entry = Entry {
                env: stage.server_variables(trial),
                forwarded: cast.carried.iter().cloned().collect(),
                ..entry(&["serve", "--config"], &file)?
            };
            servers.push((SERVER.to_owned(), entry));
        }
        cast.host
            .set_up_home(&stage.path("home"), &servers, trial.always_load)
            .map_err(io::Error::other)?;
        Ok(stage)
    }

    fn server_variables(&self, trial: &Trial) -> BTreeMap<String, String> {
        let switch = |is_on| if is_on { "on" } else { "off" };
        let state = self.state();
        let variables = [
            ("PARALLEL_DESC_VARIANT", trial.variant.as_str()),
            ("PARALLEL_INSTRUCTIONS", switch(trial.instructions)),
            ("PARALLEL_ALWAYS_LOAD", switch(trial.always_load)),
            ("PARALLEL_STATE_DIR", &state.to_string_lossy()),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    /// Points the host, and everything that it starts, away from the user's own folders.
    pub fn host_variables(&self) -> impl Iterator<Item = (String, String)> {
        folder_variables(self.root.path())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// That of the server under test. It is the default place, so that the log is found even if
    /// the host drops every variable.
    pub fn state(&self) -> PathBuf {
        self.path("home/.local/state").join(config::PROGRAM)
    }

    pub fn rival_state(&self, name: &str) -> PathBuf {
        self.path("servers/rivals").join(name)
    }
}

fn folder_variables(root: &Path) -> impl Iterator<Item = (String, String)> {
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

/// Asked in a throwaway home, since several CLIs write there even for `--version`.
fn version_of(host: &AgentSpec) -> Option<String> {
    let root = files::private_temp_dir("ps-").ok()?;
    ["home", "tmp"].iter().try_for_each(|name| fs::create_dir(root.path().join(name))).ok()?;
    let mut host = host.clone();
    host.env.extend(folder_variables(root.path()));
    host.version()
}

fn intended_listing(config: &Path, trial: &Trial, own: &Settings) -> io::Result<Listing> {
    let loaded = Settings::load(Some(config), Some(&own.project)).map_err(io::Error::other)?;
    // The experimenter's own variables do not reach a trial.
    let settings = Settings {
        default_agent: None,
        variant: Some(trial.variant.clone()),
        instructions: trial.instructions,
        ..loaded
    };
    Listing::new(&settings).map_err(io::Error::other)
}
