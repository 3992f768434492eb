//! CSV and TSV as people save them. Cells stay text, as typed.

use std::collections::HashSet;

use super::dialect::{self, Dialect, Separator};
use super::header::without_whole_item;
use super::rows::{ONE_COLUMN, Row, rows};
use super::table::{HeaderLine, Table};
use super::{odd_rows, quotes};
use crate::domain::item::{Item, MAX_COLUMNS, MAX_ITEM_BYTES};
use crate::plan::items_error::{ItemsError, MAX_REPEATED_NAME_BYTES};
use crate::plan::placeholders::{Placeholders, WHOLE_ITEM, column_key};

/// Whether the call takes a text for a table, and not for a list of lines.
pub(super) fn is_table(text: &str, used_keys: &HashSet<String>) -> bool {
    let columns = without_whole_item(used_keys);
    if columns.is_empty() || overlong_line(text).is_some() {
        return false;
    }
    let Ok(Some(Dialect { header, titles, named, .. })) =
        dialect::detect(text, &columns, Separator::LikelyTab)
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
    separator: Separator,
) -> Result<(), ItemsError> {
    // Length is checked first, since a line of nothing but delimiters costs far more as cells.
    if let Some(line) = overlong_line(text) {
        return Err(ItemsError::LineTooLong(line));
    }
    let Some(dialect) = dialect::detect(text, used_keys, separator)? else {
        return rows(&quotes::normalize(text, ONE_COLUMN), ONE_COLUMN)
            .try_for_each(|row| row.map(drop));
    };
    let header = &dialect.header;
    // In `a, b, c` the space is part of the delimiter.
    let is_spaced = separator != Separator::Tab
        && header.is_spaced()
        && !header.cells[0].starts_with(' ')
        && !header.cells.iter().take(header.width).skip(1).any(|name| name.ends_with(' '));
    let mut first_line = None;
    let mut total_line = None;
    let mut repeat_count = 0;
    for row in rows(&quotes::normalize(text, dialect.delimiter), dialect.delimiter) {
        let row = row?;
        if row.line <= header.line {
            continue;
        }
        check_width(&row, &dialect)?;
        // Files that were joined each bring their header.
        if row.cells == header.cells && header.filled() > 1 {
            repeat_count += 1;
            continue;
        }
        first_line.get_or_insert(row.line);
        if odd_rows::joins_rows(&row, header, dialect.delimiter) {
            return Err(ItemsError::JoinedRows { first: row.line, last: row.last_line });
        }
        if odd_rows::is_total(&row, false) {
            return Err(ItemsError::NotAnItem { line: row.line, kind: "a total" });
        }
        total_line = odd_rows::is_total(&row, true).then_some(row.line);
        let cells = row.cells.iter().take(header.cells.len()).enumerate();
        let cells = cells.map(|(column, cell)| match column {
            1.. if is_spaced => cell.strip_prefix(' ').unwrap_or(cell),
            _ => cell,
        });
        let item = Item { cells: cells.collect(), ..Item::default() };
        table.push(item).map_err(|error| ItemsError::OnLine(row.line, error.into()))?;
    }
    if let Some(line) = first_line
        && odd_rows::starts_with_units(&table.items, header.cells.len())
    {
        return Err(ItemsError::NotAnItem { line, kind: "a row of units" });
    }
    if let Some(line) = total_line {
        return Err(ItemsError::NotAnItem { line, kind: "a total" });
    }
    // A column that the call names is found in the header, or the call is refused for that.
    let may_be_data = dialect.named == 0
        && without_whole_item(used_keys).is_empty()
        && !odd_rows::is_plainly_header(header, &table.items);
    let is_guessed = is_guessed(&dialect, used_keys);
    table.header = Some(HeaderLine { line: header.line, is_guessed, may_be_data, repeat_count });
    table.delimiter = Some(dialect.delimiter).filter(|it| ![ONE_COLUMN, ','].contains(it));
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

fn is_guessed(dialect: &Dialect, used_keys: &HashSet<String>) -> bool {
    let Dialect { header, titles, named, .. } = dialect;
    // With one column, `{{item}}` leaves no need to name it, so the name may be there by chance.
    let may_be_list = header.width == 1
        && column_key(header.cell(0)) != WHOLE_ITEM
        && used_keys.contains(WHOLE_ITEM);
    may_be_list
        || titles.iter().any(|title| title.filled() >= header.filled())
        || (*named == 0 && !titles.is_empty())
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
