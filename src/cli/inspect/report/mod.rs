//! `report`: a run as one HTML page. Every section is bounded, so the page stays small.

mod failures;
mod items;
mod results;
mod timeline;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use maud::{Markup, html};

use self::failures::Failures;
use super::wording;
use crate::cli::{CliError, say};
use crate::domain::outcome::Usage;
use crate::domain::refusal::Refusal;
use crate::domain::text::{cut_middle, one_line};
use crate::domain::wire_name;
use crate::html::{note, page, table};
use crate::reply::{Tally, summary_text};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::history::History;
use crate::store::views::summary::Summary;

const STYLE: &str =
    concat!(include_str!("timeline.css"), include_str!("items.css"), include_str!("results.css"));
const SHOWN_COSTLIEST: usize = 5;

pub fn report(dir: &Path, output: Option<PathBuf>) -> Result<(), CliError> {
    let history = History::read(dir, None)?;
    let journal = &history.journal;
    let body = html! {
        @if let Some(combined) = Summary::of(journal)? { (summary(journal, combined)) }
        (results::chart(&Tally::of(journal)?))
        @if !journal.ledger.items.is_empty() {
            (note(&journal.ledger.counts().to_string()))
            (results::table(journal)?)
        }
        h2 { "The run" }
        (overview(&history))
        @if journal.ledger.items.is_empty() {
            p { (wording::NO_ITEMS) }
        } @else {
            @let failures = Failures::of(journal)?;
            (timeline::draw(&history)?)
            (failures.draw(journal)?)
            h2 { "Cost" }
            (spending(&history)?)
            (items::draw(journal, &failures)?)
        }
    };
    let page = page(&format!("Run {}", journal.id), STYLE, Some(results::SCRIPT), body);
    let path = output.unwrap_or_else(|| dir.join("report.html"));
    std::fs::write(&path, page).map_err(|error| {
        let cause = format!("cannot write {}: {error}", path.display());
        Refusal::new("--output", cause, "Name a file in a folder that you can write to.")
    })?;
    say(&path.display().to_string())
}

fn summary(journal: &Journal, mut summary: Summary) -> Markup {
    let texts = [summary.detail.take(), Some(std::mem::take(&mut summary.answer))];
    let instruction = journal.ledger.pass.spec.combine.as_deref().unwrap_or_default();
    html! {
        h2 { (summary_text(&summary)) }
        (note(&format!("Asked: {}", one_line(instruction, 1000))))
        @for text in texts.into_iter().flatten().filter(|text| !text.is_empty()) {
            pre.summary { (text) }
        }
    }
}

fn overview(history: &History) -> Markup {
    let ledger = &history.journal.ledger;
    let counts = ledger.counts();
    let always = [
        ("items", counts.total),
        ("launched", counts.launched),
        ("completed", counts.completed),
        ("failed", counts.failed),
    ];
    let others = [
        ("cancelled", counts.cancelled),
        ("running", counts.running),
        ("pending", counts.pending),
        ("reused", counts.reused),
    ];
    let shown = always.into_iter().chain(others.into_iter().filter(|(_, count)| *count > 0));
    let mut figures: Vec<_> = shown.map(|(label, count)| (label, count.to_string())).collect();
    figures.push(("running time", wording::duration(timeline::running_seconds(&history.passes))));
    figures
        .extend(ledger.usage.get().cost_usd.map(|_| ("cost", wording::cost(ledger.usage.get()))));
    html! {
        div.cards { @for (label, value) in figures { div { b { (value) } (label) } } }
        p { "State: " (wording::state(ledger)) }
        @for line in wording::facts(ledger) { (note(&line)) }
        @if let Some(task) = &ledger.pass.spec.task {
            h2 { "Task" }
            pre { (cut_middle(task, 4000)) }
        }
        @if !ledger.merges.check.detail.is_empty() {
            h2 { "verify_all: " (wire_name(ledger.merges.check.status)) }
            pre { (cut_middle(&ledger.merges.check.detail, 4000)) }
        }
    }
}

fn spending(History { journal, attempts, parts, .. }: &History) -> Result<Markup, StoreError> {
    if journal.ledger.usage.get() == Usage::default() {
        return Ok(note("No agent reported tokens or cost."));
    }
    let mut by_ending: BTreeMap<String, (usize, Usage)> = BTreeMap::new();
    for attempt in attempts {
        let ending = wording::with_reason(attempt.status, attempt.reason);
        let (count, usage) = by_ending.entry(ending).or_default();
        *count += 1;
        usage.add(attempt.usage);
    }
    let row = |name: String, count: usize, usage: Usage| {
        let tokens = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
        let input = tokens(usage.input_tokens);
        let output = tokens(usage.output_tokens);
        vec![name, count.to_string(), input, output, wording::cost(usage)]
    };
    let header = |first| [first, "Attempts", "Tokens in", "Tokens out", "Cost"];
    let mut rows: Vec<_> =
        by_ending.into_iter().map(|(ending, (count, usage))| row(ending, count, usage)).collect();
    let summary = parts.iter().map(|part| part.usage).sum();
    rows.extend((!parts.is_empty()).then(|| row("for the summary".into(), parts.len(), summary)));
    rows.push(row("all".to_owned(), attempts.len() + parts.len(), journal.ledger.usage.get()));
    let endings = table(&header("How the attempt ended"), &rows);

    let items = &journal.ledger.items;
    let mut costliest = journal.ledger.indexes_where(|item| item.usage.get() != Usage::default());
    costliest.sort_by(|a, b| {
        let [a, b] = [a, b].map(|index| items[*index].usage.get());
        let cost = |usage: Usage| usage.cost_usd.unwrap_or(0.0);
        cost(b).total_cmp(&cost(a)).then(b.tokens().cmp(&a.tokens()))
    });
    let mut rows = Vec::new();
    for index in costliest.into_iter().take(SHOWN_COSTLIEST) {
        let item = &items[index];
        rows.push(row(item_label(journal, index)?, item.attempts as usize, item.usage.get()));
    }
    Ok(html! { (endings) (table(&header("Costliest items"), &rows)) })
}

fn item_label(journal: &Journal, index: usize) -> Result<String, StoreError> {
    let item = journal.item(index)?;
    Ok(format!("[{index}] {}", one_line(&item.text(&journal.ledger.header.columns), 60)))
}
