//! What the person asked for: the tally as a chart, and the results as a table.

use maud::{Markup, html};
use serde_json::Value;

use crate::domain::text::cut_middle;
use crate::html::note;
use crate::reply::Tally;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::columns::Columns;

/// Sorts and filters the table. It only moves and hides rows.
pub const SCRIPT: &str = include_str!("results.js");
const MAX_TABLE_BYTES: usize = 1_500_000;
const MAX_CELL_BYTES: usize = 600;
const CELL_MARKUP_BYTES: usize = "<td></td>".len();

pub fn chart(tally: &Tally) -> Markup {
    html! {
        @for (field, values) in tally.fields() {
            @let total: usize = values.iter().map(|(_, count)| count).sum();
            h2 { "Tally of " (field) }
            div.chart {
                @for (value, count) in values {
                    @let percent = 100.0 * count as f64 / total as f64;
                    span { (value) }
                    div { div style=(format!("width: {percent:.1}%")) {} }
                    span { (count) span.muted { (format!(" ({percent:.0}%)")) } }
                }
            }
        }
        @for line in tally.agreement_lines() { p { (line) } }
    }
}

pub fn table(journal: &Journal) -> Result<Markup, StoreError> {
    let columns = Columns::of(journal)?;
    let total = journal.ledger.items.len();
    let mut rows = Vec::new();
    let mut bytes = 0;
    while rows.len() < total && bytes < MAX_TABLE_BYTES {
        let row: Vec<_> = columns.row(rows.len())?.iter().map(cell).collect();
        bytes += row.iter().map(|text| text.len() + CELL_MARKUP_BYTES).sum::<usize>();
        rows.push(row);
    }
    let names = columns.names();
    // A failure's detail is given once, in the section on failures.
    let is_detail = |at: &usize| *at == columns.position_of_detail();
    let shown: Vec<_> = (0..names.len())
        .filter(|at| !is_detail(at) && rows.iter().any(|row| !row[*at].is_empty()))
        .collect();
    Ok(html! {
        h2 { "Results" }
        @if rows.len() < total {
            (note(&format!("The first {} of {total}. An output_file has them all.", rows.len())))
        }
        p { input #filter type="search" placeholder="Filter" aria-label="Filter the results"; " " span #shown.muted {} }
        div.scroll #results {
            table {
                thead { tr { @for at in &shown { th { button type="button" { (names[*at]) } } } } }
                tbody { @for row in &rows { tr { @for at in &shown { td { (row[*at]) } } } } }
            }
        }
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => cut_middle(text.trim_end(), MAX_CELL_BYTES).into_owned(),
        other => cut_middle(&other.to_string(), MAX_CELL_BYTES).into_owned(),
    }
}
