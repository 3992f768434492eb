//! The loop of asking the model and running its tool calls.

use std::io::{self, Write};

use serde_json::Value;

use super::api::{Reply, Request};
use super::call::ToolError;
use super::model::Model;
use super::tools::Toolbox;
use crate::agent::parse::builtin::Report;
use crate::domain::outcome::{Failure, Reason};
use crate::domain::schema::ResultSchema;
use crate::domain::template;
use crate::store::jsonl;

const DEFAULT_MAX_TURNS: u32 = 50;
const REPAIR: &str = include_str!("../../prompts/builtin-repair.md");

pub struct Conversation {
    pub model: Model,
    pub toolbox: Toolbox,
    pub system: String,
    pub schema: Option<Value>,
    pub max_turns: Option<u32>,
    pub first_turn_only: bool,
}

impl Conversation {
    pub fn hold(mut self, prompt: &str, shared_bytes: usize) -> io::Result<()> {
        let mut report = Report::default();
        let end = self.converse(self.model.api.opening(prompt, shared_bytes), &mut report);
        print(&Report { end: Some(end), usage: self.model.usage, ..report })
    }

    fn converse(&mut self, opening: Value, report: &mut Report) -> Result<String, Failure> {
        let (api, max_turns) = (self.model.api, self.max_turns.unwrap_or(DEFAULT_MAX_TURNS));
        let mut messages = vec![opening];
        // Under a forced format many servers let the model call no tool, so it is kept for last.
        let mut forces_format = self.toolbox.offered.is_empty();
        while report.turns < max_turns {
            let reply = self.model.ask(&Request {
                system: &self.system,
                messages: &messages,
                tools: &self.toolbox.offered,
                answer_as: self.schema.as_ref().filter(|_| forces_format),
            })?;
            (report.turns, report.usage) = (report.turns + 1, self.model.usage);
            report.calls = reply.calls.iter().map(|call| call.name.clone()).collect();
            // At once, so that the cost is known even if this process is killed.
            let _ = print(report);
            check_whole(&reply)?;
            if self.first_turn_only {
                reply.calls.iter().for_each(|call| self.toolbox.announce(call));
                return Ok(format!("{}\nCalled: [{}]", reply.text, report.calls.join(", ")));
            }
            messages.push(reply.message);
            if reply.calls.is_empty() {
                let may_repair =
                    !forces_format && report.turns < max_turns && !reply.text.trim().is_empty();
                let Some(mismatch) = self.mismatch(&reply.text).filter(|_| may_repair) else {
                    return Ok(reply.text);
                };
                messages
                    .push(api.user(&template::fill(REPAIR, |_| Some(mismatch.as_str().into()))));
                forces_format = true;
                continue;
            }
            let results: Vec<_> =
                reply.calls.iter().map(|call| (call, self.toolbox.run(call))).collect();
            for (call, result) in &results {
                if result.as_ref().is_err_and(ToolError::is_denial) {
                    report.denied.push(call.name.clone());
                }
            }
            messages.extend(api.results(&results));
        }
        Err(Failure::new(
            Reason::AgentError,
            format!("turn limit: no answer within {max_turns} turns (max_turns)"),
        ))
    }

    fn mismatch(&self, answer: &str) -> Option<String> {
        ResultSchema::new(self.schema.as_ref()?).ok()?.extract(answer).err()
    }
}

/// Half an answer must not pass for one, and half a tool call must not run.
fn check_whole(reply: &Reply) -> Result<(), Failure> {
    let detail = match reply.stop.as_str() {
        "length" | "max_tokens" => {
            "cut off: the reply reached the output limit (max_output_tokens)"
        }
        "model_context_window_exceeded" => {
            "context overflow: the reply reached the end of the context window"
        }
        "content_filter" | "refusal" => "refused: the provider stopped the reply",
        _ => return Ok(()),
    };
    Err(Failure::new(Reason::AgentError, detail))
}

fn print(report: &Report) -> io::Result<()> {
    io::stdout().write_all(&jsonl::encode(report)?)
}
