//! Phrases that the terminal and the report share.

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::attempt::AttemptId;
use crate::domain::outcome::Usage;
use crate::domain::text::{counted, list, one_line, ranges, shorten};
use crate::domain::{is_default, wire_name};
use crate::reply::summary_text;
use crate::store::event::AgentSummary;
use crate::store::ledger::Ledger;
use crate::store::views::summary::Summary;

const SHOWN_BRANCHES: usize = 50;
pub const NO_ITEMS: &str = "The source had no items, so there was nothing to do.";

/// `failed (timeout)`, `stopped (auth)` or plain `completed`.
pub fn with_reason(state: impl Serialize, reason: Option<impl Serialize>) -> String {
    match reason {
        Some(reason) => format!("{} ({})", wire_name(state), wire_name(reason)),
        None => wire_name(state),
    }
}

pub fn state(ledger: &Ledger) -> String {
    with_reason(ledger.state(), ledger.stop_reason())
}

pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Never negative, though a clock may be set back.
pub fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64().max(0.0)
}

pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..60 => format!("{seconds:.1} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

/// `~` marks an estimate, and `+` a cost that leaves some out. Empty when there is none.
pub fn cost(usage: Usage) -> String {
    cost_to(usage, 4)
}

pub fn cost_to(usage: Usage, decimals: usize) -> String {
    let about = if usage.estimated { "~" } else { "" };
    let more = if usage.partial { "+" } else { "" };
    usage.cost_usd.map(|dollars| format!("{about}${dollars:.decimals$}{more}")).unwrap_or_default()
}

/// Where, when and by whom the run was done, a line each.
pub fn facts(ledger: &Ledger) -> Vec<String> {
    let mut lines = vec![
        format!("Project: {}", ledger.header.project.display()),
        format!("Started: {}; last record: {}", time(ledger.created), time(ledger.updated)),
        format!("Description variant: {}", ledger.pass.description_variant),
    ];
    lines.extend(ledger.pass.agents.iter().map(|agent| {
        let model = agent.model.as_deref().unwrap_or("the agent's default");
        format!("Agent: {}; model: {model}{}", agent.name, share(ledger, agent).unwrap_or_default())
    }));
    lines.extend(ledger.pass.spec.batch_size.filter(|size| *size > 1).map(|size| {
        format!("Batches: up to {size} items; subagents started: {}", ledger.counts().subagents)
    }));
    lines.extend(ledger.findings.trend().map(|trend| format!("Findings: {trend}")));
    let branches = ledger.merges.branches.iter().take(SHOWN_BRANCHES);
    lines.extend(
        branches.map(|(name, it)| format!("Branch {name}: {}", counted(it.commits, "commit"))),
    );
    lines.extend(ledger.header.refreshes.iter().map(|id| format!("Refreshes: run {id}")));
    lines.extend(
        (!is_default(&ledger.usage.get())).then(|| format!("Usage: {}", ledger.usage.get())),
    );
    lines.extend(ledger.warnings.texts().map(|warning| format!("Warning: {warning}")));
    lines.iter().map(|line| one_line(line, 1000)).collect()
}

/// What one of several agents has done.
fn share(ledger: &Ledger, agent: &AgentSummary) -> Option<String> {
    if !ledger.provenance.has_several_agents() {
        return None;
    }
    let mut totals = ledger.provenance.agents.iter().enumerate();
    let (at, total) = totals.find(|(_, it)| it.agent == agent.name && it.model == agent.model)?;
    let cost = total.usage.cost_usd.map(|_| format!("; cost: {}", cost(total.usage)));
    let completed = ledger.completed_by(at);
    Some(format!("; completed {completed} of {} items{}", total.items, cost.unwrap_or_default()))
}

/// Nothing for an attempt that ran alone.
pub fn batch(members: &[AttemptId]) -> Option<String> {
    let first = members.first()?.index;
    let mut indexes: Vec<_> = members.iter().map(|id| id.index).collect();
    indexes.sort_unstable();
    let indexes = list(&ranges(&indexes), 200);
    Some(format!("One subagent had items {indexes}. What it printed is kept with item {first}."))
}

pub fn reuse(ledger: &Ledger) -> String {
    let earlier = ledger.header.refreshes.as_deref().unwrap_or_default();
    format!("Its result is reused from run {earlier}.")
}

/// The summary, the facts, and the texts that belong to the whole run.
pub fn about(ledger: &Ledger, summary: Option<&Summary>) -> Vec<String> {
    let task = shorten(ledger.pass.spec.task.as_deref().unwrap_or_default(), 2000);
    let check = format!("verify_all, {}", wire_name(ledger.merges.check.status));
    let combine = shorten(ledger.pass.spec.combine.as_deref().unwrap_or_default(), 2000);
    let sections = [
        section("Task", &task),
        section("Combine", &combine),
        section(&check, &ledger.merges.check.detail),
    ];
    let summary = summary.map(summary_text).into_iter();
    summary.chain(facts(ledger)).chain(sections.into_iter().flatten()).collect()
}

/// Indented, so that a subagent's text cannot pass for a heading. Nothing if it is empty.
pub fn section(heading: &str, text: &str) -> Option<String> {
    (!text.is_empty())
        .then(|| format!("{heading}:\n    {}", text.trim_end().replace('\n', "\n    ")))
}
