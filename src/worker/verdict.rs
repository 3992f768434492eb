//! Whether an agent's run counts as an answer.

use std::fmt::Display;
use std::time::Duration;

use super::supervisor::Ending;
use crate::agent::parse::{Format, Parsed};
use crate::agent::spec::AgentSpec;
use crate::domain::head_tail::CapturedText;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::text::tail;
use crate::domain::wire_name;

/// From sysexits.h: how a plain program says "try later" and "not allowed".
const EX_TEMPFAIL: i32 = 75;
const EX_NOPERM: i32 = 77;
const TAIL_BYTES: usize = 2000;

/// All that is known of an agent's process once it has ended.
pub struct AgentRun<'a> {
    pub agent: &'a AgentSpec,
    pub ending: Ending,
    pub parsed: Parsed,
    pub stdout: &'a CapturedText,
    pub stderr: &'a str,
    pub timeout: Duration,
    /// Why the relay or the budget ended the attempt. A CLI's own account of that is second-hand.
    pub relay_verdict: Option<Verdict>,
    /// Masked, and worded to follow "it last".
    pub last_activity: Option<String>,
}

pub fn outcome_of(run: AgentRun) -> Outcome {
    let is_over_budget = run.relay_verdict == Some(Verdict::Cancelled);
    let mut verdict = (run.relay_verdict.clone())
        .or_else(|| interrupted(run.ending, "the agent", run.timeout))
        .or_else(|| find_failure(&run).map(Verdict::Failed))
        .unwrap_or(Verdict::Completed);
    let AgentRun { agent, parsed, stdout, last_activity, .. } = run;
    // At 1 the user has chosen to go on for as long as the provider does.
    let spent = parsed
        .plan_windows
        .iter()
        .filter(|(used, _)| (agent.plan_share..).contains(used) && agent.plan_share < 1.0);
    let plan_resets_at = spent.map(|(_, at)| *at).max().filter(|at| *at > jiff::Timestamp::now());
    let mut warnings = Vec::new();
    match &mut verdict {
        Verdict::Failed(Failure { reason: Reason::Auth, detail, .. })
            if !agent.auth_hint.is_empty() =>
        {
            *detail = format!("{detail}\n{}", agent.auth_hint);
        }
        Verdict::Failed(Failure { reason: Reason::Timeout, .. }) => {
            warnings.extend(last_activity.map(|it| format!("before time ran out, it last {it}")));
        }
        Verdict::Cancelled if is_over_budget => {
            warnings.push("it was stopped at the run's budget".into())
        }
        Verdict::Completed if !parsed.denied.is_empty() => {
            warnings.push(format!("it answered after being denied {}", parsed.denied.join(", ")));
        }
        _ => {}
    }
    Outcome {
        answer: if parsed.is_recognised() { &parsed.answer } else { &stdout.text }
            .trim()
            .to_owned(),
        truncated: stdout.is_cut && (agent.format == Format::Text || !parsed.is_recognised()),
        usage: parsed.usage,
        plan_resets_at,
        session_id: parsed.session_id,
        denied: parsed.denied,
        verdict,
        warnings,
        ..Outcome::default()
    }
}

/// The verdict on a process that was not left to finish.
pub fn interrupted(ending: Ending, who: impl Display, timeout: Duration) -> Option<Verdict> {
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

pub fn answer_too_large() -> Failure {
    let detail = "the answer is over 1 MiB, the limit for one answer. Give a shorter one, or write it to a file in an editing run";
    Failure::too_large(Reason::AgentError, detail)
}

pub fn with_tail(summary: &str, output: &str) -> String {
    format!("{summary}\n{}", tail(output.trim(), TAIL_BYTES)).trim_end().to_owned()
}

fn find_failure(run: &AgentRun) -> Option<Failure> {
    let AgentRun { agent, ending, parsed, stdout, stderr, .. } = run;
    let failed = |reason, summary: &str| Some(Failure::new(reason, with_tail(summary, stderr)));
    if parsed.failure.is_some() {
        return parsed.failure.clone();
    }
    if let Ending::Exited(status) = ending
        && !status.success()
        && !parsed.exit_is_explained
    {
        let reason = match (&agent.preset, status.code()) {
            (None, Some(EX_TEMPFAIL)) => Reason::RateLimited,
            (None, Some(EX_NOPERM)) => Reason::Auth,
            _ => Reason::ExitCode,
        };
        let said = if stderr.trim().is_empty() { &stdout.text } else { *stderr };
        return Some(Failure::new(reason, with_tail(&format!("the agent {ending}"), said)));
    }
    if let Some(tool) = parsed.denied_write() {
        let detail = format!(
            "the agent was denied {tool}, so that write did not happen and no file was changed by it"
        );
        return Some(Failure::new(Reason::PermissionDenied, detail));
    }
    if parsed.has_lost_answer {
        return Some(answer_too_large());
    }
    if !parsed.is_recognised() && !stdout.text.trim().is_empty() {
        let summary = format!("the output did not parse as {} output", wire_name(agent.format));
        return failed(Reason::NoAnswer, &summary);
    }
    match (parsed.is_final(), parsed.answer.trim().is_empty(), parsed.denied.first()) {
        (true, false, _) if parsed.hides_ending => failed(
            Reason::AgentError,
            "the answer is not known to be whole: the CLI did not log how it ended. Use the tested version, and leave the preset's logging on",
        ),
        (true, false, _) => None,
        (_, _, Some(tool)) => failed(
            Reason::PermissionDenied,
            &format!("the agent stopped after being denied {tool}"),
        ),
        (false, ..) if parsed.is_recognised() => {
            failed(Reason::NoAnswer, "the output ended with no final answer")
        }
        _ => failed(Reason::NoAnswer, "the answer was empty"),
    }
}
