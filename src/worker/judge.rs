//! Whether an agent's run counts as an answer.

use std::fmt::Display;
use std::time::Duration;

use super::supervisor::Ending;
use crate::agent::parse::{Format, Parsed};
use crate::agent::spec::AgentSpec;
use crate::domain::head_tail::Captured;
use crate::domain::outcome::{Answerer, Failure, Outcome, Reason, Verdict};
use crate::domain::text::tail;
use crate::domain::wire_name;
use crate::sys::process::describe_exit;

/// From sysexits.h: how a plain program says "try later" and "not allowed".
const EX_TEMPFAIL: i32 = 75;
const EX_NOPERM: i32 = 77;
const TAIL_BYTES: usize = 2000;

pub struct Evidence<'a> {
    pub agent: &'a AgentSpec,
    pub ending: Ending,
    pub parsed: Parsed,
    pub stdout: &'a Captured,
    pub stderr: &'a str,
    pub timeout: Duration,
    /// Why the relay or the budget ended the attempt. A CLI's own account of that is second-hand.
    pub relay_verdict: Option<Verdict>,
    /// In words, and masked.
    pub last_activity: Option<String>,
}

pub fn judge(evidence: Evidence) -> Outcome {
    let is_over_budget = evidence.relay_verdict == Some(Verdict::Cancelled);
    let verdict = evidence
        .relay_verdict
        .clone()
        .or_else(|| unfinished(evidence.ending, "the agent", evidence.timeout))
        .or_else(|| failure(&evidence).map(Verdict::Failed))
        .unwrap_or(Verdict::Completed);
    let Evidence { agent, parsed, stdout, last_activity, .. } = evidence;
    let mut outcome = Outcome {
        answer: if parsed.is_recognised { &parsed.answer } else { &stdout.text }.trim().to_owned(),
        truncated: stdout.is_cut && (agent.format == Format::Text || !parsed.is_recognised),
        usage: parsed.usage,
        session_id: parsed.session_id,
        answered_by: parsed.model.map(|model| Answerer { model, ..Answerer::default() }),
        denied: parsed.denied.clone(),
        verdict,
        ..Outcome::default()
    };
    match &mut outcome.verdict {
        Verdict::Failed(failure)
            if failure.reason == Reason::Auth && !agent.auth_hint.is_empty() =>
        {
            failure.detail = format!("{}\n{}", failure.detail, agent.auth_hint);
        }
        Verdict::Failed(failure) if failure.reason == Reason::Timeout => {
            outcome
                .warnings
                .extend(last_activity.map(|last| format!("before time ran out, it last {last}")));
        }
        Verdict::Cancelled if is_over_budget => {
            outcome.warnings.push("it was stopped at the run's budget".into())
        }
        Verdict::Completed if !parsed.denied.is_empty() => {
            outcome
                .warnings
                .push(format!("it answered after being denied {}", parsed.denied.join(", ")));
        }
        _ => {}
    }
    if parsed.hides_ending && outcome.verdict == Verdict::Completed {
        let cause = match agent.is_acp() {
            true => "its answer matches no response that the relay saw",
            false => "the CLI did not log how its answer ended",
        };
        outcome.warnings.push(format!("{cause}, so it may be cut"));
    }
    outcome
}

/// The verdict on a process that was not left to finish.
pub fn unfinished(ending: Ending, who: impl Display, timeout: Duration) -> Option<Verdict> {
    let failed = |reason, detail: String| Some(Verdict::Failed(Failure::new(reason, detail)));
    match ending {
        Ending::Exited(_) | Ending::Lingered => None,
        Ending::Cancelled => Some(Verdict::Cancelled),
        Ending::Signalled => {
            failed(Reason::WorkerLost, "the worker was stopped by a signal".into())
        }
        Ending::TimedOut => {
            failed(Reason::Timeout, format!("{who} did not finish within {timeout:?}"))
        }
    }
}

pub fn with_tail(summary: &str, output: &str) -> String {
    format!("{summary}\n{}", tail(output.trim(), TAIL_BYTES)).trim_end().to_owned()
}

fn failure(evidence: &Evidence) -> Option<Failure> {
    let Evidence { agent, ending, parsed, stdout, stderr, .. } = evidence;
    let failed = |reason, summary: &str| Some(Failure::new(reason, with_tail(summary, stderr)));
    if parsed.failure.is_some() {
        return parsed.failure.clone();
    }
    if let Ending::Exited(status) = ending
        && !status.success()
        && !parsed.exit_is_explained
    {
        let reason = match status.code().filter(|_| agent.preset.is_none()) {
            Some(EX_TEMPFAIL) => Reason::RateLimited,
            Some(EX_NOPERM) => Reason::Auth,
            _ => Reason::ExitCode,
        };
        let said = if stderr.trim().is_empty() { &stdout.text } else { *stderr };
        return Some(Failure::new(
            reason,
            with_tail(&format!("the agent {}", describe_exit(*status)), said),
        ));
    }
    if let Some(tool) = parsed.denied_write() {
        let detail = format!(
            "the agent was denied {tool}, so that write did not happen and no file was changed by it"
        );
        return Some(Failure::new(Reason::PermissionDenied, detail));
    }
    if !parsed.is_recognised && !stdout.text.trim().is_empty() {
        return failed(
            Reason::NoAnswer,
            &format!("the output did not parse as {} output", wire_name(agent.format)),
        );
    }
    match (parsed.is_final, parsed.answer.trim().is_empty(), parsed.denied.first()) {
        (true, false, _) => None,
        (_, _, Some(tool)) => failed(
            Reason::PermissionDenied,
            &format!("the agent stopped after being denied {tool}"),
        ),
        (false, ..) if parsed.is_recognised => {
            failed(Reason::NoAnswer, "the output ended with no final answer")
        }
        _ => failed(Reason::NoAnswer, "the answer was empty"),
    }
}
