//! The worker's side of a running agent: capturing and parsing its output, and reporting progress.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use super::live_tail::LiveTail;
use crate::agent::parse::{Activity, AgentEvent, Format, Parser};
use crate::agent::pricing::Pricing;
use crate::agent::spec::AgentSpec;
use crate::domain::mask::Masker;
use crate::domain::outcome::Usage;
use crate::domain::text::one_line;
use crate::worker::masked_output::MaskedOutput;
use crate::worker::protocol::{JobEvent, notify};
use crate::worker::reads::ReadTracker;
use crate::worker::relay::{BudgetTracker, Relay};
use crate::worker::supervisor::{Sink, Stream};

pub const MAX_ANSWER_BYTES: usize = 1 << 20;
pub const MAX_STORED_STREAM_BYTES: usize = 64 << 10;

pub struct Driver<'a> {
    agent: &'a AgentSpec,
    pricing: &'a Pricing,
    is_final: bool,
    budget: BudgetTracker,
    is_over_budget: bool,
    spent: Usage,
    pub parser: Parser,
    pub stdout: MaskedOutput<'a>,
    pub stderr: MaskedOutput<'a>,
    pub relay: Option<Relay>,
    masker: &'a Masker,
    /// Each stream has its own tail, or one stream could split a key in the other.
    stdout_tail: LiveTail<'a>,
    stderr_tail: LiveTail<'a>,
    /// Masked, and worded to follow "it last".
    pub last_activity: Option<String>,
    pub tracker: ReadTracker<'a>,
    pub tool_calls: u64,
}

impl<'a> Driver<'a> {
    pub fn new(
        agent: &'a AgentSpec,
        pricing: &'a Pricing,
        masker: &'a Masker,
        relay: Option<Relay>,
        budget: BudgetTracker,
        tracker: ReadTracker<'a>,
    ) -> Self {
        Self {
            agent,
            pricing,
            is_final: false,
            budget,
            is_over_budget: false,
            spent: Usage::default(),
            parser: Parser::new(agent.format),
            stdout: MaskedOutput::new(masker, MAX_ANSWER_BYTES),
            stderr: MaskedOutput::new(masker, MAX_STORED_STREAM_BYTES),
            relay,
            masker,
            stdout_tail: LiveTail::new(masker),
            stderr_tail: LiveTail::new(masker),
            last_activity: None,
            tracker,
            tool_calls: 0,
        }
    }

    fn parse(&mut self, bytes: &[u8]) {
        let mut new_total = None;
        let calls_before = self.tool_calls;
        self.parser.push(bytes, |event| match event {
            AgentEvent::Activity(activity) => {
                self.tool_calls += u64::from(matches!(activity, Activity::ToolCall { .. }));
                let line = self.last_activity.insert(describe(activity, self.masker));
                self.stdout_tail.push(format!("{line}\n").as_bytes());
            }
            AgentEvent::FileUse(used) => self.tracker.note(&used),
            AgentEvent::Usage(so_far) => new_total = Some(so_far),
            AgentEvent::Final => self.is_final = true,
            AgentEvent::Resumed => self.is_final = false,
        });
        let calls_a_tool = self.tool_calls > calls_before;
        if let Some(so_far) = new_total {
            self.spent = so_far;
            // A relay reports what it counts itself.
            if self.relay.is_none() {
                notify(JobEvent::Spent(self.pricing.of_total(so_far)));
            }
        }
        // Only the built-in agent reports a tool call before it asks the model again, and never
        // gives its answer through a tool.
        self.is_over_budget |=
            calls_a_tool && self.agent.is_builtin() && self.budget.is_used_up_by(self.spent);
    }
}

impl Sink for Driver<'_> {
    fn on_output(&mut self, stream: Stream, bytes: &[u8]) {
        let (capture, tail) = match stream {
            Stream::Stdout => (&mut self.stdout, &mut self.stdout_tail),
            Stream::Stderr => (&mut self.stderr, &mut self.stderr_tail),
        };
        capture.push(bytes);
        if self.agent.format == Format::Text {
            tail.push(bytes);
        }
        if let Stream::Stdout = stream {
            self.parse(bytes);
        }
    }

    fn tick(&mut self) -> Option<Instant> {
        for tail in [&mut self.stderr_tail, &mut self.stdout_tail] {
            if let Some(report) = tail.take_if_due() {
                notify(JobEvent::ActivityReport(report));
            }
        }
        self.stderr_tail.due.into_iter().chain(self.stdout_tail.due).min()
    }

    fn has_final_record(&self) -> bool {
        self.is_final
    }

    fn should_stop(&self) -> bool {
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
