//! `combine`: what each of its subagents reads, so that all is read and none gets too much.

use std::ops::Range;

use super::prompt::data_tag;
use crate::domain::changes::Edits;
use crate::domain::counts::{Counts, Status};
use crate::domain::outcome::{Outcome, Reason, Verdict};
use crate::domain::request::{TaskSpec, is_selected};
use crate::domain::text::{head, one_line, tail};
use crate::domain::{patch, template, wire_name};
use crate::store::StoreError;
use crate::store::event::{AttemptEnd, JournalEvent, PartInput, Round};
use crate::store::journal::Journal;
use crate::store::views::inheritance;
use crate::store::views::results::ItemResult;

const FRAME: &str = include_str!("../../prompts/combine.md");
const ALL: &str = include_str!("../../prompts/combine-all.md").trim_ascii();
const SOME: &str = include_str!("../../prompts/combine-some.md").trim_ascii();

const TASK_BYTES: usize = 400;
const DETAIL_BYTES: usize = 200;
/// With less room beside the frame, a subagent would get scraps.
const LEAST_ROOM: usize = 300;
/// A model that cannot take a prompt of this size has some other trouble.
const SMALLEST_SPLIT: usize = 2000;
const CUT_NOTE: &str = r#" piece="of a longer result""#;

/// An item's result, or an earlier part's notes.
struct Block {
    attributes: String,
    body: String,
}

