//! What a subagent is: presets as data, the environment it gets, and how its output is read.

pub mod catalog;
pub mod endpoint;
pub mod environment;
pub mod launch;
pub mod parse;
pub mod preset;
pub mod provider;
pub mod route;
pub mod spec;
mod variables;
pub mod writable;
