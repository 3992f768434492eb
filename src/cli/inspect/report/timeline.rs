//! The timeline: a row per item, or per band of items when there are too many to read.

use super::{item_label, wording};
use crate::domain::counts::Status;
use crate::domain::html::{element, escape, note};
use crate::domain::wire_name;
use crate::store::StoreError;
use crate::store::history::{Attempt, History, PassSpan};
use crate::store::ledger::Entry;

const MOST_ITEM_ROWS: usize = 100;
const BANDS: usize = 40;
const CELLS_PER_BAND: usize = 200;
/// More attempts than this in a row are drawn as cells.
const MOST_BARS_PER_ROW: usize = 50;
/// Where attempts share a cell, the later one here shows.
const PROMINENCE: [Status; 4] =
    [Status::Completed, Status::Running, Status::Cancelled, Status::Failed];

pub const STYLE: &str = "
.timeline { display: grid; grid-template-columns: fit-content(28%) 1fr auto; gap: 2px .7rem;
  margin-top: .6rem; font-size: 12px; line-height: 16px; font-variant-numeric: tabular-nums }
.timeline > span { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.track { position: relative; background: var(--panel) }
.track i { position: absolute; top: 2px; bottom: 2px; min-width: 2px }
.track u { position: absolute; top: -1px; bottom: -1px; border-left: 1px dashed var(--muted) }
.axis { display: flex; justify-content: space-between; color: var(--muted) }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
.legend span { margin-right: 1em; white-space: nowrap }
i.completed { background: var(--good) }
i.running { background: var(--busy) }
i.cancelled { background: var(--warn) }
i.failed { background: var(--bad); top: 0; bottom: 0 }
";

/// The time between passes is left out, or a retry on the next day would flatten the rest.
pub fn running_seconds(passes: &[PassSpan]) -> f64 {
    passes.iter().map(|pass| wording::seconds_between(pass.started, pass.until)).sum()
}

/// The passes, laid end to end.
struct Axis<'a> {
    passes: &'a [PassSpan],
    /// When each pass begins, in seconds.
    starts: Vec<f64>,
    seconds: f64,
}

impl<'a> Axis<'a> {
    fn new(passes: &'a [PassSpan]) -> Self {
        let starts = (0..passes.len()).map(|pass| running_seconds(&passes[..pass])).collect();
        Self { passes, starts, seconds: running_seconds(passes).max(0.001) }
    }

    /// An attempt's start and end, from 0 to 1.
    fn span(&self, attempt: &Attempt) -> (f64, f64) {
        let pass = &self.passes[attempt.pass];
        let place = |at| {
            let seconds = self.starts[attempt.pass] + wording::seconds_between(pass.started, at);
            (seconds / self.seconds).min(1.0)
        };
        let start = place(attempt.started);
        (start, place(attempt.ended.unwrap_or(pass.until)).max(start))
    }

    fn pass_marks(&self) -> String {
        let mark =
            |start: &f64| format!("<u style=\"left:{:.2}%\"></u>", start / self.seconds * 100.0);
        self.starts.iter().skip(1).map(mark).collect()
    }

    fn labels(&self) -> String {
        let labels =
            [0.0, 0.5, 1.0].map(|share| element("span", &wording::duration(self.seconds * share)));
        format!("<span></span><div class=\"axis\">{}</div><span></span>\n", labels.concat())
    }
}

pub fn draw(History { journal, passes, attempts }: &History) -> Result<String, StoreError> {
    let entries = &journal.ledger.entries;
    let total = entries.len();
    let per_row = if total <= MOST_ITEM_ROWS { 1 } else { total.div_ceil(BANDS) };
    let mut rows: Vec<Vec<&Attempt>> = vec![Vec::new(); total.div_ceil(per_row)];
    for attempt in attempts {
        rows[attempt.index / per_row].push(attempt);
    }
    let mut html = element("h2", "Timeline") + &legend();
    if per_row > 1 {
        html += &note(&format!(
            "Each row holds {per_row} items. Where attempts overlap, a failed item is on top."
        ));
    }
    if passes.len() > 1 {
        html += &note("A dashed line is a retry or a resumption; the wait before it is left out.");
    }
    let axis = Axis::new(passes);
    let marks = axis.pass_marks();
    html += &format!("<div class=\"timeline\">\n{}", axis.labels());
    for (row, attempts) in rows.iter().enumerate() {
        let first = row * per_row;
        let label = match per_row {
            1 => item_label(journal, first)?,
            _ => format!("{first}–{}", (first + per_row).min(total) - 1),
        };
        let track = if attempts.len() <= MOST_BARS_PER_ROW {
            bars(&axis, attempts, entries)
        } else {
            cells(&axis, attempts, entries)
        };
        let cost =
            attempts.iter().filter_map(|attempt| attempt.usage.cost_usd).reduce(|a, b| a + b);
        html += &format!(
            "<span>{}</span><div class=\"track\">{track}{marks}</div><span>{}</span>\n",
            escape(&label),
            wording::cost(cost)
        );
    }
    Ok(html + "</div>\n")
}

fn legend() -> String {
    let key = |status| format!("<span><i class=\"{0}\"></i>{0}</span> ", wire_name(status));
    format!("<p class=\"legend muted\">{}</p>\n", PROMINENCE.map(key).concat())
}

/// A failure that a retry made good goes underneath, or a few would paint a healthy run red.
fn prominence(attempt: &Attempt, entries: &[Entry]) -> Option<(bool, usize)> {
    let still_stands = attempt.status == entries[attempt.index].status();
    Some((still_stands, PROMINENCE.iter().position(|status| *status == attempt.status)?))
}

fn bars(axis: &Axis, attempts: &[&Attempt], entries: &[Entry]) -> String {
    let mut attempts = attempts.to_vec();
    attempts.sort_by_key(|attempt| prominence(attempt, entries));
    let draw = |attempt: &Attempt| {
        let (start, end) = axis.span(attempt);
        let title = format!(
            "item {}, attempt {}: {}, {} {}",
            attempt.index,
            attempt.number,
            wording::with_reason(attempt.status, attempt.reason),
            wording::duration((end - start) * axis.seconds),
            wording::cost(attempt.usage.cost_usd)
        );
        bar(attempt.status, start, end, title.trim_end())
    };
    attempts.into_iter().map(draw).collect()
}

fn cells(axis: &Axis, attempts: &[&Attempt], entries: &[Entry]) -> String {
    let mut cells = [None; CELLS_PER_BAND];
    let cell_at = |share: f64| ((share * CELLS_PER_BAND as f64) as usize).min(CELLS_PER_BAND - 1);
    for attempt in attempts {
        let (start, end) = axis.span(attempt);
        for cell in &mut cells[cell_at(start)..=cell_at(end)] {
            *cell = prominence(attempt, entries).max(*cell);
        }
    }
    let (mut html, mut start) = (String::new(), 0.0);
    for alike in cells.chunk_by(|a, b| a == b) {
        let end = start + alike.len() as f64 / CELLS_PER_BAND as f64;
        if let Some(status) = alike[0].map(|(_, rank)| PROMINENCE[rank]) {
            html += &bar(status, start, end, &wire_name(status));
        }
        start = end;
    }
    html
}

fn bar(status: Status, start: f64, end: f64, title: &str) -> String {
    format!(
        "<i class=\"{}\" style=\"left:{:.2}%;width:{:.2}%\" title=\"{}\"></i>",
        wire_name(status),
        start * 100.0,
        (end - start) * 100.0,
        escape(title)
    )
}
