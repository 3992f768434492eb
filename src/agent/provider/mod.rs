//! Talking to a model's provider: what the built-in agent and the relay have in common.

pub mod client;
mod error_fields;
pub mod errors;
pub mod estimate;
pub mod outage;
pub mod response_tail;
mod times;
pub mod tokens;
