//! Where items come from, and the limits on them.

mod changed;
mod delimited;
mod error;
mod file;
mod glob;
mod header;
mod json;
mod layout;
mod quotes;
mod results;
mod rows;
pub mod stamps;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub use self::error::ItemsError;
use super::placeholders::{self, column_key, is_same_column};
use super::{PlanError, paths};
use crate::config::{MAX_ITEMS_CEILING, Settings};
use crate::domain::item::{Item, MAX_ITEM_BYTES};
use crate::domain::mask::Masker;
use crate::domain::request::{Source, TaskSpec};
use crate::domain::schema::{MAX_DEPTH, depth};
use crate::domain::text::one_line;
use crate::store::export::{self, ExportFormat};
use crate::store::journal::Journal;

const MAX_COLUMNS: usize = 1000;

#[derive(Clone, Default)]
pub struct Table {
    pub columns: Vec<String>,
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
    /// How a file was read, such as which line was the header.
    pub reading: Option<String>,
    /// The file was not plain UTF-8, so its user's spreadsheet needs a BOM on an export.
    pub needs_bom: bool,
    /// The folder of the run that these are read again for.
    pub refreshes: Option<PathBuf>,
    /// How many of the items the call is to launch.
    pub(super) selected: usize,
    header: Option<HeaderLine>,
    /// `max_items`, where all that is read would be launched.
    launch_limit: Option<usize>,
}

#[derive(Clone)]
struct HeaderLine {
    line: usize,
    /// The file leaves room for doubt, which deserves a warning.
    is_guessed: bool,
}

/// Tells `run:` and `changed:` from a path. `latest` is what `last` stands for, if the caller knows.
pub fn resolve(
    source: Source,
    settings: &Settings,
    latest: Option<&Path>,
) -> Result<Source, PlanError> {
    let (field, is_a_file) =
        (source.field(), |typed: &str| settings.project.join(typed.trim()).is_file());
    let other = match &source {
        Source::File(typed) => results::recognise(typed, is_a_file(typed), settings, latest),
        Source::Glob(typed) if !is_a_file(typed) => Ok(changed::recognise(typed)),
        _ => Ok(None),
    };
    Ok(other.map_err(|error| PlanError::Items { field, error })?.unwrap_or(source))
}

pub fn names_last_run(typed: &str) -> bool {
    results::named_by(typed).is_some_and(|(id, _)| id == "last")
}

pub fn load(
    source: Source,
    work: &TaskSpec,
    only: &[usize],
    settings: &Settings,
) -> Result<Table, PlanError> {
    let launch_limit = only.is_empty().then_some(settings.limits.max_items);
    let mut table = Table { launch_limit, ..Table::default() };
    table.read(source, work, settings)?;
    super::check_indexes(only, table.items.len())?;
    table.selected = if only.is_empty() { table.items.len() } else { only.len() };
    Ok(table)
}

/// An earlier run's source as it is now. How much of it will be launched is not yet known.
pub fn reload(
    earlier: &Journal,
    source: Source,
    work: &TaskSpec,
    settings: &Settings,
) -> Result<Table, PlanError> {
    let mut table = Table { refreshes: Some(earlier.dir.clone()), ..Table::default() };
    if let Source::Inline(_) = source {
        let items = (0..earlier.ledger.entries.len()).map(|index| earlier.item(index));
        table.items = items.collect::<Result<_, _>>()?;
        table.columns.clone_from(&earlier.ledger.header.columns);
    }
    match table.read(source, work, settings) {
        Err(PlanError::Items {
            error: ItemsError::NoMatch(_) | ItemsError::NoItems(_), ..
        }) => {}
        read => read?,
    }
    table.selected = table.items.len().min(settings.limits.max_items);
    Ok(table)
}

impl Table {
    fn read(
        &mut self,
        source: Source,
        work: &TaskSpec,
        settings: &Settings,
    ) -> Result<(), PlanError> {
        let (field, wanted) = (source.field(), placeholders::keys_named_by(work));
        match source {
            Source::Inline(values) => match self.launch_limit.filter(|limit| values.len() > *limit)
            {
                Some(limit) => Err(ItemsError::TooMany { limit, count: Some(values.len()) }),
                None => values.into_iter().try_for_each(|value| self.push_value(value)),
            },
            Source::Glob(pattern) => glob::read(self, &pattern, settings),
            Source::File(typed) => {
                let path = paths::inside_project(field, &typed, &settings.project)?;
                file::read(self, &typed, &path, &wanted, settings)
            }
            Source::Run { id, field } => {
                results::read(self, &id, field.as_deref(), &wanted, settings)
            }
            Source::Changed { reference, glob } => {
                changed::read(self, &reference, glob.as_deref(), &wanted, settings)
            }
        }
        .map_err(|error| PlanError::Items { field, error })
    }

