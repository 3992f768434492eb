//! The worker's side of a running agent: what it writes to it, and what it does on its events.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use super::window::Window;
use super::{MAX_ANSWER_BYTES, MAX_STORED_STREAM_BYTES};
use crate::agent::parse::{Activity, AgentEvent, Format, Parser};
use crate::agent::pricing::Pricing;
use crate::agent::spec::AgentSpec;
use crate::domain::mask::Masker;
use crate::domain::outcome::Usage;
use crate::domain::text::one_line;
use crate::worker::capture::Capture;
use crate::worker::protocol::{FromWorker, report};
use crate::worker::relay::{BudgetTracker, Relay};
use crate::worker::supervisor::{Input, Sink};

pub struct Driver<'a> {
    agent: &'a AgentSpec,
    pricing: &'a Pricing,
    /// Until it is sent.
    prompt: Option<&'a str>,
    is_final: bool,
    budget: BudgetTracker,
    is_over_budget: bool,
    spent: Usage,
    pub parser: Parser,
    pub stdout: Capture<'a>,
    pub stderr: Capture<'a>,
    pub relay: Option<Relay>,
    masker: &'a Masker,
    window: Window<'a>,
    log: Window<'a>,
    /// In words, and masked.
    pub last_activity: Option<String>,
    pub has_called_a_tool: bool,
}

impl<'a> Driver<'a> {
    pub fn new(
        agent: &'a AgentSpec,
        pricing: &'a Pricing,
        masker: &'a Masker,
        prompt: &'a str,
        relay: Option<Relay>,
        budget: BudgetTracker,
    ) -> Self {
        Self {
            agent,
            pricing,
            prompt: Some(prompt),
            is_final: false,
            budget,
            is_over_budget: false,
            spent: Usage::default(),
            parser: Parser::new(agent.format),
            stdout: Capture::new(masker, MAX_ANSWER_BYTES),
            stderr: Capture::new(masker, MAX_STORED_STREAM_BYTES),
            relay,
            masker,
            window: Window::new(masker),
            log: Window::new(masker),
            last_activity: None,
            has_called_a_tool: false,
        }
    }
}

impl Sink for Driver<'_> {
    fn stdout(&mut self, bytes: &[u8]) {
        self.stdout.push(bytes);
        if self.agent.format == Format::Text {
            self.window.push(bytes);
        }
        let (mut spent, mut goes_on) = (None, false);
        self.parser.push(bytes, |event| match event {
            AgentEvent::Activity(activity) => {
                goes_on |= matches!(activity, Activity::ToolCall { .. });
                let line = self.last_activity.insert(describe(activity, self.masker));
                self.window.push(format!("{line}\n").as_bytes());
            }
            AgentEvent::Usage(so_far) => spent = Some(so_far),
            AgentEvent::Final => self.is_final = true,
            AgentEvent::Resumed => self.is_final = false,
        });
        self.has_called_a_tool |= goes_on;
        // Only the built-in agent tells of a call before it asks the model again, and never
        // gives its answer by one.
        self.spent = spent.unwrap_or(self.spent);
        self.is_over_budget |=
            goes_on && self.agent.is_builtin() && self.budget.is_used_up_by(self.spent);
        // The relay reports what it counts itself. A server that has gone is seen elsewhere.
        if let Some(so_far) = spent.filter(|_| self.relay.is_none()) {
            let _ = report(&FromWorker::Spent(self.pricing.of_total(so_far)));
        }
    }

    fn stderr(&mut self, bytes: &[u8]) {
        self.stderr.push(bytes);
        if self.agent.format == Format::Text {
            self.log.push(bytes);
        }
    }

    /// The streams have a window each, or one could split a key in the other.
    fn tick(&mut self) -> Option<Instant> {
        for window in [&mut self.log, &mut self.window] {
            if let Some(activity) = window.take_if_due() {
                let _ = report(&FromWorker::ActivityReport(activity));
            }
        }
        self.log.due.into_iter().chain(self.window.due).min()
    }

    /// Each of these formats takes one prompt, and starts at the end of its input.
    fn write(&mut self, stdin: &mut Input) {
        if let Some(prompt) = self.prompt.take() {
            stdin.send(prompt.as_bytes());
            stdin.close();
        }
    }

    fn has_final_record(&self) -> bool {
        self.is_final
    }

    fn has_had_enough(&self) -> bool {
        self.is_over_budget && !self.is_final
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.relay.as_ref().map(|relay| relay.alarm.as_fd())
    }
}

/// Masks before it cuts, or a cut through a secret would leave a part of it.
fn describe(activity: Activity, masker: &Masker) -> String {
    let (verb, mut text) = match activity {
        Activity::Text(text) => ("said:", text),
        Activity::ToolCall { name, subject } => ("called", format!("{name} {subject}")),
    };
    masker.mask(&mut text);
    format!("{verb} {}", one_line(&text, 120))
}
