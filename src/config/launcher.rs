//! An agent's `launcher`: what starts its workers somewhere else.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::duration::{self, duration_of};
use super::variable::VariableName;

const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(30);
const CHOICES: &str = r#""slurm", or a table with exactly one of slurm, ssh and command"#;

#[derive(Debug, Clone)]
pub struct Launcher {
    pub engine: Engine,
    /// The path of this program on the nodes. By default the server's own is sent.
    pub worker: Option<String>,
    /// The silence after which a node counts as lost. The default is 30s.
    pub lost_after: Duration,
    /// Variables for the launcher's own process.
    pub pass_env: Vec<VariableName>,
}

#[derive(Debug, Clone)]
pub enum Engine {
    Slurm(Slurm),
    Ssh(Ssh),
    Command(Vec<String>),
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    /// The partition to use.
    pub partition: Option<String>,
    /// The account to charge.
    pub account: Option<String>,
    /// Memory for each slot, in Slurm's notation.
    #[schemars(schema_with = "amount_schema")]
    pub memory: Option<Amount>,
    /// CPUs for each slot.
    pub cpus: Option<NonZeroUsize>,
    /// The time limit of each slot's job, in Slurm's notation.
    #[schemars(schema_with = "amount_schema")]
    pub time: Option<Amount>,
    /// Further arguments for srun.
    pub args: Vec<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ssh {
    /// Each host, with its number of slots.
    pub hosts: BTreeMap<String, NonZeroUsize>,
    #[serde(default)]
    /// Further arguments for ssh.
    pub args: Vec<String>,
}

/// In Slurm's own notation, where a bare number is megabytes or minutes.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Amount(pub String);

impl TryFrom<toml::Value> for Amount {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(number @ 0..) => Ok(Self(number.to_string())),
            _ => Err(r#"expected an amount as Slurm writes it, such as "2G" or "1:30:00""#),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Launcher")]
struct LauncherTable {
    slurm: Option<Slurm>,
    ssh: Option<Ssh>,
    /// Any prefix that carries stdin and stdout.
    command: Option<Vec<String>>,
    worker: Option<String>,
    /// The silence after which a node counts as lost.
    #[schemars(schema_with = "duration::schema")]
    lost_after: Option<toml::Value>,
    pass_env: Vec<VariableName>,
}

impl LauncherTable {
    fn validate<E: Error>(self) -> Result<Launcher, E> {
        let engine = match (self.slurm, self.ssh, self.command) {
            (Some(slurm), None, None) => Engine::Slurm(slurm),
            (None, Some(ssh), None) if !ssh.hosts.is_empty() => Engine::Ssh(ssh),
            (None, None, Some(prefix)) if !prefix.is_empty() => Engine::Command(prefix),
            (None, Some(_), None) => {
                return Err(E::custom("name a host and its slots, as hosts = { node1 = 4 }"));
            }
            (None, None, Some(_)) => return Err(E::custom("the launcher's command is empty")),
            _ => return Err(E::custom(format!("expected {CHOICES}"))),
        };
        let lost_after = self.lost_after.as_ref().map_or(Some(DEFAULT_LOST_AFTER), duration_of);
        let lost_after = lost_after
            .filter(|time| time.as_secs() >= 1)
            .ok_or_else(|| E::custom(r#"lost_after takes a duration of "1s" or more"#))?;
        Ok(Launcher { engine, worker: self.worker, lost_after, pass_env: self.pass_env })
    }
}

/// This is written by hand, since an untagged enum would lose the name and line of a wrong key.
impl<'de> Deserialize<'de> for Launcher {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct NameOrTable;

        impl<'de> Visitor<'de> for NameOrTable {
            type Value = Launcher;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(CHOICES)
            }

            fn visit_str<E: Error>(self, name: &str) -> Result<Launcher, E> {
                LauncherTable {
                    slurm: (name == "slurm").then(Slurm::default),
                    ..LauncherTable::default()
                }
                .validate()
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Launcher, A::Error> {
                LauncherTable::deserialize(MapAccessDeserializer::new(table))?.validate()
            }
        }

        input.deserialize_any(NameOrTable)
    }
}

fn amount_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "integer"], "minimum": 0 })
}

pub(super) fn schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [{ "const": "slurm" }, generator.subschema_for::<LauncherTable>()] })
}
