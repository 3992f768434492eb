//! Which of a table's first rows is its header.
//!
//! The header is the row that holds the columns that the task names, else the first that is not plainly
//! a title. Whatever is above it is not run, so where a row above could be the header too, that
//! row is reported as an alternative and the file is refused.

use std::collections::HashSet;

use super::rows::Row;
use crate::plan::placeholders::{WHOLE_ITEM, column_key};

const MAX_TITLE_ROWS: usize = 20;

/// Both fields are positions among the rows.
pub struct Choice {
    pub header: usize,
    pub alternative: Option<usize>,
}

impl Choice {
    fn certain(header: usize) -> Self {
        Self { header, alternative: None }
    }
}

pub fn count_named(row: &Row, used_keys: &HashSet<String>) -> usize {
    let keys: HashSet<String> = row.cells.iter().map(column_key).collect();
    keys.intersection(used_keys).count()
}

pub fn is_number(cell: &str) -> bool {
    let digits = cell.trim().trim_start_matches(['-', '+', '$', '€', '£']);
    digits.starts_with(|c: char| c.is_ascii_digit()) && !digits.contains(char::is_alphabetic)
}

pub fn without_whole_item(keys: &HashSet<String>) -> HashSet<String> {
    keys.iter().filter(|key| *key != WHOLE_ITEM).cloned().collect()
}

/// `rows` are not blank. There is no choice if none of them has the shape of a header.
pub fn choose(rows: &[Row], used_keys: &HashSet<String>) -> Option<Choice> {
    if rows.is_empty() {
        return None;
    }
    let top = &rows[..rows.len().min(MAX_TITLE_ROWS)];
    // A table of one column may have a delimiter after every cell.
    let is_column = rows.iter().all(|row| row.width == 1);
    let columns = without_whole_item(used_keys);
    if let Some(header) = best_named(top, &columns) {
        return Some(Choice {
            header,
            alternative: alternative_to_named(top, header, &columns, is_column),
        });
    }
    // `{{item}}` need not mean a column, and "item" is a common cell, so it overrules nothing.
    let by_item = best_named(top, used_keys);
    if is_column {
        return Some(in_column(top, by_item));
    }
    let is_under_titles = |at: &usize| {
        let is_preamble = |row| top[*at].is_apart_from(&top[at - 1]) && is_caption(row);
        top[..*at].iter().all(|row| row.width < top[*at].width || is_preamble(row))
    };
    let by_shape = by_shape(rows, top);
    match by_item.filter(is_under_titles) {
        Some(header) if by_shape.as_ref().is_none_or(|choice| choice.header <= header) => {
            Some(Choice::certain(header))
        }
        // This header holds `item` and leaves its other columns unnamed.
        Some(0) if top[0].cells.len() >= top.get(1).map_or(0, |row| row.width) => {
            Some(Choice::certain(0))
        }
        _ => by_shape,
    }
}

fn best_named(top: &[Row], used_keys: &HashSet<String>) -> Option<usize> {
    let counts: Vec<usize> = top.iter().map(|row| count_named(row, used_keys)).collect();
    let most = *counts.iter().max().filter(|most| **most > 0)?;
    let mut best = (0..top.len()).filter(|at| counts[*at] == most);
    // A title may be a column's name too, but it does not fill a row.
    let first = best.clone().next()?;
    if top[first].width > 1 {
        return Some(first);
    }
    best.find(|at| top[*at].filled() > 1).or(Some(first))
}

/// A placeholder may match a cell by chance. The match is trusted if the rows above are plainly no table.
fn alternative_to_named(
    top: &[Row],
    at: usize,
    used_keys: &HashSet<String>,
    is_column: bool,
) -> Option<usize> {
    let header = &top[at];
    let above = &top[..at];
    let is_wide = |row: &Row| row.width >= header.width && (is_column || row.filled() > 1);
    let wide: Vec<usize> =
        (0..at).filter(|at| is_wide(&above[*at]) && !is_comment(&above[*at])).collect();
    let first = &above[*wide.first()?];
    let is_full = |at: &usize| above[*at].filled() >= header.filled();
    let is_plain = (header.is_apart_from(&above[at - 1]) && !is_double_spaced(&top[at..]))
        || (count_named(header, used_keys) > 1 && count_named(first, used_keys) == 0)
        || if is_column {
            wide.len() == 1 || above.iter().all(|title| word_count(title) > word_count(header))
        } else {
            // A heading over groups of columns leaves gaps.
            !wide.iter().any(is_full)
                || (wide.len() == 1 && (is_caption(first) || is_prose(first, header)))
        };
    (!is_plain).then_some(wide[0])
}