impl Block {
    fn read(journal: &Journal, index: usize) -> Result<Option<Self>, StoreError> {
        let Some(item) = journal.ledger.items.get(index) else {
            let body = journal.last_attempt(index)?.map(|end| end.outcome.answer);
            let attributes = r#"kind="notes on several results""#.into();
            return Ok(Some(Self { attributes, body: body.unwrap_or_default() }));
        };
        if item.status() == Status::Pending
            || !is_selected(&journal.ledger.pass.summary_items, index)
        {
            return Ok(None);
        }
        let result = ItemResult::of(journal, index)?;
        let mut attributes = format!(r#"index="{index}" status="{}""#, wire_name(result.status));
        let mut body = format!("Item: {}", result.item);
        if let Some(review) = &result.review {
            attributes +=
                if review.approve { r#" review="approved""# } else { r#" review="rejected""# };
        }
        if result.status == Status::Completed {
            body += "\nResult: ";
            body += &result.result.map_or(result.answer, |value| value.to_string());
            let diff = patch::readable(&inheritance::whole_patch(journal, index)?);
            if !diff.is_empty() {
                let edits = wire_name(result.edits.unwrap_or(Edits::Applied));
                attributes += &format!(r#" edits="{edits}""#);
                body += "\nDiff:\n";
                body += diff.trim_end_matches('\n');
            }
        } else if let Some(reason) = result.reason {
            attributes += &format!(r#" reason="{}""#, wire_name(reason));
            if reason == Reason::Rejected {
                body += "\nResult, which its reviewer rejected: ";
                body += &result.result.map_or(result.answer, |value| value.to_string());
            }
            body += "\nFailure: ";
            body += &one_line(&result.detail.unwrap_or_default(), DETAIL_BYTES);
        }
        Ok(Some(Self { attributes, body }))
    }

    fn wrap(&self, tag: &str, note: &str, body: &str) -> String {
        format!("\n<{tag} {}{note}>\n{body}\n</{tag}>\n", self.attributes)
    }
}

fn frame(spec: &TaskSpec, counts: Counts, stage: &str, tag: &str) -> String {
    let Counts { completed, failed, cancelled, pending, .. } = counts;
    let counts = format!("{completed} completed, {failed} failed, {} not run", cancelled + pending);
    let task =
        spec.task.as_ref().map(|task| format!(" Their task: {}", one_line(task, TASK_BYTES)));
    template::fill(FRAME, |name| {
        let value = match name {
            "instruction" => spec.combine.as_deref(),
            "stage" => Some(stage),
            "counts" => Some(counts.as_str()),
            "task" => task.as_deref(),
            _ => Some(tag),
        };
        Some(value.unwrap_or_default().into())
    })
}

fn frame_bytes(spec: &TaskSpec, counts: Counts) -> usize {
    frame(spec, counts, SOME, &data_tag()).len() + ALL.len().saturating_sub(SOME.len())
}

/// The lowest `combine_bytes` that this work can be combined with.
pub fn least_limit(spec: &TaskSpec) -> usize {
    frame_bytes(spec, Counts::default()) + LEAST_ROOM
}

/// The record of a summary's first round, which reads the items.
pub fn first(journal: &Journal, limit: usize) -> Result<Vec<JournalEvent>, StoreError> {
    let parts = share_out(journal, 0..journal.ledger.items.len(), limit)?;
    let instruction = journal.ledger.pass.spec.combine.clone();
    Ok(vec![JournalEvent::RoundPlanned(Round { instruction, parts })])
}

/// The record of a round that reads the notes of the latest one.
pub fn next(journal: &Journal, limit: usize) -> Result<Vec<JournalEvent>, StoreError> {
    let summary = &journal.ledger.summary;
    let parts = share_out(journal, summary.round(), summary.part_limit.unwrap_or(limit))?;
    // Rounds that do not shrink would go on for ever.
    if parts.len() >= summary.round().len() {
        let detail = format!(
            "the notes of {} subagents were too long to be combined by fewer\nAsk for a shorter answer, or raise combine_bytes under [limits].",
            summary.round().len()
        );
        return Ok(vec![JournalEvent::CombineFailed { detail }]);
    }
    Ok(vec![JournalEvent::RoundPlanned(Round { instruction: None, parts })])
}

/// The records of the latest round over again, after a part proved too large for the model. The parts
/// that did not complete are split, and the others keep their answers. There are none if no smaller
/// part could help.
pub fn split(journal: &Journal, mut limit: usize) -> Result<Vec<JournalEvent>, StoreError> {
    let summary = &journal.ledger.summary;
    let mut ends = Vec::new();
    for index in summary.round() {
        let outcome = journal.last_attempt(index)?.map(|end| end.outcome).unwrap_or_default();
        if outcome.failure().is_some_and(|failure| failure.is_about_size()) {
            limit = limit.min(prompt(journal, index)?.len() * 2 / 3);
        }
        ends.extend(summary.part(index).map(|part| (&part.input, outcome)));
    }
    if limit < SMALLEST_SPLIT.max(least_limit(&journal.ledger.pass.spec)) {
        return Ok(Vec::new());
    }
    let mut parts = Vec::new();
    let mut kept = Vec::new();
    for (input, Outcome { verdict, answer, .. }) in ends {
        if verdict == Verdict::Completed {
            let outcome = Outcome { verdict, answer, ..Outcome::default() };
            let index = summary.round().end + parts.len();
            let end = AttemptEnd { index, reused: true, outcome, ..AttemptEnd::default() };
            kept.push(JournalEvent::AttemptEnded(Box::new(end)));
            parts.push(input.clone());
            continue;
        }
        let smaller = share_out(journal, input.indexes.clone(), limit)?;
        // A piece of one long result is replaced by the part of each smaller piece that lies in it.
        parts.extend(smaller.into_iter().filter_map(|part| match (&input.bytes, &part.bytes) {
            (Some(old), Some(new)) => {
                let shared = old.start.max(new.start)..old.end.min(new.end);
                (!shared.is_empty()).then_some(PartInput { bytes: Some(shared), ..part })
            }
            _ => Some(part),
        }));
    }
    let round = JournalEvent::RoundPlanned(Round { instruction: None, parts });
    Ok([JournalEvent::PartsLimited { bytes: limit }, round].into_iter().chain(kept).collect())
}

/// Shares the blocks at these indexes out, in order, among as few subagents as `limit` allows.
fn share_out(
    journal: &Journal,
    indexes: Range<usize>,
    limit: usize,
) -> Result<Vec<PartInput>, StoreError> {
    let ledger = &journal.ledger;
    let tag = data_tag();
    let room = limit.saturating_sub(frame_bytes(&ledger.pass.spec, ledger.summary_counts()));
    let mut parts = Vec::<PartInput>::new();
    let mut left = 0;
    for index in indexes {
        let Some(block) = Block::read(journal, index)? else { continue };
        let bytes = block.wrap(&tag, "", "").len() + block.body.len();
        match parts.last_mut() {
            Some(last) if bytes <= left => {
                last.indexes.end = index + 1;
                left -= bytes;
            }
            _ if bytes <= room => {
                parts.push(PartInput { indexes: index..index + 1, bytes: None });
                left = room - bytes;
            }
            _ => {
                let room = room.saturating_sub(block.wrap(&tag, CUT_NOTE, "").len());
                let piece = |bytes| PartInput { indexes: index..index + 1, bytes: Some(bytes) };
                parts.extend(pieces(&block.body, room).map(piece));
                left = 0;
            }
        }
    }
    Ok(parts)
}

/// Cuts between lines or words where it can.
fn pieces(text: &str, room: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let piece = head(&text[start..], room.max(size_of::<char>()));
        let is_last = start + piece.len() == text.len();
        let after = |gap| piece.rfind(gap).filter(|at| !is_last && *at > room / 2).map(|at| at + 1);
        let range = start..start + after('\n').or_else(|| after(' ')).unwrap_or(piece.len());
        start = range.end;
        (!range.is_empty()).then_some(range)
    })
}

/// The prompt for the part at that index, of the latest round.
pub fn prompt(journal: &Journal, index: usize) -> Result<String, StoreError> {
    let ledger = &journal.ledger;
    let tag = data_tag();
    let stage = if ledger.summary.round().len() == 1 { ALL } else { SOME };
    let mut prompt = frame(&ledger.pass.spec, ledger.summary_counts(), stage, &tag);
    let Some(PartInput { indexes, bytes }) = ledger.summary.part(index).map(|part| &part.input)
    else {
        return Ok(prompt);
    };
    for index in indexes.clone() {
        let Some(block) = Block::read(journal, index)? else { continue };
        prompt += &match bytes {
            Some(bytes) => {
                block.wrap(&tag, CUT_NOTE, tail(head(&block.body, bytes.end), bytes.len()))
            }
            None => block.wrap(&tag, "", &block.body),
        };
    }
    Ok(prompt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_leave_nothing_out() {
        let text = "één twee\ndrie ".repeat(40) + &"é".repeat(100);
        for room in 0..60 {
            let pieces: Vec<_> = pieces(&text, room).map(|range| &text[range]).collect();
            assert_eq!(pieces.concat(), text);
            assert!(pieces.iter().all(|piece| piece.len() <= room.max(4)));
        }
    }
}
