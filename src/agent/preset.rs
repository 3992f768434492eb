//! How to drive each known CLI, as data. docs/presets.md describes the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account::Rules;
use super::parse::Format;
use super::{mcp_servers, transcript};
use crate::domain::Access;
use crate::domain::attachment::Medium;
use crate::domain::layout::Layout;

/// The programs are looked for on `PATH` in this order.
const BUNDLED: &[(&str, &str)] = &[
    ("claude", include_str!("presets/claude.toml")),
    ("codex", include_str!("presets/codex.toml")),
    ("gemini", include_str!("presets/gemini.toml")),
    ("qwen", include_str!("presets/qwen.toml")),
    ("opencode", include_str!("presets/opencode.toml")),
    ("openhands", include_str!("presets/openhands.toml")),
    (BUILTIN, include_str!("presets/builtin.toml")),
    (ACP, include_str!("presets/acp.toml")),
];

/// As a preset's program, this name stands for this binary.
pub const BUILTIN: &str = "builtin";
/// As a preset's program, this name stands for the agent's `command` under the ACP client.
pub const ACP: &str = "acp";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub program: String,
    pub format: Format,
    pub tested_version: String,
    /// Variables that the CLI takes a key from, the main one first.
    pub keys: Vec<String>,
    /// Where the CLI sends each key when there is no `base_url`.
    pub endpoints: BTreeMap<String, String>,
    /// Where the CLI sends a model of each vendor when there is no `base_url`.
    pub vendors: BTreeMap<String, String>,
    pub prompt_prefix: String,
    pub escape_at: bool,
    pub layout: Layout,
    /// What the CLI can hand to its model besides text.
    pub attachments: Vec<Medium>,
    pub attaches_by: AttachesBy,
    pub needs_model: bool,
    /// The CLI has no hard limit on its tools.
    pub unrestricted: bool,
    /// The CLI confines itself, and could not under our confinement.
    pub own_sandbox: bool,
    pub account: Rules,
    pub tools: Tools,
    /// `None` if the CLI cannot resume a conversation.
    pub conversation: Option<transcript::Rules>,
    /// `None` if the CLI takes no MCP servers.
    pub mcp: Option<mcp_servers::Rules>,
    #[serde(rename = "layer")]
    pub layers: Vec<Layer>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachesBy {
    /// A layer's `attachment_arg`.
    #[default]
    Argument,
    /// An `@` and the file's path, after the prompt.
    Mention,
    /// Stdin is a user's message in the form of the Messages API.
    Message,
}

impl Preset {
    /// The variables that hold a key, for the CLI itself or for one of its clouds.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        let of_clouds = self.account.clouds.keys().flat_map(|cloud| cloud.secrets()).copied();
        self.keys.iter().map(String::as_str).chain(of_clouds)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    read: Vec<String>,
    edit: Vec<String>,
    run: Vec<String>,
}

impl Tools {
    pub fn up_to(&self, access: Access) -> impl Iterator<Item = &String> {
        [(Access::Read, &self.read), (Access::Edit, &self.edit), (Access::Run, &self.run)]
            .into_iter()
            .filter(move |(level, _)| *level <= access)
            .flat_map(|(_, tools)| tools)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layer {
    pub when: Vec<String>,
    pub args: Vec<String>,
    /// These go after the user's own arguments.
    pub last_args: Vec<String>,
    /// A flag that is given once for each attached file, whose path is added to it.
    pub attachment_arg: Option<String>,
    pub env: BTreeMap<String, String>,
    pub copy_env: BTreeMap<String, String>,
    pub dirs: Vec<String>,
    pub files: BTreeMap<String, String>,
    pub links: BTreeMap<String, String>,
    pub writable: Vec<String>,
    /// The layer hands the prompt's shared start over, so stdin gets only the rest.
    pub gives_shared: bool,
}

/// The presets that need no `command`.
pub fn with_programs() -> impl Iterator<Item = &'static str> {
    names().into_iter().filter(|name| *name != ACP)
}

pub fn names() -> Vec<&'static str> {
    BUNDLED.iter().map(|(name, _)| *name).collect()
}

pub fn source(name: &str) -> Option<&'static str> {
    BUNDLED.iter().find(|(bundled, _)| *bundled == name).map(|(_, source)| *source)
}

pub fn bundled(name: &str) -> Option<Preset> {
    toml::from_str(source(name)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bundled_preset_loads_and_names_its_own_program() {
        for (name, source) in BUNDLED {
            assert_eq!(toml::from_str::<Preset>(source).unwrap().program, *name);
        }
    }
}
