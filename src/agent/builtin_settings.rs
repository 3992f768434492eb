//! The built-in agent's settings, which its preset passes as `--tuning`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::pricing::Pricing;
use crate::config::{Api, Effort};
use crate::domain::outcome::Budget;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuiltinSettings {
    pub api: Api,
    pub max_turns: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub reasoning_effort: Option<Effort>,
    pub streams: bool,
    pub extra_body: serde_json::Map<String, serde_json::Value>,
    pub pricing: Pricing,
    /// What the run had left when the attempt began.
    pub allowance: Budget,
    /// What the file tools must not read.
    pub hidden: Vec<PathBuf>,
}

pub fn key_variable(api: Api) -> &'static str {
    match api {
        Api::Openai | Api::Responses => "OPENAI_API_KEY",
        Api::Anthropic => "ANTHROPIC_API_KEY",
    }
}
