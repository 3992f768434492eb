//! Building an [`AgentSpec`] from an agent's config, and checking that the agent can run.

mod account;
mod endpoint;
mod key_checks;
mod mcp_servers;
mod variables;

use super::error::{AgentError, SettingError};
use super::parse::Format;
use super::preset::{self, Preset};
use super::route::routes;
use super::spec::AgentSpec;
use crate::config::{self, AgentConfig, Confine, Settings};
use crate::domain::Access;
use crate::sys::confine;

impl AgentSpec {
    pub fn resolve(
        name: &str,
        config: AgentConfig,
        access: Access,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, AgentError> {
        let preset = load_preset(&config, settings).map_err(|error| error.of(name))?;
        Self::resolve_with(name, config, preset, access, settings, warnings)
    }

    /// Uses `preset`, whichever preset the config names.
    pub fn resolve_with(
        name: &str,
        config: AgentConfig,
        preset: Option<Preset>,
        access: Access,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, AgentError> {
        let of_agent = |error: SettingError| error.of(name);
        let mut agent = build(&config, preset, access, settings).map_err(of_agent)?;
        variables::add(&mut agent, name, &config, settings, warnings)?;
        key_checks::check_destination(&agent, &config, settings).map_err(of_agent)?;
        endpoint::choose(&mut agent, &config)
            .map_err(|error| error.of(name).for_model(config.model.as_deref()))?;
        account::discover(&mut agent).map_err(of_agent)?;
        // This comes after the account, which may hold a key that the CLI stored.
        agent.relaying = endpoint::choose_relaying(&agent, config.relay).map_err(of_agent)?;
        warnings.extend(account::unnamed_keys_warning(&agent, name));
        mcp_servers::add(&mut agent, name, &config, settings, warnings)?;
        agent.auth_hint = variables::auth_hint(&agent);
        Ok(agent)
    }

    pub fn without_variables(
        name: &str,
        config: &AgentConfig,
        access: Access,
        settings: &Settings,
    ) -> Result<Self, AgentError> {
        load_preset(config, settings)
            .and_then(|preset| build(config, preset, access, settings))
            .map_err(|error| error.of(name))
    }

    /// An agent that is only a program and its arguments.
    pub fn plain(program: &str, args: &[&str]) -> Self {
        Self {
            program: program.to_owned(),
            args_before: args.iter().map(|arg| (*arg).to_owned()).collect(),
            ..Self::default()
        }
    }

    /// A call's model must not take a key to another vendor than the one that the user set up.
    pub fn check_vendor(&self, model: Option<&str>) -> Result<(), SettingError> {
        key_checks::check_vendor(self, model)
    }

    /// Returns a warning if the agent should be confined and this machine cannot do that.
    pub fn check_confinement(&self, name: &str) -> Result<Option<String>, AgentError> {
        if self.confine == Confine::Off || confine::is_available() {
            return Ok(None);
        }
        if self.confine == Confine::Required {
            return Err(SettingError::NoConfinement.of(name));
        }
        let who = if self.has_own_sandbox() { "`verify` under " } else { "" };
        Ok(Some(format!(
            "Reads and writes by {who}{name} are not confined: {}.",
            confine::UNAVAILABLE
        )))
    }

    /// Relative paths are passed over, since only some projects may have them.
    pub fn missing_writable_paths(&self) -> Vec<String> {
        let missing = self.writable.iter().filter(|path| {
            let full = config::resolve_path(path, "".as_ref());
            self.confine != Confine::Off && full.is_absolute() && !full.exists()
        });
        missing.map(|path| path.display().to_string()).collect()
    }
}

fn load_preset(config: &AgentConfig, settings: &Settings) -> Result<Option<Preset>, SettingError> {
    if let Some(path) = &config.preset_file {
        let preset = config::read_toml(&config::resolve_path(path, &settings.config_dir));
        return preset.map(Some).map_err(|error| SettingError::PresetFile(Box::new(error)));
    }
    let Some(name) = &config.preset else { return Ok(None) };
    preset::bundled(name).map(Some).ok_or_else(|| SettingError::UnknownPreset(name.clone()))
}

fn build(
    config: &AgentConfig,
    preset: Option<Preset>,
    access: Access,
    settings: &Settings,
) -> Result<AgentSpec, SettingError> {
    let program = match (config.command.first(), &preset) {
        (Some(program), _) => config::resolve_program(program, &settings.config_dir),
        (None, Some(preset)) => preset.program.clone(),
        (None, None) => return Err(SettingError::NoCommand),
    };
    let format = match &config.format {
        Some(format) => {
            serde_json::from_value(format.as_str().into()).map_err(SettingError::Format)?
        }
        None => preset.as_ref().map_or(Format::Text, |preset| preset.format),
    };
    let mut attachments = preset.as_ref().map(|it| it.attachments.clone()).unwrap_or_default();
    attachments.retain(|medium| config.attachments.as_ref().is_none_or(|own| own.contains(medium)));
    if let Some(tools) = &config.tools {
        let known: Vec<_> =
            preset.iter().flat_map(|preset| preset.tools.up_to(Access::Run)).cloned().collect();
        if known.is_empty() {
            return Err(SettingError::ToolsUnenforceable);
        }
        if let Some(unknown) = tools.iter().find(|tool| !known.contains(tool)) {
            return Err(SettingError::UnknownTool { tool: unknown.clone(), known });
        }
    }
    Ok(AgentSpec {
        preset,
        program,
        args_before: config.command.iter().skip(1).cloned().collect(),
        args_after: config.args.clone(),
        format,
        model: config.model.clone(),
        base_url: config.base_url.clone(),
        tools: config.tools.clone(),
        attachments,
        plan_share: settings.limits.plan_share,
        access,
        env: config.env.iter().map(|(name, value)| (name.0.clone(), value.clone())).collect(),
        routes: config.launcher.as_ref().map_or(Ok(Vec::new()), |given| routes(given, settings))?,
        prices: config.prices,
        confine: config.confine.unwrap_or_default(),
        writable: config.writable.clone(),
        readable: config.readable.clone(),
        ..AgentSpec::default()
    })
}
