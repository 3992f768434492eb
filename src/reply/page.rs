//! Fitting items into the reply's size.

use std::fs::File;
use std::io::Read;

use super::{Reply, View, next_step};
use crate::domain::changes::Edits;
use crate::domain::counts::Status;
use crate::domain::digest;
use crate::domain::refusal::Refusal;
use crate::domain::text::{cut_middle, head, shorten};
use crate::plan;
use crate::store::combining::Summary;
use crate::store::journal::Journal;
use crate::store::results::ItemResult;

const MAX_REPLY_BYTES: usize = 12_000;
/// For an action, whose caller has seen the items.
const BRIEF_REPLY_BYTES: usize = 4000;
const SUMMARY_BYTES: usize = 9000;
const ROOM_BESIDE_SUMMARY: usize = 2000;
/// Room for a client that serialises with spaces after commas and colons.
const BYTES_PER_FIELD: usize = 2;
/// An item's keys and status alone take this much.
const LEAST_ITEM_BYTES: usize = 50;
/// Rather than cut answers shorter than this, the reply pages.
const SHORTEST_ANSWER: usize = 600;
const ITEM_BYTES: usize = 160;
const SHOWN_IGNORED_FILES: usize = 3;

pub fn fill(reply: &mut Reply, journal: &Journal, view: &View) -> Result<(), Refusal> {
    let (entries, offset) = (&journal.ledger.entries, view.offset.unwrap_or(0));
    plan::check_indexes(&view.only, entries.len())?;
    if offset >= entries.len().max(1) {
        return Err(Refusal::new(
            "offset",
            format!("the run has only {} items", entries.len()),
            "Use the next_offset of the last reply.",
        ));
    }
    let asks_for_items = view.offset.is_some() || (view.is_exclusive && !view.only.is_empty());
    fit_summary(reply, journal, if asks_for_items { SHORTEST_ANSWER } else { SUMMARY_BYTES });
    let all = || offset..entries.len();
    let is_named = |index: &usize| view.only.binary_search(index).is_ok();
    if let Some(before) = view.before.as_ref().filter(|_| !asks_for_items) {
        fill_from(reply, journal, all(), false, MAX_REPLY_BYTES)?;
        if !fits(reply, BRIEF_REPLY_BYTES) {
            let has_changed =
                |index: &usize| before.get(*index) != Some(&entries[*index].standing());
            reply.omits_items = true;
            fit_summary(reply, journal, SHORTEST_ANSWER);
            fill_from(reply, journal, all().filter(has_changed), false, BRIEF_REPLY_BYTES)?;
        }
        return Ok(());
    }
    let is_on_its_way = journal.ledger.is_running && journal.ledger.pass.combines;
    let stands_in = |it: &Summary| is_on_its_way || (it.status == Status::Completed && !it.stale);
    if !asks_for_items && reply.summary.as_ref().is_some_and(stands_in) {
        let is_news = |index: &usize| {
            !matches!(entries[*index].status(), Status::Completed | Status::Pending)
        };
        reply.omits_items = true;
        return fill_from(reply, journal, all().filter(is_news), false, MAX_REPLY_BYTES);
    }
    if !view.is_exclusive || view.only.is_empty() {
        fill_from(reply, journal, all(), false, MAX_REPLY_BYTES)?;
    }
    if !view.only.is_empty() && (view.is_exclusive || reply.next_offset.is_some()) {
        fill_from(reply, journal, all().filter(is_named), true, MAX_REPLY_BYTES)?;
    }
    Ok(())
}

/// Cuts the summary to about that size, and leaves room for an item.
fn fit_summary(reply: &mut Reply, journal: &Journal, most: usize) {
    let Ok(Some(whole)) = journal.combined() else { return };
    let items = std::mem::take(&mut reply.items);
    let mut file = None;
    let mut show = |bytes: usize| {
        if let Some(summary) = &mut reply.summary {
            let is_cut = whole.answer.len() > bytes;
            let mut path =
                || file.get_or_insert_with(|| journal.summary_file(&whole.answer).ok()).clone();
            summary.answer = cut_middle(&whole.answer, bytes).into_owned();
            summary.detail =
                whole.detail.as_deref().map(|it| cut_middle(it, SHORTEST_ANSWER).into());
            (summary.truncated, summary.file) =
                (whole.truncated || is_cut, is_cut.then(&mut path).flatten());
        }
        fits(reply, MAX_REPLY_BYTES - ROOM_BESIDE_SUMMARY)
    };
    let bytes = largest(0, most, &mut show);
    show(bytes);
    reply.items = items;
}

