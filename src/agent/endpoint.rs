//! Where an agent's key goes: the built-in agent's endpoint, and the relay's upstream.

use serde::{Deserialize, Serialize};

use super::provider::client;
use super::spec::AgentSpec;
use crate::config::{AgentConfig, Api, Prices};
use crate::domain::refusal::Refusal;

/// The built-in agent's settings.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tuning {
    pub api: Api,
    pub max_turns: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub prices: Option<Prices>,
}

pub fn key_variable(api: Api) -> &'static str {
    match api {
        Api::Openai => "OPENAI_API_KEY",
        Api::Anthropic => "ANTHROPIC_API_KEY",
    }
}

impl AgentSpec {
    pub(super) fn choose_endpoint(
        &mut self,
        name: &str,
        config: &AgentConfig,
    ) -> Result<(), Refusal> {
        let field = |key: &str| format!("agents.{name}.{key}");
        if self.is_builtin() {
            let is_anthropic =
                self.given_key().is_some_and(|key| key == key_variable(Api::Anthropic));
            self.tuning = Tuning {
                api: config.api.unwrap_or(if is_anthropic { Api::Anthropic } else { Api::Openai }),
                max_turns: config.max_turns.map(Into::into),
                max_output_tokens: config.max_output_tokens.map(Into::into),
                prices: config.prices,
            };
            let wanted = key_variable(self.tuning.api);
            if let Some(given) = self.given_key().filter(|_| !self.gives(wanted)) {
                return Err(Refusal::new(
                    field("api"),
                    format!("this API takes its key from {wanted}, and the agent has only {given}"),
                    format!("Name the credential {wanted}, or change api."),
                ));
            }
            self.base_url = Some(self.endpoint(field("base_url"))?);
        } else if config.api.is_some() || config.max_turns.or(config.max_output_tokens).is_some() {
            return Err(Refusal::new(
                format!("agents.{name}"),
                "api, max_turns and max_output_tokens are settings of the builtin preset alone",
                "Remove them.",
            ));
        }
        if config.relay {
            if self.key_variable().is_none() {
                return Err(Refusal::new(
                    field("relay"),
                    "the relay cannot tell which variable holds this agent's key",
                    "Give the agent exactly one credential.",
                ));
            }
            self.upstream = Some(self.endpoint(field("relay"))?);
        }
        Ok(())
    }

    /// The variable that the agent takes its key from, whether or not one was named.
    pub fn key_variable(&self) -> Option<&str> {
        if self.is_builtin() {
            return Some(key_variable(self.tuning.api));
        }
        let only_credential =
            self.credentials.keys().next().filter(|_| self.credentials.len() == 1);
        self.given_key().or(self.key_names().first()).or(only_credential).map(String::as_str)
    }

    fn endpoint(&self, field: String) -> Result<String, Refusal> {
        let key = self.key_variable().unwrap_or_default();
        let usual = || self.preset.as_ref()?.endpoints.get(key).filter(|_| self.gives(key));
        let Some(url) = self.base_url.as_ref().or_else(usual) else {
            let has_usual =
                self.preset.as_ref().is_some_and(|preset| preset.endpoints.contains_key(key));
            let or_key =
                if has_usual { format!(", or name the credential {key}") } else { String::new() };
            let fix = format!("Set base_url or PARALLEL_BASE_URL{or_key}.");
            return Err(Refusal::new(field, "the agent has no endpoint", fix));
        };
        // The URL is not quoted, since it may hold a password.
        match client::endpoint(url) {
            Some(uri)
                if uri.query().is_none()
                    && uri.authority().is_some_and(|host| !host.as_str().contains('@')) =>
            {
                Ok(url.trim().trim_end_matches('/').to_owned())
            }
            _ => Err(Refusal::new(
                field,
                "base_url is not an http or https URL without a login or a query",
                "Write it as http://127.0.0.1:8080/v1.",
            )),
        }
    }
}
