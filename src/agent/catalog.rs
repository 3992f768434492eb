//! Which agents a call may name, and which one it gets by default.

use super::error::AgentError;
use super::{environment, preset};
use crate::config::{AgentConfig, Settings};

pub struct Catalog<'a> {
    settings: &'a Settings,
    /// The caller's own CLI, as a preset's name.
    own_cli: Option<&'a str>,
}

impl<'a> Catalog<'a> {
    pub fn new(settings: &'a Settings, own_cli: Option<&'a str>) -> Self {
        Self { settings, own_cli: own_cli.filter(|name| preset::source(name).is_some()) }
    }

    /// The agents that the user set up, or else the presets that are installed.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.settings.default_agent.iter().cloned().collect();
        let is_default = |name: &String| Some(name) == self.settings.default_agent.as_ref();
        names.extend(self.settings.agents.keys().filter(|name| !is_default(name)).cloned());
        if names.is_empty() { installed().collect() } else { names }
    }

    pub fn default_name(&self) -> Option<String> {
        let Settings { default_agent, agents, .. } = self.settings;
        match default_agent {
            Some(name) => Some(name.clone()),
            None if agents.len() == 1 => agents.keys().next().cloned(),
            None => self.own_cli.map(str::to_owned).or_else(|| installed().next()),
        }
    }

    pub fn no_default(&self) -> AgentError {
        if self.settings.agents.is_empty() {
            AgentError::NoAgents
        } else {
            AgentError::NoDefault { usable: self.names() }
        }
    }

    pub fn config(&self, name: &str) -> Result<AgentConfig, AgentError> {
        let is_default = self.default_name().is_some_and(|default| default == name);
        let is_offered = || {
            is_default
                || self.own_cli == Some(name)
                || self.names().iter().any(|known| known == name)
        };
        let mut config = match self.settings.agents.get(name) {
            Some(config) => config.clone(),
            None if preset::source(name).is_some() && is_offered() => {
                AgentConfig { preset: Some(name.to_owned()), ..AgentConfig::default() }
            }
            None => {
                let usable = self.names().into_iter().filter(|known| known != name).collect();
                return Err(AgentError::Unknown { name: name.to_owned(), usable });
            }
        };
        if is_default {
            let extras = self.settings.default_agent_extras.clone();
            config.credentials.extend(extras.credentials);
            config.pass_env.extend(extras.pass_env);
            config.model = extras.model.or(config.model);
            config.base_url = extras.base_url.or(config.base_url);
        }
        let flags = &self.settings.flag_credentials;
        if flags.agent.as_ref().map_or(is_default, |agent| agent == name) {
            config.credentials.extend(flags.sources());
        }
        Ok(config)
    }
}

fn installed() -> impl Iterator<Item = String> {
    preset::with_programs()
        .filter(|name| *name != preset::BUILTIN && environment::is_installed(name))
        .map(str::to_owned)
}
