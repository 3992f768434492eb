//! The mock servers of a plan's `[stand_in]` tables: rivals of the tool, or the tool under test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::error::{InvalidPlan, invalid};
use crate::config;
use crate::hosts::SERVER;
use crate::mcp::mock_server::MockSpec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MockConfig {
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

pub struct MockServer {
    pub spec: MockSpec,
    pub sentence: Option<String>,
    /// A call that was refused or got an empty result is not counted.
    pub count_answered_only: bool,
    /// The plan's subagent answers the tool under test, through the relay.
    pub consults: bool,
    pub name: Spanned<String>,
}

impl MockServer {
    pub fn load(
        name: Spanned<String>,
        config: MockConfig,
        dir: &Path,
    ) -> Result<Self, InvalidPlan> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if name.get_ref() == SERVER || !name.get_ref().chars().all(is_allowed) {
            let rule = "a stand-in's name takes letters, digits and hyphens";
            return Err(invalid(&name, format!("{rule}, and cannot be {SERVER}")));
        }
        let text = match (config.tools, config.tools_file) {
            (Some(text), None) => text,
            (None, Some(path)) => {
                let text = config::read_text(&config::resolve_path(path.get_ref(), dir));
                Spanned::new(path.span(), text.map_err(|error| invalid(&path, error))?)
            }
            _ => return Err(invalid(&name, "a stand-in needs either `tools` or `tools_file`")),
        };
        let not_tools = |error| invalid(&text, format!("that is not a tools/list result: {error}"));
        let listing: Value = serde_json::from_str(text.get_ref()).map_err(not_tools)?;
        let wrapped = [&listing["result"]["tools"], &listing["tools"]];
        let tools = wrapped.into_iter().find(|tools| tools.is_array()).unwrap_or(&listing);
        let results = config.results.iter().map(|(tool, text)| (tool.to_string(), text.clone()));
        let spec = MockSpec {
            name: name.get_ref().clone(),
            tools: Vec::deserialize(tools).map_err(not_tools)?,
            results: results.collect(),
            under_test: config.under_test.clone().map(Spanned::into_inner),
            ..MockSpec::default()
        };
        let listed = spec.typed_tools().map_err(not_tools)?;
        for tool in config.results.keys().chain(&config.under_test) {
            if listed.iter().all(|listed| listed.name != *tool.get_ref()) {
                return Err(invalid(
                    tool,
                    format!("this stand-in lists no tool {:?}", tool.get_ref()),
                ));
            }
        }
        if config.consults && config.under_test.is_none() {
            return Err(invalid(&name, "`consults` needs a tool `under_test`"));
        }
        // Otherwise both arms would be the same, and the experiment would find no effect.
        if let Some(sentence) = &config.sentence
            && (sentence.get_ref().is_empty()
                || spec.description().matches(sentence.get_ref()).count() != 1)
        {
            let rule =
                "the description of the tool under test must hold this sentence exactly once";
            return Err(invalid(sentence, rule));
        }
        Ok(Self {
            spec,
            sentence: config.sentence.map(Spanned::into_inner),
            count_answered_only: config.count_answered_only || config.consults,
            consults: config.consults,
            name,
        })
    }

    pub fn is_tested(&self) -> bool {
        self.spec.under_test.is_some()
    }

    /// The server for one arm. A `replacement` takes the place of the sentence.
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
            for tool in &mut spec.tools {
                if tool["name"].as_str() == spec.under_test.as_deref() {
                    tool["description"] = format!("{before}{replacement}{after}").trim().into();
                }
            }
        }
        spec
    }
}
