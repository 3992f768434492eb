//! The built-in agent: a report of the whole run so far, after every turn.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::parsed::{Parsed, Progress};
use crate::domain::outcome::{Failure, Usage};
use crate::domain::reads::FileUse;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub turns: u32,
    pub usage: Usage,
    pub denied: Vec<String>,
    /// The tools that the last turn called.
    pub calls: Vec<String>,
    /// What the tools have used since the last report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub used: Vec<FileUse>,
    /// Only the last report has an end.
    pub end: Option<Result<String, Failure>>,
}

pub(super) fn observe(parsed: &mut Parsed, event: &Value) {
    let Ok(report) = Report::deserialize(event) else { return };
    parsed.progress = if report.end.is_some() { Progress::Final } else { Progress::Running };
    parsed.usage = report.usage;
    report.denied.iter().for_each(|tool| parsed.deny(tool));
    match report.end {
        Some(Ok(answer)) => parsed.answer = answer,
        Some(Err(failure)) => parsed.failure = Some(failure),
        None => {}
    }
}
