//! The items, each with its answer and its diff.

use maud::{Markup, html};

use super::super::diff::LineKind;
use super::failures::Failures;
use super::wording;
use crate::domain::changes::Edits;
use crate::domain::counts::Status;
use crate::domain::text::{cut_middle, list, one_line};
use crate::domain::{patch, wire_name};
use crate::html::note;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::results::ItemResult;

const SHOWN: usize = 500;
/// The shown items share this for their answers, and as much again for their diffs.
const TEXT_BYTES: usize = 2_000_000;
const MOST_BYTES_EACH: usize = 200_000;
/// A longer diff is behind a fold.
const OPEN_DIFF_LINES: usize = 60;

pub fn draw(journal: &Journal, failures: &Failures) -> Result<Markup, StoreError> {
    let items = &journal.ledger.items;
    let mut indexes: Vec<usize> = (0..items.len()).collect();
    if items.len() > SHOWN {
        indexes.sort_by_key(|index| match (items[*index].status(), items[*index].edits()) {
            (Status::Failed, _) => 0,
            (Status::Cancelled | Status::Running, _) => 1,
            (Status::Completed, None | Some(Edits::Unchanged)) => 3,
            (Status::Completed, _) => 2,
            (Status::Pending, _) => 4,
        });
        indexes.truncate(SHOWN);
    }
    let bytes = (TEXT_BYTES / indexes.len().max(1)).min(MOST_BYTES_EACH);
    Ok(html! {
        h2 { "Items" }
        @if items.len() > SHOWN {
            p.muted {
                (SHOWN) " of " (items.len()) ", failures and edits first. "
                "`show " (journal.id) " --json` prints them all."
            }
        }
        @for index in indexes {
            @let result = ItemResult::of(journal, index)?;
            article {
                (heading(journal, &result, failures))
                (answer(journal, &result, bytes))
                @if let Some(review) = &result.review { p { (review.line()) } }
                (edits(journal, &result, bytes))
            }
        }
    })
}

fn heading(journal: &Journal, result: &ItemResult, failures: &Failures) -> Markup {
    let agent =
        if journal.ledger.provenance.has_several_agents() { result.agent.as_ref() } else { None };
    let facts = [
        agent.map(|name| format!("by {}", one_line(name, 80))),
        result.reused.then(|| "reused".to_owned()),
        result.earlier_task.then(|| "earlier task".to_owned()),
        (result.turns > 1).then(|| format!("turn {}", result.turns)),
        (result.attempts > 1).then(|| format!("{} attempts", result.attempts)),
        result.usage.cost_usd.map(|_| wording::cost(result.usage)),
        result.truncated.then(|| "truncated".to_owned()),
        (result.edits == Some(Edits::Unchanged)).then(|| "no edits".to_owned()),
    ];
    let status = wording::with_reason(result.status, result.reason);
    html! {
        header {
            b { "[" (result.index) "] " (one_line(&result.item, 300)) }
            span.muted {
                @match result.reason.and_then(|_| failures.link_for(result.index)) {
                    Some(link) => a.failed href=(link) { (status) },
                    None => span class=(wire_name(result.status)) { (status) },
                }
                @for fact in facts.into_iter().flatten() { ", " (fact) }
            }
        }
    }
}

fn answer(journal: &Journal, result: &ItemResult, bytes: usize) -> Markup {
    let answer = result.answer.trim_end();
    let is_in_failure = result.detail.as_ref().is_some_and(|detail| detail.trim_end() == answer);
    html! {
        @if !answer.is_empty() && !is_in_failure {
            pre { (cut_middle(answer, bytes)) }
            @if answer.len() > bytes { (where_to_find("show", journal, result)) }
        }
    }
}

fn edits(journal: &Journal, result: &ItemResult, bytes: usize) -> Markup {
    let Some(edits) = result.edits.filter(|edits| *edits != Edits::Unchanged) else {
        return html! {};
    };
    let files = list(result.changed_files.as_deref().unwrap_or_default(), 300);
    let title = format!("Edits {}", wire_name(edits).replace('_', " "));
    let patch = match journal.patch(result.index) {
        Ok(patch) if patch.is_empty() => return note(&format!("{title}.")),
        Ok(bytes) => patch::readable(&bytes),
        Err(error) => return note(&format!("{title}: {files}. The diff cannot be read: {error}")),
    };
    let shown = cut_middle(&patch, bytes);
    let lines: Vec<_> = shown.split_inclusive('\n').collect();
    html! {
        details open[lines.len() <= OPEN_DIFF_LINES] {
            summary { (title) ": " (files) }
            pre.diff {
                @for alike in lines.chunk_by(|a, b| LineKind::of(a) == LineKind::of(b)) {
                    @let text = alike.concat();
                    @match LineKind::of(&text) {
                        LineKind::File => b { (text) },
                        LineKind::Hunk => span.hunk { (text) },
                        LineKind::Added => ins { (text) },
                        LineKind::Removed => del { (text) },
                        LineKind::Other => span { (text) },
                    }
                }
            }
            @if patch.len() > bytes { (where_to_find("diff", journal, result)) }
        }
    }
}

fn where_to_find(command: &str, journal: &Journal, result: &ItemResult) -> Markup {
    note(&format!("`{command} {} {}` prints all of it.", journal.id, result.index))
}
