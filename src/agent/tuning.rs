//! The built-in agent's settings, as they are handed to it.

use serde::{Deserialize, Serialize};

use crate::config::{Api, Prices};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tuning {
    pub api: Api,
    pub max_turns: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub prices: Option<Prices>,
}

pub fn key_variable(api: Api) -> &'static str {
    match api {
        Api::Openai => "OPENAI_API_KEY",
        Api::Anthropic => "ANTHROPIC_API_KEY",
    }
}
