//! A plan file, checked. Every fault is reported by its line.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::fault::{Fault, fault};
use super::stand_ins::{StandInConfig, StandInServer};
use super::task::{Task, TaskConfig};
use super::{ExperimentError, bundled};
use crate::config::{self, AgentConfig, ConfigError, PROGRAM};
use crate::domain::TOOL;
use crate::hosts::{self, Host};
use crate::sys::files;

const MOST_TRIALS: usize = 100_000;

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
    stand_in: BTreeMap<Spanned<String>, StandInConfig>,
}

pub struct Plan {
    /// Where its relative paths start.
    pub dir: PathBuf,
    pub records: PathBuf,
    pub seed: Option<u32>,
    pub repetitions: u32,
    pub time_limit: Duration,
    pub parallel: usize,
    pub hosts: Vec<(&'static Host, AgentConfig)>,
    /// With none, each host's subagents are its own CLI, set up as it is.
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
    pub(super) stand_ins: Vec<StandInServer>,
}

impl Plan {
    pub fn load(path: &Path) -> Result<Self, ExperimentError> {
        let path = std::path::absolute(path).map_err(ExperimentError::at(path))?;
        let text = config::read_text(&path)?;
        Self::check(config::parse_toml(&text, &path)?, &path).map_err(|Fault(at, message)| {
            ConfigError::Invalid { line: config::line_at(at, &text), path, message }.into()
        })
    }