/// With one column, only a comment mark or a longer line set apart shows a title.
fn in_column(top: &[Row], by_item: Option<usize>) -> Choice {
    let comments = top.iter().take_while(|row| is_comment(row)).count();
    let first = comments.min(top.len().saturating_sub(1));
    let [title, next, _, ..] = &top[first..] else { return Choice::certain(first) };
    let is_set_apart =
        |at: usize| top[at].is_apart_from(&top[at - 1]) && !is_double_spaced(&top[at..]);
    let is_title = word_count(title) > word_count(next);
    match by_item.filter(|at| *at > first && at + 1 < top.len()) {
        Some(at) if is_set_apart(at) => Choice::certain(at),
        Some(at) if at == first + 1 && is_title => Choice { header: at, alternative: Some(first) },
        _ => Choice::certain(first + usize::from(is_title && is_set_apart(first + 1))),
    }
}

/// Titles fill one cell, or are a narrower block that a blank row sets apart.
fn by_shape(rows: &[Row], top: &[Row]) -> Option<Choice> {
    // `,name` heads a column of row labels and one of values.
    let has_two_columns = rows.iter().all(|row| row.width <= 2);
    let heads_two = |at: usize| {
        has_two_columns
            && top[at].width == 2
            && top.get(at + 1).is_some_and(|next| !next.is_apart_from(&top[at]))
    };
    let first_wide = (0..top.len()).find(|at| top[*at].filled() > 1 || heads_two(*at))?;
    let starts_block = |at: &usize| {
        top[*at].is_apart_from(&top[at - 1])
            && top[..*at].iter().all(|row| row.width < top[*at].width && row.filled() <= 2)
    };
    let at = (first_wide + 1..top.len()).find(starts_block).unwrap_or(first_wide);
    let header = &rows[at];
    let body = &rows[at + 1..];

    // A title that is as wide as the table was not skipped above, and may stand over the header.
    if let [next, _, ..] = body
        && next.is_apart_from(header)
        && !is_double_spaced(body)
        && (is_caption(header) || is_prose(header, next))
        && !is_data(next, &body[1..])
        && !next.cells.iter().any(is_number)
        && next.filled() >= header.filled()
    {
        return Some(Choice { header: at + 1, alternative: Some(at) });
    }
    // A heading over groups of columns leaves gaps, which the row of names below it fills.
    if let [next, below, ..] = body
        && (1..next.width).any(|column| header.cell(column).is_empty())
        && next.filled() == next.width
        && !next.cells.iter().any(is_number)
        && below.cells.iter().any(is_number)
    {
        return Some(Choice { header: at + 1, alternative: Some(at) });
    }
    let Some(upper) = top[..at].iter().position(|row| !is_comment(row)) else {
        return Some(Choice::certain(at));
    };
    let above = &top[at - 1];
    let is_doubtful = if header.is_apart_from(above) && !is_double_spaced(&rows[at..]) {
        at > first_wide && is_data(header, body)
    } else {
        let is_like_rows_below = at > upper + 1 && body.iter().any(|row| row.filled() == 1);
        // The table may have one column, whose last cells happen to hold a delimiter.
        let is_mostly_titles = above.cells.len() == 1
            && at - upper > body.len().max(1)
            && !body.iter().flat_map(|row| &row.cells).any(is_number);
        is_data(header, body)
            || is_mostly_titles
            || above.width >= header.width
            || (header.is_spaced() && above.cells.len() == 1)
            || (has_two_columns && is_like_rows_below)
    };
    Some(Choice { header: at, alternative: is_doubtful.then_some(upper) })
}

/// Columns are seldom named by a number, or by a value that they hold.
fn is_data(row: &Row, below: &[Row]) -> bool {
    let others: Vec<_> = below.iter().filter(|other| other.cells != row.cells).collect();
    let recurs = |column: usize| {
        let cell = row.cell(column);
        !cell.is_empty() && others.iter().any(|other| other.cell(column) == cell)
    };
    is_number(row.cell(0))
        || (row.width == 2 && is_number(row.cell(1)))
        || (0..row.width).any(recurs)
}

/// Whether the row is like `Exported,2026-03-01` or `Author:,Ann`.
fn is_caption(row: &Row) -> bool {
    row.filled() <= 2 && (row.cell(0).ends_with(':') || row.cell(1).contains(char::is_numeric))
}

/// Whether the row is like `Staff, as of March`, over one with no spaces after its delimiters.
fn is_prose(row: &Row, below: &Row) -> bool {
    row.is_spaced() && !below.is_spaced()
}

/// Whether the row is a comment, or Excel's hint at the delimiter.
fn is_comment(row: &Row) -> bool {
    row.cells[0].starts_with("# ") || row.cells[0].starts_with("sep=")
}

/// Where every row has a blank one after it, a blank row sets nothing apart.
fn is_double_spaced(rows: &[Row]) -> bool {
    rows.len() > 2 && rows.windows(2).all(|pair| pair[1].is_apart_from(&pair[0]))
}

fn word_count(row: &Row) -> usize {
    row.cells[0].split_whitespace().count()
}
