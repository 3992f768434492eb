//! `install` and `uninstall`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{CliError, Success, say};
use crate::agent::catalog::Catalog;
use crate::agent::environment;
use crate::config::credentials::CredentialSource;
use crate::config::{Settings, VariableName};
use crate::domain::refusal::Refusal;
use crate::hosts::entry::Entry;
use crate::hosts::install::{self, Extras, FileStatus, Target, Touched};
use crate::hosts::registration::Registration;
use crate::hosts::{self, Host, Scope};
use crate::mcp::listing::Listing;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct TargetArgs {
    /// claude, codex, copilot, gemini, opencode, openhands, qwen, claude-desktop, cursor, vscode or zed
    host: String,
    /// Whose config to change
    #[arg(long, value_enum, default_value = "user")]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Show the entry and write nothing; works for any other host too
    #[arg(long)]
    print: bool,
    /// Let the host call the tool without asking you
    #[arg(long)]
    trust: bool,
    /// Add a short rule on when to use the tool to the host's rule file
    #[arg(long)]
    rules: bool,
    /// Add an Agent Skill with recipes for common jobs
    #[arg(long)]
    skill: bool,
    /// The description variant: default, none, or one from your config
    #[arg(long)]
    variant: Option<String>,
    /// The default subagent: a preset, or an agent from your config
    #[arg(long)]
    agent: Option<String>,
    /// Its model
    #[arg(long)]
    model: Option<String>,
    /// Its endpoint
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// A variable that holds a key for it; only the name is written
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    credential: Vec<String>,
    /// Another variable to pass to it
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// How long the host should wait for one call [default: as it is set, else 3600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(2..=86_400))]
    timeout: Option<u64>,
}

impl TargetArgs {
    fn resolve<'a>(&self, settings: &'a Settings) -> Result<Target<'a>, Refusal> {
        let host = known_host(&self.host)?;
        Ok(Target { host, scope: self.scope, project: &settings.project })
    }
}

pub fn known_host(name: &str) -> Result<&'static Host, Refusal> {
    hosts::named(name).ok_or_else(|| {
        let names: Vec<_> = hosts::HOSTS.iter().map(|host| host.name).collect();
        let fix = format!(
            "Use one of {}. For any other, `install {name} --print` shows an entry to paste.",
            names.join(", ")
        );
        Refusal::new("host", format!("{name:?} is not a known host"), fix)
    })
}

pub fn install(args: &InstallArgs, settings: Settings) -> Success {
    let settings = with_flags(args, settings)?;
    let entry = entry(args, &settings)?;
    if args.print {
        let host = hosts::named(&args.target.host).unwrap_or(&hosts::OTHER);
        say(&install::print(host, args.target.scope, &entry)?)?;
        return Ok(true);
    }
    let target = args.target.resolve(&settings)?;
    let extras = Extras { rules: args.rules, skill: args.skill };
    report(target.install(&entry, extras)?)?;
    let host = target.host.name;
    if args.trust
        && let Some(how) = target.host.trust_by_hand()
    {
        say(&format!("Not trusted yet: {host} keeps its approvals itself. To give one, {how}."))?;
    } else if args.trust {
        let level = crate::domain::wire_name(settings.limits.allow);
        say(&format!(
            "Trusted: {host} may call the tool without asking you. A call starts subagents that spend your money and, up to \
             allow = \"{level}\" in the config, change files and run commands, outside {host}'s own sandbox and approvals."
        ))?;
    }
    let (names, lost): (Vec<_>, Vec<_>) =
        entry.forwarded.iter().map(String::as_str).partition(|name| target.host.can_pass(name));
    lost.iter().try_for_each(|name| say(&format!("Warning: {}.", target.host.workaround(name))))?;
    if !names.is_empty() {
        let names = names.join(", ");
        say(&format!("Export {names} where you start {host}. Only the names were written."))?;
    }
    target.notes(extras).iter().try_for_each(|note| say(note))?;
    say(&format!("Restart {host}, and check the set-up with: parallel-subagents doctor {host}"))
        .map(|()| true)
}

pub fn uninstall(args: &TargetArgs, settings: &Settings) -> Success {
    let mut touched = args.resolve(settings)?.uninstall()?;
    touched.retain(|(_, status)| *status != FileStatus::Unchanged);
    if touched.is_empty() {
        say("Nothing was installed at that scope.")?;
    }
    report(touched).map(|()| true)
}

