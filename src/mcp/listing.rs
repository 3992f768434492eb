//! What a model is shown: the description variant in force, and the tool's entry.

use std::collections::BTreeMap;

use rmcp::model::{MetaObject, Tool, ToolAnnotations};

use super::arguments;
use crate::agent::catalog::Catalog;
use crate::agent::spec::AgentSpec;
use crate::config::Settings;
use crate::domain::attachment::Medium;
use crate::domain::outcome::Usage;
use crate::domain::request::TaskSpec;
use crate::domain::template;
use crate::domain::text::list;
use crate::domain::{Access, TOOL};

const WHEN_TO_USE: &str = include_str!("../../prompts/when-to-use.md").trim_ascii();
const BODY: &str = include_str!("../../prompts/description.md").trim_ascii();
const AGENT_LIST_BYTES: usize = 250;

#[derive(Debug, thiserror::Error)]
pub enum VariantError {
    #[error("PARALLEL_DESC_VARIANT is {0:?}, which is not a variant. The choices are: {1}")]
    Unknown(String, String),
    #[error(
        "[descriptions] cannot redefine {0:?}, or its records would mean two things. Give it another name"
    )]
    Reserved(&'static str),
}

#[derive(Default)]
pub struct Listing {
    pub description: String,
    pub instructions: Option<String>,
    pub always_load: bool,
}

impl Listing {
    pub fn new(settings: &Settings) -> Result<Self, VariantError> {
        const BUILT_IN: [&str; 2] = ["default", "none"];
        let custom = &settings.descriptions;
        if let Some(name) = BUILT_IN.into_iter().find(|name| custom.contains_key(*name)) {
            return Err(VariantError::Reserved(name));
        }
        let sentence = match settings.variant_name() {
            "default" => WHEN_TO_USE,
            "none" => "",
            name => custom.get(name).map(|text| text.trim()).ok_or_else(|| {
                let choices = BUILT_IN.into_iter().chain(custom.keys().map(String::as_str));
                VariantError::Unknown(name.to_owned(), Vec::from_iter(choices).join(", "))
            })?,
        };
        let listing = Self::compose(sentence, &body(settings), settings.instructions);
        Ok(Self { always_load: settings.always_load, ..listing })
    }

    fn compose(sentence: &str, body: &str, with_instructions: bool) -> Self {
        Self {
            description: format!("{sentence} {body}").trim_start().to_owned(),
            always_load: true,
            // Hosts that hide tools behind a search show only the instructions.
            instructions: (with_instructions && !sentence.is_empty())
                .then(|| format!("{TOOL}: {sentence}")),
        }
    }

    pub fn tool(&self) -> Tool {
        let mut meta = MetaObject::default();
        meta.insert("anthropic/alwaysLoad".into(), self.always_load.into());
        let hints = ToolAnnotations::new().read_only(false).destructive(true).idempotent(false);
        Tool::new(TOOL, self.description.clone(), arguments::schema())
            .with_title("Run parallel subagents")
            .with_annotations(hints.open_world(true))
            .with_meta(meta)
    }
}

fn body(settings: &Settings) -> String {
    let limits = &settings.limits;
    let agents = described_agents(settings);
    template::fill(BODY, |name| {
        let value = match name {
            "max_items" => match limits.max_items {
                Some(count) => format!("{count} items"),
                None => format!("{} subagents", limits.item_limit(&TaskSpec::default())),
            },
            "max_parallel" => limits.max_parallel.to_string(),
            "timeout" => limits.timeout.as_secs_f64().to_string(),
            "retention" => match limits.keep_runs.as_secs() {
                seconds @ 172_800.. => format!("{} days", seconds / 86_400),
                seconds => format!("{seconds} s"),
            },
            "agents" if agents.is_empty() => "none is set up".to_owned(),
            "agents" => list(&agents, AGENT_LIST_BYTES),
            _ => return None,
        };
        Some(value.into())
    })
}

/// Each agent's name with its model, its price and what it can do, as far as the config tells them.
fn described_agents(settings: &Settings) -> Vec<String> {
    let catalog = Catalog::new(settings, None);
    let names = catalog.names();
    let config = |name: &str| catalog.config(name).unwrap_or_default();
    let price = |name: &str| {
        let agent =
            AgentSpec::without_variables(name, &config(name), Access::Read, settings).ok()?;
        let typical =
            Usage { input_tokens: Some(10_000), output_tokens: Some(1000), ..Usage::default() };
        agent.pricing(None).of_total(typical).cost_usd
    };
    // Looking a price up takes time, and one agent has nothing to be compared with.
    let mut prices = BTreeMap::new();
    if names.len() > 1 {
        prices.extend(names.iter().filter_map(|name| Some((name, price(name)?))));
    }
    let lowest = prices.values().copied().filter(|price| *price > 0.0).reduce(f64::min);
    let describe = |name: &String| {
        let mut facts = Vec::from_iter(config(name).model);
        if prices.len() > 1
            && let Some((own, lowest)) = prices.get(name).zip(lowest)
        {
            facts.push(format!("{:.0}x price", own / lowest));
        }
        if let Ok(agent) =
            AgentSpec::without_variables(name, &config(name), settings.limits.allow, settings)
        {
            facts.extend(abilities(&agent));
        }
        let facts = facts.join(", ");
        if facts.is_empty() { name.clone() } else { format!("{name} ({facts})") }
    };
    names.iter().map(describe).collect()
}

/// Nothing is known of a plain command.
fn abilities(agent: &AgentSpec) -> Option<String> {
    let preset = agent.preset.as_ref()?;
    let is_listed = |tool: &&String| agent.tools.as_ref().is_none_or(|own| own.contains(tool));
    let tools = |access| preset.tools.up_to(access).filter(is_listed);
    let reaches_web = tools(agent.access).any(|tool| tool.to_lowercase().contains("web"));
    let edits = preset.unrestricted || tools(agent.access).count() > tools(Access::Read).count();
    let words = [
        agent.attachments.contains(&Medium::Image).then_some("images"),
        edits.then_some("edits"),
        if reaches_web { Some("web") } else { (!preset.unrestricted).then_some("no web") },
    ];
    Some(words.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENTENCE: &str = "Use when a task has several independent items, none to be missed: runs them in parallel, not one by one, and records launched and completed counts.";

    #[test]
    fn the_default_opens_with_the_when_to_use_sentence() {
        let listing = Listing::compose(WHEN_TO_USE, BODY, true);
        assert!(listing.description.starts_with(&format!("{SENTENCE} Runs one")));
        assert!(listing.instructions.unwrap().ends_with(SENTENCE));
    }

    #[test]
    fn none_differs_by_that_sentence_alone() {
        let default = Listing::compose(WHEN_TO_USE, BODY, true);
        let none = Listing::compose("", BODY, true);
        let as_json = |listing: &Listing| serde_json::to_string(&listing.tool()).unwrap();
        assert_eq!(as_json(&default).replacen(&format!("{SENTENCE} "), "", 1), as_json(&none));
        assert_eq!(none.instructions, None);
    }

    #[test]
    fn the_listing_fits_its_budget_with_the_longest_agent_list() {
        let description = Listing::compose(WHEN_TO_USE, BODY, true).description;
        let bytes = description.len()
            + AGENT_LIST_BYTES
            + ", … and 100 more".len()
            + serde_json::to_string(&arguments::schema()).unwrap().len();
        assert!(bytes <= 4400, "{bytes} bytes");
    }
}
