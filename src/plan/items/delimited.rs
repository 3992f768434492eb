//! CSV and TSV as people save them. Cells stay text, as typed.

use std::collections::HashSet;

use super::dialect::{self, Dialect};
use super::header::{is_number, without_whole_item};
use super::quotes;
use super::rows::{ONE_COLUMN, Row, rows};
use super::table::{HeaderLine, Table};
use crate::domain::item::{Item, MAX_COLUMNS, MAX_ITEM_BYTES};
use crate::plan::items_error::{ItemsError, MAX_REPEATED_NAME_BYTES};
use crate::plan::placeholders::{Placeholders, WHOLE_ITEM, column_key};

/// How many rows are looked at to tell what a column holds.
const SAMPLE_ROWS: usize = 50;

/// Whether the call takes a text for a table, and not for a list of lines.
pub(super) fn is_table(text: &str, used_keys: &HashSet<String>) -> bool {
    let columns = without_whole_item(used_keys);
    if columns.is_empty() || overlong_line(text).is_some() {
        return false;
    }
    let Ok(Some(Dialect { header, titles, named, .. })) = dialect::detect(text, &columns, true)
    else {
        return false;
    };
    if header.width > 1 {
        // As a table, a mistyped column is refused.
        let names: Vec<_> = header.cells.iter().map(str::to_owned).collect();
        let placeholders = Placeholders::new(&names);
        return named > 0 || columns.iter().any(|key| placeholders.is_near_miss(key));
    }
    // Beside `{{item}}`, a placeholder that matches a line amid a list does so by chance.
    let is_amid_list = titles.last().is_some_and(|above| !header.is_apart_from(above));
    named > 0 && !(is_amid_list && columns.len() < used_keys.len())
}

pub(super) fn read(
    table: &mut Table,
    text: &str,
    used_keys: &HashSet<String>,
    prefers_tab: bool,
) -> Result<(), ItemsError> {
    // Length is checked first, since a line of nothing but delimiters costs far more as cells.
    if let Some(line) = overlong_line(text) {
        return Err(ItemsError::LineTooLong(line));
    }
    let Some(dialect) = dialect::detect(text, used_keys, prefers_tab)? else {
        return rows(&quotes::normalize(text, ONE_COLUMN), ONE_COLUMN)
            .try_for_each(|row| row.map(drop));
    };
    let header = &dialect.header;
    // In `a, b, c` the space is part of the delimiter.
    let is_spaced = header.is_spaced()
        && !header.cells[0].starts_with(' ')
        && !header.cells.iter().take(header.width).skip(1).any(|name| name.ends_with(' '));
    let mut first_line = None;
    let mut repeated_header = None;
    let mut joined = None;
    for row in rows(&quotes::normalize(text, dialect.delimiter), dialect.delimiter) {
        let row = row?;
        if row.line <= header.line {
            continue;
        }
        check_width(&row, &dialect)?;
        first_line.get_or_insert(row.line);
        if row.cells == header.cells && header.filled() > 1 {
            repeated_header.get_or_insert(row.line);
        }
        if joined.is_none() && joins_rows(&row, &dialect) {
            joined = Some((row.line, row.last_line));
        }
        let cells = row.cells.iter().take(header.cells.len()).enumerate();
        let cells = cells.map(|(column, cell)| match column {
            1.. if is_spaced => cell.strip_prefix(' ').unwrap_or(cell),
            _ => cell,
        });
        let item = Item { cells: cells.collect(), ..Item::default() };
        table.push(item).map_err(|error| ItemsError::OnLine(row.line, error.into()))?;
    }
    let mut warn =
        |odd: &str| table.warnings.push(format!("{odd}, and is an item like the others."));
    if let Some(line) = first_line
        && starts_with_units(&table.items, header.cells.len())
    {
        warn(&format!("Line {line} of items_file looks like a row of units"));
    }
    if let Some(line) = repeated_header {
        warn(&format!("Line {line} of items_file repeats the header"));
    }
    if ends_with_total(&table.items) {
        warn("The last row of items_file looks like a total");
    }
    if let Some((first, last)) = joined {
        table.warnings.push(format!(
            "Lines {first} to {last} of items_file look like rows, but quotes join them into one item. If they are rows, put each cell that has a quote in quotes, and double its own."
        ));
    }
    let is_guessed = is_guessed(&dialect, &table.items, used_keys);
    table.header = Some(HeaderLine { line: header.line, is_guessed });
    name_columns(table, header)
}

fn overlong_line(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut start = 0;
    while let Some(window) = bytes.get(start..=start + 2 * MAX_ITEM_BYTES) {
        match memchr::memrchr(b'\n', window) {
            Some(end) => start += end + 1,
            None => return Some(1 + memchr::memchr_iter(b'\n', &bytes[..start]).count()),
        }
    }
    None
}

