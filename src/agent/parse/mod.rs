//! Reading a CLI's output. Success comes from here, never from the exit code alone:
//! every known CLI exits 0 on an empty answer or a denied tool, and one on a 401.

mod activity;
pub mod builtin;
mod claude;
mod codex;
mod endings;
pub mod events;
mod file_uses;
mod gemini;
pub mod model_calls;
mod opencode;
pub mod opencode_session;
mod openhands;
mod parsed;
mod qwen;
mod result_record;

use std::path::Path;

use serde_json::Value;

pub use self::activity::Activity;
use self::events::EventSplitter;
use self::parsed::Progress;
pub use self::parsed::{Format, Parsed};
use crate::domain::outcome::Usage;
use crate::domain::reads::FileUse;

/// What an agent does, told as its output arrives.
#[derive(Debug, Clone, PartialEq)]
pub enum AgentEvent {
    Activity(Activity),
    FileUse(FileUse),
    /// The usage of the whole run so far.
    Usage(Usage),
    /// The agent printed a record that ends a run.
    Final,
    /// The agent went on after a final record.
    Resumed,
}

/// Folds one event of a format into the result.
type Observer = Box<dyn FnMut(&mut Parsed, &Value)>;

fn with_state<S: Default + 'static>(observe: fn(&mut S, &mut Parsed, &Value)) -> Observer {
    let mut state = S::default();
    Box::new(move |parsed, event| observe(&mut state, parsed, event))
}

pub struct Parser {
    format: Format,
    /// Plain text has no events to observe.
    observer: Option<Observer>,
    splitter: EventSplitter,
    parsed: Parsed,
    /// What the CLI's final figures include of a conversation's earlier turns.
    pub counted: Usage,
}

impl Parser {
    pub fn new(format: Format) -> Self {
        let observer: Option<Observer> = match format {
            Format::Text => None,
            Format::Builtin => Some(Box::new(builtin::observe)),
            Format::Claude => Some(with_state(claude::State::observe)),
            Format::Codex => Some(Box::new(codex::observe)),
            Format::Gemini => Some(Box::new(gemini::observe)),
            Format::Opencode => Some(with_state(opencode::State::observe)),
            Format::Openhands => Some(with_state(openhands::observe)),
            Format::Qwen => Some(with_state(qwen::observe)),
        };
        Self {
            format,
            observer,
            splitter: EventSplitter::default(),
            parsed: Parsed::default(),
            counted: Usage::default(),
        }
    }

    pub fn push(&mut self, bytes: &[u8], mut emit: impl FnMut(AgentEvent)) {
        let Some(observe) = &mut self.observer else { return };
        let parsed = &mut self.parsed;
        self.splitter.push(bytes, |event| {
            if event.is_null() {
                parsed.has_lost_answer = true;
                return;
            }
            let usage_before = parsed.usage;
            let answer_length = parsed.answer.len();
            let was_final = parsed.is_final();
            observe(parsed, event);
            if parsed.is_final() && !was_final {
                parsed.usage = parsed.usage.since(self.counted);
            }
            let activities = activity::of(self.format, event);
            if !activities.is_empty() || parsed.answer.len() != answer_length {
                parsed.has_lost_answer = false;
            }
            for activity in activities {
                emit(AgentEvent::Activity(activity));
            }
            for used in file_uses::of(self.format, event) {
                emit(AgentEvent::FileUse(used));
            }
            if parsed.usage != usage_before {
                emit(AgentEvent::Usage(parsed.usage));
            }
            if parsed.is_final() != was_final {
                emit(if was_final { AgentEvent::Resumed } else { AgentEvent::Final });
            }
        });
    }

    /// Adds what some CLIs report outside their event stream.
    pub fn finish(mut self, stdout: &str, stderr: &str, state: Option<&Path>) -> Parsed {
        self.push(b"\n", drop);
        let mut parsed = self.parsed;
        match self.format {
            Format::Text => {
                parsed.answer = stdout.to_owned();
                parsed.progress = Progress::Final;
            }
            Format::Codex => codex::finish(&mut parsed, stderr),
            Format::Gemini => gemini::finish(&mut parsed, stderr),
            Format::Openhands => openhands::finish(&mut parsed, stdout, state),
            Format::Builtin | Format::Claude | Format::Qwen | Format::Opencode => {}
        }
        if let Some(state) = state {
            model_calls::finish(&mut parsed, self.format, state);
        }
        parsed
    }
}
