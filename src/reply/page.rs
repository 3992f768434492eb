//! Fitting items into the reply's size.

use std::fs::File;
use std::io::Read;

use super::{Reply, View, next_step};
use crate::domain::changes::Edits;
use crate::domain::counts::Status;
use crate::domain::digest;
use crate::domain::refusal::Refusal;
use crate::domain::review::Review;
use crate::domain::text::{cut_middle, head, shorten};
use crate::store::journal::Journal;
use crate::store::live::activity;
use crate::store::views::results::ItemResult;
use crate::store::views::summary::Summary;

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
    let items = &journal.ledger.items;
    let offset = view.offset.unwrap_or(0);
    if offset >= items.len().max(1) {
        return Err(Refusal::new(
            "offset",
            format!("the run has only {} items", items.len()),
            "Use the next_offset of the last reply.",
        ));
    }
    let asks_for_items = view.offset.is_some() || (view.is_exclusive && !view.only.is_empty());
    fit_summary(reply, journal, if asks_for_items { SHORTEST_ANSWER } else { SUMMARY_BYTES });
    let all = || offset..items.len();
    let is_named = |index: &usize| view.only.binary_search(index).is_ok();
    if !asks_for_items && let Some(before) = &view.before {
        fill_from(reply, journal, all(), false, MAX_REPLY_BYTES)?;
        if !fits(reply, BRIEF_REPLY_BYTES) {
            let has_changed =
                |index: &usize| before.get(*index) != Some(&items[*index].status_and_edits());
            reply.omits_items = true;
            fit_summary(reply, journal, SHORTEST_ANSWER);
            fill_from(reply, journal, all().filter(has_changed), false, BRIEF_REPLY_BYTES)?;
        }
        return Ok(());
    }
    let is_on_its_way = journal.ledger.is_running() && journal.ledger.pass.combines;
    let stands_in = |it: &Summary| is_on_its_way || (it.status == Status::Completed && !it.stale);
    if !asks_for_items && reply.summary.as_ref().is_some_and(stands_in) {
        let is_news =
            |index: &usize| !matches!(items[*index].status(), Status::Completed | Status::Pending);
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
    let Ok(Some(whole)) = Summary::of(journal) else { return };
    let items = std::mem::take(&mut reply.items);
    let mut file = None;
    let mut show = |bytes: usize| {
        if let Some(summary) = &mut reply.summary {
            let is_cut = whole.answer.len() > bytes;
            let mut path = || file.get_or_insert_with(|| whole.save(journal).ok()).clone();
            summary.answer = cut_middle(&whole.answer, bytes).into_owned();
            summary.detail =
                whole.detail.as_deref().map(|it| cut_middle(it, SHORTEST_ANSWER).into());
            summary.truncated = whole.truncated || is_cut;
            summary.file = if is_cut { path() } else { None };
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
    let live_attempts = activity::read(&journal.dir, &journal.ledger);
    let mut candidates = Vec::new();
    let mut least_bytes = 0;
    // One more than can fit, so that the next page's start is known.
    for index in indexes {
        let is_full = least_bytes > MAX_REPLY_BYTES;
        let item = with_diff(ItemResult::of(journal, index)?.with_activity(&live_attempts));
        reply.digests.extend(digest_of(&item).map(|digest| (index, digest)));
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
        reply.next = next_step::with_paging(reply, is_filtered);
        fits(reply, limit)
    };
    // As many items as fit with short answers, and then answers as long as those items allow.
    let count =
        largest(candidates.len().min(1), candidates.len(), |count| show(count, SHORTEST_ANSWER));
    let answer_bytes = largest(0, MAX_REPLY_BYTES, |bytes| show(count, bytes));
    if !show(count, answer_bytes) && !fits(reply, MAX_REPLY_BYTES) {
        // Only text that swells when escaped gets here.
        let failures = reply.failures.iter_mut().map(|group| &mut group.detail);
        for detail in failures.chain(reply.verify_all.as_mut().map(|check| &mut check.detail)) {
            *detail = head(detail, 40).to_owned();
        }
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
        if accepts(middle) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    low
}

fn fits(reply: &Reply, limit: usize) -> bool {
    let json = serde_json::to_vec(reply).unwrap_or_default();
    let fields = memchr::memmem::find_iter(&json, b"\":").count();
    json.len() + fields * BYTES_PER_FIELD + 200 <= limit && reply.text().len() <= limit
}

/// Items that said the same have the same digest. There is none for an item that has more to show than what it said.
fn digest_of(item: &ItemResult) -> Option<String> {
    let ItemResult { status, reason, detail, result, edits, reused, earlier_task, agent, .. } =
        item;
    let has_ended = matches!(status, Status::Completed | Status::Failed);
    let answer = if result.is_some() && *status == Status::Completed { "" } else { &item.answer };
    let turns = (item.turns, item.earlier_turn, &item.review);
    let said = (status, reason, detail, answer, result, edits, reused, earlier_task, agent, turns);
    let is_plain = has_ended && item.changed_files.as_ref().is_none_or(Vec::is_empty);
    is_plain.then(|| digest(&serde_json::to_vec(&said).unwrap_or_default()))
}

/// A held item is shown for review.
fn with_diff(mut item: ItemResult) -> ItemResult {
    let mut start = Vec::new();
    let read = |patch: File| patch.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut start);
    if item.edits == Some(Edits::Held)
        && let Some(path) = &item.patch_file
        && File::open(path).and_then(read).is_ok()
    {
        item.diff = Some(String::from_utf8_lossy(&start).into_owned());
    }
    item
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
        review: item.review.as_ref().map(|review| Review {
            reason: cut_middle(&review.reason, bytes.min(2 * SHORTEST_ANSWER)).into_owned(),
            ..*review
        }),
        branch: item.branch.clone(),
        activity: item.activity.clone(),
        usage: if item.status == Status::Running { item.usage } else { Default::default() },
        session_id: None,
        answered_by: None,
        warnings: Vec::new(),
        changed_files: files,
        ignored_files: item.ignored_files.iter().take(SHOWN_IGNORED_FILES).cloned().collect(),
        patch_file: item.patch_file.clone(),
        diff: item.diff.as_deref().map(|diff| shorten(diff, bytes).into_owned()),
        ..*item
    }
}
