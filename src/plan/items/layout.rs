//! Working out a table's delimiter and header row from its first rows.
//!
//! The columns that a task names are the best evidence. Without them the header is the
//! first row that is not a title, and a doubt is refused rather than guessed.

use super::rows::{Row, Rows};
use crate::plan::placeholders::column_key;

pub const ONE_COLUMN: char = '\n';
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const SAMPLE_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 20;

pub struct Layout {
    pub delimiter: char,
    pub header: Row,
    /// How many of the wanted columns the header has.
    pub named: usize,
    /// The share of the sampled rows, in percent, that have the header's cells.
    agreement: usize,
}

/// The line that could be read in two ways, and what they are.
pub struct Ambiguity(pub usize, pub &'static str);

pub fn detect(
    text: &str,
    wanted: &[String],
    prefers_tab: bool,
) -> Result<Option<Layout>, Ambiguity> {
    // Excel's hint. It reads as a title row below.
    let hinted = text
        .strip_prefix("sep=")
        .and_then(|rest| rest.chars().next())
        .filter(|hint| DELIMITERS.contains(hint));
    let mut tables: Vec<Layout> = DELIMITERS
        .into_iter()
        .filter(|delimiter| hinted.is_none_or(|hint| hint == *delimiter))
        .filter_map(|delimiter| Layout::of(text, delimiter, wanted))
        .filter(|layout| layout.header.cells.len() > 1)
        .collect();
    let rank = |layout: &Layout| {
        (
            layout.named,
            layout.agreement > 50,
            std::cmp::Reverse(layout.header.line),
            layout.agreement,
        )
    };
    tables.sort_by_key(|layout| (rank(layout), prefers_tab && layout.delimiter == '\t'));
    let (Some(table), Some(column)) = (tables.pop(), Layout::of(text, ONE_COLUMN, wanted)) else {
        return Ok(DELIMITERS
            .into_iter()
            .chain([ONE_COLUMN])
            .filter_map(|delimiter| Layout::of(text, delimiter, wanted))
            .next_back());
    };
    let is_below_column = table.header.line > column.header.line;
    if column.named > table.named || (table.named == 0 && is_below_column && table.agreement <= 50)
    {
        return Ok(Some(column));
    }
    if tables.last().is_some_and(|other| rank(other) == rank(&table))
        && !(prefers_tab && table.delimiter == '\t')
    {
        return Err(Ambiguity(table.header.line, "more than one delimiter fits it"));
    }
    let reads_as_prose = table.header.cells.iter().skip(1).all(|cell| cell.starts_with(' '));
    if table.named == 0 && table.header.line == column.header.line + 1 && reads_as_prose {
        return Err(Ambiguity(
            table.header.line,
            "it could be a header under a title, or the first row of one column",
        ));
    }
    Ok(Some(table))
}

impl Layout {
    fn of(text: &str, delimiter: char, wanted: &[String]) -> Option<Self> {
        let rows: Vec<Row> = Rows::new(text, delimiter)
            .map_while(Result::ok)
            .filter(|row| row.filled() > 0)
            .take(SAMPLE_ROWS)
            .collect();
        let named = |row: &Row| {
            wanted
                .iter()
                .filter(|key| row.cells.iter().any(|cell| column_key(cell) == **key))
                .count()
        };
        let top = &rows[..rows.len().min(MOST_TITLE_ROWS)];
        let most_named = top.iter().map(named).max()?;
        let at = match (most_named, delimiter) {
            (0, ONE_COLUMN) => header_of_column(top),
            // One column, with a delimiter after every cell.
            (0, _) if rows.iter().all(|row| row.extent() == 1 && row.cells.len() > 1) => {
                header_of_column(top)
            }
            (0, _) => first_below_titles(top)?,
            // A title may be a column's name too, but it does not fill a row.
            _ => {
                let candidates = || (0..top.len()).filter(|at| named(&top[*at]) == most_named);
                candidates().find(|at| top[*at].filled() > 1).or(candidates().next())?
            }
        };
        let (header, body) = (rows[at].clone(), &rows[at + 1..]);
        let agreeing = body
            .iter()
            .filter(|row| row.cells.len() >= header.extent() && row.extent() <= header.cells.len())
            .count();
        let lone = if at == 0 { 100 } else { 0 };
        Some(Self {
            delimiter,
            named: most_named,
            agreement: (agreeing * 100).checked_div(body.len()).unwrap_or(lone),
            header,
        })
    }
}

/// With one column, only a comment mark or a longer line set apart shows a title.
fn header_of_column(rows: &[Row]) -> usize {
    let words = |row: &Row| row.cells[0].split_whitespace().count();
    let is_remark = |row: &&Row| row.cells[0].starts_with("# ") || row.cells[0].starts_with("sep=");
    let first = rows.iter().take_while(is_remark).count().min(rows.len() - 1);
    let has_title = matches!(&rows[first..], [title, header, _, ..] if header.line > title.last_line + 1 && words(header) < words(title));
    first + usize::from(has_title)
}

/// Titles fill one cell, or are a narrower block that a blank row sets apart.
fn first_below_titles(rows: &[Row]) -> Option<usize> {
    let starts_block = |at: &usize| {
        rows[*at].line > rows[at - 1].last_line + 1
            && rows[..*at]
                .iter()
                .all(|above| above.extent() < rows[*at].extent() && above.filled() <= 2)
    };
    let first_wide = rows.iter().position(|row| row.filled() > 1)?;
    let is_whole_table =
        rows[first_wide..].iter().all(|row| row.extent() <= rows[first_wide].extent());
    (first_wide + 1..rows.len()).find(starts_block).filter(|_| !is_whole_table).or(Some(first_wide))
}