fn fill_from(
    reply: &mut Reply,
    journal: &Journal,
    indexes: impl Iterator<Item = usize>,
    is_filtered: bool,
    limit: usize,
) -> Result<(), Refusal> {
    let (mut candidates, mut least_bytes, live_attempts) = (Vec::new(), 0, journal.live_attempts());
    // One more than can fit, so that the next page's start is known.
    for index in indexes {
        let is_full = least_bytes > MAX_REPLY_BYTES;
        let item = with_diff(journal.live_result(index, &live_attempts)?);
        reply.likeness.extend(likeness(&item).map(|digest| (index, digest)));
        least_bytes += LEAST_ITEM_BYTES
            + item.answer.len().min(SHORTEST_ANSWER) * usize::from(item.result.is_none());
        candidates.push(item);
        if is_full {
            break;
        }
    }
    let mut show = |count: usize, answer_bytes: usize| {
        reply.items = candidates[..count].iter().map(|item| cut(item, answer_bytes)).collect();
        reply.next_offset = candidates.get(count).map(|item| item.index);
        reply.next = next_step::describe(reply, is_filtered);
        fits(reply, limit)
    };
    // As many items as fit with short answers, and then answers as long as those items allow.
    let count =
        largest(candidates.len().min(1), candidates.len(), |count| show(count, SHORTEST_ANSWER));
    let answer_bytes = largest(0, MAX_REPLY_BYTES, |bytes| show(count, bytes));
    if !show(count, answer_bytes) && !fits(reply, MAX_REPLY_BYTES) {
        // Only text that swells when escaped gets here.
        reply
            .failures
            .iter_mut()
            .for_each(|group| group.detail = head(&group.detail, 40).to_owned());
        reply
            .verify_all
            .iter_mut()
            .for_each(|check| check.detail = head(&check.detail, 40).to_owned());
        reply.warnings.truncate(1);
    }
    Ok(())
}

/// The largest value in the range that is accepted, or else the lowest.
fn largest(mut low: usize, mut high: usize, mut accepts: impl FnMut(usize) -> bool) -> usize {
    if accepts(high) {
        return high;
    }
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if accepts(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

fn fits(reply: &Reply, limit: usize) -> bool {
    let json = serde_json::to_vec(reply).unwrap_or_default();
    let fields = memchr::memmem::find_iter(&json, b"\":").count();
    json.len() + fields * BYTES_PER_FIELD + 200 <= limit && reply.text().len() <= limit
}

/// Absent for an item that has more to show than what it said.
fn likeness(item: &ItemResult) -> Option<String> {
    let ItemResult { status, reason, detail, result, edits, reused, earlier_task, agent, .. } =
        item;
    let has_ended = matches!(status, Status::Completed | Status::Failed);
    let answer = Some(&item.answer).filter(|_| result.is_none() || *status != Status::Completed);
    let turns = (item.turns, item.earlier_turn);
    let said = (status, reason, detail, answer, result, edits, reused, earlier_task, agent, turns);
    let is_plain = has_ended && item.changed_files.as_ref().is_none_or(Vec::is_empty);
    is_plain.then(|| digest(&serde_json::to_vec(&said).unwrap_or_default()))
}

/// A held item is shown for review.
fn with_diff(item: ItemResult) -> ItemResult {
    let read = |path: &String| {
        let mut start = Vec::new();
        File::open(path)
            .and_then(|patch| patch.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut start))
            .ok()?;
        Some(String::from_utf8_lossy(&start).into_owned())
    };
    ItemResult {
        diff: item.patch_file.as_ref().filter(|_| item.edits == Some(Edits::Held)).and_then(read),
        ..item
    }
}

fn cut(item: &ItemResult, bytes: usize) -> ItemResult {
    let result = item.result.as_ref().filter(|result| result.to_string().len() <= bytes);
    let files = item.changed_files.as_ref().map(|files| {
        let mut room = bytes.max(SHORTEST_ANSWER);
        let fits = |path: &&String| {
            room = room.saturating_sub(path.len());
            room > 0
        };
        files.iter().take_while(fits).cloned().collect::<Vec<_>>()
    });
    // A result stands for the answer that it came from, unless it is too large to show.
    let has_passed = item.status == Status::Completed || item.earlier_turn;
    let answer = if result.is_some() && has_passed { "" } else { &item.answer };
    ItemResult {
        item: shorten(&item.item, ITEM_BYTES).into_owned(),
        node: item.node.clone(),
        agent: item.agent.clone(),
        detail: item
            .detail
            .as_deref()
            .map(|detail| cut_middle(detail, bytes.min(2 * SHORTEST_ANSWER)).into_owned()),
        truncated: item.truncated
            || item.diff.as_ref().is_some_and(|diff| diff.len() > bytes)
            || files != item.changed_files
            || item.ignored_files.len() > SHOWN_IGNORED_FILES
            || answer.len() > bytes
            || result.is_some() != item.result.is_some(),
        answer: cut_middle(answer, bytes).into_owned(),
        result: result.cloned(),
        activity: item.activity.clone(),
        usage: if item.status == Status::Running { item.usage } else { Default::default() },
        session_id: None,
        answered_by: None,
        changed_files: files,
        ignored_files: item.ignored_files.iter().take(SHOWN_IGNORED_FILES).cloned().collect(),
        patch_file: item.patch_file.clone(),
        diff: item.diff.as_deref().map(|diff| shorten(diff, bytes).into_owned()),
        ..*item
    }
}
