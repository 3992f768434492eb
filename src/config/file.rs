//! The config file's keys.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::agent::AgentConfig;
use super::duration;
use crate::domain::Access;
use crate::domain::request::TaskSpec;

const DEFAULT_MAX_SUBAGENTS: usize = 1000;
pub const MAX_ITEMS_CEILING: usize = 100_000;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    /// The agent of a call that names none.
    pub default_agent: Option<String>,
    pub limits: Limits,
    pub agents: BTreeMap<String, AgentConfig>,
    /// Texts that PARALLEL_DESC_VARIANT can put in place of the when-to-use sentence.
    pub descriptions: BTreeMap<String, String>,
    pub workspace: WorkspaceConfig,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceConfig {
    /// Ignored project files that each workspace gets a copy of.
    pub copy: Vec<PathBuf>,
    /// Ignored project files that each workspace gets a link to. Writes reach the original.
    pub link: Vec<PathBuf>,
    /// A shell command, run once in each new workspace.
    pub setup: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Subagents at once, across all of one server's runs.
    pub max_parallel: NonZeroUsize,
    /// The time for each attempt. The default is 20m.
    #[serde(deserialize_with = "duration::positive")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Duration,
    /// Attempts for each item. Rate limits do not use them up.
    pub attempts: NonZeroU32,
    /// Pauses in a row, with nothing completed, before the run stops.
    pub rate_limit_retries: u32,
    /// How long subagents outlive a call that the host gave up on. The default is 30s.
    #[serde(deserialize_with = "duration::any")]
    #[schemars(schema_with = "duration::schema")]
    pub cancel_grace: Duration,
    /// Items for each call. The default is as many as 1,000 subagents take.
    #[serde(deserialize_with = "max_items")]
    #[schemars(range(min = 1, max = MAX_ITEMS_CEILING))]
    pub max_items: Option<usize>,
    /// The most that subagents may do: read, edit, or run commands.
    pub allow: Access,
    /// The tokens that one run may use.
    pub max_tokens: Option<u64>,
    /// The dollars that one run may spend.
    pub max_cost_usd: Option<f64>,
    /// Launches stop once a CLI reports this share of a subscription's window as used.
    #[serde(deserialize_with = "share")]
    #[schemars(range(min = 0, max = 1))]
    pub plan_share: f64,
    /// The largest prompt for a `combine` subagent. More results than fit are combined in rounds.
    pub combine_bytes: NonZeroUsize,
    /// The most rounds of subagents for the findings of one `items_command` call.
    pub rounds: NonZeroUsize,
    /// How many checks may run at once on this machine. The default is its cores, and at least 8.
    pub max_checks: Option<NonZeroUsize>,
    /// Whether a run may go on without its host.
    pub detach: bool,
    /// How long a run stays on disk. The default is 30d.
    #[serde(deserialize_with = "duration::positive")]
    #[schemars(schema_with = "duration::schema")]
    pub keep_runs: Duration,
}

impl Limits {
    /// How many items one call with these arguments may launch.
    pub fn item_limit(&self, spec: &TaskSpec) -> usize {
        let by_default = DEFAULT_MAX_SUBAGENTS.saturating_mul(spec.items_per_subagent());
        self.max_items.unwrap_or(by_default.min(MAX_ITEMS_CEILING))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_parallel: const { NonZeroUsize::new(8).unwrap() },
            timeout: Duration::from_secs(20 * 60),
            attempts: const { NonZeroU32::new(2).unwrap() },
            rate_limit_retries: 6,
            cancel_grace: Duration::from_secs(30),
            max_items: None,
            allow: Access::Run,
            max_tokens: None,
            max_cost_usd: None,
            plan_share: 0.9,
            combine_bytes: const { NonZeroUsize::new(100_000).unwrap() },
            rounds: const { NonZeroUsize::new(5).unwrap() },
            max_checks: None,
            detach: true,
            keep_runs: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

impl Limits {
    pub fn max_checks(&self) -> usize {
        // Many checks wait more than they compute, so a small machine still runs a usual wave's.
        let by_cores = || std::thread::available_parallelism().map_or(0, usize::from).max(8);
        self.max_checks.map_or_else(by_cores, usize::from)
    }
}

fn max_items<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    match usize::deserialize(input)? {
        count @ 1..=MAX_ITEMS_CEILING => Ok(Some(count)),
        _ => Err(D::Error::custom(format!("max_items must be from 1 to {MAX_ITEMS_CEILING}"))),
    }
}

fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    match f64::deserialize(input)? {
        share if share > 0.0 && share <= 1.0 => Ok(share),
        _ => Err(D::Error::custom("plan_share must be over 0 and at most 1, such as 0.9")),
    }
}
