//! The items that a source has given so far, and the limits on them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::config::MAX_ITEMS_CEILING;
use crate::domain::cells::Cells;
use crate::domain::item::{Item, MAX_COLUMNS, MAX_ITEM_BYTES};
use crate::domain::mask::Masker;
use crate::domain::schema::{MAX_DEPTH, depth};
use crate::domain::text::{list, one_line};
use crate::plan::error::PlanError;
use crate::plan::items_error::ItemsError;
use crate::plan::placeholders::column_key;
use crate::store::views::export::{self, ExportFormat};

#[derive(Clone, Default)]
pub struct Table {
    pub columns: Vec<String>,
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
    /// How the source was read, such as which line was the header.
    pub reading: Option<String>,
    /// The file was not plain UTF-8, so its user's spreadsheet needs a BOM on an export.
    pub needs_bom: bool,
    /// The file's delimiter, unless that is a comma.
    pub delimiter: Option<char>,
    /// The folder of the run that is being refreshed.
    pub refreshed_run: Option<PathBuf>,
    pub(in crate::plan) launch_count: usize,
    pub(super) header: Option<HeaderLine>,
    /// Holds `max_items` if every item that is read would be launched.
    pub(super) launch_limit: Option<usize>,
    /// The positions in `columns` of the names that `cells_of` has added, by `column_key`.
    pub(super) positions: HashMap<String, Vec<usize>>,
}

#[derive(Clone)]
pub(super) struct HeaderLine {
    pub line: usize,
    /// The file leaves room for doubt, which deserves a warning.
    pub is_guessed: bool,
    /// Nothing tells the line from the rows below it.
    pub may_be_data: bool,
    /// How many later rows repeat the header, and are left out.
    pub repeat_count: usize,
}

impl Table {
    /// Masks credentials, and then makes the checks and warnings that quote the header.
    pub fn screen(&mut self, masker: &Masker) -> Result<(), PlanError> {
        let mut was_masked = false;
        for item in &mut self.items {
            if masker.find(item.cells.concatenated().as_bytes()).is_some() {
                let mut cells: Vec<_> = item.cells.into_iter().map(str::to_owned).collect();
                for cell in &mut cells {
                    was_masked |= masker.mask(cell);
                }
                item.cells = Cells::from_iter(cells);
            }
        }
        let texts = self.items.iter_mut().filter_map(|item| item.text.as_mut());
        for text in texts.chain(&mut self.columns).chain(&mut self.warnings) {
            was_masked |= masker.mask(text);
        }
        if was_masked {
            self.warnings
                .push("A credential's value was in the items, and was masked there.".into());
        }
        let Some(HeaderLine { line, is_guessed, may_be_data, .. }) = self.header else {
            return Ok(());
        };
        let shown = one_line(&self.columns.join(" | "), 80);
        if may_be_data {
            return Err(PlanError::MayHaveNoHeader { line, shown });
        }
        let mut keys = HashSet::new();
        if let Some(name) = self.columns.iter().find(|name| !keys.insert(column_key(name))) {
            return Err(PlanError::RepeatedColumn { line, name: one_line(name, 80) });
        }
        if is_guessed {
            self.warnings.push(format!(
                "Line {line} of items_file ({shown}) was read as the header; items start below it."
            ));
        }
        Ok(())
    }

    /// Warns with `message` and the names, if there are any.
    pub(super) fn warn_of(&mut self, message: &str, names: &[String]) {
        if !names.is_empty() {
            self.warnings.push(format!("{message}: {}.", list(names, 200)));
        }
    }

    pub(super) fn check_room_for(&self, count: usize) -> Result<(), ItemsError> {
        let total = self.items.len() + count;
        match self.launch_limit {
            Some(limit) if total > limit => Err(ItemsError::TooMany { limit, count: None }),
            _ if total > MAX_ITEMS_CEILING => Err(ItemsError::TooManyToHold),
            _ => Ok(()),
        }
    }

    pub(super) fn push(&mut self, item: Item) -> Result<(), ItemsError> {
        self.check_room_for(1)?;
        if item.bytes() > MAX_ITEM_BYTES {
            return Err(ItemsError::ItemTooLarge(self.items.len()));
        }
        self.items.push(item);
        Ok(())
    }

    /// Adds `value`, which is written as `text`. An object's keys are columns.
    pub(super) fn push_json(&mut self, text: String, value: &Value) -> Result<(), ItemsError> {
        if text.trim().is_empty() {
            return Err(ItemsError::EmptyItem(self.items.len()));
        }
        let mut item = Item::from_text(text);
        if let Value::Object(row) = value {
            item.cells = self.cells_of(row)?;
        }
        self.push(item)
    }

    pub(super) fn check_depth(&self, value: &Value) -> Result<(), ItemsError> {
        if depth(value) > MAX_DEPTH { Err(ItemsError::TooDeep(self.items.len())) } else { Ok(()) }
    }

    /// Adds a column for each of the row's keys that has none yet.
    pub(super) fn cells_of(&mut self, row: &Map<String, Value>) -> Result<Cells, ItemsError> {
        let mut by_column = BTreeMap::new();
        for (name, value) in row {
            // A row that has both spellings of a name keeps both values.
            let is_free = |column: usize| {
                !by_column.contains_key(&column) && !row.contains_key(&self.columns[column])
            };
            let column = match self.column_for(name, is_free) {
                Some(column) => column,
                None => self.add_column(name)?,
            };
            by_column.insert(column, value);
        }
        let mut cells = Cells::default();
        for (column, value) in by_column {
            cells.push_at(column, &as_text(value));
        }
        Ok(cells)
    }

    /// The column with exactly this name, or else a free one that spells the name another way.
    pub(super) fn column_for(&self, name: &str, is_free: impl Fn(usize) -> bool) -> Option<usize> {
        let mut spellings = self.positions.get(&column_key(name))?.iter().copied();
        let exact = spellings.clone().find(|column| self.columns[*column] == name);
        exact.or_else(|| spellings.find(|column| is_free(*column)))
    }

    fn add_column(&mut self, name: &str) -> Result<usize, ItemsError> {
        let column = self.columns.len();
        if column == MAX_COLUMNS {
            return Err(ItemsError::TooManyKeys);
        }
        self.columns.push(name.to_owned());
        self.positions.entry(column_key(name)).or_default().push(column);
        Ok(column)
    }

    /// The refreshed run's export changes with every refresh, so it must not become an item.
    pub(super) fn is_own_export(&self, real: &Path) -> bool {
        self.refreshed_run.as_ref().is_some_and(|run_dir| {
            ExportFormat::of(real).is_ok() && export::is_written_by(real, run_dir)
        })
    }
}

pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