/// Whether each line of a row that spans several has a whole row's cells.
fn joins_rows(row: &Row, Dialect { header, delimiter, .. }: &Dialect) -> bool {
    if row.last_line == row.line || header.cells.len() == 1 {
        return false;
    }
    // In prose, a space follows a comma.
    let is_spaced = header.is_spaced();
    let starts_cell = |part: &&str| is_spaced || !part.starts_with(' ');
    let is_row = |line: &str| {
        1 + line.split(*delimiter).skip(1).filter(starts_cell).count() == header.cells.len()
    };
    Vec::from_iter(&row.cells).join(&delimiter.to_string()).split('\n').all(is_row)
}

fn is_guessed(dialect: &Dialect, items: &[Item], used_keys: &HashSet<String>) -> bool {
    let Dialect { header, titles, named, .. } = dialect;
    let is_odd = header.filled() == 1
        || header.filled() < header.width
        || header.cells.iter().any(is_number)
        || is_like_rows_below(header, items);
    // With one column, `{{item}}` leaves no need to name it, so the name may be there by chance.
    let may_be_list = header.width == 1
        && column_key(header.cell(0)) != WHOLE_ITEM
        && used_keys.contains(WHOLE_ITEM);
    may_be_list
        || titles.iter().any(|title| title.filled() >= header.filled())
        || (*named == 0 && (is_odd || !titles.is_empty()))
}

/// Whether the header holds an address or a path, and each of its cells has the form of a cell
/// below, as in a table with no header.
fn is_like_rows_below(header: &Row, items: &[Item]) -> bool {
    let form = |cell: &str| {
        let starts = [char::is_uppercase, char::is_numeric].map(|kind| cell.starts_with(kind));
        (starts, ['@', '/', '.'].map(|mark| cell.contains(mark)))
    };
    let has_mark = header.cells.iter().any(|cell| form(cell).1.contains(&true));
    has_mark
        && (0..header.width).all(|column| {
            let is_alike =
                |item: &Item| form(item.cell(column).trim()) == form(header.cell(column));
            items.iter().take(SAMPLE_ROWS).any(is_alike)
        })
}

fn check_width(row: &Row, Dialect { header, delimiter, .. }: &Dialect) -> Result<(), ItemsError> {
    if row.width <= header.cells.len() && row.cells.len() >= header.width {
        return Ok(());
    }
    Err(ItemsError::Ragged {
        line: row.line,
        cells: row.cells.len(),
        header_line: header.line,
        columns: header.width,
        delimiter: *delimiter,
    })
}

/// Whether the first row has a short label, and no number, over each column of numbers.
fn starts_with_units(items: &[Item], column_count: usize) -> bool {
    let [first, below @ ..] = items else { return false };
    let below = &below[..below.len().min(SAMPLE_ROWS)];
    let holds_numbers = |column: &usize| {
        let cells = below.iter().map(|item| item.cell(*column).trim());
        let (numbers, others): (Vec<_>, Vec<_>) =
            cells.filter(|cell| !cell.is_empty()).partition(|cell| is_number(cell));
        numbers.len() > others.len()
    };
    let labels: Vec<&str> =
        (0..column_count).filter(holds_numbers).map(|at| first.cell(at).trim()).collect();
    let is_missing =
        |label: &&str| ["", "n/a", "na", "null", "none"].contains(&&*column_key(label));
    labels.iter().all(|label| label.len() <= 20 && !is_number(label))
        && !labels.iter().all(is_missing)
}

fn ends_with_total(items: &[Item]) -> bool {
    items.last().is_some_and(|last| {
        ["total", "totals", "sum"].contains(&column_key(last.cell(0)).trim_end_matches(':'))
    })
}

/// A column with no name and no content is dropped.
fn name_columns(table: &mut Table, header: &Row) -> Result<(), ItemsError> {
    let mut kept: Vec<bool> = header.cells.iter().map(|name| !name.trim().is_empty()).collect();
    let mut name_bytes = 0;
    for (column, cell) in table.items.iter().flat_map(|item| item.cells.filled()) {
        kept[column] |= !cell.trim().is_empty();
        name_bytes += header.cells[column].len();
    }
    if name_bytes > MAX_REPEATED_NAME_BYTES {
        return Err(ItemsError::NamesTooLong(header.line));
    }
    if kept.iter().filter(|is_kept| **is_kept).count() > MAX_COLUMNS {
        return Err(ItemsError::TooManyColumns(header.line));
    }
    for (at, name) in header.cells.iter().enumerate().filter(|(at, _)| kept[*at]) {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        table.columns.push(if name.is_empty() { format!("column {}", at + 1) } else { name });
    }
    if kept.contains(&false) {
        for item in &mut table.items {
            let cells = item.cells.into_iter().zip(&kept).filter(|(_, is_kept)| **is_kept);
            item.cells = cells.map(|(cell, _)| cell).collect();
        }
    }
    Ok(())
}
