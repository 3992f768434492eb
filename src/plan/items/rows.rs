//! The rows of delimited text, with their line numbers.

use csv::{ReaderBuilder, StringRecord, Terminator};

use super::quotes::Quoted;
use crate::plan::items_error::ItemsError;

/// The delimiter of a table with one column. Text never holds it.
pub const ONE_COLUMN: char = '\0';

pub struct Row {
    /// The line on which the row starts, from 1.
    pub line: usize,
    pub last_line: usize,
    pub cells: StringRecord,
    /// The number of cells up to the last that is not blank.
    pub width: usize,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell.trim())
    }

    /// Whether a blank row lies between this row and `above`.
    pub fn is_apart_from(&self, above: &Self) -> bool {
        self.line > above.last_line + 1
    }

    /// Whether a space follows each delimiter, as in a sentence.
    pub fn is_spaced(&self) -> bool {
        self.width > 1
            && self.cells.iter().take(self.width).skip(1).all(|cell| cell.starts_with(' '))
    }
}

/// The rows that are not blank. The text has Unix line ends, and the delimiter is ASCII.
pub fn rows<'a>(
    quoted: &'a Quoted,
    delimiter: char,
) -> impl Iterator<Item = Result<Row, ItemsError>> + 'a {
    let text = quoted.text.as_bytes();
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter as u8)
        .terminator(Terminator::Any(b'\n'))
        .from_reader(text);
    let mut record = StringRecord::new();
    let mut next = move || {
        while reader.read_record(&mut record)? {
            let end = reader.position().byte() as usize;
            let next_line = reader.position().line();
            if let Some(line) = quoted.unclosed
                && end == text.len()
            {
                return Err(ItemsError::UnclosedQuote(line));
            }
            if !record.as_slice().trim().is_empty() {
                // The record's own position is that of the blank lines before it.
                let last_line = next_line as usize - usize::from(text[..end].ends_with(b"\n"));
                let line = last_line - record.as_slice().matches('\n').count();
                let blanks = record.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
                let width = record.len() - blanks;
                return Ok(Some(Row { line, last_line, cells: record.clone(), width }));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
