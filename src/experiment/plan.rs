//! A plan file, checked. Every mistake is reported by its line.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::bundled;
use super::error::{ExperimentError, InvalidPlan, invalid};
use super::mock_servers::{MockConfig, MockServer};
use super::task::{Task, TaskConfig};
use crate::config::{self, AgentConfig, ConfigError, PROGRAM};
use crate::domain::TOOL;
use crate::hosts::{self, Host};
use crate::sys::files;

const MAX_TRIALS: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    seed: Option<u32>,
    repetitions: Option<Spanned<NonZeroU32>>,
    time_limit: Option<Spanned<toml::Value>>,
    parallel: Option<NonZeroUsize>,
    records: Option<PathBuf>,
    hosts: Spanned<BTreeMap<Spanned<String>, AgentConfig>>,
    subagent: Option<AgentConfig>,
    tasks: Spanned<Vec<Spanned<String>>>,
    variants: Option<Spanned<Vec<Spanned<String>>>>,
    rule_file: Option<Spanned<Vec<bool>>>,
    always_load: Option<Spanned<Vec<bool>>>,
    instructions: Option<Spanned<Vec<bool>>>,
    rule: Option<String>,
    first_turn_only: Option<Spanned<bool>>,
    #[serde(default)]
    descriptions: BTreeMap<Spanned<String>, String>,
    #[serde(default)]
    task: BTreeMap<String, Spanned<TaskConfig>>,
    #[serde(default)]
    stand_in: BTreeMap<Spanned<String>, MockConfig>,
}

pub struct Plan {
    /// Where the plan's relative paths start.
    pub dir: PathBuf,
    pub records: PathBuf,
    pub seed: Option<u32>,
    pub repetitions: u32,
    pub time_limit: Duration,
    pub parallel: usize,
    pub hosts: Vec<(&'static Host, AgentConfig)>,
    /// By default each host's subagents are its own CLI, with the host's settings.
    pub subagent: Option<AgentConfig>,
    pub tasks: Vec<Task>,
    pub variants: Vec<String>,
    pub rule_file: Vec<bool>,
    pub always_load: Vec<bool>,
    pub instructions: Vec<bool>,
    pub rule: String,
    /// The host stops at its model's first reply, and no subagent is launched.
    pub first_turn_only: bool,
    pub descriptions: BTreeMap<String, String>,
    /// The name of the tool under test.
    pub tool: String,
    pub(super) mocks: Vec<MockServer>,
}

impl Plan {
    pub fn load(path: &Path) -> Result<Self, ExperimentError> {
        let path = std::path::absolute(path).map_err(ExperimentError::at(path))?;
        let text = config::read_text(&path)?;
        Self::check(config::parse_toml(&text, &path)?, &path).map_err(|InvalidPlan(at, message)| {
            ConfigError::Invalid { line: config::line_at(at, &text), path, message }.into()
        })
    }