    fn check(file: PlanFile, path: &Path) -> Result<Self, Fault> {
        let dir = files::parent(path).to_owned();
        let mut stand_ins = Vec::new();
        for (name, config) in file.stand_in {
            let server = StandInServer::load(&name, config, &dir)?;
            if server.under_test.is_some()
                && stand_ins.iter().any(|other: &StandInServer| other.under_test.is_some())
            {
                return Err(fault(&name, "only one stand-in can have a tool under test"));
            }
            stand_ins.push(server);
        }
        let tested = stand_ins.iter().find(|server| server.under_test.is_some());
        let tool = tested.and_then(|server| server.under_test.as_deref()).unwrap_or(TOOL);

        let mut tasks = Vec::new();
        for name in levels(Some(file.tasks), "tasks")?.unwrap_or_default() {
            let (task, at) = match file.task.get(name.get_ref()) {
                Some(config) => (Task::load(name.get_ref(), config, &dir)?, config.span().start),
                None => (
                    bundled::task(name.get_ref())
                        .ok_or_else(|| unknown(&name, "task", &bundled::TASKS))?,
                    name.span().start,
                ),
            };
            if names_tool(&task.prompt, tool) {
                return Err(Fault(
                    at,
                    format!(
                        "the prompt of {} names the tool, so it would measure obedience and not the description",
                        task.name
                    ),
                ));
            }
            tasks.push(task);
        }

        let variants = levels(file.variants, "variants")?;
        let mut known = vec!["default", "none"];
        for name in file.descriptions.keys() {
            if known.contains(&name.get_ref().as_str()) {
                return Err(fault(name, "that variant is built in; give this one another name"));
            }
            known.push(name.get_ref());
        }
        if let Some(name) =
            variants.iter().flatten().find(|name| !known.contains(&name.get_ref().as_str()))
        {
            return Err(unknown(name, "variant", &known));
        }
        let variants = variants.map_or(vec!["default".to_owned(), "none".to_owned()], |names| {
            names.into_iter().map(Spanned::into_inner).collect()
        });
        if let Some(server) =
            tested.filter(|server| server.sentence.is_none() && variants != ["default"])
        {
            return Err(Fault(server.at, r#"name the `sentence` that other variants remove or replace, or set variants = ["default"]"#.into()));
        }
        let has_rule_file = file.rule_file.as_ref().is_some_and(|on| on.get_ref().contains(&true));
        if let Some(server) = tested.filter(|_| has_rule_file && file.rule.is_none()) {
            return Err(Fault(
                server.at,
                "set `rule`, since the default one is about another tool".into(),
            ));
        }

        if file.hosts.get_ref().is_empty() {
            return Err(fault(&file.hosts, "name at least one host, as [hosts.NAME]"));
        }
        let first_turn_only = file.first_turn_only.filter(|is_on| *is_on.get_ref());
        if let Some(key) = &first_turn_only
            && file.hosts.get_ref().keys().any(|name| name.get_ref() != hosts::BUILTIN.name)
        {
            return Err(fault(key, "only the builtin host can stop after its first turn"));
        }
        let host = |(name, config): (Spanned<String>, AgentConfig)| {
            Ok((
                hosts::measurable().find(|host| host.name == name.get_ref()).ok_or_else(|| {
                    unknown(
                        &name,
                        "host",
                        &hosts::measurable().map(|host| host.name).collect::<Vec<_>>(),
                    )
                })?,
                config,
            ))
        };
        let time_limit = |limit: Spanned<toml::Value>| {
            config::duration_of(limit.get_ref())
                .filter(|limit| !limit.is_zero())
                .ok_or_else(|| fault(&limit, r#"expected a duration such as "90s" or "10m""#))
        };
        let plan = Self {
            records: file.records.map_or_else(
                || path.with_extension("jsonl"),
                |records| config::resolve_path(&records, &dir),
            ),
            seed: file.seed,
            first_turn_only: first_turn_only.is_some(),
            repetitions: file.repetitions.as_ref().map_or(1, |count| count.get_ref().get()),
            time_limit: file.time_limit.map_or(Ok(Duration::from_secs(900)), time_limit)?,
            parallel: file.parallel.map_or(1, NonZeroUsize::get),
            hosts: file.hosts.into_inner().into_iter().map(host).collect::<Result<_, Fault>>()?,
            subagent: file.subagent,
            rule_file: levels(file.rule_file, "rule_file")?.unwrap_or(vec![false]),
            always_load: levels(file.always_load, "always_load")?.unwrap_or(vec![true]),
            // Off, because the instructions repeat the sentence and so would vary with it.
            instructions: levels(file.instructions, "instructions")?.unwrap_or(vec![false]),
            rule: file.rule.unwrap_or_else(|| hosts::PROVISION.to_owned()),
            descriptions: file
                .descriptions
                .into_iter()
                .map(|(name, text)| (name.into_inner(), text))
                .collect(),
            dir,
            tasks,
            variants,
            stand_ins,
        };
        match file
            .repetitions
            .filter(|_| plan.conditions().saturating_mul(plan.repetitions as usize) > MOST_TRIALS)
        {
            Some(count) => Err(fault(&count, format!("that makes over {MOST_TRIALS} trials"))),
            None => Ok(plan),
        }
    }

    pub fn conditions(&self) -> usize {
        [
            self.hosts.len(),
            self.tasks.len(),
            self.variants.len(),
            self.rule_file.len(),
            self.always_load.len(),
            self.instructions.len(),
        ]
        .iter()
        .product()
    }

    pub(super) fn tested_stand_in(&self) -> Option<&StandInServer> {
        self.stand_ins.iter().find(|server| server.under_test.is_some())
    }

    pub fn tool(&self) -> &str {
        self.tested_stand_in().and_then(|server| server.under_test.as_deref()).unwrap_or(TOOL)
    }
}

fn levels<T: PartialEq>(list: Option<Spanned<Vec<T>>>, key: &str) -> Result<Option<Vec<T>>, Fault> {
    let Some(list) = list else { return Ok(None) };
    let values = list.get_ref();
    if values.is_empty() || (1..values.len()).any(|at| values[..at].contains(&values[at])) {
        return Err(fault(&list, format!("{key} needs at least one value, and each only once")));
    }
    Ok(Some(list.into_inner()))
}

fn unknown(name: &Spanned<String>, kind: &str, known: &[&str]) -> Fault {
    fault(
        name,
        format!("there is no {kind} {:?}; the choices are {}", name.get_ref(), known.join(", ")),
    )
}

/// Whatever its case, and whether with spaces, hyphens or underscores.
fn names_tool(prompt: &str, tool: &str) -> bool {
    let words = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        format!(" {} ", words.collect::<Vec<_>>().join(" ").to_lowercase())
    };
    words(prompt).contains(&words(tool))
        || (tool == TOOL && words(prompt).contains(&words(PROGRAM)))
}