fn report(touched: Touched) -> Result<(), CliError> {
    touched.iter().try_for_each(|(path, status)| {
        let path = path.display();
        say(&match status {
            FileStatus::Updated => format!("Updated {path}"),
            FileStatus::Unchanged => format!("Unchanged: {path}"),
            FileStatus::Removed => format!("Removed {path}"),
            FileStatus::Kept(why) => format!("Kept {path}: {why}"),
        })
    })
}

/// The settings that the installed server will have. What that server would refuse is refused now.
fn with_flags(args: &InstallArgs, mut settings: Settings) -> Result<Settings, CliError> {
    let name = |flag: &str, name: &String| {
        VariableName::try_from(name.clone())
            .map_err(|cause| Refusal::new(flag, cause, "Export the value, and give its name here."))
    };
    settings.variant = args.variant.clone().or(settings.variant);
    settings.default_agent = args.agent.clone().or(settings.default_agent);
    let extras = &mut settings.default_agent_extras;
    extras.model = args.model.clone().or(extras.model.take());
    extras.base_url = args.base_url.clone().or(extras.base_url.take());
    let url = extras.base_url.as_deref().and_then(|url| reqwest::Url::parse(url.trim()).ok());
    if url.is_some_and(|url| url.password().is_some()) {
        let cause = "it holds a password, which would be written out";
        return Err(Refusal::new("--base-url", cause, "Give the key with --credential.").into());
    }
    for variable in &args.credential {
        let source = CredentialSource::Env(variable.clone());
        extras.credentials.insert(name("--credential", variable)?, source);
    }
    for variable in &args.pass_env {
        extras.pass_env.push(name("--pass-env", variable)?);
    }
    Listing::new(&settings)?;
    if let Some(agent) = &settings.default_agent {
        Catalog::new(&settings, None).config(agent).map_err(Refusal::from)?;
    }
    Ok(settings)
}

fn entry(args: &InstallArgs, settings: &Settings) -> Result<Entry, CliError> {
    let extras = &settings.default_agent_extras;
    let joined = |names: Vec<&VariableName>| {
        Some(names.iter().map(|name| name.0.as_str()).collect::<Vec<_>>().join(","))
    };
    let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let earlier = match hosts::named(&args.target.host) {
        Some(host) if !args.print => Registration::find(host, &settings.project).ok().flatten(),
        _ => None,
    };
    let earlier = earlier.filter(|earlier| earlier.scope == args.target.scope);

    // Hosts strip variables, so whatever located this command's files is written out.
    let mut env = BTreeMap::new();
    let mut set = |name: &str, value: Option<String>| {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            env.insert(name.to_owned(), value);
        }
    };
    let mut command_args = vec!["serve".to_owned()];
    match earlier.as_ref().and_then(Registration::config) {
        Some(path) if !settings.is_config_explicit => {
            command_args.extend(["--config".into(), path])
        }
        _ => set("PARALLEL_CONFIG", settings.config_path.as_deref().map(text)),
    }
    if is_set("PARALLEL_STATE_DIR") || is_set("XDG_STATE_HOME") {
        set("PARALLEL_STATE_DIR", Some(text(&settings.state_dir)));
    }
    if args.agent.is_some() || is_set("PARALLEL_AGENT") {
        set("PARALLEL_AGENT", settings.default_agent.clone());
    }
    set("PARALLEL_MODEL", extras.model.clone());
    set("PARALLEL_BASE_URL", extras.base_url.clone());
    set("PARALLEL_CREDENTIALS", joined(extras.credentials.keys().collect()));
    set("PARALLEL_PASS_ENV", joined(extras.pass_env.iter().collect()));
    set("PARALLEL_DESC_VARIANT", settings.variant.clone());

    let agents = settings.agents.values().chain([extras]);
    let timeout = args.timeout.map(Duration::from_secs).or_else(|| earlier?.own_timeout());
    Ok(Entry {
        program: text(&super::stable_path::of_program(!args.print)?),
        args: command_args,
        project: settings.is_project_explicit.then(|| text(&settings.project)),
        env,
        forwarded: agents.flat_map(|agent| agent.variables_read()).cloned().collect(),
        expected: environment::account_variable_names(),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        is_trusted: args.trust,
    })
}
