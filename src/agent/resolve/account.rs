//! Applying a preset's account rules to the server's variables and the CLI's own files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::agent::account::{Account, ActiveCloud, CloudProvider, Payer, Probe, is_on};
use crate::agent::environment;
use crate::agent::error::SettingError;
use crate::agent::spec::AgentSpec;
use crate::config::{self, credentials};

pub fn discover(agent: &mut AgentSpec) -> Result<(), SettingError> {
    check_provider(agent)?;
    agent.account = account(agent);
    if agent.payer(None) == Payer::Login
        && agent.account.login_file.is_none()
        && !agent.is_remote()
        && let Some(variable) = agent.key_names().first().cloned()
        && let Some(probe) = &agent.account_rules().stored_key
        && let Some((file, key)) = read(agent, probe)
        && let Ok(key) = credentials::checked(key.as_str().unwrap_or_default())
    {
        agent.credentials.insert(variable, key);
        agent.account.login_file = Some(file);
        agent.account.has_stored_key = true;
    }
    Ok(())
}

pub fn stored_endpoint(agent: &AgentSpec) -> Option<String> {
    read_text(agent, agent.account_rules().stored_endpoint.as_ref()?)
}

pub fn unnamed_keys_warning(agent: &AgentSpec, agent_name: &str) -> Option<String> {
    let cloud = agent.paying_cloud(agent.model.as_deref())?.provider;
    let mut names = cloud.secrets().to_vec();
    names.retain(|name| !agent.has_variable(name) && environment::inherited(name).is_some());
    (!names.is_empty()).then(|| {
        format!(
            "{agent_name} uses the stored login of {}, since the server's {} is not named as a credential.",
            cloud.name(),
            names.join(", ")
        )
    })
}

fn check_provider(agent: &AgentSpec) -> Result<(), SettingError> {
    for probe in &agent.account_rules().unused_provider {
        let setting = probe.at.trim_start_matches('/').to_owned();
        // The user may have made the choice again in the agent's own arguments.
        let is_repeated =
            agent.args_before.iter().chain(&agent.args_after).any(|arg| arg.contains(&setting));
        if agent.base_url.is_none()
            && !is_repeated
            && let Some((file, _)) = read(agent, probe)
        {
            return Err(SettingError::UnusedProvider { file, setting });
        }
    }
    Ok(())
}

fn account(agent: &AgentSpec) -> Account {
    let rules = agent.account_rules();
    let setting = |(name, probe): (&String, _)| Some((name.clone(), read_text(agent, probe)?));
    let matches = |probe| login_file(agent, probe).is_some() || read(agent, probe).is_some();
    let folder = moved_folder(agent, &rules.folder_variable);
    Account {
        login: moved_folder(agent, &rules.login_variable).or(folder.clone()),
        folder: folder.map(|(folder, _)| folder),
        settings: rules.settings.iter().filter_map(setting).collect(),
        login_file: rules.logins.iter().find_map(|probe| login_file(agent, probe)),
        has_stored_key: false,
        has_subscription: rules.subscriptions.iter().any(matches)
            && !rules.no_subscription.iter().any(matches),
        variables: values(agent, rules.variables.iter().map(String::as_str)),
        clouds: active_clouds(agent),
        sources: agent.account.sources.clone(),
    }
}

fn login_file(agent: &AgentSpec, probe: &Probe) -> Option<PathBuf> {
    let (file, _) = match moved_folder(agent, &agent.account_rules().login_variable) {
        Some((folder, _)) => probe.read_in(&folder)?,
        None => read(agent, probe)?,
    };
    Some(file)
}

fn active_clouds(agent: &AgentSpec) -> Vec<ActiveCloud> {
    let rules = agent.account_rules();
    let mut clouds = Vec::new();
    if rules.no_cloud.as_ref().is_none_or(|probe| read(agent, probe).is_none()) {
        for (provider, probes) in &rules.clouds {
            clouds.extend(probes.iter().filter_map(|probe| active_cloud(agent, *provider, probe)));
        }
    }
    clouds
}

fn active_cloud(agent: &AgentSpec, provider: CloudProvider, probe: &Probe) -> Option<ActiveCloud> {
    let chosen_by = match (&probe.variable, &probe.model) {
        (Some(name), _) if is_on(&variable(agent, name)?) => name.clone(),
        (Some(_), _) => return None,
        (None, Some(_)) => "the model's name".into(),
        (None, None) => read(agent, probe)?.0.display().to_string(),
    };
    let of_cli =
        probe.variable.iter().chain(&agent.account_rules().cloud_variables).map(String::as_str);
    Some(ActiveCloud {
        provider,
        model_prefix: probe.model.clone().unwrap_or_default(),
        chosen_by,
        variables: values(agent, of_cli.chain(provider.variables().iter().copied())),
    })
}

fn variable(agent: &AgentSpec, name: &str) -> Option<String> {
    agent.env.get(name).cloned().or_else(|| environment::inherited(name)?.into_string().ok())
}

fn values<'a>(agent: &AgentSpec, names: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
    names.filter_map(|name| Some((name.to_owned(), variable(agent, name)?))).collect()
}

/// The folder is made absolute, since a subagent runs in another directory.
fn moved_folder(agent: &AgentSpec, name: &Option<String>) -> Option<(PathBuf, String)> {
    let name = name.clone()?;
    let path = variable(agent, &name).filter(|path| !path.is_empty())?;
    Some((config::absolute(Path::new(&path)), name))
}

fn read(agent: &AgentSpec, probe: &Probe) -> Option<(PathBuf, Value)> {
    let rules = agent.account_rules();
    if let Some((folder, _)) = moved_folder(agent, &rules.folder_variable) {
        return probe.read_in(&folder);
    }
    let home = variable(agent, "HOME").map(PathBuf::from).or_else(std::env::home_dir)?;
    probe.read_in(&if probe.at_home { home } else { home.join(&rules.folder) })
}

fn read_text(agent: &AgentSpec, probe: &Probe) -> Option<String> {
    read(agent, probe)?.1.as_str().map(str::to_owned)
}
