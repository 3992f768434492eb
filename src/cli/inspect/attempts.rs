//! `show RUN INDEX`: what each attempt at one item was asked, and what it printed.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::wording::{self, section};
use crate::cli::{CliError, say, say_json};
use crate::domain::attempt::AttemptId;
use crate::domain::counts::Status;
use crate::domain::outcome::{Exchange, Failure, Output, Reason, Usage};
use crate::domain::refusal::Refusal;
use crate::domain::request::TaskSpec;
use crate::domain::review::Review;
use crate::domain::{cannot_do, is_default, patch};
use crate::plan::placeholders::Placeholders;
use crate::plan::{layout, prompt};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;
use crate::store::views::conversation;
use crate::store::views::history::{History, PassSpan};
use crate::store::views::results::ItemResult;

#[derive(Serialize)]
struct ItemHistory {
    run_id: String,
    #[serde(flatten)]
    result: ItemResult,
    history: Vec<AttemptView>,
}

#[derive(Serialize)]
struct AttemptView {
    attempt: u32,
    /// Passes are counted from 1.
    pass: usize,
    launched: bool,
    #[serde(skip_serializing_if = "is_default")]
    agent: Option<String>,
    /// All the items that shared the attempt's subagent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    batch: Vec<AttemptId>,
    status: Status,
    #[serde(skip_serializing_if = "is_default")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "is_default")]
    detail: String,
    started: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    ended: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    usage: Usage,
    prompt: String,
    #[serde(skip_serializing_if = "is_default")]
    answer: String,
    #[serde(skip_serializing_if = "is_default")]
    review: Option<Review>,
    /// Given beside a verdict.
    #[serde(skip_serializing_if = "is_default")]
    diff: String,
    #[serde(flatten)]
    output: Output,
}

pub fn show(dir: &Path, index: usize, json: bool) -> Result<(), CliError> {
    let history = History::read(dir, Some(index))?;
    let total = history.journal.ledger.items.len();
    if index >= total {
        let fix = match total {
            0 => wording::NO_ITEMS.to_owned(),
            _ => format!("This run's indexes are 0 to {}.", total - 1),
        };
        return Err(Refusal::new("INDEX", format!("there is no item {index}"), fix).into());
    }
    let item = ItemHistory {
        run_id: history.journal.id.clone(),
        result: ItemResult::of(&history.journal, index)?,
        history: views(&history, index)?,
    };
    if json { say_json(&item) } else { say(&text(&item, &history.journal.ledger)) }
}

fn views(history: &History, index: usize) -> Result<Vec<AttemptView>, StoreError> {
    let item = history.journal.item(index)?;
    let placeholders = Placeholders::new(&history.journal.ledger.header.columns);
    let exchanges = conversation::exchanges(&history.journal, index)?;
    let mut views = Vec::<AttemptView>::new();
    for attempts in
        history.attempts.chunk_by(|a, b| (a.pass, a.follow_ups) == (b.pass, b.follow_ups))
    {
        let mut earlier: Option<Failure> = None;
        for attempt in attempts {
            let outcome = history.outcome(attempt)?;
            let PassSpan { spec, layouts, .. } = &history.passes[attempt.pass];
            let failure = outcome.failure().cloned();
            let agent = history.agent_of(attempt)?;
            let batch = history.batch_of(attempt);
            let turns = &exchanges[..attempt.follow_ups.min(exchanges.len())];
            let name = agent.clone().unwrap_or_else(|| placeholders.agent_and_model(spec, &item).0);
            let layout = layouts.get(&name).copied().unwrap_or_default();
            let opening = layout::first_prompt(layout, spec, &placeholders, &item).text;
            let mut prompt = match batch {
                [] => prompt::replay(opening, spec, &placeholders, &item, turns, earlier.as_ref()),
                _ => batch_prompt(spec, &placeholders, batch, &history.journal)?,
            };
            let is_handed_over = |last: &&AttemptView| {
                earlier.is_some() && last.agent.is_some() && agent.is_some() && last.agent != agent
            };
            if let Some(last) = views.last().filter(is_handed_over) {
                prompt = format!("{prompt}\n{}", prompt::escalation(&last.answer));
            }
            if outcome.was_offered_way_out {
                cannot_do::offer(&mut prompt, !batch.is_empty());
            }
            let reviewed = if outcome.review.is_some() { outcome.changes } else { None };
            views.push(AttemptView {
                attempt: attempt.number,
                pass: attempt.pass + 1,
                launched: attempt.was_launched(),
                agent,
                batch: batch.to_vec(),
                status: attempt.status,
                reason: attempt.reason,
                detail: failure.as_ref().map(|it| it.detail.clone()).unwrap_or_default(),
                started: attempt.started,
                ended: attempt.ended,
                usage: attempt.usage,
                prompt,
                answer: outcome.answer,
                review: outcome.review,
                diff: patch::readable(&history.journal.patch_of(reviewed.as_slice())?),
                output: Output::default(),
            });
            // What batching itself may have caused is not held against the item.
            let is_told = |failure: &Failure| {
                use Reason::{RateLimited, VerifyFailed, WorkerLost};
                batch.is_empty()
                    || matches!(failure.reason, VerifyFailed | RateLimited | WorkerLost)
            };
            earlier = failure.filter(is_told).map(|failure| failure.or_earlier(earlier.take()));
        }
    }
    // Where attempts share a number, the output is that of the last.
    let mut outputs = history.outputs(index)?;
    for view in views.iter_mut().rev().filter(|view| view.ended.is_some()) {
        view.output = outputs.remove(&view.attempt).unwrap_or_default();
    }
    Ok(views)
}

