//! What a host will do with the entry that it has, worked out from its files and its rules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::document::{Document, DocumentError};
use super::entry::{flag_value, strings, values};
use super::host::{
    EnvSyntax, Host, Inherits, PROJECT_FLAG, Paths, ProjectArgument, SERVER, Scope, Trust,
    WORKSPACE, expand, expand_dollars,
};
use crate::config::PROGRAM;
use crate::domain::TOOL;

pub type Variables = BTreeMap<String, String>;

pub struct Registration {
    pub host: &'static Host,
    pub path: PathBuf,
    pub scope: Scope,
    /// The name that it is registered under.
    name: String,
    entry: Value,
    pub project: PathBuf,
}

pub enum Permission {
    Granted,
    /// A person is asked, and a headless host declines.
    Asked,
    /// The host keeps its approvals to itself. The text says how to give one.
    Unknown(&'static str),
    /// The text names the setting that denies it.
    Denied(String),
}

impl Registration {
    /// The entry that the host uses here. An entry that was made by hand is known by its command.
    pub fn find(host: &'static Host, project: &Path) -> Result<Option<Self>, DocumentError> {
        for scope in [Scope::Project, Scope::User] {
            for path in host.config.all(scope, project) {
                let config = Document::open(&path)?.get(&[])?;
                // `claude mcp add` files a server under the project's path by default.
                let tables = [
                    &config["projects"][&*project.to_string_lossy()][host.servers_key],
                    &config[host.servers_key],
                ];
                let mut servers = tables.into_iter().filter_map(Value::as_object).flatten();
                if let Some((name, entry)) = servers.find(|(name, entry)| {
                    (*name == SERVER && !host.is_foreign(entry))
                        || entry["command"].to_string().contains(PROGRAM)
                }) {
                    let name = name.clone();
                    let entry = entry.clone();
                    return Ok(Some(Self {
                        host,
                        path,
                        scope,
                        name,
                        entry,
                        project: project.into(),
                    }));
                }
            }
        }
        Ok(None)
    }

    pub fn is_disabled(&self) -> bool {
        self.entry["enabled"] == false || self.entry["disabled"] == true
    }

    pub fn command(&self) -> Vec<String> {
        strings(&self.entry["command"])
            .chain(strings(&self.entry["args"]))
            .map(|word| word.replace(WORKSPACE, &self.project.to_string_lossy()))
            .collect()
    }

    /// Whether nothing tells the server where to work.
    pub fn lacks_project(&self) -> bool {
        self.host.project_argument == ProjectArgument::Needed
            && !strings(&self.entry["args"]).any(|word| word.starts_with(PROJECT_FLAG))
    }

    /// The keys that the entry lacks for the tool to be in view from the first request.
    pub fn missing_always_load(&self) -> Vec<String> {
        let is_met = |key: &str, wanted: &Value| match wanted.as_array() {
            Some(wanted) => {
                wanted.iter().all(|name| strings(&self.entry[key]).any(|listed| name == listed))
            }
            None => self.entry[key] == *wanted,
        };
        values(self.host.always_load)
            .filter(|(key, wanted)| !is_met(key, wanted))
            .map(|(key, wanted)| format!("{key} = {wanted}"))
            .collect()
    }

    pub fn permission(&self) -> Result<Permission, DocumentError> {
        if let Some(setting) = self.denying_setting()? {
            return Ok(Permission::Denied(setting));
        }
        Ok(match &self.host.trust {
            Trust::NeverAsks => Permission::Granted,
            Trust::ByHand(how) => Permission::Unknown(how),
            Trust::EntryKeys(keys) if values(keys).all(|(key, value)| self.entry[key] == value) => {
                Permission::Granted
            }
            Trust::EntryKeys(_) => Permission::Asked,
            Trust::AllowList(paths) => self.listed_permission(paths)?,
        })
    }

