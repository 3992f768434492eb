//! The timeline: a row per item, or per band of items when there are too many to read.

use maud::{Markup, html};

use super::{item_label, wording};
use crate::domain::counts::Status;
use crate::domain::wire_name;
use crate::store::StoreError;
use crate::store::ledger::Ledger;
use crate::store::views::history::{Attempt, History, PassSpan};

const MOST_ITEM_ROWS: usize = 100;
const BANDS: usize = 40;
const CELLS_PER_BAND: usize = 200;
/// More attempts than this in a row are drawn as cells.
const MOST_BARS_PER_ROW: usize = 50;
/// Where attempts share a cell, the later one here shows.
const PROMINENCE: [Status; 4] =
    [Status::Completed, Status::Running, Status::Cancelled, Status::Failed];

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

    fn pass_marks(&self) -> Markup {
        html! {
            @for start in self.starts.iter().skip(1) {
                u style={ "left:" (percent(start / self.seconds)) } {}
            }
        }
    }

    fn labels(&self) -> Markup {
        html! {
            span {}
            div.axis {
                @for share in [0.0, 0.5, 1.0] { span { (wording::duration(self.seconds * share)) } }
            }
            span {}
        }
    }
}

pub fn draw(
    History { journal, passes, attempts, parts, .. }: &History,
) -> Result<Markup, StoreError> {
    let ledger = &journal.ledger;
    let total = ledger.items.len();
    let per_row = if total <= MOST_ITEM_ROWS { 1 } else { total.div_ceil(BANDS) };
    let mut rows: Vec<Vec<&Attempt>> = vec![Vec::new(); total.div_ceil(per_row)];
    for attempt in attempts {
        rows[attempt.index / per_row].push(attempt);
    }
    rows.extend((!parts.is_empty()).then(|| parts.iter().collect()));
    let axis = Axis::new(passes);
    let marks = axis.pass_marks();
    let mut drawn = Vec::new();
    for (row, attempts) in rows.iter().enumerate() {
        let first = row * per_row;
        let label = match per_row {
            _ if first >= total => "summary".to_owned(),
            1 => item_label(journal, first)?,
            _ => format!("{first}–{}", (first + per_row).min(total) - 1),
        };
        let track = if attempts.len() <= MOST_BARS_PER_ROW {
            bars(&axis, attempts, ledger)
        } else {
            cells(&axis, attempts, ledger)
        };
        let usage = attempts.iter().map(|attempt| attempt.usage).sum();
        drawn.push(html! {
            span { (label) }
            div.track { (track) (marks) }
            span { (wording::cost(usage)) }
        });
    }
    Ok(html! {
        h2 { "Timeline" }
        p.legend.muted {
            @for status in PROMINENCE.map(wire_name) { span { i class=(status) {} (status) } " " }
        }
        @if per_row > 1 {
            p.muted {
                "Each row holds " (per_row) " items. "
                "Where attempts overlap, a failed item is on top."
            }
        }
        @if passes.len() > 1 {
            p.muted { "A dashed line is a retry or a resumption; the wait before it is left out." }
        }
        div.timeline { (axis.labels()) @for row in drawn { (row) } }
    })
}

/// A failure that a retry made good goes underneath, or a few would paint a healthy run red.
fn prominence(attempt: &Attempt, ledger: &Ledger) -> Option<(bool, usize)> {
    let still_stands = attempt.status == ledger.item_or_part(attempt.index)?.status();
    Some((still_stands, PROMINENCE.iter().position(|status| *status == attempt.status)?))
}

fn bars(axis: &Axis, attempts: &[&Attempt], ledger: &Ledger) -> Markup {
    let mut attempts = attempts.to_vec();
    attempts.sort_by_key(|attempt| prominence(attempt, ledger));
    let draw = |attempt: &Attempt| {
        let (start, end) = axis.span(attempt);
        let whose = match attempt.index.checked_sub(ledger.items.len()) {
            Some(part) => format!("part {part}"),
            None => format!("item {}", attempt.index),
        };
        let title = format!(
            "{whose}, attempt {}: {}, {} {}",
            attempt.number,
            wording::with_reason(attempt.status, attempt.reason),
            wording::duration((end - start) * axis.seconds),
            wording::cost(attempt.usage)
        );
        bar(attempt.status, start, end, title.trim_end())
    };
    html! { @for attempt in attempts { (draw(attempt)) } }
}

fn cells(axis: &Axis, attempts: &[&Attempt], ledger: &Ledger) -> Markup {
    let mut cells = [None; CELLS_PER_BAND];
    let cell_at = |share: f64| ((share * CELLS_PER_BAND as f64) as usize).min(CELLS_PER_BAND - 1);
    for attempt in attempts {
        let (start, end) = axis.span(attempt);
        for cell in &mut cells[cell_at(start)..=cell_at(end)] {
            *cell = prominence(attempt, ledger).max(*cell);
        }
    }
    let mut drawn = Vec::new();
    let mut start = 0.0;
    for alike in cells.chunk_by(|a, b| a == b) {
        let end = start + alike.len() as f64 / CELLS_PER_BAND as f64;
        if let Some(status) = alike[0].map(|(_, rank)| PROMINENCE[rank]) {
            drawn.push(bar(status, start, end, &wire_name(status)));
        }
        start = end;
    }
    html! { @for bar in drawn { (bar) } }
}

fn bar(status: Status, start: f64, end: f64, title: &str) -> Markup {
    let place = format!("left:{};width:{}", percent(start), percent(end - start));
    html! { i class=(wire_name(status)) style=(place) title=(title) {} }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}
