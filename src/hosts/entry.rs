//! This server's entry in a host's MCP config, in that host's own shape.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::host::{EnvSyntax, Host, Keys, Trust, wait_within};
use crate::config::{DEFAULT_AGENT_VARIABLES, PROGRAM};

/// An entry, whatever the host.
#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub program: String,
    pub args: Vec<String>,
    /// The project that the user named, for a host that has no notion of one.
    pub project: Option<String>,
    /// Variables with literal values, which are never secrets.
    pub env: BTreeMap<String, String>,
    /// Variables that are taken by name from the host's own environment.
    pub forwarded: BTreeSet<String>,
    /// Variables that are forwarded only if the host would otherwise strip them.
    pub expected: BTreeSet<String>,
    pub timeout: Duration,
    pub is_trusted: bool,
}

impl Host {
    pub(super) fn render(&self, entry: &Entry) -> Map<String, Value> {
        let mut keys = Map::new();
        if self.command_is_array {
            let words = std::iter::once(&entry.program).chain(&entry.args);
            keys.insert("command".into(), words.cloned().collect());
        } else {
            keys.insert("command".into(), json!(entry.program));
            keys.insert("args".into(), json!(entry.args));
        }
        let cap = self.timeout_key.map_or(self.default_timeout, |_| self.longest_timeout);
        let timeout = entry.timeout.min(cap);
        let mut env = entry.env.clone();
        env.entry("PARALLEL_WAIT".into())
            .or_insert_with(|| wait_within(timeout).as_secs().max(1).to_string());
        if self.env_syntax == EnvSyntax::DollarOrBare {
            // A list of one name would arrive as that variable's value.
            for list in ["PARALLEL_CREDENTIALS", "PARALLEL_PASS_ENV"] {
                env.entry(list.into()).and_modify(|names| names.push(','));
            }
        }
        match self.env_syntax {
            EnvSyntax::NameList(key) if !entry.forwarded.is_empty() => {
                keys.insert(key.into(), json!(entry.forwarded));
            }
            EnvSyntax::NameList(_) | EnvSyntax::Impossible => {}
            _ => env
                .extend(entry.forwarded.iter().map(|name| (name.clone(), self.reference_to(name)))),
        }
        keys.insert(self.env_key.into(), json!(env));
        if let Some((key, per_second)) = self.timeout_key {
            keys.insert(key.into(), json!(timeout.as_secs() * per_second));
        }
        keys.extend(values(self.fixed).chain(values(self.always_load)));
        if entry.is_trusted
            && let Trust::EntryKeys(trust) = self.trust
        {
            keys.extend(values(trust));
        }
        keys
    }

    /// Whether an entry is plainly another server's. One that starts this program under another
    /// name is known by our variables, though not by their prefix, which others use too.
    pub(super) fn is_foreign(&self, entry: &Value) -> bool {
        let is_remote = ["url", "httpUrl", "serverUrl"].iter().any(|key| entry[key].is_string());
        // A wheel's name has an underscore.
        let command = format!("{}{}", entry["command"], entry["args"]).replace('_', "-");
        let mut variables = ["PARALLEL_WAIT", "PARALLEL_CONFIG", "PARALLEL_DESC_VARIANT"]
            .into_iter()
            .chain(DEFAULT_AGENT_VARIABLES);
        let is_ours =
            command.contains(PROGRAM) || variables.any(|name| !entry[self.env_key][name].is_null());
        is_remote || (!entry["command"].is_null() && !is_ours)
    }

    pub(super) fn reference_to(&self, name: &str) -> String {
        match self.env_syntax {
            EnvSyntax::Braces => format!("{{env:{name}}}"),
            EnvSyntax::DollarEnv => format!("${{env:{name}}}"),
            _ => format!("${{{name}}}"),
        }
    }
}

pub(super) fn values(keys: Keys) -> impl Iterator<Item = (String, Value)> {
    keys.iter()
        .map(|(key, value)| ((*key).to_owned(), serde_json::from_str(value).unwrap_or_default()))
}

/// The strings in a list, or the one string that stands for such a list.
pub(super) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    list.iter().filter_map(Value::as_str)
}

/// The value that an entry's command line gives to the flag `name`.
pub(super) fn flag_value(entry: &Value, name: &str) -> Option<String> {
    let mut words = strings(&entry["command"]).chain(strings(&entry["args"]));
    let flag = words.find_map(|word| word.strip_prefix(name))?;
    flag.strip_prefix('=').or_else(|| words.next()).map(str::to_owned)
}