    /// Masks credentials, and then makes the checks and warnings that quote the header.
    pub fn screen(&mut self, masker: &Masker) -> Result<(), PlanError> {
        let texts =
            self.items.iter_mut().flat_map(|item| item.text.iter_mut().chain(&mut item.cells));
        let texts = texts.chain(&mut self.columns).chain(&mut self.warnings);
        if texts.fold(false, |masked, text| masker.mask(text) | masked) {
            self.warnings
                .push("A credential's value was in the items, and was masked there.".into());
        }
        let Some(HeaderLine { line, is_guessed }) = self.header else { return Ok(()) };
        let mut keys = std::collections::HashSet::new();
        if let Some(name) = self.columns.iter().find(|name| !keys.insert(column_key(name))) {
            return Err(PlanError::RepeatedColumn { line, name: one_line(name, 80) });
        }
        if is_guessed {
            let shown = one_line(&self.columns.join(" | "), 80);
            self.warnings.push(format!(
                "Line {line} of items_file ({shown}) was read as the header; items start below it."
            ));
        }
        Ok(())
    }

    fn push(&mut self, item: Item) -> Result<(), ItemsError> {
        match self.items.len() {
            limit if self.launch_limit == Some(limit) => {
                return Err(ItemsError::TooMany { limit, count: None });
            }
            MAX_ITEMS_CEILING => return Err(ItemsError::TooManyToHold),
            index if item.bytes() > MAX_ITEM_BYTES => return Err(ItemsError::ItemTooLarge(index)),
            _ => self.items.push(item),
        }
        Ok(())
    }

    fn push_value(&mut self, value: Value) -> Result<(), ItemsError> {
        self.check_depth(&value)?;
        self.push_text(as_text(&value), value.as_object())
    }

    fn check_depth(&self, value: &Value) -> Result<(), ItemsError> {
        if depth(value) > MAX_DEPTH { Err(ItemsError::TooDeep(self.items.len())) } else { Ok(()) }
    }

    /// If the text is an object's, its keys are columns.
    fn push_text(
        &mut self,
        text: String,
        row: Option<&Map<String, Value>>,
    ) -> Result<(), ItemsError> {
        let mut item = Item::from_text(text);
        if item.text(&[]).trim().is_empty() {
            return Err(ItemsError::EmptyItem(self.items.len()));
        }
        if let Some(row) = row {
            item.cells = self.cells_of(row)?;
        }
        self.push(item)
    }

    /// Adds the columns that are new.
    fn cells_of(&mut self, row: &Map<String, Value>) -> Result<Vec<String>, ItemsError> {
        let (mut cells, mut filled) = (Vec::new(), Vec::new());
        for (name, cell) in row {
            // A row that has both spellings of a name keeps both values.
            let is_free = |at: usize| !filled.contains(&at) && !row.contains_key(&self.columns[at]);
            let column = self.column_for(name, is_free).unwrap_or(self.columns.len());
            filled.push(column);
            if column == MAX_COLUMNS {
                return Err(ItemsError::TooManyKeys);
            }
            if column == self.columns.len() {
                self.columns.push(name.clone());
            }
            cells.resize(cells.len().max(column + 1), String::new());
            cells[column] = as_text(cell);
        }
        Ok(cells)
    }

    /// The column of this name, else one that is free and spells it another way.
    fn column_for(&self, name: &str, is_free: impl Fn(usize) -> bool) -> Option<usize> {
        let is_alike = |at: &usize| is_same_column(&self.columns[*at], name) && is_free(*at);
        let exact = self.columns.iter().position(|known| known == name);
        exact.or_else(|| (0..self.columns.len()).find(is_alike))
    }

    /// The export of the run that is refreshed changes with every refresh, and is no item of it.
    fn is_own_export(&self, real: &Path) -> bool {
        self.refreshes.as_ref().is_some_and(|run_dir| {
            ExportFormat::of(real).is_ok() && export::is_written_by(real, run_dir)
        })
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
