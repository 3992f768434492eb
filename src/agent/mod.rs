//! What a subagent is: presets as data, the environment it gets, and how its output is read.

pub mod catalog;
pub mod environment;
pub mod launch;
pub mod parse;
pub mod preset;
pub mod spec;
