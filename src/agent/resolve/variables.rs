//! Resolving the variables and credentials that the user named for an agent.

use crate::agent::error::AgentError;
use crate::agent::spec::AgentSpec;
use crate::config::credentials::{self, CredentialSource};
use crate::config::{AgentConfig, Settings, VariableName};
use crate::domain::mask::{MIN_KEY_BYTES, MIN_MASKED_BYTES};
use crate::domain::secret::Secret;

pub fn add(
    agent: &mut AgentSpec,
    agent_name: &str,
    config: &AgentConfig,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<(), AgentError> {
    let unusable = |name: &str, source| AgentError::Credential {
        agent: agent_name.to_owned(),
        name: name.to_owned(),
        source,
    };
    let checked =
        |name, value: &str| credentials::checked(value).map_err(|error| unusable(name, error));
    // A key is masked and kept from `verify`, however the user handed it over.
    for (VariableName(name), value) in &config.env {
        if holds_key(agent, name) && value.len() >= MIN_KEY_BYTES {
            agent.credentials.insert(name.clone(), checked(name, value)?);
        }
    }
    for VariableName(name) in &config.pass_env {
        let Ok(value) = std::env::var(name) else {
            warnings.push(format!(
                "pass_env names {name}, which the server's environment does not have."
            ));
            continue;
        };
        if holds_key(agent, name) {
            agent.credentials.insert(name.clone(), checked(name, &value)?);
        } else {
            agent.env.entry(name.clone()).or_insert(value);
        }
    }
    for (VariableName(name), source) in &config.credentials {
        let secret = source
            .resolve(name, &settings.config_dir)
            .map_err(|error| unusable(&format!("{name} (from {source})"), error))?;
        warnings.extend(unmasked_warning(name, &secret));
        // A key from the variable of its own name is the same key as one under `pass_env`.
        if *source != CredentialSource::Env(name.clone()) {
            agent.account.sources.push(format!("{name} from {source:?}"));
        }
        agent.credentials.insert(name.clone(), secret);
    }
    agent.env.retain(|name, _| !agent.credentials.contains_key(name));
    if agent.is_builtin()
        && agent.given_key().is_none()
        && let Some(name) = agent.credentials.keys().find(|name| name.ends_with("_API_KEY"))
    {
        warnings.push(format!(
            "{agent_name} sends no key, since it does not read {name}. Name that credential {}.",
            agent.key_names().join(" or ")
        ));
    }
    Ok(())
}

fn holds_key(agent: &AgentSpec, name: &str) -> bool {
    agent.preset_or_default().secret_names().any(|key| key == name)
        || agent.account_rules().is_vendor_key(name, agent.model.as_deref())
}

pub fn unmasked_warning(name: &str, secret: &Secret) -> Option<String> {
    (secret.expose().len() < MIN_MASKED_BYTES).then(|| {
        format!(
            "The credential {name} is under {MIN_MASKED_BYTES} bytes long, so it is not masked."
        )
    })
}

pub fn auth_hint(agent: &AgentSpec) -> String {
    let how = "name it in PARALLEL_CREDENTIALS or under the agent's `credentials`";
    let Some(main_key) = agent.key_names().first() else { return String::new() };
    let is_unnamed = |name: &&String| {
        !agent.has_variable(name) && std::env::var_os(name).is_some_and(|value| !value.is_empty())
    };
    if let Some(name) = agent.key_names().iter().find(is_unnamed) {
        format!("The server has {name}, but it was not named and so not passed. To use it, {how}.")
    } else if let Some(name) = agent.given_key() {
        format!("Check the value of {name}.")
    } else if agent.base_url.is_some() {
        format!("No key was named. Set {main_key} and {how}.")
    } else {
        format!("No key was named. Log in with the CLI itself, or set {main_key} and {how}.")
    }
}
