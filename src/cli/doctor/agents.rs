//! Checks that depend on the server's own environment. For a registered host they run in a
//! child process that has exactly what that host would give the server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::findings::Findings;
use super::{launcher, protection};
use crate::agent::account::Payer;
use crate::agent::catalog::Catalog;
use crate::agent::spec::AgentSpec;
use crate::agent::{AgentError, environment, secret_paths};
use crate::cli::{Success, say_json};
use crate::config::credentials::CredentialSource;
use crate::config::{AgentConfig, Settings};
use crate::domain::Access;
use crate::worker::protocol::Setup;
use crate::workspace::secret_files;

pub const COMMAND: &str = "__check-agents";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub findings: Findings,
    /// For each finding on a variable that did not arrive, its position and the variable's name.
    pub lost_variables: Vec<(usize, String)>,
    pub wait: Option<Duration>,
    pub state_dir: PathBuf,
}

pub fn report(settings: &Settings, host: &str) -> Success {
    say_json(&check(settings, Some(host))).map(|()| true)
}

pub(super) fn check(settings: &Settings, host: Option<&str>) -> Report {
    let catalog = Catalog::new(settings, host.filter(|name| environment::is_installed(name)));
    let mut names: Vec<String> =
        catalog.default_name().into_iter().chain(settings.agents.keys().cloned()).collect();
    names.sort();
    names.dedup();
    let mut report =
        Report { wait: settings.wait, state_dir: settings.state_dir.clone(), ..Report::default() };
    let configs: Vec<_> = names.iter().map(|name| (name, catalog.config(name))).collect();
    let mut resolved = BTreeMap::new();
    for (name, config) in &configs {
        if let Ok(config) = config
            && let Some(agent) = check_credentials(name, config, settings, &mut report)
        {
            resolved.insert(*name, agent);
        }
    }
    let project_files = secret_files::find(settings, &mut Vec::new());
    let secrets = secret_paths::all(settings, &project_files);
    let setup = Setup { project: settings.project.clone(), secrets, ..Setup::default() };
    let findings = &mut report.findings;
    if names.is_empty() {
        add_refusal(catalog.no_default(), findings);
    }
    for (name, config) in configs {
        let build = |config| AgentSpec::without_variables(name, &config, Access::Read, settings);
        match config.and_then(build) {
            Ok(agent) if agent.is_remote() => launcher::check(name, &agent, findings),
            Ok(agent) => check_program(name, &agent, findings),
            Err(error) => add_refusal(error, findings),
        }
        if let Some(agent) = resolved.get(name) {
            protection::check(name, agent, &setup, findings);
        }
    }
    report
}

fn add_refusal(error: AgentError, findings: &mut Findings) {
    findings.fail("agent", &error, error.fix());
}

/// Returns the agent, unless it cannot be resolved.
fn check_credentials(
    agent: &str,
    config: &AgentConfig,
    settings: &Settings,
    report: &mut Report,
) -> Option<AgentSpec> {
    let Report { findings, lost_variables, .. } = report;
    let mut warnings = Vec::new();
    let resolved = AgentSpec::resolve(agent, config.clone(), Access::Read, settings, &mut warnings);
    let mut has_failed_source = false;
    let of_servers = config.mcp_servers.values().flat_map(|server| &server.credentials);
    for (name, source) in config.credentials.iter().chain(of_servers) {
        let credential = format!("{} of agent {agent}, from {source}", name.0);
        // A source may ask for a password, so it is read again only to find the one that failed.
        if resolved.is_err()
            && let Err(error) = source.resolve(&name.0, &settings.config_dir)
        {
            has_failed_source = true;
            if let CredentialSource::Env(variable) = source {
                lost_variables.push((findings.0.len(), variable.clone()));
            }
            let fix = "Set it, or correct its source in the config.";
            findings.fail("credential", format!("{credential}: {error}"), fix);
        } else {
            findings.ok("credential", format!("{credential}, reaches the server"));
        }
    }
    match &resolved {
        Ok(spec) => check_account(agent, config, spec, findings),
        // These two kinds of error are reported above, or with the agent's program.
        Err(AgentError::Credential { .. }) if has_failed_source => {}
        Err(_) if AgentSpec::without_variables(agent, config, Access::Read, settings).is_err() => {}
        Err(error) => findings.fail("account", format!("{}: {error}", error.field()), error.fix()),
    }
    for warning in warnings {
        findings.warn("account", warning, "Correct the agent's `credentials` or `pass_env`.");
    }
    resolved.ok()
}

/// Says who pays, unless the findings on the agent's credentials do.
fn check_account(name: &str, config: &AgentConfig, agent: &AgentSpec, findings: &mut Findings) {
    let model = agent.model.as_deref();
    let paid = format!("{name} is paid by {}", agent.paid_by(model));
    match (agent.payer(model), &agent.account.login_file) {
        (Payer::Key, _) if !config.credentials.is_empty() => {}
        (Payer::Key, _) if !agent.credentials.is_empty() => findings.ok("credential", paid),
        (Payer::Key | Payer::Nobody, _) => {
            findings.ok("account", format!("{name} is given no real key, and no login"))
        }
        (Payer::Login, Some(file)) if !agent.is_remote() => {
            findings.ok("credential", format!("{paid}: {} is there", file.display()))
        }
        (Payer::Login, _) => findings.warn(
            "credential",
            format!(
                "{paid}, and none was found; one in a keychain or on another machine cannot be seen"
            ),
            format!("{} --live tries it.", agent.auth_hint),
        ),
        (Payer::Cloud, _) => {
            findings.ok("account", format!("{paid}; only --live tries that login"))
        }
    }
}

fn check_program(name: &str, agent: &AgentSpec, findings: &mut Findings) {
    let found = match agent.locate() {
        Ok(_) if agent.is_builtin() => format!("{name} is built in"),
        Ok(program) => format!("{name} is {}", program.display()),
        Err(error) => return add_refusal(error, findings),
    };
    let Some(preset) = &agent.preset else { return findings.ok("agent", found) };
    if preset.needs_model && agent.model.is_none() {
        let detail = format!("{found}, but it has no model, so each call must name one");
        return findings.warn("agent", detail, "Set its `model`, or PARALLEL_MODEL.");
    }
    let tested = &preset.tested_version;
    if tested.is_empty() {
        return findings.ok("agent", found);
    }
    let version = agent.version().unwrap_or_else(|| "unknown".into());
    if version == *tested {
        return findings.ok("agent", format!("{found}, version {tested}, as tested"));
    }
    let detail = format!("{found}, version {version}, but the tested version is {tested}");
    let fix = format!("Try it with --live. If that fails, install version {tested}.");
    findings.warn("agent", detail, fix);
}
