//! One turn as the agent tells it: its answer, its tool calls, and what it may do.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use agent_client_protocol::v1::schema::{
    self, ContentBlock, ContentChunk, MessageId, PermissionOptionKind, PromptResponse,
    RequestPermissionOutcome, RequestPermissionRequest, SelectedPermissionOutcome, SessionId,
    SessionNotification, SessionUpdate, StopReason, ToolCallId, ToolCallUpdate, ToolKind,
};
use serde_json::Value;

use crate::agent::parse::builtin::Report;
use crate::agent::provider::errors::{provider_error, status_after};
use crate::domain::outcome::{Failure, Reason, Usage};
use crate::domain::{Access, wire_name};
use crate::store::jsonl;

/// A longer answer fails: the worker would skip its report, and a cut could split an unmasked key.
const MAX_ANSWER_BYTES: usize = 2 << 20;

/// These agents send `end_turn` for an answer that was cut at the model's output limit.
const HIDE_ENDINGS: [&str; 5] = ["copilot", "gemini", "opencode", "openhands", "qwen"];
const END_MARK: &str = "[end of answer]";

/// The agents that depart from the protocol.
#[derive(Default, PartialEq)]
enum Dialect {
    #[default]
    Standard,
    /// Copilot CLI sends its notices and errors as if the model had said them.
    Copilot,
    /// OpenCode counts the tokens of a turn's last request alone.
    Opencode,
}

#[derive(Default)]
pub struct Turn {
    access: Access,
    is_relayed: bool,
    /// Only a mark at its end shows that the answer is whole.
    needs_end_mark: bool,
    /// This is set once the prompt is sent, since any text before that is a greeting.
    session: Option<SessionId>,
    dialect: Dialect,
    /// A piece of the answer could not be read.
    pub has_gap: bool,
    /// What the agent has said since its last tool call.
    answer: String,
    message: Option<MessageId>,
    /// The error that the agent reported last, if no text came after.
    error: Option<String>,
    /// Codex's adapter has said that its thread failed. It sends the error as text, and ends the turn.
    has_failed_thread: bool,
    last_chunk: String,
    /// Each call's kind and title.
    calls: HashMap<ToolCallId, (ToolKind, String)>,
    report: Report,
}

