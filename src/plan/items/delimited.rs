//! CSV and TSV as people save them. Cells stay text, as typed.

use super::layout::{self, Ambiguity, Layout, ONE_COLUMN};
use super::rows::{Row, Rows, UnclosedQuote};
use super::{MAX_COLUMNS, Table};
use crate::domain::item::{Item, MAX_ITEM_BYTES};
use crate::domain::refusal::Refusal;
use crate::domain::text::one_line;
use crate::plan::placeholders::column_key;

pub(super) fn names_any(text: &str, wanted: &[String]) -> bool {
    let wanted: Vec<_> = wanted.iter().filter(|key| *key != "item").cloned().collect();
    !wanted.is_empty()
        && layout::detect(text, &wanted, true)
            .is_ok_and(|layout| layout.is_some_and(|layout| layout.named > 0))
}

pub(super) fn read(
    table: &mut Table,
    text: &str,
    wanted: &[String],
    prefers_tab: bool,
) -> Result<(), Refusal> {
    // Checked first, since a line of nothing but delimiters costs far more as cells.
    if let Some(line) = text.lines().position(|line| line.len() > 2 * MAX_ITEM_BYTES) {
        table.is_over_limit = true;
        return Err(table.refuse(
            format!("line {} is over 1 MiB, the limit for an item", line + 1),
            "Shorten it.",
        ));
    }
    let layout = layout::detect(text, wanted, prefers_tab).map_err(|Ambiguity(line, why)| {
        table.refuse(
            format!("line {line} is ambiguous: {why}"),
            "Name a column in the task, as {{name}}, or quote the cells.",
        )
    })?;
    let field = table.field;
    let unclosed = |UnclosedQuote(line)| {
        Refusal::new(
            field,
            format!("a quote opens on line {line} and is not closed"),
            r#"Close it, and write a quote inside a cell as ""."#,
        )
    };
    let Some(layout) = layout else {
        return Rows::new(text, ONE_COLUMN).try_for_each(|row| row.map(drop)).map_err(unclosed);
    };
    let mut rows = Rows::new(text, layout.delimiter)
        .filter(|row| !row.as_ref().is_ok_and(|row| row.filled() == 0))
        .peekable();
    let has_title = rows.peek().is_some_and(|first| first.as_ref() != Ok(&layout.header));
    let header = &layout.header;
    if layout.named == 0 && (has_title || header.filled() == 1 || header.filled() < header.extent())
    {
        let shown = one_line(&header.cells.join(" | "), 80);
        table.warnings.push(format!(
            "Line {} of items_file ({shown}) was read as the header; items start below it.",
            header.line
        ));
    }
    // In `a, b, c` the space is part of the delimiter.
    let is_spaced = header.extent() > 1
        && !header.cells[0].starts_with(' ')
        && header.cells[1..header.extent()]
            .iter()
            .all(|name| name.starts_with(' ') && !name.ends_with(' '));
    for row in rows.filter(|row| !row.as_ref().is_ok_and(|row| row.line <= header.line)) {
        let mut row = row.map_err(unclosed)?;
        check_width(table, &row, &layout)?;
        row.cells.truncate(header.cells.len());
        for cell in row.cells.iter_mut().skip(1).filter(|cell| is_spaced && cell.starts_with(' ')) {
            cell.remove(0);
        }
        row.cells.shrink_to_fit();
        table.push(Item { text: None, cells: row.cells }).map_err(|refusal| Refusal {
            cause: format!("{} (line {})", refusal.cause, row.line),
            ..refusal
        })?;
    }
    if table.items.last().is_some_and(|last| {
        ["total", "totals", "sum"].contains(&column_key(last.cell(0)).trim_end_matches(':'))
    }) {
        table.warnings.push(
            "The last row of items_file looks like a total, and is an item like the others.".into(),
        );
    }
    name_columns(table, header)
}

fn check_width(table: &Table, row: &Row, layout: &Layout) -> Result<(), Refusal> {
    let header = &layout.header;
    if row.extent() <= header.cells.len() && row.cells.len() >= header.extent() {
        return Ok(());
    }
    let cause = format!(
        "line {} has {} cells, but the header on line {} has {}",
        row.line,
        row.cells.len(),
        header.line,
        header.extent()
    );
    Err(table.refuse(
        cause,
        format!(
            "Give each row a cell for every column, and quote a cell that holds {:?}.",
            layout.delimiter
        ),
    ))
}

/// A column with no name and no content is dropped.
fn name_columns(table: &mut Table, header: &Row) -> Result<(), Refusal> {
    let mut kept: Vec<bool> = header.cells.iter().map(|name| !name.trim().is_empty()).collect();
    for item in &table.items {
        for (is_kept, cell) in kept.iter_mut().zip(&item.cells) {
            *is_kept |= !cell.trim().is_empty();
        }
    }
    if kept.iter().filter(|is_kept| **is_kept).count() > MAX_COLUMNS {
        return Err(table.refuse(
            format!("line {} has over {MAX_COLUMNS} columns", header.line),
            "Keep only those that the task needs.",
        ));
    }
    for (at, name) in header.cells.iter().enumerate().filter(|(at, _)| kept[*at]) {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        let name = if name.is_empty() { format!("column {}", at + 1) } else { name };
        if table.columns.iter().any(|earlier| column_key(earlier) == column_key(&name)) {
            return Err(table.refuse(
                format!("line {} names the column {:?} twice", header.line, one_line(&name, 80)),
                "Rename one of them.",
            ));
        }
        table.columns.push(name);
    }
    for item in table.items.iter_mut().filter(|_| kept.contains(&false)) {
        let mut kept = kept.iter();
        item.cells.retain(|_| kept.next() == Some(&true));
    }
    Ok(())
}
