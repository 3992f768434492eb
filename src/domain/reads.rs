//! The project's files that an answer is known to rest on, which `refresh` compares.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// A digest for each path in the project, or `None` for a file that was looked for and missing.
    pub files: BTreeMap<String, Option<String>>,
    /// There were more files than are recorded, so the answer is never reused.
    #[serde(skip_serializing_if = "is_default")]
    pub is_incomplete: bool,
}

/// The part of a tool call that may name files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileUse {
    Path(String),
    Command(String),
}