    fn check(file: PlanFile, path: &Path) -> Result<Self, InvalidPlan> {
        let dir = files::parent(path).to_owned();
        let mut mocks = Vec::new();
        for (name, config) in file.stand_in {
            let server = MockServer::load(name, config, &dir)?;
            if server.is_tested() && mocks.iter().any(MockServer::is_tested) {
                return Err(invalid(&server.name, "only one stand-in can have a tool under test"));
            }
            mocks.push(server);
        }
        let tested = mocks.iter().find(|server| server.is_tested());
        let tool = tested.and_then(|server| server.spec.under_test.as_deref()).unwrap_or(TOOL);
        let tasks = levels(Some(file.tasks), "tasks")?.unwrap_or_default();
        let tasks = tasks.iter().map(|name| load_task(name, &file.task, tool, &dir));
        let tasks = tasks.collect::<Result<_, _>>()?;
        let variants = check_variants(levels(file.variants, "variants")?, &file.descriptions)?;
        let rule_file = levels(file.rule_file, "rule_file")?.unwrap_or(vec![false]);
        if let Some(server) = tested {
            if server.sentence.is_none() && variants != ["default"] {
                let fix = r#"name the `sentence` that other variants remove or replace, or set variants = ["default"]"#;
                return Err(invalid(&server.name, fix));
            }
            if rule_file.contains(&true) && file.rule.is_none() {
                let fix = "set `rule`, since the default one is about another tool";
                return Err(invalid(&server.name, fix));
            }
        }

        if file.hosts.get_ref().is_empty() {
            return Err(invalid(&file.hosts, "name at least one host, as [hosts.NAME]"));
        }
        let first_turn_only = file.first_turn_only.filter(|is_on| *is_on.get_ref());
        if let Some(key) = &first_turn_only
            && file.hosts.get_ref().keys().any(|name| name.get_ref() != hosts::BUILTIN.name)
        {
            return Err(invalid(key, "only the builtin host can stop after its first turn"));
        }
        let known: Vec<_> = hosts::measurable().map(|host| host.name).collect();
        let mut hosts = Vec::new();
        for (name, config) in file.hosts.into_inner() {
            let host = hosts::measurable().find(|host| host.name == name.get_ref());
            hosts.push((host.ok_or_else(|| unknown(&name, "host", &known))?, config));
        }
        let time_limit = match file.time_limit {
            Some(limit) => config::duration_of(limit.get_ref())
                .filter(|limit| !limit.is_zero())
                .ok_or_else(|| invalid(&limit, r#"expected a duration such as "90s" or "10m""#))?,
            None => Duration::from_secs(900),
        };
        let records = file.records.map(|records| config::resolve_path(&records, &dir));
        let descriptions = file.descriptions.into_iter();
        let plan = Self {
            records: records.unwrap_or_else(|| path.with_extension("jsonl")),
            seed: file.seed,
            first_turn_only: first_turn_only.is_some(),
            repetitions: file.repetitions.as_ref().map_or(1, |count| count.get_ref().get()),
            parallel: file.parallel.map_or(1, NonZeroUsize::get),
            subagent: file.subagent,
            always_load: levels(file.always_load, "always_load")?.unwrap_or(vec![true]),
            // The instructions repeat the sentence and would vary with it, so they default to off.
            instructions: levels(file.instructions, "instructions")?.unwrap_or(vec![false]),
            rule: file.rule.unwrap_or_else(|| hosts::PROVISION.to_owned()),
            descriptions: descriptions.map(|(name, text)| (name.into_inner(), text)).collect(),
            tool: tool.to_owned(),
            dir,
            time_limit,
            hosts,
            tasks,
            variants,
            rule_file,
            mocks,
        };
        if let Some(count) = file.repetitions
            && plan.conditions().saturating_mul(plan.repetitions as usize) > MAX_TRIALS
        {
            return Err(invalid(&count, format!("that makes over {MAX_TRIALS} trials")));
        }
        Ok(plan)
    }

    pub fn conditions(&self) -> usize {
        let treatments = self.variants.len()
            * self.rule_file.len()
            * self.always_load.len()
            * self.instructions.len();
        self.hosts.len() * self.tasks.len() * treatments
    }

    pub(super) fn tested_mock(&self) -> Option<&MockServer> {
        self.mocks.iter().find(|server| server.is_tested())
    }
}

fn load_task(
    name: &Spanned<String>,
    own: &BTreeMap<String, Spanned<TaskConfig>>,
    tool: &str,
    dir: &Path,
) -> Result<Task, InvalidPlan> {
    let config = own.get(name.get_ref());
    let task = match config {
        Some(config) => Task::load(name.get_ref(), config, dir)?,
        None => {
            bundled::task(name.get_ref()).ok_or_else(|| unknown(name, "task", &bundled::TASKS))?
        }
    };
    if names_tool(&task.prompt, tool) {
        let message = format!(
            "the prompt of {name} names the tool, so it would measure obedience and not the description"
        );
        return Err(InvalidPlan(config.map_or(name.span(), Spanned::span).start, message));
    }
    Ok(task)
}

fn check_variants(
    chosen: Option<Vec<Spanned<String>>>,
    descriptions: &BTreeMap<Spanned<String>, String>,
) -> Result<Vec<String>, InvalidPlan> {
    let mut known = vec!["default", "none"];
    for name in descriptions.keys() {
        if known.contains(&name.get_ref().as_str()) {
            return Err(invalid(name, "that variant is built in; give this one another name"));
        }
        known.push(name.get_ref());
    }
    let Some(chosen) = chosen else { return Ok(vec!["default".into(), "none".into()]) };
    match chosen.iter().find(|name| !known.contains(&name.get_ref().as_str())) {
        Some(name) => Err(unknown(name, "variant", &known)),
        None => Ok(chosen.into_iter().map(Spanned::into_inner).collect()),
    }
}

fn levels<T: PartialEq>(
    list: Option<Spanned<Vec<T>>>,
    key: &str,
) -> Result<Option<Vec<T>>, InvalidPlan> {
    let Some(list) = list else { return Ok(None) };
    let values = list.get_ref();
    if values.is_empty() || (1..values.len()).any(|at| values[..at].contains(&values[at])) {
        return Err(invalid(&list, format!("{key} needs at least one value, and each only once")));
    }
    Ok(Some(list.into_inner()))
}

fn unknown(name: &Spanned<String>, kind: &str, known: &[&str]) -> InvalidPlan {
    let choices = known.join(", ");
    invalid(name, format!("there is no {kind} {:?}; the choices are {choices}", name.get_ref()))
}

/// Case is ignored, as is the difference between spaces, hyphens and underscores.
fn names_tool(prompt: &str, tool: &str) -> bool {
    let words = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        format!(" {} ", words.collect::<Vec<_>>().join(" ").to_lowercase())
    };
    words(prompt).contains(&words(tool))
        || (tool == TOOL && words(prompt).contains(&words(PROGRAM)))
}