pub fn lock(turn: &Mutex<Turn>) -> MutexGuard<'_, Turn> {
    turn.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Turn {
    pub fn new(access: Access, is_relayed: bool) -> Self {
        Self { access, is_relayed, ..Self::default() }
    }

    /// Returns the prompt to send.
    pub fn begin(&mut self, session: SessionId, agent_name: &str, prompt: &str) -> String {
        let name = agent_name.to_ascii_lowercase();
        self.session = Some(session);
        if name.contains("copilot") {
            self.dialect = Dialect::Copilot;
        } else if name.contains("opencode") {
            self.dialect = Dialect::Opencode;
        }
        self.needs_end_mark = !self.is_relayed && HIDE_ENDINGS.iter().any(|it| name.contains(it));
        if !self.needs_end_mark {
            return prompt.to_owned();
        }
        format!(
            "{prompt}\n\nWhatever form your final answer has, put {END_MARK} on a line of its own after it. That line shows that nothing was cut off, and is removed before the answer is read."
        )
    }

    pub fn observe(&mut self, notice: SessionNotification) {
        if self.session.as_ref() != Some(&notice.session_id) {
            return;
        }
        match notice.update {
            SessionUpdate::AgentMessageChunk(chunk) => self.add_chunk(chunk),
            SessionUpdate::ToolCall(call) => drop(self.record_call(call.into())),
            SessionUpdate::ToolCallUpdate(call) => drop(self.record_call(call)),
            SessionUpdate::SessionInfoUpdate(update) => {
                let meta = Value::from(update.meta.unwrap_or_default());
                self.has_failed_thread |= meta["codex"]["threadStatus"]["type"] == "systemError";
            }
            SessionUpdate::UsageUpdate(update) => {
                let cost = update.cost.filter(|cost| cost.currency == "USD" && cost.amount >= 0.0);
                if let Some(cost) = cost {
                    self.report.usage.cost_usd = Some(cost.amount);
                    self.print_progress();
                }
            }
            _ => {}
        }
    }

    fn add_chunk(&mut self, chunk: ContentChunk) {
        let ContentBlock::Text(content) = chunk.content else { return };
        let is_copilot = self.dialect == Dialect::Copilot;
        match content.text.split_once(": ") {
            Some(("Error", error)) if is_copilot => self.error = Some(error.to_owned()),
            Some(("Info" | "Warning", _)) if is_copilot && self.answer.is_empty() => {}
            _ if content.text.is_empty() || self.answer.len() > MAX_ANSWER_BYTES => {}
            _ => {
                if chunk.message_id.is_some() && chunk.message_id != self.message {
                    self.message = chunk.message_id;
                    self.answer += if self.answer.is_empty() { "" } else { "\n\n" };
                }
                self.answer += &content.text;
                self.error = None;
                self.last_chunk = content.text;
            }
        }
    }

    /// Returns the call's kind, which an update need not repeat.
    fn record_call(&mut self, call: ToolCallUpdate) -> ToolKind {
        if !self.calls.contains_key(&call.tool_call_id) {
            self.answer.clear();
        }
        let (kind, title) = self.calls.entry(call.tool_call_id).or_default();
        *kind = call.fields.kind.unwrap_or(*kind);
        let kind = *kind;
        if let Some(new) = call.fields.title.filter(|new| new != title) {
            self.report.calls = vec![format!("{} {new}", wire_name(kind))];
            *title = new;
            self.print_progress();
        }
        kind
    }

    /// Answers for one call only, since an agent may store a lasting answer in the user's settings.
    pub fn decide(&mut self, request: RequestPermissionRequest) -> RequestPermissionOutcome {
        let kind = self.record_call(request.tool_call);
        let needed = match kind {
            ToolKind::Read | ToolKind::Search | ToolKind::Fetch | ToolKind::Think => Access::Read,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Access::Edit,
            _ => Access::Run,
        };
        let offered = |kind| request.options.iter().find(|option| option.kind == kind);
        let allowed =
            if needed <= self.access { offered(PermissionOptionKind::AllowOnce) } else { None };
        // The worker knows a denied write by its name.
        let name = wire_name(if needed == Access::Edit { ToolKind::Edit } else { kind });
        if allowed.is_none() && !self.report.denied.contains(&name) {
            self.report.denied.push(name);
        }
        let Some(option) = allowed.or_else(|| offered(PermissionOptionKind::RejectOnce)) else {
            return RequestPermissionOutcome::Cancelled;
        };
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
    }

    pub fn finish(&mut self, response: &PromptResponse) -> io::Result<()> {
        if let Some(tokens) = &response.usage {
            self.report.usage = Usage {
                cost_usd: self.report.usage.cost_usd,
                partial: self.dialect == Dialect::Opencode && !self.calls.is_empty(),
                ..usage_of(tokens)
            };
        }
        let end = match self.failure(response.stop_reason) {
            Some(failure) => Err(failure),
            None => self.whole_answer(),
        };
        self.end(end)
    }

    fn whole_answer(&self) -> Result<String, Failure> {
        // The worker has its own reasons for an empty answer.
        if !self.needs_end_mark || self.answer.trim().is_empty() {
            return Ok(self.answer.clone());
        }
        let answer = self.answer.trim_end().strip_suffix(END_MARK).map(str::to_owned);
        answer.ok_or_else(|| {
            let detail = format!(
                "not whole: the answer does not end with {END_MARK}, so it may have been cut off at the model's output limit"
            );
            Failure::new(Reason::AgentError, detail)
        })
    }

    fn failure(&self, stop_reason: StopReason) -> Option<Failure> {
        if self.has_failed_thread {
            let status = status_after(&self.last_chunk, &["unexpected status ", "last status: "]);
            return Some(provider_error(status, "", &self.last_chunk));
        }
        if let Some(error) = &self.error {
            return Some(provider_error(status_after(error, &["HTTP "]), "", error));
        }
        let reason = Reason::AgentError;
        let not_whole = format!("not whole: the turn ended with {:?}", wire_name(stop_reason));
        Some(match stop_reason {
            _ if self.answer.len() > MAX_ANSWER_BYTES => Failure::too_large(
                reason,
                format!("the answer is longer than {MAX_ANSWER_BYTES} bytes"),
            ),
            _ if self.has_gap => {
                Failure::new(reason, "not whole: a piece of the answer is not JSON")
            }
            StopReason::EndTurn => return None,
            StopReason::Refusal => {
                Failure::declined(reason, format!("refused: the agent declined\n{}", self.answer))
            }
            StopReason::MaxTokens => Failure::too_large(reason, not_whole),
            _ => Failure::new(reason, not_whole),
        })
    }

    pub fn end(&mut self, end: Result<String, Failure>) -> io::Result<()> {
        self.report.end = Some(end);
        self.print()
    }

    fn print_progress(&mut self) {
        // The final report meets the same error, and returns it.
        let _ = self.print();
    }

    fn print(&mut self) -> io::Result<()> {
        let line = jsonl::encode(&self.report)?;
        self.report.calls.clear();
        io::stdout().write_all(&line)
    }
}

/// Some agents count cached tokens and thinking inside the input and output, and some beside
/// them. Only the total tells which.
fn usage_of(tokens: &schema::Usage) -> Usage {
    let cached_tokens = tokens.cached_read_tokens.unwrap_or(0);
    let cache_write_tokens = tokens.cached_write_tokens.unwrap_or(0);
    let with_cache =
        tokens.input_tokens.saturating_add(cached_tokens).saturating_add(cache_write_tokens);
    let is_beside = with_cache.saturating_add(tokens.output_tokens) <= tokens.total_tokens;
    let input = if is_beside { with_cache } else { tokens.input_tokens };
    Usage {
        input_tokens: Some(input),
        output_tokens: Some(tokens.output_tokens.max(tokens.total_tokens.saturating_sub(input))),
        cached_tokens,
        cache_write_tokens,
        ..Usage::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_and_thinking_tokens_are_counted_once_either_way() {
        let inside = schema::Usage::new(1050, 1000, 50).cached_read_tokens(900).thought_tokens(30);
        let beside = schema::Usage::new(1050, 100, 20).cached_read_tokens(900).thought_tokens(30);
        for usage in [&inside, &beside].map(usage_of) {
            let figures = (usage.input_tokens, usage.cached_tokens, usage.output_tokens);
            assert_eq!(figures, (Some(1000), 900, Some(50)));
        }
    }
}
