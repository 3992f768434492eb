//! The loop of asking the model and running its tool calls.

use std::io::{self, Write};
use std::path::Path;

use serde_json::Value;

use super::api::Request;
use super::call::ToolError;
use super::ending::Ending;
use super::model::Model;
use super::tools::Toolbox;
use crate::agent::parse::builtin::Report;
use crate::domain::outcome::{Failure, Reason};
use crate::domain::schema::{ResultSchema, is_strict};
use crate::domain::{cannot_do, template};
use crate::store::jsonl;

const DEFAULT_MAX_TURNS: u32 = 50;
const REPAIR: &str = include_str!("../../prompts/builtin-repair.md");

pub struct Conversation {
    pub model: Model,
    pub toolbox: Toolbox,
    pub system: String,
    pub schema: Option<Value>,
    pub first_turn_only: bool,
    /// All that was said, in the API's own form. The conversation has no other state.
    pub messages: Vec<Value>,
}

impl Conversation {
    pub fn run(mut self, message: Value, record: Option<&Path>) -> io::Result<()> {
        let mut report = Report::default();
        self.messages.push(message);
        let end = self.converse(&mut report).transpose();
        if let Some(path) = record
            && jsonl::encode(&self.messages).and_then(|all| std::fs::write(path, all)).is_err()
        {
            // The answer must still be reported. With no file, a follow-up is a replay.
            let _ = std::fs::remove_file(path);
        }
        print(&Report { end, usage: self.model.usage, used: self.toolbox.take_used(), ..report })
    }

    /// The answer, unless the budget ran out first.
    fn converse(&mut self, report: &mut Report) -> Result<Option<String>, Failure> {
        let protocol = self.model.protocol;
        let max_turns = self.model.settings.max_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let mut text = String::new();
        // Under a forced format many servers let the model call no tool, so forcing comes last.
        let mut forces_format = self.toolbox.offered.is_empty();
        let forced_schema = self
            .schema
            .as_ref()
            .and_then(|schema| cannot_do::allowed_in(schema, is_strict(schema)));
        while report.turns < max_turns {
            let reply = self.model.ask(&Request {
                system: &self.system,
                messages: &self.messages,
                tools: &self.toolbox.offered,
                forced_schema: if forces_format { forced_schema.as_ref() } else { None },
            })?;
            report.turns += 1;
            report.usage = self.model.usage;
            report.calls = reply.calls.iter().map(|call| call.name.clone()).collect();
            report.used = self.toolbox.take_used();
            // Printing now makes the cost known even if this process is killed. If printing fails,
            // the final report meets the same error and returns it.
            let _ = print(report);
            if let Some(failure) = reply.ending.failure() {
                return Err(failure);
            }
            if self.first_turn_only {
                reply.calls.iter().for_each(|call| self.toolbox.announce(call));
                return Ok(Some(format!("{}\nCalled: [{}]", reply.text, report.calls.join(", "))));
            }
            self.messages.extend(reply.messages);
            text += &reply.text;
            if reply.ending == Ending::Paused && reply.calls.is_empty() {
                continue;
            }
            let text = std::mem::take(&mut text);
            if reply.calls.is_empty() {
                let may_repair =
                    !forces_format && report.turns < max_turns && !text.trim().is_empty();
                let mismatch = if may_repair { self.mismatch(&text) } else { None };
                let Some(mismatch) = mismatch else { return Ok(Some(text)) };
                let repair = template::fill(REPAIR, |_| Some(mismatch.as_str().into()));
                self.messages.push(protocol.user(&repair));
                forces_format = true;
                continue;
            }
            // The worker sees the same report and ends this process, but perhaps turns later.
            if self.model.settings.allowance.is_used_up_by(self.model.usage) {
                return Ok(None);
            }
            let results: Vec<_> =
                reply.calls.iter().map(|call| (call, self.toolbox.run(call))).collect();
            for (call, result) in &results {
                if result.as_ref().is_err_and(ToolError::is_denial) {
                    report.denied.push(call.name.clone());
                }
            }
            self.messages.extend(protocol.results(&results));
        }
        let detail = format!("turn limit: no answer within {max_turns} turns (max_turns)");
        Err(Failure::new(Reason::AgentError, detail))
    }

    fn mismatch(&self, answer: &str) -> Option<String> {
        if cannot_do::failure(answer, self.schema.as_ref()).is_some() {
            return None;
        }
        ResultSchema::new(self.schema.as_ref()?).ok()?.extract(answer).err()
    }
}

fn print(report: &Report) -> io::Result<()> {
    io::stdout().write_all(&jsonl::encode(report)?)
}
