//! A plan's stand-in servers: rivals of the tool, or the tool under test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::fault::{Fault, fault};
use crate::config;
use crate::hosts::SERVER;
use crate::mcp::stand_in::MockSpec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StandInConfig {
    tools: Option<Spanned<String>>,
    tools_file: Option<Spanned<PathBuf>>,
    #[serde(default)]
    results: BTreeMap<Spanned<String>, String>,
    under_test: Option<Spanned<String>>,
    sentence: Option<Spanned<String>>,
    #[serde(default)]
    count_answered_only: bool,
    #[serde(default)]
    consults: bool,
}

pub struct StandInServer {
    spec: MockSpec,
    pub under_test: Option<String>,
    pub sentence: Option<String>,
    /// A call that was refused or got an empty result is not counted.
    pub count_answered_only: bool,
    /// The plan's subagent answers the tool under test, through the relay.
    pub consults: bool,
    /// Its place in the plan file.
    pub at: usize,
}

impl StandInServer {
    pub(super) fn load(
        name: &Spanned<String>,
        config: StandInConfig,
        dir: &Path,
    ) -> Result<Self, Fault> {
        if name.get_ref() == SERVER
            || !name.get_ref().chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            return Err(fault(
                name,
                format!(
                    "a stand-in's name takes letters, digits and hyphens, and cannot be {SERVER}"
                ),
            ));
        }
        let (text, at) = match (config.tools, config.tools_file) {
            (Some(text), None) => (text.get_ref().clone(), text.span().start),
            (None, Some(path)) => (
                config::read_text(&config::resolve_path(path.get_ref(), dir))
                    .map_err(|error| fault(&path, error.to_string()))?,
                path.span().start,
            ),
            _ => return Err(fault(name, "a stand-in needs either `tools` or `tools_file`")),
        };
        let not_tools = |error: serde_json::Error| {
            Fault(at, format!("that is not a tools/list result: {error}"))
        };
        let listing: Value = serde_json::from_str(&text).map_err(not_tools)?;
        let tools = [&listing["result"]["tools"], &listing["tools"]]
            .into_iter()
            .find(|tools| tools.is_array())
            .unwrap_or(&listing);
        let spec = MockSpec {
            name: name.get_ref().clone(),
            tools: Vec::deserialize(tools).map_err(not_tools)?,
            results: config
                .results
                .iter()
                .map(|(tool, text)| (tool.get_ref().clone(), text.clone()))
                .collect(),
            under_test: config.under_test.as_ref().map(|tool| tool.get_ref().clone()),
            consults: None,
            variant: String::new(),
            state_dir: PathBuf::new(),
        };
        let listed = spec.typed_tools().map_err(not_tools)?;
        if let Some(tool) = config
            .results
            .keys()
            .chain(&config.under_test)
            .find(|tool| listed.iter().all(|listed| listed.name != *tool.get_ref()))
        {
            return Err(fault(tool, format!("this stand-in lists no tool {:?}", tool.get_ref())));
        }
        if config.consults && config.under_test.is_none() {
            return Err(fault(name, "`consults` needs a tool `under_test`"));
        }
        // Otherwise both arms would be the same, and the experiment would find no effect.
        if let Some(sentence) = config.sentence.as_ref().filter(|sentence| {
            sentence.get_ref().is_empty()
                || spec.description().matches(sentence.get_ref()).count() != 1
        }) {
            return Err(fault(
                sentence,
                "the description of the tool under test must hold this sentence exactly once",
            ));
        }
        Ok(Self {
            under_test: spec.under_test.clone(),
            spec,
            sentence: config.sentence.map(Spanned::into_inner),
            count_answered_only: config.count_answered_only || config.consults,
            consults: config.consults,
            at: name.span().start,
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The server for one arm. `replacement` stands in for the sentence, unless it is `None`.
    pub fn for_arm(
        &self,
        variant: &str,
        replacement: Option<&str>,
        state_dir: PathBuf,
    ) -> MockSpec {
        let mut spec = MockSpec { variant: variant.to_owned(), state_dir, ..self.spec.clone() };
        let description = self.spec.description();
        let parts = self.sentence.as_ref().and_then(|sentence| description.split_once(sentence));
        if let Some(((before, after), replacement)) = parts.zip(replacement) {
            let after = if replacement.is_empty() { after.trim_start_matches(' ') } else { after };
            for tool in spec
                .tools
                .iter_mut()
                .filter(|tool| tool["name"].as_str() == self.under_test.as_deref())
            {
                tool["description"] = format!("{before}{replacement}{after}").trim().into();
            }
        }
        spec
    }
}
