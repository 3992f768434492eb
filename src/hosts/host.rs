//! What has to be known about a host to register the server with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::agent::preset::Preset;
use crate::config::resolve_path;

/// The name under which the server is registered. It is short, since hosts prefix the tool with it.
pub const SERVER: &str = "parallel";

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scope {
    User,
    Project,
}

#[derive(Debug)]
pub struct Host {
    /// Also the name of the host's preset and program, if there are any.
    pub name: &'static str,
    /// How the host's `clientInfo.name` starts.
    pub client: &'static str,
    /// How long the host waits for a call, unless told otherwise.
    pub default_timeout: Duration,
    pub(super) config: Paths,
    pub(super) rules: Paths,
    /// Folders from which the host loads Agent Skills.
    pub(super) skills: Paths,
    /// The key under which the host's servers are listed.
    pub(super) servers_key: &'static str,
    pub(super) env_key: &'static str,
    /// Whether the program and its arguments are one array.
    pub(super) command_is_array: bool,
    /// The entry's key for the time limit, and how many of its units make a second.
    pub(super) timeout_key: Option<(&'static str, u64)>,
    /// The cap on the time limit, whatever the entry says.
    pub(super) longest_timeout: Duration,
    /// Keys that every entry needs.
    pub(super) fixed: Keys,
    /// Entry keys that keep the tool from being hidden behind a search, or from coming too late.
    pub(super) always_load: Keys,
    pub(super) trust: Trust,
    pub(super) env_syntax: EnvSyntax,
    pub(super) inherits: Inherits,
    pub(super) project_argument: ProjectArgument,
    /// What else a project-scope entry needs before the host will use it.
    pub(super) project_note: Option<&'static str>,
    /// Where the host records, by project and server, that the user approved a project-scope entry.
    pub(super) approvals: Paths,
    /// The preset with which an experiment launches the host. Empty if no experiment can.
    pub(super) trial: &'static str,
    /// Settings that the host's first-run dialog would store.
    pub(super) first_run: Keys,
}

/// Names of keys, each with its value as JSON.
pub(super) type Keys = &'static [(&'static str, &'static str)];

/// Candidate files, in which `${A:-b}` and `~` are expanded.
#[derive(Debug)]
pub(super) struct Paths {
    pub(super) user: &'static [&'static str],
    pub(super) project: &'static [&'static str],
}

/// How a call is approved ahead of time.
#[derive(Debug)]
pub(super) enum Trust {
    NeverAsks,
    EntryKeys(Keys),
    /// By name, under `permissions.allow` in a settings file.
    AllowList(Paths),
    /// Only the user can approve a call, by following this instruction.
    ByHand(&'static str),
}

/// Whether the server has to be told its project.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ProjectArgument {
    /// The host starts the server there, or lists its roots.
    NotNeeded,
    /// A project's own entry can name the folder that is open.
    Workspace,
    /// The host has no notion of a project.
    Needed,
}

pub(super) const PROJECT_FLAG: &str = "--project";
pub(super) const WORKSPACE: &str = "${workspaceFolder}";

/// How an entry hands the host's own variable to the server.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum EnvSyntax {
    /// `${NAME}`, which stays as typed if the variable is unset.
    Dollar,
    /// `${NAME}`, which becomes empty if the variable is unset.
    DollarOrEmpty,
    /// As `Dollar`, and a value that is nothing but a set variable's name.
    DollarOrBare,
    /// `${env:NAME}`, which becomes empty if the variable is unset.
    DollarEnv,
    /// `{env:NAME}`.
    Braces,
    /// Nothing is expanded; names are listed under this key.
    NameList(&'static str),
    /// Nothing is expanded, and no name can be listed.
    Impossible,
}

/// Which of the host's variables a server gets without asking.
#[derive(Debug)]
pub(super) enum Inherits {
    /// All but these variables, which are withheld even from a reference.
    AllBut(&'static [&'static str]),
    /// All whose names hold none of these words.
    AllButNamesWith(&'static [&'static str]),
    Only(&'static [&'static str]),
}

impl Inherits {
    pub fn covers(&self, name: &str) -> bool {
        match self {
            Self::AllBut(names) => !names.contains(&name),
            Self::AllButNamesWith(words) => {
                !words.iter().any(|word| name.to_uppercase().contains(word))
            }
            Self::Only(names) => names.contains(&name),
        }
    }
}

impl Host {
    pub fn trial_preset(&self) -> Result<Preset, toml::de::Error> {
        toml::from_str(self.trial)
    }

    /// The name of the rule file that the host reads in a project.
    pub fn project_rule_file(&self) -> &'static str {
        self.rules.project.first().unwrap_or(&"AGENTS.md")
    }

    /// What the user has to do to pre-approve the tool, where `install` cannot.
    pub fn trust_by_hand(&self) -> Option<&'static str> {
        if let Trust::ByHand(how) = self.trust { Some(how) } else { None }
    }

    /// Whether a variable of the host's can reach the server at all.
    pub fn can_pass(&self, variable: &str) -> bool {
        self.inherits.covers(variable)
            || !(self.env_syntax == EnvSyntax::Impossible
                || matches!(self.inherits, Inherits::AllBut(_)))
    }

    /// What to do about a variable that the host cannot pass.
    pub fn workaround(&self, variable: &str) -> String {
        let way = match self.env_syntax {
            EnvSyntax::Impossible => {
                "name a file or a command as the credential's source, or set a plain value under the agent's `env`"
            }
            _ => "export it under another name, and name that as the credential's source",
        };
        format!("{} never passes {variable} on; {way}", self.name)
    }

    /// How long a call may block under the host's default settings.
    pub fn default_wait(&self) -> Duration {
        wait_within(self.default_timeout)
    }
}

/// Leaves time to build the reply and for the host to read it.
pub fn wait_within(timeout: Duration) -> Duration {
    let margin = (timeout / 6).clamp(Duration::from_secs(2), Duration::from_secs(30));
    timeout.saturating_sub(margin).max(timeout / 2)
}

impl Paths {
    pub fn all(&self, scope: Scope, project: &Path) -> Vec<PathBuf> {
        let candidates = if scope == Scope::User { self.user } else { self.project };
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let resolve = |path| resolve_path(expand_dollars(path, variable).as_ref(), project);
        candidates.iter().copied().map(resolve).collect()
    }

    /// The first candidate that exists, or else the first.
    pub fn pick(&self, scope: Scope, project: &Path) -> Option<PathBuf> {
        let all = self.all(scope, project);
        all.iter().find(|path| path.exists()).or(all.first()).cloned()
    }

    /// The default path under `home`, whatever this process's own variables say.
    pub fn in_home(&self, home: &Path) -> PathBuf {
        let path = expand_dollars(self.user.first().unwrap_or(&""), |_| None);
        home.join(path.trim_start_matches("~/"))
    }
}

/// Expands `${NAME}` and `${NAME:-default}`. A reference with no value stays as typed.
pub fn expand_dollars(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    expand(text, "${", |inner| match inner.split_once(":-") {
        Some((name, default)) => value_of(name).or(Some(default.to_owned())),
        None => value_of(inner),
    })
}

/// Expands each reference that runs from `opening` to a closing brace.
pub fn expand(text: &str, opening: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let expanded = |part: &str| {
        let (before, inner) = part.strip_suffix('}')?.rsplit_once(opening)?;
        Some(format!("{before}{}", value_of(inner)?))
    };
    text.split_inclusive('}').map(|part| expanded(part).unwrap_or_else(|| part.into())).collect()
}