fn batch_prompt(
    spec: &TaskSpec,
    placeholders: &Placeholders,
    members: &[AttemptId],
    journal: &Journal,
) -> Result<String, StoreError> {
    members.iter().try_fold(prompt::batch_preamble(spec), |prompt, id| {
        Ok(prompt + &prompt::batch_line(spec, placeholders, id.index, &journal.item(id.index)?))
    })
}

fn text(ItemHistory { run_id, result, history }: &ItemHistory, ledger: &Ledger) -> String {
    let status = wording::with_reason(result.status, result.reason);
    let mut lines = vec![format!("Item {} of run {run_id}: {status}", result.index)];
    lines.extend(section("Item", &result.item));
    if result.reused {
        lines.push(wording::reuse(ledger));
        lines.extend(section("Answer", &result.answer));
    } else if history.is_empty() {
        lines.push("It has had no attempt.".to_owned());
    }
    for view in history {
        let status = wording::with_reason(view.status, view.reason);
        lines.push(format!("\nAttempt {}, pass {}: {status}", view.attempt, view.pass));
        let started = wording::time(view.started);
        lines.push(match view.ended {
            _ if !view.launched => format!("Not launched: {started}"),
            Some(ended) => {
                let took = wording::duration(wording::seconds_between(view.started, ended));
                format!("Started: {started}; took {took}")
            }
            None => format!("Started: {started}; no end is recorded"),
        });
        if ledger.provenance.has_several_agents() {
            lines.extend(view.agent.iter().map(|name| format!("Agent: {name}")));
        }
        lines.extend(wording::batch(&view.batch));
        lines.extend((!is_default(&view.usage)).then(|| format!("Usage: {}", view.usage)));
        let Output { stdout, stderr, verify, reviewer, relayed } = &view.output;
        lines.extend(section("Prompt", &view.prompt));
        lines.extend(section("Failure", &view.detail));
        lines.extend(section("Answer", &view.answer));
        if stdout.trim() != view.answer.trim() {
            lines.extend(section("Stdout", stdout));
        }
        lines.extend(section("Stderr", stderr));
        lines.extend(section("Verify", verify));
        lines.extend(section("Diff", &view.diff));
        match &view.review {
            Some(review) => lines.extend(section("Verdict", &review.line())),
            None => lines.extend(section("Reviewer", reviewer)),
        }
        let exchange = |exchange: &Exchange| {
            let status = exchange.status.map_or("no response".into(), |status| status.to_string());
            let Exchange { path, request_bytes, response_bytes, .. } = exchange;
            format!("{path}: {status}, {request_bytes} bytes sent, {response_bytes} received\n")
        };
        lines.extend(section("Relayed", &relayed.iter().map(exchange).collect::<String>()));
    }
    lines.join("\n")
}
