//! Working out a table's delimiter from its first rows. A doubt is refused, not guessed at.

use std::collections::HashSet;

use super::rows::{ONE_COLUMN, Row, rows};
use super::{header, quotes};
use crate::plan::items_error::ItemsError;

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 2 << 20;

/// What is known of the delimiter beforehand.
#[derive(Clone, Copy, PartialEq)]
pub enum Separator {
    Any,
    LikelyTab,
    Tab,
}

pub struct Dialect {
    pub delimiter: char,
    pub header: Row,
    /// How many of the call's placeholders name a cell of the header.
    pub named: usize,
    /// The rows above the header.
    pub titles: Vec<Row>,
    /// The line of an earlier row that could be the header too.
    alternative: Option<usize>,
    /// The share of the sampled rows, in percent, that have the header's cells.
    agreement: usize,
}

/// Returns `None` if the text has no whole row.
pub fn detect(
    text: &str,
    used_keys: &HashSet<String>,
    separator: Separator,
) -> Result<Option<Dialect>, ItemsError> {
    match best_fit(sample(text), used_keys, separator)? {
        Some(Dialect { alternative: Some(upper), header, .. }) => {
            Err(ItemsError::TwoHeaders { upper, lower: header.line })
        }
        dialect => Ok(dialect),
    }
}

/// The text's first lines, reaching well past any blank rows at the top.
fn sample(text: &str) -> &str {
    let is_filler = |byte: u8| matches!(byte, b'\n' | b' ' | b',' | b';' | b'\t' | b'|');
    let end = text.bytes().position(|byte| !is_filler(byte)).unwrap_or(0) + SAMPLE_BYTES;
    let rest = text.as_bytes().get(end..).unwrap_or_default();
    memchr::memchr(b'\n', rest).map_or(text, |length| &text[..end + length])
}

fn best_fit(
    text: &str,
    used_keys: &HashSet<String>,
    separator: Separator,
) -> Result<Option<Dialect>, ItemsError> {
    if separator == Separator::Tab {
        return Ok(Dialect::of(text, '\t', used_keys));
    }
    let prefers_tab = separator == Separator::LikelyTab;
    // Excel names the delimiter on the first line, which is later skipped as a title.
    let hinted = text
        .strip_prefix("sep=")
        .and_then(|rest| rest.chars().next())
        .filter(|hint| DELIMITERS.contains(hint));
    let mut tables: Vec<Dialect> = DELIMITERS
        .into_iter()
        .filter(|delimiter| hinted.is_none_or(|hint| hint == *delimiter))
        .filter(|delimiter| text.contains(*delimiter))
        .filter_map(|delimiter| Dialect::of(text, delimiter, used_keys))
        .filter(|dialect| dialect.header.cells.len() > 1)
        .collect();
    let rank = |dialect: &Dialect| {
        (
            dialect.named,
            dialect.agreement > 50,
            std::cmp::Reverse(dialect.header.line),
            dialect.agreement,
        )
    };
    tables.sort_by_key(|dialect| (rank(dialect), prefers_tab && dialect.delimiter == '\t'));
    let (table, column) = match (tables.pop(), Dialect::of(text, ONE_COLUMN, used_keys)) {
        (Some(table), Some(column)) => (table, column),
        (table, column) => return Ok(table.or(column)),
    };
    let is_below_column = table.header.line > column.header.line;
    if column.named > table.named || (table.named == 0 && is_below_column && table.agreement <= 50)
    {
        return Ok(Some(column));
    }
    match tables.last().filter(|other| rank(other) == rank(&table)) {
        Some(other) if !(prefers_tab && table.delimiter == '\t') => {
            let delimiters = [other.delimiter, table.delimiter];
            Err(ItemsError::TwoDelimiters { line: table.header.line, delimiters })
        }
        _ => Ok(Some(table)),
    }
}

impl Dialect {
    fn of(text: &str, delimiter: char, used_keys: &HashSet<String>) -> Option<Self> {
        let quoted = quotes::normalize(text, delimiter);
        let mut rows: Vec<Row> =
            rows(&quoted, delimiter).map_while(Result::ok).take(SAMPLE_ROWS).collect();
        let choice = header::choose(&rows, used_keys)?;
        let body = rows.split_off(choice.header + 1);
        let header = rows.pop()?;
        let agreeing = body
            .iter()
            .filter(|row| row.cells.len() >= header.width && row.width <= header.cells.len())
            .count();
        let without_body = if rows.is_empty() { 100 } else { 0 };
        Some(Self {
            delimiter,
            named: header::count_named(&header, used_keys),
            agreement: (agreeing * 100).checked_div(body.len()).unwrap_or(without_body),
            alternative: choice.alternative.map(|at| rows[at].line),
            titles: rows,
            header,
        })
    }
}
