//! A row's cells, in space that follows their text and not the table's width.

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};

/// This many empty cells in a row, or more, are stored as their count.
const MIN_COUNTED_GAP: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<StoredCell>")]
pub struct Cells {
    text: String,
    /// The column of each cell that is not empty, and the offset in `text` where that cell ends.
    ends: Vec<(u32, u32)>,
    len: usize,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredCell {
    Text(String),
    Gap(u16),
}

impl Cells {
    /// Adds a cell to the right of all others. The columns that are skipped stay empty.
    pub fn push_at(&mut self, column: usize, cell: &str) {
        if !cell.is_empty() {
            self.text.push_str(cell);
            self.ends.push((column as u32, self.text.len() as u32));
        }
        self.len = column + 1;
    }

    pub fn get(&self, column: usize) -> &str {
        let found = self.ends.binary_search_by_key(&column, |(column, _)| *column as usize);
        found.map_or("", |position| self.text_at(position))
    }

    /// The cells that are not empty, each with its column.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        let ends = self.ends.iter().enumerate();
        ends.map(|(position, (column, _))| (*column as usize, self.text_at(position)))
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The text of all cells, with nothing between them.
    pub fn concatenated(&self) -> &str {
        &self.text
    }

    fn text_at(&self, position: usize) -> &str {
        let start = position.checked_sub(1).map_or(0, |previous| self.ends[previous].1);
        &self.text[start as usize..self.ends[position].1 as usize]
    }
}

impl<S: AsRef<str>> FromIterator<S> for Cells {
    fn from_iter<I: IntoIterator<Item = S>>(texts: I) -> Self {
        let mut cells = Self::default();
        for text in texts {
            cells.push_at(cells.len, text.as_ref());
        }
        cells.text.shrink_to_fit();
        cells.ends.shrink_to_fit();
        cells
    }
}

impl<'a> IntoIterator for &'a Cells {
    type Item = &'a str;
    type IntoIter = Box<dyn Iterator<Item = &'a str> + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new((0..self.len).map(|column| self.get(column)))
    }
}

impl From<Vec<StoredCell>> for Cells {
    fn from(stored: Vec<StoredCell>) -> Self {
        let mut cells = Self::default();
        for cell in stored {
            match cell {
                StoredCell::Text(text) => cells.push_at(cells.len, &text),
                StoredCell::Gap(count) => cells.len += usize::from(count),
            }
        }
        cells
    }
}

impl Serialize for Cells {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stored = serializer.serialize_seq(None)?;
        let mut next_column = 0;
        for (column, text) in self.filled().chain([(self.len, "")]) {
            match column.saturating_sub(next_column) {
                gap @ MIN_COUNTED_GAP.. => stored.serialize_element(&gap)?,
                gap => (0..gap).try_for_each(|_| stored.serialize_element(""))?,
            }
            if !text.is_empty() {
                stored.serialize_element(text)?;
            }
            next_column = column + 1;
        }
        stored.end()
    }
}