    fn denying_setting(&self) -> Result<Option<String>, DocumentError> {
        let path = self.path.display();
        let lists_tool = |key: &str| strings(&self.entry[key]).any(|tool| tool == TOOL);
        let excluded = ["excludeTools", "disabled_tools"].into_iter().find(|key| lists_tool(key));
        let left_out = ["includeTools", "enabled_tools"]
            .into_iter()
            .find(|key| self.entry[key].is_array() && !lists_tool(key));
        if let Some(key) = excluded.or(left_out) {
            return Ok(Some(format!("{key} in {path}")));
        }
        let servers = Document::open(&self.path)?.get(&["mcp"])?;
        let lists_server = |key: &str| strings(&servers[key]).any(|name| name == self.name);
        if lists_server("excluded") || (servers["allowed"].is_array() && !lists_server("allowed")) {
            return Ok(Some(format!("mcp.excluded or mcp.allowed in {path}")));
        }
        let status = [&*self.project.to_string_lossy(), &self.name, "status"];
        if let Some(path) = self.host.approvals.pick(self.scope, &self.project)
            && Document::open(&path)?.get(&status)? != "approved"
        {
            let command = format!("{} mcp approve {}", self.host.name, self.name);
            let path = path.display();
            return Ok(Some(format!("{path}, which lacks the approval that `{command}` gives")));
        }
        Ok(None)
    }

    /// A denial in any settings file outweighs an approval in another.
    fn listed_permission(&self, paths: &Paths) -> Result<Permission, DocumentError> {
        let server = format!("mcp__{}", self.name);
        let names = [&format!("{server}__{TOOL}"), &format!("{server}__*"), &server];
        let mut files = paths.all(Scope::User, &self.project);
        files.extend(paths.all(Scope::Project, &self.project));
        files.push(self.project.join(".claude/settings.json"));
        let mut permission = Permission::Asked;
        for path in files {
            let rules = Document::open(&path)?.get(&["permissions"])?;
            let lists =
                |key| strings(&rules[key]).any(|rule| names.iter().any(|name| *name == rule));
            if lists("deny") {
                return Ok(Permission::Denied(format!("permissions.deny in {}", path.display())));
            }
            if lists("allow") {
                permission = Permission::Granted;
            }
        }
        Ok(permission)
    }

    /// The time limit that the entry sets.
    pub fn own_timeout(&self) -> Option<Duration> {
        let (key, per_second) = self.host.timeout_key?;
        Duration::try_from_secs_f64(self.entry[key].as_f64()? / per_second as f64).ok()
    }

    pub fn timeout(&self) -> Duration {
        self.own_timeout().unwrap_or(self.host.default_timeout).min(self.host.longest_timeout)
    }

    /// What the entry gives as `--config`.
    pub fn config(&self) -> Option<String> {
        flag_value(&self.entry, "--config")
    }

    /// What the server gets when the host itself has `parent`.
    pub fn environment(&self, parent: &Variables) -> Variables {
        let withheld = if let Inherits::AllBut(names) = self.host.inherits { names } else { &[] };
        let listed: Vec<_> = match self.host.env_syntax {
            EnvSyntax::NameList(key) => strings(&self.entry[key]).collect(),
            _ => Vec::new(),
        };
        let mut env = parent.clone();
        env.retain(|name, _| self.host.inherits.covers(name) || listed.contains(&name.as_str()));
        let value_of = |name: &str| {
            if withheld.contains(&name) { Some(String::new()) } else { parent.get(name).cloned() }
        };
        let or_empty = |name: &str| value_of(name).or(Some(String::new()));
        for (name, value) in self.entry[self.host.env_key].as_object().into_iter().flatten() {
            let typed = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let value = match self.host.env_syntax {
                EnvSyntax::Dollar => expand_dollars(&typed, value_of),
                EnvSyntax::DollarOrBare => {
                    parent.get(&typed).cloned().unwrap_or_else(|| expand_dollars(&typed, value_of))
                }
                EnvSyntax::DollarOrEmpty => {
                    expand(&expand_dollars(&typed, value_of), "${", or_empty)
                }
                EnvSyntax::Braces => expand(&typed, "{env:", or_empty),
                EnvSyntax::DollarEnv => expand(&typed, "${env:", or_empty),
                EnvSyntax::NameList(_) | EnvSyntax::Impossible => typed,
            };
            env.insert(name.clone(), value);
        }
        env
    }

    /// How to hand a variable over, in this host's own syntax.
    pub fn how_to_forward(&self, name: &str) -> String {
        let host = self.host;
        let path = self.path.display();
        match host.env_syntax {
            _ if !host.can_pass(name) => host.workaround(name),
            EnvSyntax::Impossible => {
                format!("leave {name} out of env in {path}, where nothing is expanded")
            }
            EnvSyntax::NameList(key) => {
                format!("list {name} under {key} in {path}, and not under env")
            }
            _ => {
                let value = host.reference_to(name);
                format!(r#"put "{name}": "{value}" under {} in {path}"#, host.env_key)
            }
        }
    }
}
