//! The output formats, and what an output says in any of them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::endings;
use crate::domain::outcome::{Failure, Usage};
use crate::domain::reads::FileUse;

const MAX_DENIED_TOOLS: usize = 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// All of stdout is the answer.
    #[default]
    Text,
    Builtin,
    Claude,
    Codex,
    Gemini,
    Opencode,
    Openhands,
    Qwen,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Progress {
    /// No event of this format was seen.
    #[default]
    Unrecognised,
    Running,
    /// The last event was one that ends a run.
    Final,
}

/// What the output says so far.
#[derive(Debug, Default)]
pub struct Parsed {
    pub(super) progress: Progress,
    pub answer: String,
    pub failure: Option<Failure>,
    /// Tools that the CLI would not let the model use.
    pub denied: Vec<String>,
    pub usage: Usage,
    /// For each window of a subscription, the share that is used and the time of its reset.
    pub plan_windows: Vec<(f64, jiff::Timestamp)>,
    pub session_id: Option<String>,
    /// The model that answered, if the CLI says.
    pub model: Option<String>,
    /// The log of model calls should have said how the answer ended, and did not.
    pub hides_ending: bool,
    /// An event was too large to read, and the agent said nothing after it.
    pub has_lost_answer: bool,
    /// The tool calls of a CLI that tells of them only in its log of model calls.
    pub logged_uses: Vec<FileUse>,
    /// A non-zero exit that follows is no failure of the agent's work.
    pub exit_is_explained: bool,
}

impl Parsed {
    pub fn is_recognised(&self) -> bool {
        self.progress != Progress::Unrecognised
    }

    pub fn is_final(&self) -> bool {
        self.progress == Progress::Final
    }

    pub(super) fn recognise(&mut self) {
        if !self.is_recognised() {
            self.progress = Progress::Running;
        }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.progress = Progress::Final;
        self.failure = Some(failure);
    }

    pub(super) fn deny(&mut self, tool: &str) {
        if self.denied.len() < MAX_DENIED_TOOLS && !self.denied.iter().any(|name| name == tool) {
            self.denied.push(tool.to_owned());
        }
    }

    pub(super) fn note_session(&mut self, id: &Value) {
        if let Some(id) = id.as_str() {
            self.session_id = Some(id.to_owned());
        }
    }

    /// The model with the most output answered. The others that a CLI lists route or summarise.
    pub(super) fn note_busiest_model(&mut self, models: &Value, output_tokens: &str) {
        let models = models.as_object().into_iter().flatten();
        let busiest = models.max_by_key(|(_, usage)| usage.pointer(output_tokens)?.as_u64());
        self.model = busiest.map(|(name, _)| name.clone());
    }

    /// Fails a final answer that the provider did not end as a whole one.
    pub fn check_ending(&mut self, ending: Option<&str>) {
        self.check_ending_among(ending, endings::ANY_PROVIDER);
    }

    pub(super) fn check_ending_among(&mut self, ending: Option<&str>, whole: &[&str]) {
        if self.failure.is_none() && self.is_final() {
            self.hides_ending = ending.is_none();
            self.failure = ending.and_then(|ending| endings::check(ending, whole));
        }
    }

    pub fn denied_write(&self) -> Option<&String> {
        self.denied.iter().find(|tool| {
            let tool = tool.to_ascii_lowercase();
            ["write", "edit", "replace", "patch"].iter().any(|verb| tool.contains(verb))
                && !tool.contains("todo")
        })
    }
}
