//! One unit of work: a piece of text, a row of cells, or both.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use super::cells::Cells;

pub const MAX_ITEM_BYTES: usize = 1 << 20;
pub const MAX_COLUMNS: usize = 1000;
/// A row with more columns than this is shown without its empty cells.
const MAX_SHOWN_COLUMNS: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Item {
    /// Absent for a table row, whose text is derived from its cells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// In the order of the run's columns. Trailing cells may be missing.
    #[serde(skip_serializing_if = "Cells::is_empty")]
    pub cells: Cells,
    /// For an element of an earlier result: the element's column, then the columns of its keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub element: Vec<usize>,
    /// The project's files that the item names, as they were when its pass began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileStamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    pub path: String,
    pub bytes: u64,
    /// Changes with the file's content.
    pub digest: String,
}

impl Item {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column)
    }

    /// What `{{item}}` stands for.
    pub fn full_text(&self, columns: &[String]) -> Cow<'_, str> {
        match (&self.text, columns.len()) {
            (Some(text), _) => Cow::Borrowed(text),
            (None, 0 | 1) => Cow::Borrowed(self.cell(0)),
            (None, _) => {
                json_object(columns.iter().enumerate().map(|(at, name)| (name, self.cell(at))))
            }
        }
    }

    /// The item as replies and the results file show it.
    pub fn text(&self, columns: &[String]) -> Cow<'_, str> {
        if self.text.is_some() || columns.len() <= MAX_SHOWN_COLUMNS {
            return self.full_text(columns);
        }
        json_object(self.cells.filled().filter_map(|(at, cell)| Some((columns.get(at)?, cell))))
    }

    pub fn row(&self, columns: &[String]) -> Map<String, Value> {
        let cells = columns.iter().enumerate();
        cells.map(|(at, name)| (name.clone(), self.cell(at).into())).collect()
    }

    pub fn bytes(&self) -> usize {
        match &self.text {
            // An element's text only repeats its cells.
            Some(text) if self.element.is_empty() => text.len(),
            _ => self.cells.concatenated().len(),
        }
    }

    pub fn file_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}

fn json_object<'a>(members: impl Iterator<Item = (&'a String, &'a str)>) -> Cow<'static, str> {
    let mut json = Vec::new();
    // Writing strings to memory cannot fail.
    let _ = serde_json::Serializer::new(&mut json).collect_map(members);
    String::from_utf8(json).unwrap_or_default().into()
}
