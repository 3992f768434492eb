//! One sheet's cells, as it shows them.

use super::error::{DocumentError, MAX_FILE_BYTES};

/// Counted against the limit, so that many short cells cannot fill the memory.
const BYTES_PER_CELL: usize = 8;

/// A row and a column, from 0.
pub type Position = (u32, u32);

#[derive(Default)]
pub struct Sheet {
    pub name: String,
    pub is_hidden: bool,
    /// Those that are not blank, in order.
    cells: Vec<(Position, Box<str>)>,
    /// The top of each merged cell, and its last row.
    merges: Vec<(Position, u32)>,
    bytes: usize,
}

impl Sheet {
    pub(super) fn new(name: String, is_hidden: bool) -> Self {
        Self { name, is_hidden, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub(super) fn add(&mut self, position: Position, text: &str) -> Result<(), DocumentError> {
        if !text.trim().is_empty() {
            self.bytes += text.len() + BYTES_PER_CELL;
            self.cells.push((position, text.into()));
        }
        if self.bytes as u64 > MAX_FILE_BYTES { Err(DocumentError::TableTooLarge) } else { Ok(()) }
    }

    pub(super) fn merge_down(&mut self, top: Position, last_row: u32) {
        self.merges.push((top, last_row));
    }

    /// A cell that is merged down a column is the value of each row that has others beside it.
    fn fill_merges(&mut self) -> Result<(), DocumentError> {
        self.cells.sort_unstable_by_key(|(position, _)| *position);
        let own = self.cells.len();
        let mut rows: Vec<_> = self.cells.iter().map(|((row, _), _)| *row).collect();
        rows.dedup();
        for (top, last_row) in std::mem::take(&mut self.merges) {
            let Ok(at) = self.cells[..own].binary_search_by_key(&top, |cell| cell.0) else {
                continue;
            };
            let text = self.cells[at].1.clone();
            let below = &rows[rows.partition_point(|row| *row <= top.0)..];
            for &row in below.iter().take_while(|row| **row <= last_row) {
                self.add((row, top.1), &text)?;
            }
        }
        self.cells.sort_by_key(|(position, _)| *position);
        self.cells.dedup_by_key(|(position, _)| *position);
        Ok(())
    }

    /// Tab-separated text, in which a blank row is a blank line.
    pub fn into_text(mut self) -> Result<String, DocumentError> {
        self.fill_merges()?;
        let columns = || self.cells.iter().map(|((_, column), _)| *column);
        let first = columns().min().unwrap_or(0);
        let last = columns().max().unwrap_or(0);
        let mut text = String::new();
        let mut line = 0;
        let repeated = |c: char, count: u32| std::iter::repeat_n(c, count as usize);
        for cells in self.cells.chunk_by(|a, b| a.0.0 == b.0.0) {
            let row = cells[0].0.0;
            if text.len() as u64 + u64::from(row - line) + u64::from(last - first) > MAX_FILE_BYTES
            {
                return Err(DocumentError::TableTooLarge);
            }
            text.extend(repeated('\n', row - line));
            line = row;
            let mut at = first;
            for ((_, column), cell) in cells {
                text.extend(repeated('\t', column - at));
                at = *column;
                text.extend(["\"", &cell.replace("\r\n", "\n").replace('"', "\"\""), "\""]);
            }
            text.extend(repeated('\t', last - at));
        }
        Ok(text + "\n")
    }
}
