//! What a subagent is: presets as data, the environment it gets, and how its output is read.

pub mod account;
pub mod acp;
pub mod builtin_settings;
pub mod catalog;
mod deny_rules;
pub mod environment;
mod error;
pub mod json;
pub mod known_keys;
pub mod launch;
pub mod masking;
pub mod mcp_servers;
pub mod parse;
pub mod preset;
pub mod pricing;
pub mod provider;
pub mod relaying;
mod resolve;
pub mod route;
pub mod secret_paths;
pub mod spec;
pub mod transcript;
pub mod writable;

pub use self::error::AgentError;
